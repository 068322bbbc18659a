"""Picks the memories worth ranking out of everything that a search may see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memorybase.retrieval.segment import NO_SLOT, Ints, Mask, Segment
from memorybase.retrieval.terms import terms
from memorybase.retrieval.transformer import Floats

_K1, _B = 1.2, 0.75


@dataclass(frozen=True)
class Probe:
    """What is looked for, and where. `rows`, if given, are the only ones that passed the filters."""

    text: str
    vector: Floats
    now: datetime
    trusted: bool = True
    agent_id: str | None = None
    rows: Ints | None = None


@dataclass(frozen=True)
class Candidates:
    """Parallel arrays. `before` and `after` hold a turn's neighbours as positions in them, or NO_SLOT."""

    rows: Ints
    strategies: NDArray[Any]
    created_at: NDArray[np.float64]
    before: Ints
    after: Ints
    cosine: Floats
    trusted: Mask
    bm25: Floats
    cover: Floats
    searched: int
    mean_cosine: float


def _joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _best(values: Floats, among: Mask, count: int) -> Ints:
    slots = np.flatnonzero(among)
    return slots if len(slots) <= count else slots[np.argpartition(values[slots], -count)[-count:]]


class _Pool:
    """Several segments, read as one."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self.starts = np.cumsum([0, *(len(segment.rows.values) for segment in segments[:-1])])

    def column(self, name: str) -> NDArray[Any]:
        return _joined([getattr(segment, name).values for segment in self.segments])

    def links(self, name: str) -> Ints:
        parts = [getattr(segment, name).values for segment in self.segments]
        return _joined(
            [
                np.where(p == NO_SLOT, p, p + start) if start else p
                for p, start in zip(parts, self.starts, strict=True)
            ]
        )

    def postings(self, term: str) -> tuple[Ints, Ints]:
        found = [segment.postings(term) for segment in self.segments]
        slots = _joined([slots + start for (slots, _), start in zip(found, self.starts, strict=True)])
        return slots, _joined([counts for _, counts in found])


def _keywords(pool: _Pool, text: str, visible: Mask, searched: int) -> tuple[Floats, Floats]:
    lengths = pool.column("lengths")
    mean_length = max(float(lengths.sum(where=visible)) / searched, 1)
    bm25, cover = np.zeros(len(visible), np.float32), np.zeros(len(visible), np.float32)
    total = 0.0
    for term in dict.fromkeys(terms(text)):
        slots, counts = pool.postings(term)
        seen = visible[slots]
        slots, counts = slots[seen], counts[seen]
        idf = math.log(1 + (searched - len(slots) + 0.5) / (len(slots) + 0.5))
        bm25[slots] += (
            idf * counts * (_K1 + 1) / (counts + _K1 * (1 - _B + _B * lengths[slots] / mean_length))
        )
        cover[slots] += idf
        total += idf
    return bm25, cover / np.float32(total or 1)


def gather(segments: Sequence[Segment], probe: Probe, depth: int) -> Candidates | None:
    """The `depth` best by vector and by keyword, with their neighbours. None if there is nothing to search."""
    pool = _Pool([segment for segment in segments if len(segment)])
    if not pool.segments:
        return None
    visible = _joined([segment.visible(probe.now.timestamp(), probe.agent_id) for segment in pool.segments])
    rows = pool.column("rows")
    if probe.rows is not None:
        visible &= np.isin(rows, probe.rows)
    if not (searched := int(np.count_nonzero(visible))):
        return None
    cosine = _joined([segment.cosines(probe.vector) for segment in pool.segments])
    trusted = pool.column("trusted") & visible & probe.trusted
    bm25, cover = _keywords(pool, probe.text, visible, searched)
    slots = np.union1d(_best(cosine, trusted, depth), _best(bm25, bm25 > 0, depth))
    before, after = pool.links("before"), pool.links("after")
    for _ in range(2):
        slots = np.unique(np.concatenate([slots, before[slots], after[slots]]))
        slots = slots[(slots != NO_SLOT) & visible[slots]]

    def positions(linked: Ints) -> Ints:
        at = np.searchsorted(slots, linked).clip(max=len(slots) - 1)
        return np.where(slots[at] == linked, at, NO_SLOT)

    return Candidates(
        rows=rows[slots],
        strategies=pool.column("strategies")[slots],
        created_at=pool.column("created_at")[slots],
        before=positions(before[slots]),
        after=positions(after[slots]),
        cosine=cosine[slots],
        trusted=trusted[slots],
        bm25=bm25[slots],
        cover=cover[slots],
        searched=searched,
        mean_cosine=float(cosine.sum(where=trusted)) / max(int(np.count_nonzero(trusted)), 1),
    )
