"""Orders the candidates, and gives each its score."""

from dataclasses import dataclass, field
from uuid import UUID

import numpy as np

from memorybase.retrieval.candidates import Candidates, Probe
from memorybase.retrieval.rerank import RERANKED, ReadTexts, second_opinion
from memorybase.retrieval.score import CERTAIN, JUDGED, Calibration, confidence, features, similarities
from memorybase.retrieval.segment import Ints
from memorybase.retrieval.signals import Evidence, signals, weigh
from memorybase.retrieval.transformer import Floats

__all__ = ["DEPTH", "Ranking", "ReadTexts", "rank", "score_features"]

DEPTH = 100
# How steeply scores fall with rank: steeply enough that the default threshold drops what is unrelated.
_STEEPNESS = 1.5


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


def rank(
    found: Candidates, probe: Probe, calibration: Calibration, *, rerank: ReadTexts | None = None
) -> Ranking:
    if not len(found.rows):
        return Ranking()
    evidence = _evidence(found, calibration)
    parts = signals(found, evidence)
    total, order = _ordered(parts, evidence)
    # Taken before reranking, so that asking for it does not change what counts as a success.
    best = confidence(found, evidence, order[:JUDGED], calibration)
    if rerank:
        parts["rerank"] = second_opinion(found, order[:RERANKED], probe.text, rerank)
        total, order = _ordered(parts, evidence)
    scores = best * (total[order].astype(np.float64) / (total.max() or 1)) ** _STEEPNESS
    if with_code := np.count_nonzero(evidence.codes):
        scores[:with_code] = CERTAIN + (1 - CERTAIN) * scores[:with_code]
        # The rest are not the thing that was named, however like it they look.
        scores[with_code:] /= 2
    return Ranking(
        found.rows[order].tolist(),
        scores.tolist(),
        found.strategies[order].tolist(),
        {name: values[order] for name, values in parts.items()},
    )


def score_features(found: Candidates, calibration: Calibration) -> list[float]:
    """What the score's weights would be applied to, for fitting them. All text must be trusted."""
    evidence = _evidence(found, calibration)
    _, order = _ordered(signals(found, evidence), evidence)
    return features(found, evidence, order[:JUDGED], calibration)
