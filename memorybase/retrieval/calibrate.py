"""Fits the score to an embedding model, from the model-written set in `calibration_set.json`."""

import json
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

import numpy as np

from memorybase.retrieval.candidates import Candidates, Probe, gather
from memorybase.retrieval.encoders import Encoder, Remembering
from memorybase.retrieval.ranking import DEPTH, rank, score_features
from memorybase.retrieval.score import Calibration
from memorybase.retrieval.segment import Entry, Segment

_NOW = datetime(2025, 1, 1, tzinfo=UTC)
_STORE_SIZES = (1, 2, 3, 5, 8, 10, 15, 20)
_GUESSED_FROM = 12
# Keeps the scale the right way up even for a model that cannot tell a paraphrase from a stranger.
_LEAST_GAP = 0.01
# How firmly a fit on this small set is held to the default weights.
_STIFFNESS = 0.003


@dataclass(frozen=True)
class Sample:
    """Each fact comes with the queries that it answers. No fact answers an off-topic query."""

    facts: list[tuple[str, list[str]]]
    off_topic: list[str]


@dataclass(frozen=True)
class Trial:
    """One search. `answer` is the row that it should find, if that is known."""

    probe: Probe
    found: Candidates
    answer: int | None = None


@dataclass(frozen=True)
class Group:
    """Searches that should all succeed, or all fail. `weight` is the whole group's say in a fit."""

    name: str
    trials: list[Trial]
    answerable: bool
    weight: float


@dataclass(frozen=True)
class Figures:
    """Shares from 0 to 1. They are measured on the set that was fitted, so they flatter a little."""

    questions: int
    right_first: float
    answerable_over_half: float
    off_topic_over_half: float


@cache
def sample(language: str) -> Sample:
    """`english` or `chinese`."""
    part = json.loads((files(__package__) / "calibration_set.json").read_text("utf-8"))[language]
    return Sample([(fact, queries) for fact, *queries in part["facts"]], part["off_topic"])


def trial(encoder: Encoder, segments: Sequence[Segment], query: str, answer: int | None = None) -> Trial:
    probe = Probe(query, encoder.query(query), _NOW)
    if (found := gather(segments, probe, DEPTH)) is None:
        raise ValueError("A trial needs a store with a memory in it.")
    return Trial(probe, found, answer)


def store(encoder: Encoder, facts: Iterable[str]) -> Segment:
    segment = Segment()
    segment.add([Entry(row, fact, encoder.passage(fact)[None]) for row, fact in enumerate(facts)])
    return segment


def _deals(count: int, chance: random.Random) -> Iterator[list[int]]:
    for size in _STORE_SIZES:
        dealt = chance.sample(range(count), count)
        yield from (dealt[start : start + size] for start in range(0, count - size + 1, size))


def _small_stores(encoder: Encoder, language: str, *, weight: float, caution: float) -> list[Group]:
    """Answerable queries, off-topic ones, and ones about a fact that the store lacks.

    `caution` is the cost of passing an off-topic query, against that of failing an answerable one.
    """
    given, chance = sample(language), random.Random(0)
    answerable: list[Trial] = []
    off_topic: list[Trial] = []
    unanswered: list[Trial] = []
    for deal in _deals(len(given.facts), chance):
        held = [given.facts[i] for i in deal]
        # As many strangers as answers at every size, or size alone would seem to tell them apart.
        segments = [store(encoder, (fact for fact, _ in held))]
        answerable += [
            trial(encoder, segments, q, row) for row, (_, queries) in enumerate(held) for q in queries
        ]
        off_topic += [trial(encoder, segments, q) for q in chance.choices(given.off_topic, k=2 * len(held))]
        lacking = [fact for fact in chance.sample(given.facts, len(held)) if fact not in held]
        unanswered += [trial(encoder, segments, chance.choice(queries)) for _, queries in lacking]
    return [
        Group(f"small stores, {language}: answerable", answerable, True, weight),
        Group(f"small stores, {language}: off-topic", off_topic, False, caution * weight),
        Group(f"small stores, {language}: unanswered", unanswered, False, 0.15 * weight),
    ]


def scale(encoder: Encoder, pairs: Sequence[tuple[str, str]]) -> Calibration:
    """The default weights, on the cosines that this model gives these pairs of a fact and its query."""
    facts = np.stack([encoder.passage(fact) for fact, _ in pairs])
    cosines = np.stack([encoder.query(query) for _, query in pairs]) @ facts.T
    related = np.array([[a == b for a, _ in pairs] for b, _ in pairs])
    floor = float(cosines[~related].mean())
    return Calibration(floor, max(float(cosines[related].mean()), floor + _LEAST_GAP))


def english_pairs() -> list[tuple[str, str]]:
    return [(fact, query) for fact, queries in sample("english").facts for query in queries]


def fit(groups: Sequence[Group], start: Calibration, *, stiffness: float) -> Calibration:
    """Logistic regression by Newton's method, pulled towards the weights of `start`."""
    x = np.array([score_features(t.found, start) for group in groups for t in group.trials])
    y = np.array([group.answerable for group in groups for _ in group.trials])
    say = np.array([group.weight / len(group.trials) for group in groups for _ in group.trials])
    prior = np.array(start.weights)
    weights = prior.copy()
    for _ in range(50):
        chance = 0.5 + 0.5 * np.tanh(x @ weights / 2)
        slope = x.T @ (say * (chance - y)) + stiffness * (weights - prior)
        curvature = (x.T * say * chance * (1 - chance)) @ x + stiffness * np.eye(len(prior))
        step = np.linalg.solve(curvature, slope)
        # A full step overshoots when the start is far off.
        weights -= step / max(1, np.abs(step).max())
    return Calibration(start.floor, start.typical, *weights.tolist())


def over_half(trials: Sequence[Trial], calibration: Calibration) -> float:
    return sum(rank(t.found, t.probe, calibration).scores[0] > 0.5 for t in trials) / len(trials)


def shipped_groups(encoder: Encoder, *, multilingual: bool) -> list[Group]:
    chinese = _small_stores(encoder, "chinese", weight=0.3, caution=4) if multilingual else []
    return [*_small_stores(encoder, "english", weight=1, caution=1), *chinese]


def guess(encoder: Encoder) -> Calibration:
    """Good enough to rank by, from two dozen embeddings."""
    pairs = english_pairs()
    # An odd stride takes direct and indirect queries by turns.
    return scale(encoder, pairs[:: len(pairs) // _GUESSED_FROM | 1][:_GUESSED_FROM])


def calibrate(encoder: Encoder, *, multilingual: bool = False) -> Calibration:
    """Embeds about 300 short texts, and with `multilingual` 100 Chinese ones too."""
    encoder = Remembering(encoder)
    start = scale(encoder, english_pairs())
    return fit(shipped_groups(encoder, multilingual=multilingual), start, stiffness=_STIFFNESS)


def assess(encoder: Encoder, calibration: Calibration, *, multilingual: bool = False) -> Figures:
    """Give this and `calibrate` the same `Remembering` encoder, and no text is embedded twice."""
    groups = shipped_groups(Remembering(encoder), multilingual=multilingual)
    answerable = [t for group in groups if group.answerable for t in group.trials]
    off_topic = [t for group in groups if group.name.endswith("off-topic") for t in group.trials]
    first = sum(rank(t.found, t.probe, calibration).rows[0] == t.answer for t in answerable)
    return Figures(
        questions=len({t.probe.text for t in (*answerable, *off_topic)}),
        right_first=first / len(answerable),
        answerable_over_half=over_half(answerable, calibration),
        off_topic_over_half=over_half(off_topic, calibration),
    )
