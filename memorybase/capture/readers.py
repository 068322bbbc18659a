"""Loads the two models behind a `Reader`: a base model from the hub, with our fine-tuning added to it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from safetensors.numpy import load_file

from memorybase.search.embeddings.download import HubModel
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import load_model
from strategies.reader import BASE_MODELS, WEIGHTS, Reader, encode, pool

ENGLISH_READER, MULTILINGUAL_READER = (
    HubModel(*BASE_MODELS[name], tuning=WEIGHTS / f"{name}.safetensors")
    for name in ("english", "multilingual")
)


def new_reader(before_each: Callable[[], None] = lambda: None) -> Reader:
    """Returns a reader for one job or request. A model is downloaded and loaded when it is first needed.

    `before_each` is called before every run of a model, so that a long job can report and be cancelled.
    """

    def score(model: HubModel, texts: Sequence[str]) -> Floats:
        before_each()
        transformer = load_model(model)
        ids, types = encode(transformer.tokenizer, texts)
        heads, head = _heads(model.tuning), "pair" if len(texts) == 2 else "sentence"
        return heads[f"{head}.weight"] @ pool(transformer.run(ids, types), types) + heads[f"{head}.bias"]

    return Reader(partial(score, ENGLISH_READER), partial(score, MULTILINGUAL_READER))


@cache
def _heads(tuning: Path) -> dict[str, Floats]:
    weights = load_file(tuning)
    return {name: weights[name].astype("f") for name in weights if name.startswith(("sentence.", "pair."))}
