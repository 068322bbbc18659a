"""Orders the candidates, and gives each its score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from uuid import UUID

import numpy as np

from memorybase.retrieval.candidates import Candidates, Probe
from memorybase.retrieval.score import Calibration, confidence
from memorybase.retrieval.segment import NO_SLOT
from memorybase.retrieval.transformer import Floats

DEPTH = 100

# Given rows, returns each one's text. A row that was deleted meanwhile is left out.
ReadTexts = Callable[[Sequence[int]], dict[int, str]]


@dataclass(frozen=True)
class Ranking:
    """Parallel sequences, best first. `signals` holds what each signal added to the rank."""

    rows: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    strategies: list[UUID | None] = field(default_factory=list)
    signals: dict[str, Floats] = field(default_factory=dict)

    def shares(self, position: int) -> dict[str, float]:
        """Each signal's part in one memory's rank. They add up to 1."""
        total = sum(float(values[position]) for values in self.signals.values()) or 1
        return {name: float(values[position]) / total for name, values in self.signals.items()}


def rank(
    found: Candidates, probe: Probe, calibration: Calibration, *, rerank: ReadTexts | None = None
) -> Ranking:
    if not len(found.rows):
        return Ranking()
    cosines = np.sort(found.cosine[found.trusted])[::-1]
    floor = cosines[DEPTH - 1] if len(cosines) >= DEPTH else calibration.floor
    span = max(float(cosines[0] - floor), 1e-6) if len(cosines) else 1
    vector = 0.5 * np.clip((found.cosine - floor) / span, 0, 1) * found.trusted
    keyword = 0.5 * found.bm25 / (found.bm25.max() or 1)
    own = np.append(vector + keyword, 0)
    before, after = np.append(found.before, NO_SLOT), np.append(found.after, NO_SLOT)
    near = (0.3 * own[before] + 0.2 * own[after] + 0.3 * (own[before[before]] + own[after[after]]))[:-1]
    total = vector + keyword + near
    order = np.lexsort((-found.cosine, -total))
    scores = confidence(found, order[:5], calibration) * total[order] / (total[order[0]] or 1)
    signals = {"vector": vector[order], "keyword": keyword[order], "neighbours": near[order]}
    return Ranking(found.rows[order].tolist(), scores.tolist(), found.strategies[order].tolist(), signals)
