"""Vectors as the database holds them, and memories as the index takes them.

This process's segments: bounded by bytes, and brought up to date from the change log before each use.

Takes what was erased out of this process's memory, whichever process erased it.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Protocol
from uuid import UUID

from django.conf import settings
from django.db import Error, connection
from django.db.models import FilteredRelation, Q, QuerySet
from django.utils import timezone

from memorybase.core.iterables import batches
from memorybase.memories import changes
from memorybase.memories.models import Erasure, Memory, MemoryBase, MemoryType, State
from memorybase.privacy import keys
from memorybase.privacy.digests import user_digest
from memorybase.search import text
from memorybase.search.embeddings.encoders import unpack_vectors
from memorybase.search.segment import IndexEntry, Segment


class ProfileChanged(Exception):
    """The base finished re-embedding after the search read it. Read the base again, and repeat."""


def _entry_rows(memories: QuerySet[Memory], profile: str) -> QuerySet[Memory, tuple[Any, ...]]:
    own = FilteredRelation("embeddings", condition=Q(embeddings__profile=profile))
    return (
        memories.filter(state=State.ACTIVE)
        .annotate(own=own)
        .values_list(
            *("row", "content", "type", "user_id", "agent_id", "session_id", "strategy_id"),
            *("created_at", "expires_at", "own__vectors", "own__windows", "own__trusted"),
        )
    )


def _to_entries(rows: Iterable[tuple[Any, ...]]) -> Iterator[IndexEntry]:
    # One object for each strategy, not one for each memory.
    strategies: dict[UUID | None, UUID | None] = {}
    for row, text, kind, user, agent, session, strategy, created, expires, vectors, windows, trusted in rows:
        if vectors is None:
            raise ProfileChanged
        yield IndexEntry(
            row=row,
            text=text,
            vectors=unpack_vectors(vectors, windows),
            trusted=trusted,
            created_at=created.timestamp(),
            expires_at=expires.timestamp() if expires else math.inf,
            agent_id=agent,
            strategy=strategies.setdefault(strategy, strategy),
            thread=(user, session) if session and kind == MemoryType.TURN else None,
        )


def read_entries(memories: QuerySet[Memory], profile: str) -> list[IndexEntry]:
    """The active ones, all at once."""
    return list(_to_entries(_entry_rows(memories, profile)))


_BATCH = 2_000


class IndexPart(Hashable, Protocol):
    """What one segment holds, and how it follows the database."""

    @property
    def base_id(self) -> UUID: ...

    @property
    def user_id(self) -> str | None: ...

    @property
    def everyone(self) -> bool:
        """Whether it holds the rows of every user."""

    def is_stale(self, segment: Segment, revision: int) -> bool:
        """Whether to start again from an empty segment."""

    def catch_up(self, segment: Segment, revision: int) -> None: ...


class PartTooLarge(Exception):
    """Only on PostgreSQL, which has another way to search the part. `fitting` of its memories would fit."""

    def __init__(self, part: "MemoryPart", fitting: int) -> None:
        self.part, self.fitting = part, fitting


@dataclass(frozen=True)
class MemoryPart:
    """The memories of one user or of none, or with `everyone` the whole base. `shared` keeps only those."""

    base_id: UUID
    profile: str
    user_id: str | None = None
    everyone: bool = False
    shared: bool = False

    @property
    def owned(self) -> QuerySet[Memory]:
        """All that are in it or may have been, since a memory's user never changes and `shared` does."""
        memories = Memory.objects.filter(base_id=self.base_id)
        return memories if self.everyone else memories.filter(user_id=self.user_id)

    @property
    def memories(self) -> QuerySet[Memory]:
        """In any state."""
        return self.owned.filter(shared=True) if self.shared else self.owned

    @property
    def active(self) -> QuerySet[Memory]:
        return self.memories.filter(state=State.ACTIVE)

    def is_stale(self, segment: Segment, revision: int) -> bool:
        """A small user in a busy base is quicker to load than to follow."""
        behind = 0 if segment.revision is None else revision - segment.revision
        return behind > min(max(10 * len(segment), _BATCH), changes.MAX_CHANGES_BEHIND)

    def catch_up(self, segment: Segment, revision: int) -> None:
        """Rows that are read here may be newer than `revision`. Applying their change again does no harm."""
        # Those who waited for a load that overflowed do not repeat it.
        self.require_room(segment)
        memories = self.memories
        if segment.revision is None:
            # A load that failed may have left some rows behind.
            segment.remove(segment.rows.values.tolist())
            self._add(segment, memories)
        else:
            rows = list(set(changes.rows_changed_between(self.base_id, segment.revision, revision)))
            segment.remove(rows)
            for batch in batches(rows, _BATCH):
                self._add(segment, memories.filter(row__in=batch))
        segment.revision = revision

    def _add(self, segment: Segment, memories: QuerySet[Memory]) -> None:
        entries = _to_entries(_entry_rows(memories, self.profile).iterator(_BATCH))
        for batch in batches(entries, _BATCH):
            segment.add(batch)
            self.require_room(segment)

    def require_room(self, segment: Segment, *, taken: int = 0) -> None:
        room = max(settings.INDEX_CACHE_BYTES - taken, 0)
        if segment.nbytes > room and len(segment) and connection.vendor == "postgresql":
            raise PartTooLarge(self, len(segment) * room // segment.nbytes)


def parts_in_scope(base: MemoryBase, user_id: str | None, *, all_users: bool) -> list[MemoryPart]:
    """The parts that together hold what `MemoryQuerySet.seen_by` gives."""
    part = partial(MemoryPart, base.id, base.active_embedding)
    if user_id is None:
        return [part(everyone=all_users)]
    # The user's lock comes first, so that loading one user never holds up the others.
    return [part(user_id), part(shared=True)]


class IndexCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._segments: OrderedDict[IndexPart, Segment] = OrderedDict()
        self._sizes: dict[IndexPart, int] = {}
        self.nbytes = 0

    @contextmanager
    def open(self, parts: Sequence[MemoryPart], revision: int) -> Iterator[list[Segment]]:
        """Their locked segments, each at least as new as `revision`."""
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
        with self._lock:
            for part in [part for part in self._segments if part.base_id == base_id and which(part)]:
                self._evict(part)

    @contextmanager
    def current(self, part: IndexPart, revision: int) -> Iterator[Segment]:
        segment = self._get(part, revision)
        with segment.lock:
            if segment.revision is None or segment.revision < revision:
                try:
                    part.catch_up(segment, revision)
                finally:
                    self._resize(part, segment)
            yield segment

    def _get(self, part: IndexPart, revision: int) -> Segment:
        with self._lock:
            segment = self._segments.get(part)
            if segment is None or part.is_stale(segment, revision):
                segment = self._segments[part] = Segment()
            self._segments.move_to_end(part)
            return segment

    def _resize(self, part: IndexPart, segment: Segment) -> None:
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


_EVERY_SECONDS = 1
# An erasure may commit well after the time that it bears, and clocks differ.
_OVERLAP = timedelta(minutes=2)


def evict_erased(erasure: Erasure) -> None:
    users = None if erasure.users is None else set(erasure.users)

    def is_touched(part: IndexPart) -> bool:
        return users is None or (bool(users) if part.everyone else user_digest(part.user_id) in users)

    index_cache.drop(erasure.base_id, is_touched)
    text.clear_word_cache()
    if users is None:
        keys.forget_key(erasure.base_id)


def _watch(stopped: threading.Event) -> None:
    seen: set[int] = set()
    looked_at = timezone.now()
    while not stopped.wait(_EVERY_SECONDS):
        with suppress(Error):
            now = timezone.now()
            recent = list(Erasure.objects.filter(finished_at__gte=looked_at - _OVERLAP))
            for erasure in recent:
                if erasure.id not in seen:
                    evict_erased(erasure)
            seen, looked_at = {erasure.id for erasure in recent}, now
        connection.close_if_unusable_or_obsolete()
    connection.close()


def watch_erasures() -> ExitStack:
    """For a process that keeps indexes. Otherwise it would hold one until the next search of that user.

    It goes on until what it returns is closed.
    """
    stopped, watching = threading.Event(), ExitStack()
    thread = threading.Thread(target=_watch, args=[stopped], name="eviction", daemon=True)
    thread.start()
    watching.callback(thread.join)
    watching.callback(stopped.set)
    return watching
