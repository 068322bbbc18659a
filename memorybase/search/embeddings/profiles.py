"""The built-in embedding profiles: which models a base uses, and what their cosines mean."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from memorybase.core.messages import Message
from memorybase.search import weights
from memorybase.search.candidates import Probe
from memorybase.search.embeddings.download import HubModel
from memorybase.search.embeddings.encoders import (
    CombinedEncoder,
    Encoder,
    Floats,
    MeanPoolingEncoder,
    Transformer,
)
from memorybase.search.languages import is_english
from memorybase.search.score import Calibration
from memorybase.search.text import has_words
from memorybase.search.windows import split_query, split_windows

# Stored vectors are known by their profile's name alone: another model or revision needs another name.
MINILM = HubModel(
    "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9", onnx="onnx/model_quantized.onnx"
)
E5 = HubModel("intfloat/e5-small-v2", "ffb93f3bd4047442299a41ebb6fa998a38507c52")
PARAPHRASE = HubModel(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
RELEVANCE_JUDGE = HubModel(
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    tuning=Path(weights.__file__).with_name("relevance.safetensors"),
)
ADAPTERS = Path(weights.__file__).with_name("adapters.safetensors")

_loaded: dict[Path, Transformer] = {}
_load_lock = threading.Lock()


def load_model(model: HubModel) -> Transformer:
    """Returns the model, downloading it if need be. It is in memory once, however many profiles use it.

    The download happens outside the lock, under a file lock of its own, so it holds up no other model.
    """
    folder = model.folder
    if folder not in _loaded:
        model.fetch()
        with _load_lock:
            if folder not in _loaded:
                _loaded[folder] = Transformer(folder)
    return _loaded[folder]


@cache
def _adapters() -> dict[str, Floats]:
    return {name: matrix.astype(np.float32) for name, matrix in load_file(ADAPTERS).items()}


@dataclass(frozen=True)
class Profile:
    """A way to embed a base's text: an encoder, with the calibration that turns its cosines into scores.

    With `judged`, every search has the relevance judge read its best results.
    """

    name: str
    description: str
    make_encoder: Callable[[], Encoder]
    calibration: Calibration
    models: tuple[HubModel, ...] = ()
    english_only: bool = False
    calibrated: bool = True
    judged: bool = True

    @property
    def encoder(self) -> Encoder:
        """The profile's encoder, which is made at its first use."""
        # Not `cached_property`, which before Python 3.12 would hold every profile up during one's download.
        if "_encoder" not in self.__dict__:
            self.__dict__["_encoder"] = self.make_encoder()
        encoder: Encoder = self.__dict__["_encoder"]
        return encoder

    def is_ready(self) -> bool:
        """Whether it can be used without a download."""
        return all(model.is_ready() for model in self.models)

    def can_read(self, text: str) -> bool:
        """Whether the encoder knows the text's language, so that its vector means something."""
        return not self.english_only or is_english(text)

    def trusts_query(self, text: str) -> bool:
        """Whether a query's vector means something: it has real words, in a language that can be read."""
        return has_words(text) and self.can_read(text)

    def build_probe(self, text: str, vector: Floats, now: datetime) -> Probe:
        """Prepares a query for the index, given its vector. A long query's parts are embedded here."""
        parts = [self._probe(part, self.encoder.query(part), now) for part in split_query(text)]
        return replace(self._probe(text, vector, now), parts=parts)

    def _probe(self, text: str, vector: Floats, now: datetime) -> Probe:
        return Probe(text, vector, now, self.trusts_query(text), adapted=self.adapt(vector))

    def adapt(self, vector: Floats) -> Floats | None:
        """Turns a query's vector toward what such a query needs: "book me dinner" toward an allergy.

        Returns None if the profile has no adapter. They are made by `training/adapters.py`.
        """
        if f"{self.name}.down" not in (matrices := _adapters()):
            return None
        down, up, bias = (matrices[f"{self.name}.{part}"] for part in ("down", "up", "bias"))
        adapted: Floats = vector + vector @ down @ up + bias
        return adapted

    def embed(self, text: str) -> Floats:
        """Returns the vectors of a memory, a row for each window."""
        return np.stack([self.encoder.passage(window) for window in split_windows(text)])


def _english_encoder() -> Encoder:
    # e5 is the better at questions over conversations, and MiniLM at paraphrases of short facts.
    e5 = MeanPoolingEncoder(load_model(E5), "query: ", "passage: ")
    return CombinedEncoder([(e5, 0.8), (MeanPoolingEncoder(load_model(MINILM)), 0.2)])


ENGLISH = Profile(
    "english",
    Message("Finds the most in English text."),
    _english_encoder,
    weights.ENGLISH,
    (E5, MINILM),
    english_only=True,
)
FAST = Profile(
    "fast",
    Message("English, about three times as quick, and finds a little less."),
    lambda: MeanPoolingEncoder(load_model(MINILM)),
    weights.FAST,
    (MINILM,),
    english_only=True,
    judged=False,
)
MULTILINGUAL = Profile(
    "multilingual",
    Message("About 50 languages, Chinese, Japanese and Korean among them."),
    lambda: MeanPoolingEncoder(load_model(PARAPHRASE)),
    weights.MULTILINGUAL,
    (PARAPHRASE,),
)
BUILT_IN_PROFILES = {profile.name: profile for profile in (ENGLISH, FAST, MULTILINGUAL)}
