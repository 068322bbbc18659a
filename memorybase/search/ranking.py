"""Orders a search's candidates, and gives each a first score, with no model but the query's encoder.

A candidate's rank is the weighted sum of its `signals`, less a part if it repeats a better one. The best
candidate's score is the search's confidence (see `score`), and the other scores fall from there with the
rank. `relevance` then has the judge read the best of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from memorybase.search import weights
from memorybase.search.candidates import Candidates
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.score import (
    CODE_MATCH_SCORE,
    DOUBTFUL_SCORE,
    SCORED_CANDIDATES,
    Calibration,
    Evidence,
    collect_evidence,
    confidence,
    confidence_features,
)
from memorybase.search.segment import Ints
from memorybase.search.signals import GROUPS, SET_WEIGHTS, compute_signals
from memorybase.search.text import LIGHT_WEIGHT
from memorybase.search.windows import is_question, passage

_Scores = NDArray[np.float64]

# How many candidates are taken by vector, and again by keyword and by date.
CANDIDATE_DEPTH = 100

# How steeply scores fall with rank: steeply enough that the default threshold drops what is unrelated.
_STEEPNESS = 1.5
# What a sentence of a long query counts for if it asks nothing: it may be small talk.
_STATEMENT_SHARE = 0.8
# Of this many of the best, one that is more like a better one than this loses up to this share of its lead
# over the last of them.
_COMPARED, _REPEAT_FROM, _REPEAT_COST = 50, 0.3, 0.5


@dataclass(frozen=True)
class View:
    """The candidates for one text: a short query, or a long one whole, or one of its sentences.

    `signals` has what each of the `GROUPS` added to each candidate's rank.
    """

    found: Candidates
    evidence: Evidence
    signals: Mapping[str, Floats]


@dataclass(frozen=True)
class Ranking:
    """The candidates as parallel sequences, best first.

    `places` has for each the view in which it did best, and its position among that view's candidates.
    `judged` has, by row, the share of a memory's score that the judge added.
    """

    rows: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    strategies: list[UUID | None] = field(default_factory=list)
    places: list[tuple[View, int]] = field(default_factory=list)
    judged: Mapping[int, float] = field(default_factory=dict)

    def shares(self, position: int) -> dict[str, float]:
        """Returns each signal's part in one memory's rank. They add up to 1."""
        view, at = self.places[position]
        parts = {name: float(values[at]) for name, values in view.signals.items()}
        if not (total := sum(parts.values())):
            # Memories that nothing speaks for are in the order of their vectors.
            parts["vector"] = total = 1
        judged = self.judged.get(self.rows[position], 0)
        return {**{name: (1 - judged) * part / total for name, part in parts.items()}, "rerank": judged}

    def windows(self, position: int) -> tuple[int, set[int]]:
        """Returns how many windows a memory has, and the numbers of those that matched best."""
        view, at = self.places[position]
        found = view.found
        by_vector, by_words = found.best_windows[:, at].tolist()
        matched = {by_vector} if found.trusted[at] else set()
        if found.matches[:, at].any():
            matched.add(by_words)
        return int(found.window_counts[at]), matched

    def passage(self, position: int, text: str) -> str | None:
        """Returns the part of a long memory's text that matched, or None if that is about all of it."""
        count, matched = self.windows(position)
        return passage(text, count, matched) if count > 1 else None

    def rescored(self, scores: list[float]) -> "Ranking":
        """Returns the ranking with new scores, in their order."""
        order = sorted(range(len(scores)), key=lambda at: -scores[at])
        return Ranking(
            [self.rows[at] for at in order],
            [scores[at] for at in order],
            [self.strategies[at] for at in order],
            [self.places[at] for at in order],
            self.judged,
        )


def rank_candidates(found: Candidates, calibration: Calibration) -> Ranking:
    """Orders and scores the candidates. A long query is ranked whole and by each of its parts."""
    rankings = [_rank_view(each, calibration) for each in (found, *found.parts) if len(each.rows)]
    if not found.parts:
        return rankings[0] if rankings else Ranking()
    views = [ranking.places[0][0] for ranking in rankings]
    # "My order is A-1. Has it shipped?" does not ask about another order, though its question has no code.
    parts = [view for view in views if view.found is not found]
    mistaken = {row for view in parts for row in view.found.rows[view.evidence.mistaken].tolist()}
    best: dict[int, tuple[float, UUID | None, tuple[View, int]]] = {}
    for view, ranking in zip(views, rankings, strict=True):
        is_whole = view.found is found
        share = 1 if is_whole or is_question(view.found.probe.text) else _STATEMENT_SHARE
        for at, row in enumerate(ranking.rows):
            score = share * ranking.scores[at]
            if (is_whole or row not in mistaken) and (row not in best or score > best[row][0]):
                best[row] = score, ranking.strategies[at], ranking.places[at]
    merged = Ranking(list(best), [], [each[1] for each in best.values()], [each[2] for each in best.values()])
    return merged.rescored([each[0] for each in best.values()])


def score_features(found: Candidates, calibration: Calibration) -> list[float]:
    """Returns one search's inputs to the score's model, to fit its weights. All text must be trusted."""
    view = _build_view(found, calibration)
    _, order = _order(view)
    return confidence_features(found, view.evidence, order[:SCORED_CANDIDATES], calibration)


def _build_view(found: Candidates, calibration: Calibration) -> View:
    evidence = collect_evidence(found, calibration)
    signals, weight = compute_signals(found, evidence, calibration), weights.RANKING | SET_WEIGHTS
    grouped = {
        group: found.weight * (np.array([weight[name] for name in names], "f") @ [signals[n] for n in names])
        for group, names in GROUPS.items()
    }
    return View(found, evidence, grouped)


def _order(view: View) -> tuple[Floats, Ints]:
    """Returns each candidate's rank, and their order. Those with a code from the query always come first."""
    found, evidence = view.found, view.evidence
    total: Floats = np.add.reduce(list(view.signals.values()))
    ties = -found.rows, -found.created_at, -evidence.similarity
    best = np.lexsort((*ties, -total))[:_COMPARED]
    best = best[found.trusted[best]]
    if len(best) > 1:
        # Measured from the middle of the candidates, since to an encoder all texts are somewhat alike.
        vectors = found.vectors.T[best] - found.vectors.sum(axis=1) / np.float32(found.trusted.sum())
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3
        likeness = np.tril(vectors @ vectors.T, -1).max(axis=1)
        repeats = np.maximum(likeness - _REPEAT_FROM, 0) / (1 - _REPEAT_FROM)
        total[best] -= _REPEAT_COST * repeats * (total[best] - total[best[-1]])
    return total, np.lexsort((*ties, -total, evidence.codes == 0))


def _rank_view(found: Candidates, calibration: Calibration) -> Ranking:
    view = _build_view(found, calibration)
    evidence, (total, order) = view.evidence, _order(view)
    scores = _scale_scores(confidence(found, evidence, order[:SCORED_CANDIDATES], calibration), total)
    if found.intent.asks_anything:
        # A query with no subject is answered by any memory, so none may fall under the usual threshold.
        scores = np.maximum(scores, (DOUBTFUL_SCORE + _scale_scores(DOUBTFUL_SCORE, total)) / 2)
    if found.intent.code_kinds or evidence.codes.any():
        scores = _apply_codes(found, evidence, calibration, order, total, scores)
    if found.intent.periods:
        # An unreadable memory that shares no word matches by its date alone.
        np.minimum(scores, DOUBTFUL_SCORE, out=scores, where=~found.trusted & (evidence.cover == 0))
    order = order[np.argsort(-scores[order], kind="stable")]
    places = [(view, at) for at in order.tolist()]
    return Ranking(
        found.rows[order].tolist(), scores[order].tolist(), found.strategies[order].tolist(), places
    )


def _scale_scores(best: float, totals: Floats) -> _Scores:
    """Turns totals into scores, of which the highest is `best`."""
    return best * (totals.astype(np.float64) / (totals.max() or 1)) ** _STEEPNESS


def _apply_codes(
    found: Candidates,
    evidence: Evidence,
    calibration: Calibration,
    order: Ints,
    total: Floats,
    scores: _Scores,
) -> _Scores:
    """Lifts the memories with the query's code, and lowers the others."""
    holders = evidence.codes > 0
    coded = holders | evidence.mistaken
    if not coded[order[0]]:
        return np.where(coded, DOUBTFUL_SCORE * scores, scores)
    # The others are not the thing that was named, however like it they look.
    scores = np.where(holders, CODE_MATCH_SCORE + (1 - CODE_MATCH_SCORE) * scores, DOUBTFUL_SCORE * scores)
    # But they may answer the rest of the query, if it has a word that matters and that the best memory lacks.
    # All codes look alike to an encoder, so a memory that has some code must also share a word.
    may_answer = ~coded & (~found.has_code | (evidence.cover > 0))
    rest = order[may_answer[order]]
    asks_more = any(
        keyword.weight > LIGHT_WEIGHT and keyword.term.isalpha() and not count
        for keyword, count in zip(found.keywords, found.matches[:, order[0]], strict=True)
    )
    if len(rest) and asks_more:
        best = confidence(found, evidence, rest[:SCORED_CANDIDATES], calibration)
        scores[rest] = _scale_scores(min(best, scores[holders].min(initial=1)), total[rest])
    return scores
