"""The query that an engine is given, its result, and `run_query`, which answers it from our own index.

`run_query` brings the index up to date (`index`, or `large` for a scope that does not fit in memory), picks
candidates (`candidates`), orders and scores them (`ranking`, `score`), applies the cutoffs and reads the
memories that are left.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from uuid import UUID

import numpy as np
from django.db.models import Q
from django.utils import timezone

from memorybase.memories.models import Memory, MemoryBase, State
from memorybase.search.candidates import Candidates, Probe, gather_candidates
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.index import MemoryPart, PartTooLarge, index_cache, parts_in_scope
from memorybase.search.large import scopes
from memorybase.search.large.excerpts import build_excerpt
from memorybase.search.models import LargeScope
from memorybase.search.ranking import CANDIDATE_DEPTH, rank_candidates
from strategies.models import RecallConfig

# The most candidates that a large scope is asked for, since each is read from the database.
_MAX_LARGE_DEPTH = 1_000


@dataclass(frozen=True)
class Cutoff:
    """The most memories that a search may return, and the lowest score that it accepts."""

    limit: int
    threshold: float

    @classmethod
    def from_config(cls, config: RecallConfig, limit: int | None, threshold: float | None) -> "Cutoff":
        """Returns a base's or a strategy's cutoff. A request's own `limit` and `threshold` override it."""
        if threshold is None:
            threshold = config.similarity_threshold
        return cls(limit or config.max_memories, threshold)


@dataclass(frozen=True)
class Query:
    """What a search asks of an engine.

    `cutoff` caps the total, and applies to each memory whose strategy is not in `strategy_cutoffs`.
    `condition` is a filter on `Memory`.
    """

    text: str
    cutoff: Cutoff
    strategy_cutoffs: Mapping[UUID | None, Cutoff] = field(default_factory=dict)
    user_id: str | None = None
    agent_id: str | None = None
    all_users: bool = False
    condition: Q | None = None
    rerank: bool = False
    explain: bool = False
    # The moment that dates in the text count from. They are read in its time zone.
    now: datetime | None = None

    @property
    def least_score(self) -> float:
        return min(cutoff.threshold for cutoff in [self.cutoff, *self.strategy_cutoffs.values()])

    def cut(self, ranked: Iterable[tuple[float, UUID | None]]) -> tuple[list[int], int]:
        """Applies the cutoffs to pairs of a score and a strategy, which come best first.

        Returns the positions to keep, and the number of pairs that were passed over on the way to them.
        """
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
    """A memory that a search found. `shares` is each signal's part in its rank, if that was asked for."""

    memory: Memory
    score: float
    shares: dict[str, float] | None = None


@dataclass(frozen=True)
class QueryResult:
    """An engine's answer to a query.

    `searched` is the number of memories that the scope and the filters left to search. `degraded` says that a
    hosted base answered from its local copy.
    """

    hits: list[Hit]
    searched: int
    degraded: bool = False


def run_query(base: MemoryBase, profile: Profile, query: Query, vector: Floats) -> QueryResult:
    """Answers a query from the base's index. `vector` is the query's text, embedded with `profile`."""
    probe = profile.build_probe(query.text, vector, timezone.now())
    sentences = [replace(part, dates_from=query.now) for part in probe.parts]
    probe = replace(probe, agent_id=query.agent_id, dates_from=query.now, parts=sentences)
    parts = parts_in_scope(base, query.user_id, all_users=query.all_users)
    uncached = [part for part in parts if not index_cache.holds(part)]
    large = scopes.find_large_scopes(base, uncached, len(vector))

    def read_texts(rows: Sequence[int]) -> dict[int, str]:
        return {row: memory.content for row, memory in _read_memories(base, rows).items()}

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
        reader = read_texts if query.rerank else None
        ranking = rank_candidates(found, probe, profile.calibration, rerank=reader)
        chosen, held_back = query.cut(zip(ranking.scores, ranking.strategies, strict=True))
        # A strategy that reached its limit may have crowded others out of the candidates. If so, look deeper.
        crowded = len(chosen) < query.cutoff.limit and held_back >= CANDIDATE_DEPTH // 2
        if not crowded or depth >= found.searched or (large and depth >= _MAX_LARGE_DEPTH):
            break
        depth *= 10

    memories = _read_memories(base, [ranking.rows[position] for position in chosen])
    hits = [
        Hit(memory, ranking.scores[position], ranking.shares(position) if query.explain else None)
        for position in chosen
        if (memory := memories.get(ranking.rows[position]))
    ]
    return QueryResult(hits, found.searched)


def _gather(
    base: MemoryBase,
    parts: Sequence[MemoryPart],
    large: Mapping[MemoryPart, LargeScope],
    probe: Probe,
    condition: Q | None,
    depth: int,
) -> Candidates | None:
    """Picks the candidates from the cached parts and the large ones together."""
    cached = [part for part in parts if part not in large]
    narrowed = condition or Q()
    excerpts = [build_excerpt(base, part, scope, probe, narrowed, depth) for part, scope in large.items()]
    if condition:
        # A query for each, since SQLite would answer "this user or none" by reading the whole base.
        passing = (part.active.filter(condition).values_list("row", flat=True) for part in cached)
        rows = chain(*passing, *(excerpt.rows.values for excerpt in excerpts))
        probe = replace(probe, rows=np.fromiter(rows, np.int64))
    with index_cache.open(cached, base.revision) as segments:
        return gather_candidates([*segments, *excerpts], probe, depth)


def _read_memories(base: MemoryBase, rows: Sequence[int]) -> dict[int, Memory]:
    """Reads memories by row, without any that left the base or search since the index was updated."""
    # Checked here and not in SQL, so that the planner has no index to choose but the primary key.
    return {
        memory.row: memory
        for memory in Memory.objects.filter(row__in=rows).order_by()
        if memory.base_id == base.id and memory.state == State.ACTIVE
    }
