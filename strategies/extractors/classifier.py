"""Says what kind of sentence an English one is: a linear model over the encoder's vector and the wording."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from strategies.conversation import Embed
from strategies.extractors import data, words
from strategies.extractors.cues import cues, grams
from strategies.extractors.kinds import Kind

Floats = NDArray[np.float32]

WEIGHTS = data.FOLDER / "classifier.npz"
KINDS = tuple(kind for kind in Kind if kind not in (Kind.QUESTION, Kind.LEAD_IN, Kind.BORROWED, Kind.UNREAD))

# The examples lean to hard cases, so the fit undervalues wordings that almost never mislead.
_TELLING = {"<plain taste>": Kind.PREFERENCE, "<plain fact>": Kind.FACT}
_HEAD_START = 2.0

_MEANING = 3.0
_GRAM = 0.6
_RICH = 6
_DECAY = 6e-4
_STEPS = 400
_RATE = 0.5
_MOMENTUM = 0.9


@dataclass(frozen=True)
class Classifier:
    """`weights` has a row for each feature, then one for each of the encoder's dimensions."""

    features: dict[str, int]
    weights: Floats

    def odds(self, text: str, embed: Embed) -> dict[Kind, float]:
        found = _cues(text)
        scores = _row(text, found, self.features, embed) @ self.weights
        for cue in _TELLING.keys() & found:
            scores[KINDS.index(_TELLING[cue])] += _HEAD_START
        return dict(zip(KINDS, _softmax(scores).tolist(), strict=True))

    def save(self, path: Path) -> None:
        np.savez_compressed(path, features=list(self.features), weights=self.weights.astype(np.float16))


@cache
def shipped() -> Classifier:
    with np.load(WEIGHTS) as stored:
        features = {name: at for at, name in enumerate(stored["features"].tolist())}
        return Classifier(features, stored["weights"].astype(np.float32))


def examples() -> list[tuple[str, Kind]]:
    """The model-written sentences that the shipped weights are fitted on."""
    return [(line, kind) for kind in KINDS for line in data.text(f"examples/{kind}").splitlines()]


def features_of(labelled: Sequence[tuple[str, Kind]]) -> dict[str, int]:
    """The row of each feature that more than one example has."""
    counts = Counter(feature for text, _ in labelled for feature in (*_cues(text), *grams(text)))
    return {name: at for at, name in enumerate(sorted(name for name, count in counts.items() if count > 1))}


def fit(labelled: Sequence[tuple[str, Kind]], embed: Embed) -> Classifier:
    features = features_of(labelled)
    # Each example is also given as it might be typed in a hurry, so that punctuation decides nothing.
    labelled = [*labelled, *((re.sub(r"[',.!]", "", text.lower()), kind) for text, kind in labelled)]
    rows = np.stack([_row(text, _cues(text), features, embed) for text, _ in labelled])
    truth = np.eye(len(KINDS), dtype=np.float32)[[KINDS.index(kind) for _, kind in labelled]]
    weights = np.zeros((rows.shape[1], len(KINDS)), np.float32)
    velocity = np.zeros_like(weights)
    for _ in range(_STEPS):
        gradient = rows.T @ (_softmax(rows @ weights) - truth) / len(rows) + _DECAY * weights
        velocity = _MOMENTUM * velocity - _RATE * gradient
        weights += velocity
    return Classifier(features, weights)


def _cues(text: str) -> list[str]:
    """With how much it says, since small talk can be long but is seldom rich."""
    richness = min(len(words.content(text)), _RICH)
    return [*cues(text), *(f"<says {count}>" for count in range(0, richness + 1, 2))]


def _row(text: str, found: list[str], features: dict[str, int], embed: Embed) -> Floats:
    wording = np.zeros(len(features), np.float32)
    wording[[features[gram] for gram in grams(text) if gram in features]] = _GRAM
    wording[[features[cue] for cue in found if cue in features]] = 1
    return np.concatenate([wording, embed(text) * np.float32(_MEANING)])


def _softmax(scores: Floats) -> Floats:
    raised = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares: Floats = raised / raised.sum(axis=-1, keepdims=True)
    return shares
