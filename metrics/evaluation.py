"""Scores searches whose right answers are known, by recall@k and the mean reciprocal rank."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from math import fsum
from statistics import fmean

from typing_extensions import TypedDict


@dataclass(frozen=True)
class QuestionOutcome:
    """How one question's search did. `rank` is the place of the first right result, from 1."""

    expected: int
    found: int
    rank: int | None
    returned: int


class EvaluationScores(TypedDict):
    recall: float
    mrr: float
    mean_results: float


def score_question(expected: int, results: Sequence[Set[int]]) -> QuestionOutcome:
    """Scores one search. Each result is given as the numbers of the expected answers that it meets."""
    rank = next((place for place, met in enumerate(results, start=1) if met), None)
    return QuestionOutcome(expected, len(set().union(*results)), rank, len(results))


def score_evaluation(outcomes: Sequence[QuestionOutcome]) -> EvaluationScores:
    """Averages the outcomes, each question weighing the same however many memories it expects.

    Recall is a percentage. The figures are stored as they are, and rounded only where they are shown.
    """
    return {
        "recall": 100 * fsum(each.found / each.expected for each in outcomes) / len(outcomes),
        "mrr": fmean(1 / each.rank if each.rank else 0 for each in outcomes),
        "mean_results": fmean(each.returned for each in outcomes),
    }
