"""This process's cache of segments, which is the index that most searches use.

The database is the only record. Each write to a base raises its revision and logs the rows that changed, and
a search brings a segment up to that revision before it reads it. So any process finds a write at once, with
no message between processes. The cache is bounded by bytes, and drops what was used least recently.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Protocol
from uuid import UUID

from django.conf import settings
from django.db import Error, connection
from django.db.models import Case, FilteredRelation, Q, QuerySet, When
from django.utils import timezone

from memorybase.core.iterables import batches
from memorybase.memories import changes
from memorybase.memories.models import Erasure, Memory, MemoryBase, MemoryQuerySet, MemoryType, State
from memorybase.privacy import keys
from memorybase.privacy.digests import user_digest
from memorybase.search import labels
from memorybase.search.embeddings.encoders import unpack_vectors
from memorybase.search.segment import IndexEntry, Segment
from memorybase.search.text import clear_word_cache

_BATCH_SIZE = 2_000
_POLL_SECONDS = 1
# An erasure may commit well after the time that it bears, and clocks differ, so polls overlap by this much.
_POLL_OVERLAP = timedelta(minutes=2)

_SECONDARY_WEIGHT, _PREFERENCE_WEIGHT = 0.8, 1.2


class ProfileChanged(Exception):
    """A memory has no vectors of the profile that was asked for.

    The base finished re-embedding after the search read it. Read the base again, and repeat the search.
    """


def rank_weight(kind: str, source: dict[str, Any]) -> float:
    """Returns what the rank of a memory of this type and source counts for.

    A summary or a captured turn only backs up the facts. A preference bears on requests that share few of
    its words, and would otherwise be crowded out by the facts from the same conversations.
    """
    if kind == MemoryType.SUMMARY or (kind == MemoryType.TURN and source.get("kind") == "capture"):
        return _SECONDARY_WEIGHT
    return _PREFERENCE_WEIGHT if kind == MemoryType.USER_PREFERENCE else 1


def read_entries(
    memories: QuerySet[Memory],
    profile: str,
    *,
    states: Collection[State] = (State.ACTIVE,),
    stream: bool = False,
) -> Iterator[IndexEntry]:
    """Yields those of the memories that are in `states`. With `stream`, they come a batch at a time."""
    own = FilteredRelation("embeddings", condition=Q(embeddings__profile=profile))
    wanted = memories.filter(state__in=states).annotate(own=own)
    # A source may be long and encrypted, and only a turn's matters here.
    turn_source = Case(When(type=MemoryType.TURN, then="source"))
    selected = wanted.annotate(turn_source=turn_source).values_list(
        *("row", "content", "strategy_id", "created_at", "expires_at", "state", "importance", "facets"),
        *("turn_source", "own__vectors", "own__windows", "own__trusted", *labels.COLUMNS),
        named=True,
    )
    rows: Iterable[Any] = selected.iterator(_BATCH_SIZE) if stream else selected
    # Memories share one UUID object for each strategy, to save memory.
    strategies: dict[UUID | None, UUID | None] = {}
    for each in rows:
        if each.own__vectors is None:
            raise ProfileChanged
        weight = rank_weight(each.type, each.turn_source)
        # Captured turns are what was left of a conversation, so they are not each other's neighbours.
        is_in_thread = each.session_id and each.type == MemoryType.TURN and weight == 1
        yield IndexEntry(
            row=each.row,
            text=each.content,
            vectors=unpack_vectors(each.own__vectors, each.own__windows),
            trusted=each.own__trusted,
            created_at=each.created_at.timestamp(),
            expires_at=each.expires_at.timestamp() if each.expires_at else math.inf,
            agent_id=each.agent_id,
            strategy=strategies.setdefault(each.strategy_id, each.strategy_id),
            thread=(each.user_id, each.session_id) if is_in_thread else None,
            weight=weight,
            importance=each.importance,
            labels=labels.memory_labels(each[-len(labels.COLUMNS) :], each.facets),
            superseded=each.state == State.SUPERSEDED,
        )


class IndexPart(Hashable, Protocol):
    """The cache's key: a set of rows that one segment holds, such as a user's memories or a transcript."""

    @property
    def base_id(self) -> UUID: ...

    @property
    def user_id(self) -> str | None: ...

    @property
    def everyone(self) -> bool:
        """Whether it holds the rows of every user."""

    def is_stale(self, segment: Segment, revision: int) -> bool:
        """Whether to start again from an empty segment."""

    def catch_up(self, segment: Segment, revision: int) -> None:
        """Brings the segment up to `revision`. The caller holds the segment's lock."""


class PartTooLarge(Exception):
    """A part does not fit in the cache, which would hold about `fitting` of its memories.

    It is raised only on PostgreSQL, where `large` has another way to search the part.
    """

    def __init__(self, part: "MemoryPart", fitting: int) -> None:
        self.part, self.fitting = part, fitting


@dataclass(frozen=True)
class MemoryPart:
    """The memories of one user, of no user, or of `everyone`. With `shared`, only those that are shared."""

    base_id: UUID
    profile: str
    user_id: str | None = None
    everyone: bool = False
    shared: bool = False

    @property
    def owned(self) -> MemoryQuerySet:
        """The memories that are in the part or may have been: a user never changes, but `shared` does."""
        memories = Memory.objects.filter(base_id=self.base_id)
        return memories if self.everyone else memories.filter(user_id=self.user_id)

    @property
    def memories(self) -> MemoryQuerySet:
        """The part's memories, in any state."""
        return self.owned.filter(shared=True) if self.shared else self.owned

    @property
    def active(self) -> QuerySet[Memory]:
        return self.memories.filter(state=State.ACTIVE)

    def is_stale(self, segment: Segment, revision: int) -> bool:
        """Whether to load the part afresh. For a small user in a busy base, that beats reading the log."""
        behind = 0 if segment.revision is None else revision - segment.revision
        return behind > min(max(10 * len(segment), _BATCH_SIZE), changes.MAX_CHANGES_BEHIND)

    def catch_up(self, segment: Segment, revision: int) -> None:
        """Loads the part, or reads again the rows that changed since the segment's revision.

        No lock is held on the base, so the rows that are read may be newer than `revision`. That is safe: the
        next catch-up finds them in the log, removes them and reads them again.
        """
        # Checked first, so that searches which waited for a load that overflowed do not repeat it.
        self.require_room(segment)
        memories = self.memories
        if segment.revision is None:
            # A load that failed may have left some rows behind.
            segment.remove(segment.rows.values.tolist())
            self._add(segment, memories, [State.ACTIVE])
        else:
            rows = list(set(changes.rows_changed_between(self.base_id, segment.revision, revision)))
            segment.remove(rows)
            for batch in batches(rows, _BATCH_SIZE):
                self._add(segment, memories.filter(row__in=batch), [State.ACTIVE, State.SUPERSEDED])
        segment.revision = revision

    def _add(self, segment: Segment, memories: QuerySet[Memory], states: Collection[State]) -> None:
        for batch in batches(read_entries(memories, self.profile, states=states, stream=True), _BATCH_SIZE):
            segment.add([entry for entry in batch if not entry.superseded])
            segment.may_have_superseded |= any(entry.superseded for entry in batch)
            self.require_room(segment)

    def require_room(self, segment: Segment, *, taken: int = 0) -> None:
        """Raises PartTooLarge if the segment does not fit in the cache beside `taken` other bytes."""
        room = max(settings.INDEX_CACHE_BYTES - taken, 0)
        if segment.nbytes > room and len(segment) and connection.vendor == "postgresql":
            raise PartTooLarge(self, len(segment) * room // segment.nbytes)


def parts_in_scope(base: MemoryBase, user_id: str | None, *, all_users: bool) -> list[MemoryPart]:
    """Returns the parts that together hold every memory that a search of this user may see."""
    part = partial(MemoryPart, base.id, base.active_embedding)
    if user_id is None:
        return [part(everyone=all_users)]
    # The user's lock comes first, so that loading one user never holds up the others.
    return [part(user_id), part(shared=True)]


class IndexCache:
    """The segments of this process, by part, within INDEX_CACHE_BYTES.

    There are two kinds of lock. The cache's own guards its tables, and is never held during a database read
    or while waiting for a segment. A segment's lock is held for a whole catch-up and scan, so that searches
    of one part wait for one load and do not each repeat it. A search that takes two segments takes them in
    the order of `parts_in_scope`, and then those of superseded memories, so no two searches deadlock. A
    segment may be evicted while it is in use: its search finishes with it, and it is no longer counted.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._segments: OrderedDict[IndexPart, Segment] = OrderedDict()
        self._sizes: dict[IndexPart, int] = {}
        self.nbytes = 0

    @contextmanager
    def open(self, parts: Sequence[MemoryPart], revision: int) -> Iterator[list[Segment]]:
        """Yields the parts' segments, locked, and each at least as new as `revision`."""
        with ExitStack() as locks:
            segments = [locks.enter_context(self.current(part, revision)) for part in parts]
            if len(segments) == 2:
                # Two that fit only one at a time would push each other out at every search.
                larger = int(segments[1].nbytes > segments[0].nbytes)
                parts[larger].require_room(segments[larger], taken=segments[1 - larger].nbytes)
            yield segments

    def holds(self, part: IndexPart) -> bool:
        return part in self._sizes

    def drop(self, base_id: UUID, which: Callable[[IndexPart], bool] = lambda part: True) -> None:
        """Evicts a base's parts, or only those for which `which` is true."""
        with self._lock:
            for part in [part for part in self._segments if part.base_id == base_id and which(part)]:
                self._evict(part)

    @contextmanager
    def current(self, part: IndexPart, revision: int) -> Iterator[Segment]:
        """Yields one part's segment, locked, and at least as new as `revision`."""
        with self._lock:
            segment = self._segments.get(part)
            if segment is None or part.is_stale(segment, revision):
                segment = self._segments[part] = Segment()
            self._segments.move_to_end(part)
        with segment.lock:
            if segment.revision is None or segment.revision < revision:
                try:
                    part.catch_up(segment, revision)
                finally:
                    self._resize(part, segment)
            yield segment

    def _resize(self, part: IndexPart, segment: Segment) -> None:
        """Records the segment's new size, and evicts others, or the segment itself, until all fit."""
        with self._lock:
            if self._segments.get(part) is not segment:
                return
            self.nbytes += segment.nbytes - self._sizes.get(part, 0)
            self._sizes[part] = segment.nbytes
            if segment.nbytes > settings.INDEX_CACHE_BYTES:
                self._evict(part)
            while self.nbytes > settings.INDEX_CACHE_BYTES:
                self._evict(next(iter(self._segments)))

    def _evict(self, part: IndexPart) -> None:
        del self._segments[part]
        self.nbytes -= self._sizes.pop(part, 0)


index_cache = IndexCache()


def evict_erased(erasure: Erasure) -> None:
    """Drops what an erasure covered from this process: segments, cached words and the base's key."""
    if erasure.users is None:
        index_cache.drop(erasure.base_id)
        keys.forget_key(erasure.base_id)
    elif users := set(erasure.users):
        index_cache.drop(erasure.base_id, lambda part: part.everyone or user_digest(part.user_id) in users)
    clear_word_cache()


def _poll_erasures(stopped: threading.Event) -> None:
    seen: set[int] = set()
    looked_at = timezone.now()
    while not stopped.wait(_POLL_SECONDS):
        with suppress(Error):
            now = timezone.now()
            recent = list(Erasure.objects.filter(finished_at__gte=looked_at - _POLL_OVERLAP))
            for erasure in recent:
                if erasure.id not in seen:
                    evict_erased(erasure)
            seen, looked_at = {erasure.id for erasure in recent}, now
        connection.close_if_unusable_or_obsolete()
    connection.close()


def watch_erasures() -> ExitStack:
    """Starts a thread that evicts what any process erases, until the returned stack is closed.

    Without it, a process would hold an erased user's index until the next search of that user.
    """
    stopped, watching = threading.Event(), ExitStack()
    thread = threading.Thread(target=_poll_erasures, args=[stopped], name="eviction", daemon=True)
    thread.start()
    watching.callback(thread.join)
    watching.callback(stopped.set)
    return watching
