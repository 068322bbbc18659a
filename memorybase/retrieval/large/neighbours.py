"""The turns on either side of a large scope's candidates, whether or not the index has them yet."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

from django.db import connection
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from memorybase.bases.models import Memory, MemoryType
from memorybase.retrieval.large.columns import thread_digest
from memorybase.retrieval.models import IndexedWindow, LargeScope
from memorybase.retrieval.segment import Thread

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


def links(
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
