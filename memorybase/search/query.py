"""What a search asks of an engine, and what it gets back.

A search from its vector to its hits: the index, the ranking, the cut, and the rows read back.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain
from uuid import UUID

import numpy as np
from django.db.models import Q
from django.utils import timezone

from memorybase.core.bulk import fetch
from memorybase.memories.models import Memory, MemoryBase, State
from memorybase.search.candidates import Candidates, Probe, gather_candidates
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.index import MemoryPart, PartTooLarge, index_cache, parts_in_scope
from memorybase.search.large import scopes
from memorybase.search.large.excerpts import build_excerpt
from memorybase.search.models import LargeScope
from memorybase.search.ranking import CANDIDATE_DEPTH, Ranking, rank_candidates
from strategies.models import RecallConfig


@dataclass(frozen=True)
class Cutoff:
    """How many memories may come back, and the least score."""

    limit: int
    threshold: float

    @classmethod
    def from_config(cls, config: RecallConfig, limit: int | None, threshold: float | None) -> "Cutoff":
        """A request's own limit and threshold override the base's and a strategy's."""
        return cls(
            limit or config.max_memories, config.similarity_threshold if threshold is None else threshold
        )


@dataclass(frozen=True)
class Query:
    """`cutoff` caps the total, and governs each memory whose strategy is not in `strategy_cutoffs`."""

    text: str
    cutoff: Cutoff
    strategy_cutoffs: Mapping[UUID | None, Cutoff] = field(default_factory=dict)
    user_id: str | None = None
    agent_id: str | None = None
    all_users: bool = False
    condition: Q | None = None
    rerank: bool = False
    explain: bool = False
    # What dates in the text count from, in the time zone that they are read in.
    now: datetime | None = None

    @property
    def least_score(self) -> float:
        return min(cutoff.threshold for cutoff in [self.cutoff, *self.strategy_cutoffs.values()])

    def cut(self, ranked: Iterable[tuple[float, UUID | None]]) -> tuple[list[int], int]:
        """Of scores and strategies, best first: the positions to return, and how many a cutoff held back."""
        chosen: list[int] = []
        taken: Counter[UUID | None] = Counter()
        least, held_back = self.least_score, 0
        for position, (score, strategy) in enumerate(ranked):
            if score < least or len(chosen) == self.cutoff.limit:
                break
            cutoff = self.strategy_cutoffs.get(strategy, self.cutoff)
            if score >= cutoff.threshold and taken[strategy] < cutoff.limit:
                taken[strategy] += 1
                chosen.append(position)
            else:
                held_back += 1
        return chosen, held_back


@dataclass(frozen=True)
class Hit:
    memory: Memory
    score: float
    shares: dict[str, float] | None = None


@dataclass(frozen=True)
class QueryResult:
    """`searched` is the number of memories that the scope and the filters left to search."""

    hits: list[Hit]
    searched: int
    degraded: bool = False


# Each candidate of a large scope is read from the database.
_DEEPEST_IN_LARGE = 1_000


def run_query(base: MemoryBase, profile: Profile, query: Query, vector: Floats) -> QueryResult:
    probe = profile.build_probe(query.text, vector, timezone.now())
    dated = [replace(part, dates_from=query.now) for part in probe.parts]
    probe = replace(probe, agent_id=query.agent_id, dates_from=query.now, parts=dated)
    parts = parts_in_scope(base, query.user_id, all_users=query.all_users)
    large = scopes.find_large_scopes(
        base, [part for part in parts if not index_cache.holds(part)], len(vector)
    )
    depth = max(CANDIDATE_DEPTH, query.cutoff.limit)
    while True:
        try:
            found = _gather(base, parts, large, probe, query.condition, depth)
        except PartTooLarge as overflow:
            large[overflow.part] = scopes.declare_large(base, overflow.part, overflow.fitting)
            index_cache.drop(base.id, large.__contains__)
            continue
        except scopes.ScopeRetired:
            large = scopes.find_large_scopes(base, list(large), len(vector))
            continue
        if found is None:
            return QueryResult([], searched=0)
        ranking = rank_candidates(
            found, probe, profile.calibration, rerank=partial(_texts, base) if query.rerank else None
        )
        chosen, held_back = query.cut(zip(ranking.scores, ranking.strategies, strict=True))
        # A full strategy may have crowded others out of the candidates.
        crowded = len(chosen) < query.cutoff.limit and held_back >= CANDIDATE_DEPTH // 2
        if not crowded or depth >= found.searched or (large and depth >= _DEEPEST_IN_LARGE):
            return QueryResult(_hits(base, query, ranking, chosen), found.searched)
        depth *= 10


def _gather(
    base: MemoryBase,
    parts: Sequence[MemoryPart],
    large: Mapping[MemoryPart, LargeScope],
    probe: Probe,
    condition: Q | None,
    depth: int,
) -> Candidates | None:
    cached = [part for part in parts if part not in large]
    excerpts = [
        build_excerpt(base, part, scope, probe, condition or Q(), depth) for part, scope in large.items()
    ]
    if condition:
        # A query for each, since SQLite would answer "this user or none" by reading the whole base.
        passing = (part.active.filter(condition).values_list("row", flat=True) for part in cached)
        rows = chain(*passing, *(excerpt.rows.values for excerpt in excerpts))
        probe = replace(probe, rows=np.fromiter(rows, np.int64))
    with index_cache.open(cached, base.revision) as segments:
        return gather_candidates([*segments, *excerpts], probe, depth)


def _read(base: MemoryBase, rows: Sequence[int]) -> dict[int, Memory]:
    """A memory that left the base since the index was brought up to date is missing here."""
    memories = fetch(Memory, "row", *rows)
    return {
        memory.row: memory
        for memory in memories
        if memory.base_id == base.id and memory.state == State.ACTIVE
    }


def _texts(base: MemoryBase, rows: Sequence[int]) -> dict[int, str]:
    return {row: memory.content for row, memory in _read(base, rows).items()}


def _hits(base: MemoryBase, query: Query, ranking: Ranking, chosen: list[int]) -> list[Hit]:
    memories = _read(base, [ranking.rows[position] for position in chosen])
    return [
        Hit(memory, ranking.scores[position], ranking.shares(position) if query.explain else None)
        for position in chosen
        if (memory := memories.get(ranking.rows[position]))
    ]
