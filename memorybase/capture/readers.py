"""Loads the models behind a `Reader`: each a base model from the hub, with our fine-tuning added to it.

The English ones are fetched at the start. The multilingual one is large, so it is fetched when a base or a
text first needs it, by a thread of its own. Until it is there, `_unread` answers in its place.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from memorybase.core.errors import Unavailable
from memorybase.search.embeddings.download import HubModel
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import MULTILINGUAL, load_model
from strategies.reader import (
    BASE_MODELS,
    PAIR_OUTPUTS,
    SENTENCE_OUTPUTS,
    WEIGHTS,
    AssistantKind,
    Kind,
    Reader,
    Relation,
    Reply,
    encode,
    pool,
)
from strategies.voice import Voice, encode_message, in_windows

logger = logging.getLogger(__name__)

ENGLISH_READER, ENGLISH_JUDGE, MULTILINGUAL_READER = _MODELS = tuple(
    HubModel(*BASE_MODELS[name], tuning=WEIGHTS / f"{name}.safetensors")
    for name in ("english", "judge", "multilingual")
)

_RETRY_SECONDS = 300
_POLL_SECONDS = 1
# A text that no model read is a plain fact, which changes no other, and is kept with any question before it.
_ASSUMED = (Kind.FACT, AssistantKind.ADVICE, None, Relation.BOTH, Reply.ANSWERS)
_SURE = 10
_HEADS = ("sentence.", "pair.", "voice.")


def new_reader(
    before_each: Callable[[], None] = lambda: None,
    *,
    wait: bool = True,
    on_missing: Callable[[], None] = lambda: None,
) -> Reader:
    """Returns a reader for one job or request. A model is downloaded and loaded when it is first needed.

    `before_each` is called before every run of a model and during a download, so that a long job can report
    and be cancelled. A request passes `wait=False`, and then never waits for a download or fails for lack of
    a model. Otherwise only the English models are required. `on_missing` is called once for each model that
    the reader has to do without.
    """

    # Decided once, so that the end of a download cannot change a job's judgements halfway.
    @cache
    def has(model: HubModel) -> bool:
        if (wait and model is not MULTILINGUAL_READER) or _obtain(model, before_each if wait else None):
            return True
        on_missing()
        return False

    def score(model: HubModel, texts: Sequence[str]) -> Floats:
        before_each()
        if not has(model):
            return _unread(texts)
        transformer = load_model(model)
        ids, types = encode(transformer.tokenizer, texts)
        heads, head = _heads(model.tuning), "pair" if len(texts) == 2 else "sentence"
        return heads[f"{head}.weight"] @ pool(transformer.run(ids, types), types) + heads[f"{head}.bias"]

    def tag(model: HubModel, message: str) -> tuple[list[int], Floats]:
        if not has(model):
            return [], np.zeros((0, len(Voice)), np.float32)
        transformer, heads = load_model(model), _heads(model.tuning)

        def run(ids: list[int]) -> Floats:
            before_each()
            return transformer.run(ids) @ heads["voice.weight"].T + heads["voice.bias"]

        ids, starts = encode_message(transformer.tokenizer, message)
        return starts, in_windows(ids, run)

    english, judge, multilingual = (partial(score, model) for model in _MODELS)
    return Reader(english, judge, multilingual, [partial(tag, model) for model in _MODELS[1:]])


def has_english_models() -> bool:
    return ENGLISH_READER.is_ready() and ENGLISH_JUDGE.is_ready()


def lacks_reader(profile: str) -> bool:
    """Says whether bases of this embedding profile call for a reader that is not on disk yet."""
    return profile == MULTILINGUAL.name and not MULTILINGUAL_READER.is_ready()


def prepare_readers(profiles: Iterable[str], while_waiting: Callable[[], None] = lambda: None) -> None:
    """Loads the readers that bases of these embedding profiles call for. It can do without the last."""
    load_model(ENGLISH_READER)
    load_model(ENGLISH_JUDGE)
    if MULTILINGUAL.name in profiles and _obtain(MULTILINGUAL_READER, while_waiting):
        load_model(MULTILINGUAL_READER)


class _Download(threading.Thread):
    """Fetches a model for every job and request of this process that needs it."""

    def __init__(self, model: HubModel) -> None:
        super().__init__(name="download", daemon=True)
        self._model = model
        self._retry_at = 0.0

    def run(self) -> None:
        try:
            self._model.fetch()
        except Unavailable as problem:
            logger.warning("%s Until then, the text that this model reads is kept unjudged.", problem.detail)
        finally:
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    @property
    def may_be_repeated(self) -> bool:
        return not self.is_alive() and time.monotonic() >= self._retry_at


_downloads: dict[Path, _Download] = {}
_downloads_lock = threading.Lock()


def _obtain(model: HubModel, while_waiting: Callable[[], None] | None) -> bool:
    """Says whether a model is on disk, and starts its download if not. With `while_waiting`, it waits."""
    if model.is_ready():
        return True
    with _downloads_lock:
        download = _downloads.get(model.folder)
        if download is None or download.may_be_repeated:
            download = _downloads[model.folder] = _Download(model)
            download.start()
    while while_waiting and download.is_alive():
        while_waiting()
        download.join(_POLL_SECONDS)
    return model.is_ready()


def _unread(texts: Sequence[str]) -> Floats:
    outputs = PAIR_OUTPUTS if len(texts) == 2 else SENTENCE_OUTPUTS
    return np.array([_SURE if output in _ASSUMED else -_SURE for output in outputs], np.float32)


@cache
def _heads(tuning: Path) -> dict[str, Floats]:
    weights = load_file(tuning)
    return {name: weights[name].astype("f") for name in weights if name.startswith(_HEADS)}
