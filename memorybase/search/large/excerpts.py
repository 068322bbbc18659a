"""Fetches a search's candidates from a large scope, as an `Excerpt` that is ranked like any other segment.

The pgvector index proposes rows by vector, keyword and date, and a random sample of it gives the figures of
the whole scope. Memories that the index does not have yet are scanned in batches.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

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
from memorybase.search.fields import DigestsField
from memorybase.search.index import MemoryPart
from memorybase.search.large import scopes
from memorybase.search.models import IndexedWindow, LargeScope
from memorybase.search.segment import IndexEntry, Ints, Segment, Thread

_Windows = QuerySet[IndexedWindow]

# A sample of this many windows puts an estimate of the scope's size within a few percent.
SAMPLE_SIZE = 1_000
# A term with fewer holders than this is counted exactly, and all of them can be candidates.
RARE_TERM_LIMIT = 1_000
# A term with this many holders in the sample is estimated from it.
_ENOUGH_SAMPLED = 30
_MAX_BY_RARE_TERMS, _MAX_COMMON_TERMS = 4 * RARE_TERM_LIMIT, 4
# HNSW looks at this many times as many windows as are wanted, up to pgvector's limit.
_SEARCH_WIDTH, _MAX_SEARCH_WIDTH = 3, 1_000
# How many turns before and after a candidate the ranking looks at.
_EACH_SIDE = 2
SCAN_BATCH_SIZE = 2_000


def build_excerpt(
    base: MemoryBase, part: MemoryPart, scope: LargeScope, probe: Probe, condition: Q, depth: int
) -> Excerpt:
    """Returns a segment with the scope's likely answers to the probe, and the turns around them.

    The index may lag, so it only proposes rows. Rows that changed since its revision are left out of it and
    scanned instead, and every candidate is read from the memories' table under the scope and the filters. If
    the scope was retired meanwhile, its windows may have vanished, so ScopeRetired is raised.
    """
    scopes.start_job_if_behind(base, part, scope)
    memories = part.active.filter(condition, _agent_q(probe), unexpired_q(probe.now))
    indexed, unindexed = IndexedWindow.objects.all(), None
    if behind := scopes.unindexed_q(scope, base.revision):
        indexed, unindexed = indexed.exclude(behind), part.active.filter(behind)
    waiting = scopes.sorted_rows(memories.filter(behind)) if behind else np.empty(0, np.int64)
    rows, stats_by_text = _scan_unindexed(_read_batches(memories, part.profile, waiting), probe, depth)
    visible = indexed.filter(_agent_q(probe), expires_at__gt=probe.now.timestamp())
    if condition:
        visible = visible.filter(Exists(Memory.objects.filter(condition, row=OuterRef("row"))))
    with _force_index_scans(depth):
        for view in {view.text: view for view in probe_and_parts(probe)}.values():
            lookup = _CandidateLookup(scope, visible, view, depth)
            rows |= lookup.rows()
            stats_by_text[view.text] += lookup.stats
        previous = _previous_turns(scope, part.active, indexed, unindexed, rows)
    wanted = np.array(sorted({*rows, *previous, *previous.values()}), np.int64)
    entries = [entry for batch in _read_batches(memories, part.profile, wanted) for entry in batch]
    scopes.require_live(scope)
    excerpt = Excerpt(stats_by_text)
    excerpt.add(_thread_by_runs(entries, previous))
    return excerpt


def _agent_q(probe: Probe) -> Q:
    return Q() if probe.agent_id is None else Q(agent_id=probe.agent_id) | Q(agent_id=None)


def _read_batches(memories: QuerySet[Memory], profile: str, rows: Ints) -> Iterator[list[IndexEntry]]:
    for start in range(0, len(rows), SCAN_BATCH_SIZE):
        batch = memories.filter(row__in=rows[start : start + SCAN_BATCH_SIZE].tolist())
        if entries := list(index.read_entries(batch, profile)):
            yield entries


def _scan_unindexed(
    batches: Iterator[list[IndexEntry]], probe: Probe, depth: int
) -> tuple[set[int], dict[str, ScopeStats]]:
    """Returns the candidates among memories that the index lacks, and their figures by the probe's text.

    The best so far compete with each new batch, so memory does not grow with the number of batches.
    """
    stats_by_text = {view.text: ScopeStats() for view in probe_and_parts(probe)}
    best: list[IndexEntry] = []
    for entries in batches:
        earlier, segment = Excerpt(stats_by_text), Segment()
        earlier.add(best)
        segment.add(entries)
        if found := gather_candidates([earlier, segment], probe, depth):
            chosen = {row for part in (found, *found.parts) for row in part.rows.tolist()}
            # With no candidate at all, one memory still has to carry the scope's figures.
            best = [entry for entry in best + entries if entry.row in chosen] or entries[:1]
            stats_by_text = {
                view.text: stats_by_text[view.text] + segment_stats(segment, view)
                for view in probe_and_parts(probe)
            }
    return {entry.row for entry in best}, stats_by_text


@contextmanager
def _force_index_scans(depth: int) -> Iterator[None]:
    """Opens a transaction in which PostgreSQL prefers indexes to scans of the table.

    The planner cannot know how rare a digest is, and would read the whole table for a LIMIT.
    """
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(
            "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; "
            "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL hnsw.iterative_scan = relaxed_order; "
            f"SET LOCAL hnsw.ef_search = {min(_SEARCH_WIDTH * depth, _MAX_SEARCH_WIDTH)}"
        )
        yield


@contextmanager
def _force_index_order() -> Iterator[None]:
    """Turns sorting off, so that the planner has to take the order of vectors from the HNSW index."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_sort = off")
        yield
        cursor.execute("SET LOCAL enable_sort = DEFAULT")


def _where(sql: str, *values: Any) -> RawSQL:
    return RawSQL(sql, values, BooleanField())


def _first_rows(windows: _Windows, order: RawSQL, depth: int) -> list[int]:
    return list(windows.order_by(order.asc()).values_list("row", flat=True)[:depth])


class _SampledWindow(NamedTuple):
    row: int
    lot: float
    length: int
    is_first: bool
    cosine: float | None
    terms: list[int]


class _CandidateLookup:
    """Asks a large scope's index for one probe's candidates (`rows`) and for the scope's figures (`stats`).

    `visible` says which windows the search may see. It need not name the scope.
    """

    def __init__(self, scope: LargeScope, visible: _Windows, probe: Probe, depth: int) -> None:
        # Digests are the scope's own, and naming it beside one would only add a scan of all its rows.
        self._by_digest, self._windows = visible, visible.filter(scope=scope)
        self._probe, self._depth = probe, depth
        self._intent = probe.intent()
        self._digests = {k.term: scopes.term_digest(scope, k.term) for k in self._intent.keywords}
        self._vector = scopes.vector_literal(probe.vector) if probe.trusted else None

        # A random sample of the windows, each with its cosine and the query's terms that it has.
        cosine = RawSQL("-(vector <#> %s::halfvec)", [self._vector], FloatField())
        held_sql = "ARRAY(SELECT term FROM unnest(terms) term WHERE term = ANY(%s::bigint[]))"
        held = RawSQL(held_sql, [list(self._digests.values())], DigestsField())
        sample = self._windows.order_by("lot").values_list("row", "lot", "length", "is_first", cosine, held)
        self._sample = [_SampledWindow(*values) for values in sample[:SAMPLE_SIZE]]
        self._is_whole = len(self._sample) < SAMPLE_SIZE
        # Of N lots drawn evenly, the Kth lowest lies near K / N.
        self._scale = 1 if self._is_whole else max((SAMPLE_SIZE - 1) / self._sample[-1].lot / SAMPLE_SIZE, 1)
        self.stats = self._estimate_stats()

    def _estimate_stats(self) -> ScopeStats:
        sample, scale = self._sample, self._scale
        cosines = [window.cosine for window in sample if window.cosine is not None]
        searched = round(scale * sum(window.is_first for window in sample))
        holders = {term: min(count, max(searched, 1)) for term, count in self._count_holders().items()}
        return ScopeStats(
            searched=max(searched, len({window.row for window in sample})),
            windows=round(scale * len(sample)),
            length=scale * sum(window.length for window in sample),
            readable=round(scale * len(cosines)),
            cosine_sum=scale * sum(cosines),
            holders=Counter(holders),
        )

    def _count_holders(self) -> dict[str, int]:
        """Returns how many memories have each term: estimated if it is common, and else counted."""
        pairs = {(term, window.row) for window in self._sample for term in window.terms}
        sampled = Counter(term for term, _ in pairs)
        counts = {digest: round(self._scale * sampled[digest]) for digest in self._digests.values()}
        unsure = [digest for digest in counts if sampled[digest] < _ENOUGH_SAMPLED and not self._is_whole]
        if unsure:
            holding = self._by_digest.filter(_where("terms @> ARRAY[wanted.term]")).values("row")
            sql, values = holding[:RARE_TERM_LIMIT].query.sql_with_params()
            with connection.cursor() as cursor:
                cursor.execute(
                    "SELECT wanted.term, counted.* FROM unnest(%s::bigint[]) wanted(term), "
                    f'LATERAL (SELECT count(*), count(DISTINCT "row") FROM ({sql}) holding) counted',
                    [unsure, *values],
                )
                for digest, windows, memories in cursor.fetchall():
                    counts[digest] = memories if windows < RARE_TERM_LIMIT else max(memories, counts[digest])
        return {term: counts[digest] for term, digest in self._digests.items()}

    def rows(self) -> set[int]:
        """Returns the best rows by vector, by keyword and by date.

        If any row is visible it returns at least one, since an empty excerpt would not report its figures.
        """
        if self.stats.searched <= self._depth and self._is_whole:
            return {window.row for window in self._sample}
        if self._is_whole:
            readable = [window for window in self._sample if window.cosine is not None]
            nearest = [window.row for window in sorted(readable, key=lambda w: -(w.cosine or 0))]
        else:
            nearest = self._nearest_in(self._windows)
        priorities = self._priorities()
        found = {self._sample[0].row, *nearest[: self._depth], *self._best_by_keyword(priorities)}
        for spans in intent.matching_spans(self._intent.periods) if self._intent.periods else ():
            times = (Q(created_at__gte=start, created_at__lt=end) for start, end in spans)
            within = self._windows.filter(Q(*times, _connector=Q.OR))
            found.update(self._best_in_pools([within.values("id")[:SAMPLE_SIZE]], priorities, 1))
            if within[SAMPLE_SIZE:].exists():
                found.update(self._nearest_in(within))
        return found

    def _nearest_in(self, windows: _Windows) -> list[int]:
        if self._vector is None:
            return []
        size, rows = len(self._probe.vector), []
        windows = windows.filter(_where(f"vector_dims(vector) = {size}"))
        if size <= scopes.MAX_HNSW_DIMENSIONS:
            indexed = RawSQL(f"vector::halfvec({size}) <#> %s::halfvec({size})", [self._vector])
            with _force_index_order():
                rows = _first_rows(windows, indexed, self._depth)
        if len(rows) == self._depth:
            return rows
        # HNSW gives up after so many rows fail the filters, so if few pass, they are compared one by one.
        return _first_rows(windows, RawSQL("vector <#> %s::halfvec", [self._vector]), self._depth)

    def _priorities(self) -> dict[str, float]:
        """Returns the priorities of the keywords that some memory has, the highest first."""
        holders = self.stats.holders
        keywords = [k for k in select_keywords(self._intent.keywords, holders.__getitem__) if holders[k.term]]
        counts = np.array([holders[keyword.term] for keyword in keywords], np.int64)
        _, priorities = weigh_keywords(keywords, counts, self.stats.searched)
        return {keywords[at].term: float(priorities[at]) for at in np.argsort(-priorities)}

    def _best_in_pools(
        self, pools: Sequence[Any], priorities: dict[str, float], by_vector: float
    ) -> list[int]:
        """Orders the windows of the pools by their keywords, plus `by_vector` times their cosine."""
        order = RawSQL(
            "%s * coalesce(vector <#> %s::halfvec, 2) - (SELECT coalesce(sum(priority), 0) "
            "FROM unnest(%s::bigint[], %s::float8[]) asked(term, priority) WHERE term = ANY(terms))",
            [by_vector, self._vector, [self._digests[term] for term in priorities], [*priorities.values()]],
        )
        pooled = pools[0].union(*pools[1:]) if len(pools) > 1 else pools[0]
        return _first_rows(IndexedWindow.objects.filter(id__in=pooled), order, self._depth)

    def _best_by_keyword(self, priorities: dict[str, float]) -> list[int]:
        """Picks among every holder of a rare term, and some that have several common terms together."""
        rare: list[int] = []
        common: list[int] = []
        room = _MAX_BY_RARE_TERMS
        for term in priorities:
            if (holders := self.stats.holders[term]) < min(RARE_TERM_LIMIT, room):
                rare.append(self._digests[term])
                room -= holders
            else:
                common.append(self._digests[term])

        def holding(operator: str, digests: list[int], most: int) -> Any:
            has_terms = _where(f"terms {operator} %s::bigint[]", digests)
            return self._by_digest.filter(has_terms).values("id")[:most]

        pools = [holding("&&", rare, 2 * _MAX_BY_RARE_TERMS)] if rare else []
        for count in range(1, min(len(common), _MAX_COMMON_TERMS) + 1):
            pools.append(holding("@>", common[:count], RARE_TERM_LIMIT))
        return self._best_in_pools(pools, priorities, TIE_BREAK) if pools else []


def _threads(memories: QuerySet[Memory]) -> dict[int, Thread]:
    """Returns the thread of each turn among the memories, by row."""
    turns = memories.filter(type=MemoryType.TURN).exclude(session_id=None)
    rows = turns.values_list("row", "user_id", "session_id")
    return {row: (user, str(session)) for row, user, session in rows}


def _indexed_neighbours(scope: LargeScope, indexed: _Windows, turns: dict[int, Thread]) -> list[Any]:
    """Returns pairs of a turn's row and the row of one of its nearest neighbours in the index."""
    rows = indexed.filter(is_first=True, thread=RawSQL("turn.thread", [])).values("row")
    at = RawSQL("turn.at", [])
    before, after = rows.filter(row__lt=at).order_by("-row"), rows.filter(row__gt=at).order_by("row")
    sql, values = before[:_EACH_SIDE].union(after[:_EACH_SIDE], all=True).query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT turn.at, near.* FROM unnest(%s::bigint[], %s::bigint[]) turn(at, thread), "
            f"LATERAL ({sql}) near",
            [list(turns), [scopes.thread_digest(scope, thread) for thread in turns.values()], *values],
        )
        return list(cursor.fetchall())


def _previous_turns(
    scope: LargeScope,
    memories: QuerySet[Memory],
    indexed: _Windows,
    unindexed: QuerySet[Memory] | None,
    rows: set[int],
) -> dict[int, int]:
    """Maps the turns among `rows`, and those within two of them, to the row of the turn just before.

    It finds the neighbours whether or not the index has them yet.
    """
    if not (turns := _threads(memories.filter(row__in=rows))):
        return {}
    known: defaultdict[Thread, set[int]] = defaultdict(set)
    for row, near in [*zip(turns, turns, strict=True), *_indexed_neighbours(scope, indexed, turns)]:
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


def _thread_by_runs(entries: list[IndexEntry], previous: dict[int, int]) -> list[IndexEntry]:
    """Gives each unbroken run of turns its own thread, so that the two ends of a gap are no neighbours."""
    runs: dict[int | None, int] = {}
    for row in sorted(entry.row for entry in entries):
        runs[row] = runs.get(previous.get(row), row)
    return [
        replace(entry, thread=(None, str(runs[entry.row]))) if entry.thread else entry for entry in entries
    ]
