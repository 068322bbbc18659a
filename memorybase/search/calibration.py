"""Fits the score to an embedding model, from the model-written set in `calibration_set.json`."""

import json
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

import numpy as np

from memorybase.search.candidates import Candidates, Probe, gather_candidates
from memorybase.search.embeddings.encoders import CachingEncoder, Encoder
from memorybase.search.ranking import CANDIDATE_DEPTH, rank_candidates, score_features
from memorybase.search.score import Calibration
from memorybase.search.segment import IndexEntry, Segment

_NOW = datetime(2025, 1, 1, tzinfo=UTC)
_STORE_SIZES = (1, 2, 3, 5, 8, 10, 15, 20)
_GUESSED_FROM = 12
# Keeps the scale the right way up even for a model that cannot tell a paraphrase from a stranger.
_LEAST_GAP = 0.01
# How firmly a fit on this small set is held to the default weights.
_STIFFNESS = 0.003


@dataclass(frozen=True)
class CalibrationSet:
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
class TrialGroup:
    """Searches that should all succeed, or all fail. `weight` is the whole group's say in a fit."""

    name: str
    trials: list[Trial]
    answerable: bool
    weight: float


@dataclass(frozen=True)
class CalibrationReport:
    """Shares from 0 to 1. They are measured on the set that was fitted, so they flatter a little."""

    questions: int
    right_first: float
    answerable_over_half: float
    off_topic_over_half: float


@cache
def load_calibration_set(language: str) -> CalibrationSet:
    """`english` or `chinese`."""
    part = json.loads((files(__package__) / "calibration_set.json").read_text("utf-8"))[language]
    return CalibrationSet([(fact, queries) for fact, *queries in part["facts"]], part["off_topic"])


def run_trial(encoder: Encoder, segments: Sequence[Segment], query: str, answer: int | None = None) -> Trial:
    probe = Probe(query, encoder.query(query), _NOW)
    if (found := gather_candidates(segments, probe, CANDIDATE_DEPTH)) is None:
        raise ValueError("A trial needs a store with a memory in it.")
    return Trial(probe, found, answer)


def build_segment(encoder: Encoder, facts: Iterable[str]) -> Segment:
    segment = Segment()
    segment.add([IndexEntry(row, fact, encoder.passage(fact)[None]) for row, fact in enumerate(facts)])
    return segment


def _deals(count: int, chance: random.Random) -> Iterator[list[int]]:
    for size in _STORE_SIZES:
        dealt = chance.sample(range(count), count)
        yield from (dealt[start : start + size] for start in range(0, count - size + 1, size))


def _small_stores(encoder: Encoder, language: str, *, weight: float, caution: float) -> list[TrialGroup]:
    """Answerable queries, off-topic ones, and ones about a fact that the store lacks.

    `caution` is the cost of passing an off-topic query, against that of failing an answerable one.
    """
    given, chance = load_calibration_set(language), random.Random(0)
    answerable: list[Trial] = []
    off_topic: list[Trial] = []
    unanswered: list[Trial] = []
    for deal in _deals(len(given.facts), chance):
        held = [given.facts[i] for i in deal]
        # As many strangers as answers at every size, or size alone would seem to tell them apart.
        segments = [build_segment(encoder, (fact for fact, _ in held))]
        answerable += [
            run_trial(encoder, segments, q, row) for row, (_, queries) in enumerate(held) for q in queries
        ]
        off_topic += [
            run_trial(encoder, segments, q) for q in chance.choices(given.off_topic, k=2 * len(held))
        ]
        lacking = [fact for fact in chance.sample(given.facts, len(held)) if fact not in held]
        unanswered += [run_trial(encoder, segments, chance.choice(queries)) for _, queries in lacking]
    return [
        TrialGroup(f"small stores, {language}: answerable", answerable, True, weight),
        TrialGroup(f"small stores, {language}: off-topic", off_topic, False, caution * weight),
        TrialGroup(f"small stores, {language}: unanswered", unanswered, False, 0.15 * weight),
    ]


def measure_scale(encoder: Encoder, pairs: Sequence[tuple[str, str]]) -> Calibration:
    """The default weights, on the cosines that this model gives these pairs of a fact and its query."""
    facts = np.stack([encoder.passage(fact) for fact, _ in pairs])
    cosines = np.stack([encoder.query(query) for _, query in pairs]) @ facts.T
    related = np.array([[a == b for a, _ in pairs] for b, _ in pairs])
    floor = float(cosines[~related].mean())
    return Calibration(floor, max(float(cosines[related].mean()), floor + _LEAST_GAP))


def english_pairs() -> list[tuple[str, str]]:
    return [(fact, query) for fact, queries in load_calibration_set("english").facts for query in queries]


def fit_weights(groups: Sequence[TrialGroup], start: Calibration, *, stiffness: float) -> Calibration:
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


def share_over_half(trials: Sequence[Trial], calibration: Calibration) -> float:
    return sum(rank_candidates(t.found, t.probe, calibration).scores[0] > 0.5 for t in trials) / len(trials)


def built_in_trials(encoder: Encoder, *, multilingual: bool) -> list[TrialGroup]:
    chinese = _small_stores(encoder, "chinese", weight=0.3, caution=4) if multilingual else []
    return [*_small_stores(encoder, "english", weight=1, caution=1), *chinese]


def estimate_calibration(encoder: Encoder) -> Calibration:
    """Good enough to rank by, from two dozen embeddings."""
    pairs = english_pairs()
    # An odd stride takes direct and indirect queries by turns.
    return measure_scale(encoder, pairs[:: len(pairs) // _GUESSED_FROM | 1][:_GUESSED_FROM])


def calibrate(encoder: Encoder, *, multilingual: bool = False) -> Calibration:
    """Embeds about 300 short texts, and with `multilingual` 100 Chinese ones too."""
    encoder = CachingEncoder(encoder)
    start = measure_scale(encoder, english_pairs())
    return fit_weights(built_in_trials(encoder, multilingual=multilingual), start, stiffness=_STIFFNESS)


def assess_calibration(
    encoder: Encoder, calibration: Calibration, *, multilingual: bool = False
) -> CalibrationReport:
    """Give this and `calibrate` the same `Remembering` encoder, and no text is embedded twice."""
    groups = built_in_trials(CachingEncoder(encoder), multilingual=multilingual)
    answerable = [t for group in groups if group.answerable for t in group.trials]
    off_topic = [t for group in groups if group.name.endswith("off-topic") for t in group.trials]
    first = sum(rank_candidates(t.found, t.probe, calibration).rows[0] == t.answer for t in answerable)
    return CalibrationReport(
        questions=len({t.probe.text for t in (*answerable, *off_topic)}),
        right_first=first / len(answerable),
        answerable_over_half=share_over_half(answerable, calibration),
        off_topic_over_half=share_over_half(off_topic, calibration),
    )
