"""Fits the weights of the ranking's signals, and of the chance that a memory answers, for `fit_score`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from memorybase.search import relevance
from memorybase.search.calibration import fit_logistic
from memorybase.search.candidates import Candidates
from memorybase.search.ranking import rank_candidates
from memorybase.search.score import Calibration, collect_evidence
from memorybase.search.signals import GROUPS, SET_WEIGHTS, compute_signals

_STEPS, _STIFFNESS, _LONGEST_STEP = 12, 0.5, 3
_ANSWER_STIFFNESS = 0.001
# What a memory that does not answer counts for, in a search that has an answer.
_SAY_OF_OTHERS = 0.3


@dataclass(frozen=True)
class Search:
    """A search's candidates, the rows that answer it, and the text of each row of its store.

    Without `has_every_answer`, other rows may answer it too.
    """

    found: Candidates
    answers: Collection[int]
    texts: Sequence[str]
    has_every_answer: bool = False

    def read(self, rows: Sequence[int]) -> dict[int, str]:
        return {row: self.texts[row] for row in rows}


def fit_signals(searches: Sequence[Search], calibration: Calibration) -> dict[str, float]:
    """Fits a softmax over each search's candidates by Newton's method, so the weights are log odds."""
    names = [name for group in GROUPS.values() for name in group if name not in SET_WEIGHTS]
    cases = []
    for search in searches:
        if (is_answer := np.isin(search.found.rows, list(search.answers))).any():
            signals = compute_signals(search.found, collect_evidence(search.found, calibration), calibration)
            cases.append((np.stack([signals[name] for name in names], 1), is_answer / is_answer.sum()))
    weights = np.zeros(len(names))
    for _ in range(_STEPS):
        slope, curvature = _STIFFNESS * weights, _STIFFNESS * np.eye(len(names))
        for x, wanted in cases:
            chance = np.exp(x @ weights)
            chance /= chance.sum()
            slope += x.T @ (chance - wanted)
            curvature += (x.T * chance) @ x - np.outer(chance @ x, chance @ x)
        step = np.linalg.solve(curvature, slope)
        weights -= step / max(1, np.abs(step).max() / _LONGEST_STEP)
    return {name: round(weight, 2) for name, weight in zip(names, weights.tolist(), strict=True)}


def fit_answer(groups: Sequence[tuple[Sequence[Search], float]], calibration: Calibration) -> list[float]:
    """Fits the chance that a memory answers. Each group of searches comes with its say in the fit.

    One memory over a half makes a search a success, so a search is fitted by the memory that the judge likes
    most. Where all its answers are known, that is one of them, and the others should stay under a half.
    """
    cases: list[tuple[list[float], bool, float]] = []
    for searches, say in groups:
        for search in searches:
            ranking = rank_candidates(search.found, calibration)
            verdicts = relevance.read_best(ranking, search.read)
            best = max((verdict for verdict in verdicts.values() if verdict is not None), default=0)
            read = [
                (relevance.answer_features(ranking, at, verdict, best), ranking.rows[at] in search.answers)
                for at, verdict in verdicts.items()
                if verdict is not None
            ]
            share = say / len(searches)
            if search.answers and search.has_every_answer:
                cases += [(each, False, _SAY_OF_OTHERS * share) for each, answers in read if not answers]
                read = [pair for pair in read if pair[1]]
            if read and (not search.answers or any(answers for _, answers in read)):
                cases.append((max(each for each, _ in read), bool(search.answers), share))
    x, y, importance = map(np.array, zip(*cases, strict=True))
    return [round(each, 2) for each in fit_logistic(x, y, importance, [0.0] * x.shape[1], _ANSWER_STIFFNESS)]
