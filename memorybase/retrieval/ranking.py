"""Orders the candidates, and gives each its score."""

from dataclasses import dataclass, field
from itertools import chain
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from memorybase.retrieval.candidates import Candidates, Probe
from memorybase.retrieval.rerank import RERANKED, ReadTexts, second_opinion
from memorybase.retrieval.score import (
    CERTAIN,
    DOUBTFUL,
    JUDGED,
    Calibration,
    confidence,
    features,
    similarities,
)
from memorybase.retrieval.segment import Ints
from memorybase.retrieval.signals import Evidence, signals, weigh
from memorybase.retrieval.terms import LIGHT
from memorybase.retrieval.transformer import Floats
from memorybase.retrieval.windows import is_question

__all__ = ["DEPTH", "Ranking", "ReadTexts", "rank", "score_features"]

Scores = NDArray[np.float64]

DEPTH = 100
# How steeply scores fall with rank: steeply enough that the default threshold drops what is unrelated.
_STEEPNESS = 1.5
# What a sentence of a long query counts for if it asks nothing: it may be small talk.
_ASIDE = 0.8


@dataclass(frozen=True)
class Ranking:
    """Parallel sequences, best first. `signals` holds what each signal added to the rank."""

    rows: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    strategies: list[UUID | None] = field(default_factory=list)
    signals: dict[str, Floats] = field(default_factory=dict)

    def shares(self, position: int) -> dict[str, float]:
        """Each signal's part in one memory's rank. They add up to 1."""
        parts = {name: float(values[position]) for name, values in self.signals.items()}
        if total := sum(parts.values()):
            return {name: part / total for name, part in parts.items()}
        # Memories that nothing speaks for are in the order of their vectors.
        return {**parts, "vector": 1.0}


def _evidence(found: Candidates, calibration: Calibration) -> Evidence:
    return weigh(found, similarities(found, calibration), found.centrality / calibration.span)


def _ordered(parts: dict[str, Floats], evidence: Evidence) -> tuple[Floats, Ints]:
    """Memories that hold a code from the query come first, whatever speaks for the others."""
    first, *others = parts.values()
    total = sum(others, first)
    return total, np.lexsort((-evidence.similarity, -total, evidence.codes == 0))


def _falling(best: float, totals: Floats) -> Scores:
    return best * (totals.astype(np.float64) / (totals.max() or 1)) ** _STEEPNESS


def _asks_more(found: Candidates, position: int) -> bool:
    """Whether the query has a word that matters, beyond its codes and the words of this memory."""
    counts = zip(found.keywords, found.matches[:, position], strict=True)
    return any(keyword.weight > LIGHT and keyword.term.isalpha() and not count for keyword, count in counts)


def _beside_codes(
    found: Candidates,
    evidence: Evidence,
    calibration: Calibration,
    plain: Ints,
    total: Floats,
    scores: Scores,
) -> Scores:
    """The scores once the query's codes are heeded. `plain` is the order before reranking."""
    holders = evidence.codes > 0
    coded = holders | evidence.mistaken
    if not coded[plain[0]]:
        return np.where(coded, DOUBTFUL * scores, scores)
    # The others are not the thing that was named, however like it they look.
    scores = np.where(holders, CERTAIN + (1 - CERTAIN) * scores, DOUBTFUL * scores)
    # But they may answer the rest of the query. All codes look alike, so one with a code must share a word.
    rest = plain[(~coded & (~found.has_code | (evidence.cover > 0)))[plain]]
    if len(rest) and _asks_more(found, plain[0]):
        best = confidence(found, evidence, rest[:JUDGED], calibration)
        scores[rest] = _falling(min(best, scores[holders].min(initial=1)), total[rest])
    return scores


def _rank_one(found: Candidates, text: str, calibration: Calibration, rerank: ReadTexts | None) -> Ranking:
    evidence = _evidence(found, calibration)
    parts = signals(found, evidence)
    total, plain = _ordered(parts, evidence)
    order = plain
    if rerank:
        parts["rerank"] = second_opinion(found, plain[:RERANKED], text, rerank)
        total, order = _ordered(parts, evidence)
    # From the order before reranking, so that asking for it does not change what counts as a success.
    scores = _falling(confidence(found, evidence, plain[:JUDGED], calibration), total)
    if found.intent.asks_anything:
        scores = np.maximum(scores, (DOUBTFUL + _falling(DOUBTFUL, total)) / 2)
    if has_codes := bool(found.intent.code_kinds or evidence.codes.any()):
        scores = _beside_codes(found, evidence, calibration, plain, total, scores)
    if found.intent.periods:
        np.minimum(scores, DOUBTFUL, out=scores, where=~found.trusted & (evidence.cover == 0))
    if has_codes or found.intent.periods:
        order = order[np.argsort(-scores[order], kind="stable")]
    return Ranking(
        found.rows[order].tolist(),
        scores[order].tolist(),
        found.strategies[order].tolist(),
        {name: values[order] for name, values in parts.items()},
    )


def _merged(rankings: list[Ranking], scores: Scores) -> Ranking:
    """Each memory where it did best. `scores` replace those of the rankings, laid end to end."""
    rows = np.concatenate([ranking.rows for ranking in rankings])
    order = np.argsort(-scores, kind="stable")
    order = order[np.sort(np.unique(rows[order], return_index=True)[1])]
    strategies = [strategy for ranking in rankings for strategy in ranking.strategies]
    parts = {
        name: np.concatenate([r.signals.get(name, np.zeros(len(r.rows), np.float32)) for r in rankings])[
            order
        ]
        for name in dict.fromkeys(chain(*(ranking.signals for ranking in rankings)))
    }
    return Ranking(rows[order].tolist(), scores[order].tolist(), [strategies[i] for i in order], parts)


def _rank_parts(
    found: Candidates, probe: Probe, calibration: Calibration, rerank: ReadTexts | None
) -> Ranking:
    """A long query is ranked whole, and then by each of its parts."""
    views = [(found, probe.text), *((f, p.text) for f, p in zip(found.parts, probe.parts, strict=True))]
    views = [view for view in views if len(view[0].rows)]
    if not views:
        return Ranking()
    says = [1 if part is found or is_question(text) else _ASIDE for part, text in views]
    rankings = [_rank_one(*view, calibration, None) for view in views]
    if rerank:
        # The reranker is slow, so it reads only for the part that found the most.
        best = int(np.argmax([say * r.scores[0] for say, r in zip(says, rankings, strict=True)]))
        rankings[best] = _rank_one(*views[best], calibration, rerank)
    # "My order is A-1. Has it shipped?" does not ask about another order, though its question has no code.
    mistaken = np.concatenate([part.rows[_evidence(part, calibration).mistaken] for part in found.parts])
    scores = [
        np.where(np.isin(ranking.rows, mistaken) & (part is not found), DOUBTFUL, say) * ranking.scores
        for (part, _), say, ranking in zip(views, says, rankings, strict=True)
    ]
    return _merged(rankings, np.concatenate(scores))


def rank(
    found: Candidates, probe: Probe, calibration: Calibration, *, rerank: ReadTexts | None = None
) -> Ranking:
    if found.parts:
        return _rank_parts(found, probe, calibration, rerank)
    return _rank_one(found, probe.text, calibration, rerank) if len(found.rows) else Ranking()


def score_features(found: Candidates, calibration: Calibration) -> list[float]:
    """What the score's weights would be applied to, for fitting them. All text must be trusted."""
    evidence = _evidence(found, calibration)
    _, order = _ordered(signals(found, evidence), evidence)
    return features(found, evidence, order[:JUDGED], calibration)
