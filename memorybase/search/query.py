"""The query that an engine is given, its result, and `run_query`, which answers it from our own index.

`run_query` brings the index up to date (`index`, or `large` for a scope that does not fit in memory), picks
candidates (`candidates`), orders and scores them (`signals`, `ranking`, `score`), has the best of them
judged (`relevance`), applies the cutoffs and reads the memories that are left. Those that are not active come
from `set_aside`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain, islice
from uuid import UUID

import numpy as np
from django.db.models import Q
from django.utils import timezone

from memorybase.core.database import select_rows
from memorybase.memories.models import Memory, MemoryBase, MemoryType, State
from memorybase.search import labels
from memorybase.search.candidates import Candidates, Probe, gather_candidates
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.index import MemoryPart, PartTooLarge, index_cache, parts_in_scope
from memorybase.search.large import scopes
from memorybase.search.large.excerpts import build_excerpt
from memorybase.search.models import LargeScope
from memorybase.search.ranking import CANDIDATE_DEPTH, Ranking, rank_candidates
from memorybase.search.relevance import judge_ranking, reading_depth
from memorybase.search.segment import Segment
from memorybase.search.set_aside import SupersededPart, open_superseded, read_set_aside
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
    `condition` is a filter on `Memory`, and `states` are those that it searches. With `with_leads`, an engine
    also returns as many superseded memories again, beside the limit, for `successors` to follow. With
    `judge`, the relevance judge reads the best results unless the profile is `fast`. With `rerank` it does on
    any profile, and reads more.
    """

    text: str
    cutoff: Cutoff
    strategy_cutoffs: Mapping[UUID | None, Cutoff] = field(default_factory=dict)
    user_id: str | None = None
    agent_id: str | None = None
    all_users: bool = False
    condition: Q | None = None
    states: frozenset[State] = frozenset({State.ACTIVE})
    with_leads: bool = False
    judge: bool = False
    rerank: bool = False
    explain: bool = False
    # The moment that dates in the text count from. They are read in its time zone.
    now: datetime | None = None

    @property
    def least_score(self) -> float:
        return min(cutoff.threshold for cutoff in [self.cutoff, *self.strategy_cutoffs.values()])

    @property
    def highest_threshold(self) -> float:
        return max(cutoff.threshold for cutoff in [self.cutoff, *self.strategy_cutoffs.values()])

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
    """A memory that a search found.

    `shares` is each signal's part in its rank, if that was asked for. `passage` is the part that matched, if
    the memory is long.
    """

    memory: Memory
    score: float
    shares: dict[str, float] | None = None
    passage: str | None = None

    @property
    def passage_of_turn(self) -> str | None:
        """A long message is shown by its passage. Any other memory was written to be read whole."""
        return self.passage if self.memory.type == MemoryType.TURN else None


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
    probe = replace(probe, agent_id=query.agent_id, dates_from=query.now)
    parts = parts_in_scope(base, query.user_id, all_users=query.all_users)
    set_aside = []
    if states := query.states - {State.ACTIVE}:
        set_aside = [read_set_aside(part, states, query.agent_id, query.condition or Q()) for part in parts]
    if State.ACTIVE not in query.states:
        parts = []
    uncached = [part for part in parts if not index_cache.holds(part)]
    large = scopes.find_large_scopes(base, uncached, len(vector))

    depth = max(CANDIDATE_DEPTH, query.cutoff.limit)
    while True:
        try:
            found, leads = _gather(base, query, parts, large, set_aside, probe, depth)
        except PartTooLarge as overflow:
            large[overflow.part] = scopes.declare_large(base, overflow.part, overflow.fitting)
            index_cache.drop(base.id, large.__contains__)
            continue
        except scopes.ScopeRetired:
            large = scopes.find_large_scopes(base, list(large), len(vector))
            continue
        if found is None:
            return QueryResult([], searched=0)
        ranking = rank_candidates(found, profile.calibration)
        chosen, held_back = _choose(query, ranking, leads)
        # A strategy that reached its limit may have crowded others out of the candidates. If so, look deeper.
        crowded = len(chosen) < query.cutoff.limit and held_back >= CANDIDATE_DEPTH // 2
        if not crowded or depth >= found.searched or (large and depth >= _MAX_LARGE_DEPTH):
            break
        depth *= 10

    memories: dict[int, Memory] = {}
    if query.rerank or (query.judge and profile.judged):

        def read_texts(rows: Sequence[int]) -> dict[int, str]:
            # Most of what is chosen now will still be, and one statement reads both.
            memories.update(_read_memories(base, query, [*rows, *(ranking.rows[at] for at in chosen)]))
            return {row: memory.content for row, memory in memories.items()}

        to_read = reading_depth(
            rerank=query.rerank, threshold=query.highest_threshold, limit=query.cutoff.limit
        )
        ranking = judge_ranking(ranking, query.text, read_texts, to_read)
        chosen, _ = _choose(query, ranking, leads)
    if leads:
        matching = (at for at, row in enumerate(ranking.rows) if row in leads)
        best = islice((at for at in matching if ranking.scores[at] >= query.least_score), query.cutoff.limit)
        chosen = sorted([*chosen, *best])
    if unread := [ranking.rows[at] for at in chosen if ranking.rows[at] not in memories]:
        memories |= _read_memories(base, query, unread)
    hits = [
        Hit(
            memory,
            ranking.scores[at],
            ranking.shares(at) if query.explain else None,
            ranking.passage(at, memory.content),
        )
        for at in chosen
        if (memory := memories.get(ranking.rows[at]))
    ]
    return QueryResult(hits, found.searched)


def _choose(query: Query, ranking: Ranking, leads: Collection[int]) -> tuple[list[int], int]:
    """Applies `Query.cut` to the ranked memories that are not leads."""
    positions = [position for position, row in enumerate(ranking.rows) if row not in leads]
    chosen, held_back = query.cut((ranking.scores[at], ranking.strategies[at]) for at in positions)
    return [positions[at] for at in chosen], held_back


def _gather(
    base: MemoryBase,
    query: Query,
    parts: Sequence[MemoryPart],
    large: Mapping[MemoryPart, LargeScope],
    set_aside: Sequence[Segment],
    probe: Probe,
    depth: int,
) -> tuple[Candidates | None, set[int]]:
    """Picks the candidates from all kinds of segment together. Also returns the rows that would be leads."""
    cached = [part for part in parts if part not in large]
    condition, with_leads = query.condition or Q(), query.with_leads and base.superseded_count > 0
    excerpts = [build_excerpt(base, part, scope, probe, condition, depth) for part, scope in large.items()]
    filtered = [*excerpts, *set_aside]
    by_labels, by_database = labels.split_condition(condition)
    if by_labels:
        probe = replace(probe, passing=partial(labels.passing_slots, by_labels))
    if by_database:
        # A query for each, since SQLite would answer "this user or none" by reading the whole base.
        wanted = condition & Q(state__in=[State.ACTIVE, State.SUPERSEDED] if with_leads else [State.ACTIVE])
        passing = [part.memories.filter(wanted).values_list("row", flat=True) for part in cached]
        passing += [SupersededPart(part).rows(condition) for part in large if with_leads]
        rows = chain(*passing, *(segment.rows.values for segment in filtered))
        probe = replace(probe, rows=np.fromiter(rows, np.int64))
    with index_cache.open(cached, base.revision) as segments:
        active = dict(zip(cached, segments, strict=True))
        with open_superseded(index_cache, parts if with_leads else [], active, base.revision) as superseded:
            leads = {row for segment in superseded for row in segment.held_rows()}
            return gather_candidates([*segments, *filtered, *superseded], probe, depth), leads


def _read_memories(base: MemoryBase, query: Query, rows: Sequence[int]) -> dict[int, Memory]:
    """Reads memories by row, without any that left the base or search since the index was updated."""
    states = query.states | {State.SUPERSEDED} if query.with_leads else query.states
    # Checked here and not in SQL, so that the planner has no index to choose but the primary key.
    return {
        memory.row: memory
        for memory in select_rows(Memory, "row", set(rows))
        if memory.base_id == base.id and memory.state in states
    }
