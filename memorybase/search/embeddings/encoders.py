"""Turns text into unit vectors with ONNX models on the CPU, and packs vectors for the database."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from memorybase.core import fairness
from memorybase.search.embeddings.download import GRAPH_FILE, POOLING_FILE, TOKENIZER_FILE

Floats = NDArray[np.float32]

_MAX_TOKENS = 256
_STORED_DTYPE = np.dtype("<f2")
# A long text is tokenized from its first so many characters, and then from twice as many if need be.
_FIRST_CUT = 1_024
# A word that is cut in two may be tokenized otherwise, so this many tokens before the cut are not relied on.
_TOKENS_OF_A_CUT_WORD = 100


def normalize(vector: Floats) -> Floats:
    """Scales a vector to length 1. A vector of zeros stays as it is."""
    return vector / np.float32(np.linalg.norm(vector) or 1)


def pack_vectors(vectors: Floats) -> bytes:
    """Returns a memory's vectors as the database stores them, in 16-bit floats."""
    return vectors.astype(_STORED_DTYPE).tobytes()


def unpack_vectors(data: bytes | memoryview, windows: int) -> NDArray[np.float16]:
    """Reads stored vectors back, a row for each window."""
    return np.frombuffer(data, _STORED_DTYPE).reshape(windows, -1)


class Transformer:
    """One ONNX model with its tokenizer."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        options = onnxruntime.SessionOptions()
        # A short text gains little from a second thread. Requests and batches run side by side instead.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(folder / GRAPH_FILE, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._outputs = [self._session.get_outputs()[0].name]

    def tokenize_start(self, text: str, count: int, *, special: bool = True) -> Any:
        """Returns an `Encoding` that begins with the text's first `count` tokens, and may lack later ones.

        No other thread runs during tokenizing, so a long text is not read further than is needed.
        """
        length = _FIRST_CUT
        while True:
            encoded = self.tokenizer.encode(text[:length], add_special_tokens=special)
            if length >= len(text) or len(encoded) > count + _TOKENS_OF_A_CUT_WORD:
                return encoded
            length *= 2

    def run(self, ids: Sequence[int], type_ids: Sequence[int] | None = None) -> Floats:
        """Runs the model on one text. There are no batches, since they change an int8 model's output."""
        tokens = np.array([ids], np.int64)
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.array([type_ids], np.int64) if type_ids else np.zeros_like(tokens),
        }
        with fairness.use_cpu_core():
            outputs = self._session.run(self._outputs, {name: feed[name] for name in self._inputs})
        output: Floats = outputs[0][0]
        return output


class Encoder(Protocol):
    """Turns a query, or a text to be found, into a unit vector. Some models treat the two differently."""

    def query(self, text: str) -> Floats: ...

    def passage(self, text: str) -> Floats: ...


@dataclass(frozen=True)
class MeanPoolingEncoder:
    """An encoder that averages a transformer's token vectors."""

    model: Transformer
    query_prefix: str = ""
    passage_prefix: str = ""

    def query(self, text: str) -> Floats:
        return self._encode(self.query_prefix + text)

    def passage(self, text: str) -> Floats:
        return self._encode(self.passage_prefix + text)

    def _encode(self, text: str) -> Floats:
        ids = self.model.tokenize_start(text, _MAX_TOKENS).ids
        if len(ids) > _MAX_TOKENS:
            ids = [*ids[: _MAX_TOKENS - 1], ids[-1]]
        return normalize(self.model.run(ids).sum(axis=0))


@dataclass(frozen=True)
class CombinedEncoder:
    """Several encoders side by side. The cosine of two such vectors is the weighted mean of the parts'."""

    parts: Sequence[tuple[Encoder, float]]

    def query(self, text: str) -> Floats:
        return np.concatenate([part.query(text) * math.sqrt(weight) for part, weight in self.parts])

    def passage(self, text: str) -> Floats:
        return np.concatenate([part.passage(text) * math.sqrt(weight) for part, weight in self.parts])


class CachingEncoder:
    """Wraps an encoder so that it embeds each text once. It keeps them all, so it is not for a server."""

    def __init__(self, encoder: Encoder) -> None:
        self.query, self.passage = cache(encoder.query), cache(encoder.passage)


class FolderModel:
    """An operator's own model, from a folder that `install_model_folder` made, with mem0's `embed` method."""

    def __init__(self, folder: Path) -> None:
        self._model = Transformer(folder)
        self._model.tokenizer.enable_truncation(_MAX_TOKENS)
        pooling_file = folder / POOLING_FILE
        pooling = json.loads(pooling_file.read_bytes()) if pooling_file.is_file() else {}
        self._tokens = slice(None)
        if pooling.get("pooling_mode_cls_token"):
            self._tokens = slice(1)
        elif pooling.get("pooling_mode_lasttoken"):
            self._tokens = slice(-1, None)

    def embed(self, text: str, memory_action: str) -> Floats:
        output = self._model.run(self._model.tokenizer.encode(text).ids)
        # Some graphs do their own pooling.
        return normalize(output if output.ndim == 1 else output[self._tokens].sum(axis=0))
