"""Gives a search the superseded and the archived memories, which the index of active ones lacks.

An ordinary search ranks superseded memories too, so the newest are cached. A search that asks for a state or
for an earlier time reads them from the database instead, since its filters may single out the oldest. Both
take a bounded number, however large the scope is.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from uuid import UUID

from django.conf import settings
from django.db.models import Q, QuerySet

from memorybase.core.iterables import batches
from memorybase.memories import changes
from memorybase.memories.models import Memory, State, unexpired_q
from memorybase.search.index import IndexCache, MemoryPart, read_entries
from memorybase.search.segment import Segment

# The most memories of one part that a search by state or by time reads.
MAX_READ = 10_000
_MIN_CACHED, _MAX_CACHED = 100, 5_000
# A part's superseded memories get one place for this many bytes of the cache, which is a tenth of it.
_CACHE_BYTES_EACH = 15_000
_BATCH_SIZE = 1_000


def _newest(memories: QuerySet[Memory], count: int) -> QuerySet[Memory, int]:
    return memories.order_by("-row").values_list("row", flat=True)[:count]


def _add_rows(segment: Segment, part: MemoryPart, rows: Sequence[int], states: Collection[State]) -> None:
    for batch in batches(sorted(rows), _BATCH_SIZE):
        segment.add(list(read_entries(part.memories.filter(row__in=batch), part.profile, states=states)))


def read_set_aside(
    part: MemoryPart, states: Collection[State], agent_id: str | None, condition: Q
) -> Segment:
    """Returns a segment for one search, with the part's newest memories in these states that it may see."""
    visible = part.memories.seen_by_agent(agent_id).filter(condition, unexpired_q(), state__in=states)
    segment = Segment()
    _add_rows(segment, part, list(_newest(visible, MAX_READ)), states)
    return segment


@dataclass(frozen=True)
class SupersededPart:
    """The cache's key for the newest superseded memories of a part. It is an `IndexPart`."""

    of: MemoryPart

    @property
    def base_id(self) -> UUID:
        return self.of.base_id

    @property
    def user_id(self) -> str | None:
        return self.of.user_id

    @property
    def everyone(self) -> bool:
        return self.of.everyone

    @property
    def _room(self) -> int:
        return min(max(settings.INDEX_CACHE_BYTES // _CACHE_BYTES_EACH, _MIN_CACHED), _MAX_CACHED)

    def rows(self, condition: Q) -> QuerySet[Memory, int]:
        return _newest(self.of.memories.filter(condition, state=State.SUPERSEDED), self._room)

    def is_stale(self, segment: Segment, revision: int) -> bool:
        return len(segment) > 2 * self._room or self.of.is_stale(segment, revision)

    def catch_up(self, segment: Segment, revision: int) -> None:
        if segment.revision is None:
            # A load that failed may have left some rows behind.
            segment.remove(segment.rows.values.tolist())
            rows = list(self.rows(Q()))
        else:
            rows = list(set(changes.rows_changed_between(self.base_id, segment.revision, revision)))
            segment.remove(rows)
        _add_rows(segment, self.of, rows, [State.SUPERSEDED])
        segment.revision = revision


@contextmanager
def open_superseded(
    cache: IndexCache, parts: Sequence[MemoryPart], active: Mapping[MemoryPart, Segment], revision: int
) -> Iterator[list[Segment]]:
    """Yields the segments of the parts' superseded memories, locked, leaving out those that have none.

    `active` are the parts' own segments, which the caller has locked. A large part has none. Each remembers
    that its part has no superseded memory, so that such a scope costs no further query.
    """
    with ExitStack() as locks:
        segments = []
        for part in parts:
            own = active.get(part)
            if own is not None and not own.may_have_superseded:
                continue
            segment = locks.enter_context(cache.current(SupersededPart(part), revision))
            if len(segment):
                segments.append(segment)
            elif own is not None and own.revision == segment.revision:
                own.may_have_superseded = False
        yield segments
