"""Fits the score to an embedding model, from the model-written set in `calibration_set.json`.

`calibrate` serves an operator's profile. The built-in ones were fitted on more data: see `weights`.
"""

import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memorybase.search.candidates import Candidates, Probe, gather_candidates
from memorybase.search.embeddings.encoders import CachingEncoder, Encoder
from memorybase.search.ranking import CANDIDATE_DEPTH, rank_candidates, score_features
from memorybase.search.score import Calibration
from memorybase.search.segment import IndexEntry, Segment

_NOW = datetime(2025, 1, 1, tzinfo=UTC)
_STORE_SIZES = (1, 2, 3, 5, 8, 10, 15, 20)
_ESTIMATE_PAIRS = 12
# Keeps the scale the right way up even for a model that cannot tell a paraphrase from unrelated text.
_MIN_GAP = 0.01
# How firmly a fit on this small set is held to the default weights.
_STIFFNESS = 0.003


@dataclass(frozen=True)
class CalibrationSet:
    """Facts, each with the queries that it answers, and off-topic queries that no fact answers."""

    facts: list[tuple[str, list[str]]]
    off_topic: list[str]


@dataclass(frozen=True)
class Trial:
    """One search. `answer` is the row that it should find, if that is known."""

    found: Candidates
    answer: int | None = None


@dataclass(frozen=True)
class TrialGroup:
    """Searches that should all succeed, or all fail. `weight` is how much the whole group counts in a fit."""

    name: str
    trials: list[Trial]
    answerable: bool
    weight: float


@dataclass(frozen=True)
class CalibrationReport:
    """How well a calibration does, from 0 to 1. Measured on the set that was fitted, it flatters a little."""

    questions: int
    right_first: float
    answerable_over_half: float
    off_topic_over_half: float


@cache
def load_calibration_set(language: str) -> CalibrationSet:
    """Reads the set for `english` or `chinese`."""
    part = json.loads((files(__package__) / "calibration_set.json").read_text("utf-8"))[language]
    return CalibrationSet([(fact, queries) for fact, *queries in part["facts"]], part["off_topic"])


def run_trial(encoder: Encoder, segments: Sequence[Segment], query: str, answer: int | None = None) -> Trial:
    probe = Probe(query, encoder.query(query), _NOW)
    if (found := gather_candidates(segments, probe, CANDIDATE_DEPTH)) is None:
        raise ValueError("A trial needs a store with a memory in it.")
    return Trial(found, answer)


def build_segment(encoder: Encoder, facts: Iterable[str]) -> Segment:
    """Embeds and indexes the facts. Each one's row is its position."""
    segment = Segment()
    segment.add([IndexEntry(row, fact, encoder.passage(fact)[None]) for row, fact in enumerate(facts)])
    return segment


def _small_store_trials(
    encoder: Encoder, language: str, *, weight: float, caution: float
) -> list[TrialGroup]:
    """Searches small stores with answerable queries, off-topic ones, and ones about a fact that is absent.

    `caution` is the cost of passing an off-topic query, against that of failing an answerable one.
    """
    given, rng = load_calibration_set(language), random.Random(0)
    answerable: list[Trial] = []
    off_topic: list[Trial] = []
    unanswered: list[Trial] = []
    for size in _STORE_SIZES:
        shuffled = rng.sample(given.facts, len(given.facts))
        for start in range(0, len(shuffled) - size + 1, size):
            stored = shuffled[start : start + size]
            segments = [build_segment(encoder, (fact for fact, _ in stored))]
            for row, (_, queries) in enumerate(stored):
                answerable += [run_trial(encoder, segments, query, row) for query in queries]
            # As many off-topic queries as answerable ones, or a store's size would seem to tell them apart.
            off_topic += [run_trial(encoder, segments, q) for q in rng.choices(given.off_topic, k=2 * size)]
            lacking = [fact for fact in rng.sample(given.facts, size) if fact not in stored]
            unanswered += [run_trial(encoder, segments, rng.choice(queries)) for _, queries in lacking]
    return [
        TrialGroup(f"small stores, {language}: answerable", answerable, True, weight),
        TrialGroup(f"small stores, {language}: off-topic", off_topic, False, caution * weight),
        TrialGroup(f"small stores, {language}: unanswered", unanswered, False, 0.15 * weight),
    ]


def measure_scale(encoder: Encoder, pairs: Sequence[tuple[str, str]]) -> Calibration:
    """Measures a model's cosines on pairs of a fact and its query. The weights stay at their defaults."""
    facts = np.stack([encoder.passage(fact) for fact, _ in pairs])
    cosines = np.stack([encoder.query(query) for _, query in pairs]) @ facts.T
    related = np.array([[a == b for a, _ in pairs] for b, _ in pairs])
    floor = float(cosines[~related].mean())
    return Calibration(floor, max(float(cosines[related].mean()), floor + _MIN_GAP))


def english_pairs() -> list[tuple[str, str]]:
    return [(fact, query) for fact, queries in load_calibration_set("english").facts for query in queries]


def fit_logistic(
    x: NDArray[Any], y: NDArray[Any], importance: NDArray[Any], prior: Sequence[float], stiffness: float
) -> list[float]:
    """Fits a logistic regression with Newton's method. Its weights are pulled towards `prior`."""
    weights = np.array(prior)
    for _ in range(50):
        chance = 0.5 + 0.5 * np.tanh(x @ weights / 2)
        slope = x.T @ (importance * (chance - y)) + stiffness * (weights - prior)
        curvature = (x.T * importance * chance * (1 - chance)) @ x + stiffness * np.eye(len(prior))
        step = np.linalg.solve(curvature, slope)
        # A full step overshoots when the start is far off.
        weights -= step / max(1, np.abs(step).max())
    return list(weights.tolist())


def fit_weights(groups: Sequence[TrialGroup], start: Calibration, *, stiffness: float) -> Calibration:
    """Fits the first score's weights, pulled towards those of `start`."""
    x = np.array([score_features(t.found, start) for group in groups for t in group.trials])
    y = np.array([group.answerable for group in groups for _ in group.trials])
    importance = np.array([group.weight / len(group.trials) for group in groups for _ in group.trials])
    return Calibration(start.floor, start.typical, *fit_logistic(x, y, importance, start.weights, stiffness))


def share_over_half(trials: Sequence[Trial], calibration: Calibration) -> float:
    return sum(rank_candidates(t.found, calibration).scores[0] > 0.5 for t in trials) / len(trials)


def built_in_trials(encoder: Encoder, *, multilingual: bool) -> list[TrialGroup]:
    """Runs the trials of the set that ships with the package."""
    chinese = _small_store_trials(encoder, "chinese", weight=0.3, caution=4) if multilingual else []
    return [*_small_store_trials(encoder, "english", weight=1, caution=1), *chinese]


def estimate_calibration(encoder: Encoder) -> Calibration:
    """Returns a calibration that is good enough to rank by, from two dozen embeddings."""
    pairs = english_pairs()
    # An odd stride takes direct and indirect queries by turns.
    return measure_scale(encoder, pairs[:: len(pairs) // _ESTIMATE_PAIRS | 1][:_ESTIMATE_PAIRS])


def calibrate(encoder: Encoder, *, multilingual: bool = False) -> Calibration:
    """Fits a calibration. It embeds about 300 short texts, and with `multilingual` 100 Chinese ones too."""
    encoder = CachingEncoder(encoder)
    start = measure_scale(encoder, english_pairs())
    return fit_weights(built_in_trials(encoder, multilingual=multilingual), start, stiffness=_STIFFNESS)


def assess_calibration(
    encoder: Encoder, calibration: Calibration, *, multilingual: bool = False
) -> CalibrationReport:
    """Measures a calibration. Share a `CachingEncoder` with `calibrate`, and no text is embedded twice."""
    groups = built_in_trials(CachingEncoder(encoder), multilingual=multilingual)
    answerable = [t for group in groups if group.answerable for t in group.trials]
    off_topic = [t for group in groups if group.name.endswith("off-topic") for t in group.trials]
    first = sum(rank_candidates(t.found, calibration).rows[0] == t.answer for t in answerable)
    return CalibrationReport(
        questions=len({t.found.probe.text for t in (*answerable, *off_topic)}),
        right_first=first / len(answerable),
        answerable_over_half=share_over_half(answerable, calibration),
        off_topic_over_half=share_over_half(off_topic, calibration),
    )
