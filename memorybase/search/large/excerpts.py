"""Asks a large scope's index for one probe's candidates, and for the census that the ranker needs.

The turns on either side of a large scope's candidates, whether or not the index has them yet.

Candidates among the memories that the index does not have yet, read a batch at a time.

A large scope's candidates as a segment, which the ranker takes like any other.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from django.db import connection, transaction
from django.db.models import BooleanField, Exists, FloatField, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL

from memorybase.memories.models import Memory, MemoryBase, MemoryType, unexpired_q
from memorybase.search import index, intent
from memorybase.search.candidates import (
    TIE_BREAK,
    Excerpt,
    Probe,
    ScopeStats,
    gather_candidates,
    probe_and_parts,
    segment_stats,
    select_keywords,
    weigh_keywords,
)
from memorybase.search.index import MemoryPart
from memorybase.search.intent import parse_intent
from memorybase.search.large import scopes
from memorybase.search.large.scopes import thread_digest
from memorybase.search.models import DigestsField, IndexedWindow, LargeScope
from memorybase.search.segment import IndexEntry, Ints, Segment, Thread

Windows = QuerySet[IndexedWindow]

# Puts an estimate of the scope's size within a few percent.
SAMPLE_SIZE = 1_000
# A term with fewer holders than this is counted exactly, and all of them can be candidates.
RARE_TERM_LIMIT = 1_000
_ENOUGH_SAMPLED = 30
_MOST_BY_RARE_TERMS, _MOST_COMMON_TERMS = 4 * RARE_TERM_LIMIT, 4
_SEARCH_WIDTH, _WIDEST = 3, 1_000


@contextmanager
def force_index_scans(depth: int) -> Iterator[None]:
    """The planner cannot know how rare a digest is, and would read the whole table for a LIMIT."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(
            "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; "
            "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL hnsw.iterative_scan = relaxed_order; "
            f"SET LOCAL hnsw.ef_search = {min(_SEARCH_WIDTH * depth, _WIDEST)}"
        )
        yield


@contextmanager
def _unsorted() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_sort = off")
        yield
        cursor.execute("SET LOCAL enable_sort = DEFAULT")


def _where(sql: str, *values: Any) -> RawSQL:
    return RawSQL(sql, values, BooleanField())


def _first_rows(windows: Windows, order: RawSQL, depth: int) -> list[int]:
    return list(windows.order_by(order.asc()).values_list("row", flat=True)[:depth])


@dataclass(frozen=True)
class _Drawn:
    row: int
    lot: float
    length: int
    is_first: bool
    cosine: float | None
    terms: list[int]


class CandidateLookup:
    """`visible` says which windows the search may see. It need not name the scope."""

    def __init__(self, scope: LargeScope, visible: Windows, probe: Probe, depth: int) -> None:
        # Digests are the scope's own, and naming it beside one would only add a scan of all its rows.
        self._by_digest, self._windows = visible, visible.filter(scope=scope)
        self._probe, self._depth = probe, depth
        self._intent = parse_intent(probe.text, probe.dates_from or probe.now)
        self._digests = {k.term: scopes.term_digest(scope, k.term) for k in self._intent.keywords}
        self._vector = scopes.vector_literal(probe.vector) if probe.trusted else None
        self._sample = self._draw()
        self._is_whole = len(self._sample) < SAMPLE_SIZE
        # Of N lots drawn evenly, the Kth lowest lies near K / N.
        self._scale = 1 if self._is_whole else max((SAMPLE_SIZE - 1) / self._sample[-1].lot / SAMPLE_SIZE, 1)
        self.census = self._census()

    def _draw(self) -> list[_Drawn]:
        cosine = RawSQL("-(vector <#> %s::halfvec)", [self._vector], FloatField())
        held = RawSQL(
            "ARRAY(SELECT term FROM unnest(terms) term WHERE term = ANY(%s::bigint[]))",
            [list(self._digests.values())],
            DigestsField(),
        )
        drawn = self._windows.order_by("lot").values_list("row", "lot", "length", "is_first", cosine, held)
        return [_Drawn(*values) for values in drawn[:SAMPLE_SIZE]]

    def _census(self) -> ScopeStats:
        sample, scale = self._sample, self._scale
        cosines = [drawn.cosine for drawn in sample if drawn.cosine is not None]
        searched = round(scale * sum(drawn.is_first for drawn in sample))
        return ScopeStats(
            searched=max(searched, len({drawn.row for drawn in sample})),
            windows=round(scale * len(sample)),
            length=scale * sum(drawn.length for drawn in sample),
            readable=round(scale * len(cosines)),
            cosine_sum=scale * sum(cosines),
            holders=Counter({term: min(count, max(searched, 1)) for term, count in self._holders().items()}),
        )

    def _holders(self) -> dict[str, int]:
        sampled = Counter(term for term, _ in {(t, drawn.row) for drawn in self._sample for t in drawn.terms})
        counts = {digest: round(self._scale * sampled[digest]) for digest in self._digests.values()}
        unsure = [digest for digest in counts if sampled[digest] < _ENOUGH_SAMPLED and not self._is_whole]
        for digest, windows, memories in self._count(unsure) if unsure else ():
            counts[digest] = memories if windows < RARE_TERM_LIMIT else max(memories, counts[digest])
        return {term: counts[digest] for term, digest in self._digests.items()}

    def _count(self, digests: list[int]) -> list[tuple[int, int, int]]:
        holding = self._by_digest.filter(_where("terms @> ARRAY[wanted.term]")).values("row")[
            :RARE_TERM_LIMIT
        ]
        sql, values = holding.query.sql_with_params()
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT wanted.term, counted.* FROM unnest(%s::bigint[]) wanted(term), "
                f'LATERAL (SELECT count(*), count(DISTINCT "row") FROM ({sql}) holding) counted',
                [digests, *values],
            )
            return list(cursor.fetchall())

    def rows(self) -> set[int]:
        """The best by vector, by keyword and by date. One at least if any is visible, to carry the census."""
        if self.census.searched <= self._depth and self._is_whole:
            return {drawn.row for drawn in self._sample}
        priorities = self._priorities()
        found = {self._sample[0].row, *self._nearest(), *self._worded(priorities)}
        for spans in intent.matching_spans(self._intent.periods) if self._intent.periods else ():
            found.update(self._dated(spans, priorities))
        return found

    def _nearest(self) -> list[int]:
        if not self._is_whole:
            return self._nearest_in(self._windows)
        readable = [drawn for drawn in self._sample if drawn.cosine is not None]
        return [drawn.row for drawn in sorted(readable, key=lambda d: -(d.cosine or 0))[: self._depth]]

    def _nearest_in(self, windows: Windows) -> list[int]:
        if self._vector is None:
            return []
        size, rows = len(self._probe.vector), []
        windows = windows.filter(_where(f"vector_dims(vector) = {size}"))
        if size <= scopes.MAX_HNSW_DIMENSIONS:
            indexed = RawSQL(f"vector::halfvec({size}) <#> %s::halfvec({size})", [self._vector])
            with _unsorted():
                rows = _first_rows(windows, indexed, self._depth)
        if len(rows) == self._depth:
            return rows
        # HNSW gives up after so many strangers, so where few rows pass, those few are compared one by one.
        return _first_rows(windows, RawSQL("vector <#> %s::halfvec", [self._vector]), self._depth)

    def _priorities(self) -> dict[str, float]:
        """Of the keywords that some memory holds, the highest first."""
        holders = self.census.holders
        keywords = [k for k in select_keywords(self._intent.keywords, holders.__getitem__) if holders[k.term]]
        counts = np.array([holders[keyword.term] for keyword in keywords], np.int64)
        _, priorities = weigh_keywords(keywords, counts, self.census.searched)
        return {keywords[at].term: float(priorities[at]) for at in np.argsort(-priorities)}

    def _best_of(self, pools: Sequence[Any], priorities: dict[str, float], by_vector: float) -> list[int]:
        order = RawSQL(
            "%s * coalesce(vector <#> %s::halfvec, 2) - (SELECT coalesce(sum(priority), 0) "
            "FROM unnest(%s::bigint[], %s::float8[]) asked(term, priority) WHERE term = ANY(terms))",
            [by_vector, self._vector, [self._digests[term] for term in priorities], [*priorities.values()]],
        )
        pooled = pools[0].union(*pools[1:]) if len(pools) > 1 else pools[0]
        return _first_rows(IndexedWindow.objects.filter(id__in=pooled), order, self._depth)

    def _worded(self, priorities: dict[str, float]) -> list[int]:
        """Every holder of a rare term, and of the common ones, some that hold several together."""
        rare: list[int] = []
        common: list[int] = []
        room = _MOST_BY_RARE_TERMS
        for term in priorities:
            if (holders := self.census.holders[term]) < min(RARE_TERM_LIMIT, room):
                rare, room = [*rare, self._digests[term]], room - holders
            else:
                common.append(self._digests[term])

        def holding(operator: str, digests: list[int], most: int) -> Any:
            return self._by_digest.filter(_where(f"terms {operator} %s::bigint[]", digests)).values("id")[
                :most
            ]

        pools = [holding("&&", rare, 2 * _MOST_BY_RARE_TERMS)] if rare else []
        pools += [
            holding("@>", common[: n + 1], RARE_TERM_LIMIT)
            for n in range(min(len(common), _MOST_COMMON_TERMS))
        ]
        return self._best_of(pools, priorities, TIE_BREAK) if pools else []

    def _dated(self, spans: list[tuple[float, float]], priorities: dict[str, float]) -> list[int]:
        times = (Q(created_at__gte=start, created_at__lt=end) for start, end in spans)
        within = self._windows.filter(Q(*times, _connector=Q.OR))
        best = self._best_of([within.values("id")[:SAMPLE_SIZE]], priorities, 1)
        return best + self._nearest_in(within) if within[SAMPLE_SIZE:].exists() else best


_EACH_SIDE = 2


def _threads(memories: QuerySet[Memory]) -> dict[int, Thread]:
    turns = memories.filter(type=MemoryType.TURN).exclude(session_id=None)
    return {
        row: (user, str(session)) for row, user, session in turns.values_list("row", "user_id", "session_id")
    }


def _indexed(
    scope: LargeScope, indexed: QuerySet[IndexedWindow], turns: dict[int, Thread]
) -> Iterable[tuple[int, int]]:
    """Each turn with each of its nearest in the index."""
    rows = indexed.filter(is_first=True, thread=RawSQL("turn.thread", [])).values("row")
    at = RawSQL("turn.at", [])
    before, after = rows.filter(row__lt=at).order_by("-row"), rows.filter(row__gt=at).order_by("row")
    sql, values = before[:_EACH_SIDE].union(after[:_EACH_SIDE], all=True).query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT turn.at, near.* FROM unnest(%s::bigint[], %s::bigint[]) turn(at, thread), "
            f"LATERAL ({sql}) near",
            [list(turns), [thread_digest(scope, thread) for thread in turns.values()], *values],
        )
        return list(cursor.fetchall())


def previous_turns(
    scope: LargeScope,
    memories: QuerySet[Memory],
    indexed: QuerySet[IndexedWindow],
    unindexed: QuerySet[Memory] | None,
    rows: Collection[int],
) -> dict[int, int]:
    """For the turns among `rows` and those within two of them: the row that comes just before each."""
    if not (turns := _threads(memories.filter(row__in=rows))):
        return {}
    known: defaultdict[Thread, set[int]] = defaultdict(set)
    for row, near in [*zip(turns, turns, strict=True), *_indexed(scope, indexed, turns)]:
        known[turns[row]].add(near)
    if unindexed is not None:
        sessions = {session for _, session in known}
        for row, thread in _threads(unindexed.filter(session_id__in=sessions)).items():
            known[thread].add(row)
    ordered = {thread: sorted(members) for thread, members in known.items()}
    previous: dict[int, int] = {}
    for row, thread in turns.items():
        at = bisect_left(ordered[thread], row)
        around = ordered[thread][max(at - _EACH_SIDE, 0) : at + _EACH_SIDE + 1]
        previous.update((later, earlier) for earlier, later in pairwise(around))
    return previous


SCAN_BATCH_SIZE = 2_000


def _read_batches(memories: QuerySet[Memory], profile: str, rows: Ints) -> Iterator[list[IndexEntry]]:
    for start in range(0, len(rows), SCAN_BATCH_SIZE):
        batch = memories.filter(row__in=rows[start : start + SCAN_BATCH_SIZE].tolist())
        if entries := index.read_entries(batch, profile):
            yield entries


def _scan_unindexed(
    batches: Iterator[list[IndexEntry]], probe: Probe, depth: int
) -> tuple[set[int], dict[str, ScopeStats]]:
    """The best so far meet each new batch, so memory does not grow with the number of batches."""
    censuses = {view.text: ScopeStats() for view in probe_and_parts(probe)}
    best: list[IndexEntry] = []
    for entries in batches:
        earlier, segment = Excerpt(censuses), Segment()
        earlier.add(best)
        segment.add(entries)
        if found := gather_candidates([earlier, segment], probe, depth):
            chosen = {row for part in (found, *found.parts) for row in part.rows.tolist()}
            # With no candidate at all, one memory still has to carry the census.
            best = [entry for entry in best + entries if entry.row in chosen] or entries[:1]
            censuses = {
                view.text: censuses[view.text] + segment_stats(segment, view)
                for view in probe_and_parts(probe)
            }
    return {entry.row for entry in best}, censuses


def _of_agent(probe: Probe) -> Q:
    return Q() if probe.agent_id is None else Q(agent_id=probe.agent_id) | Q(agent_id=None)


def _visible(indexed: QuerySet[IndexedWindow], probe: Probe, condition: Q) -> QuerySet[IndexedWindow]:
    visible = indexed.filter(_of_agent(probe), expires_at__gt=probe.now.timestamp())
    return (
        visible.filter(Exists(Memory.objects.filter(condition, row=OuterRef("row"))))
        if condition
        else visible
    )


def _in_runs(entries: list[IndexEntry], previous: dict[int, int]) -> list[IndexEntry]:
    """A thread for each unbroken run of turns, or the two ends of a gap would be taken for neighbours."""
    runs: dict[int | None, int] = {}
    for row in sorted(entry.row for entry in entries):
        runs[row] = runs.get(previous.get(row), row)
    return [
        replace(entry, thread=(None, str(runs[entry.row]))) if entry.thread else entry for entry in entries
    ]


def build_excerpt(
    base: MemoryBase, part: MemoryPart, scope: LargeScope, probe: Probe, condition: Q, depth: int
) -> Excerpt:
    """The index only proposes rows. Each is read from the memories' table, under the scope and filters."""
    scopes.start_job_if_behind(base, part, scope)
    memories = part.active.filter(condition, _of_agent(probe), unexpired_q(probe.now))
    indexed, unindexed = IndexedWindow.objects.all(), None
    if behind := scopes.unindexed_q(scope, base.revision):
        indexed, unindexed = indexed.exclude(behind), part.active.filter(behind)
    waiting = scopes.sorted_rows(memories.filter(behind)) if behind else np.empty(0, np.int64)
    rows, censuses = _scan_unindexed(_read_batches(memories, part.profile, waiting), probe, depth)
    with force_index_scans(depth):
        for view in {view.text: view for view in probe_and_parts(probe)}.values():
            picker = CandidateLookup(scope, _visible(indexed, probe, condition), view, depth)
            rows |= picker.rows()
            censuses[view.text] += picker.census
        previous = previous_turns(scope, part.active, indexed, unindexed, rows)
    wanted = np.array(sorted({*rows, *previous, *previous.values()}), np.int64)
    entries = [entry for batch in _read_batches(memories, part.profile, wanted) for entry in batch]
    scopes.require_live(scope)
    excerpt = Excerpt(censuses)
    excerpt.add(_in_runs(entries, previous))
    return excerpt
