"""Finds the stored memories that a new statement may repeat or contradict.

A text is split into statements, and each statement has keys: for what it says, and for the topics that it is
about. The `Mark` table holds a digest of each key of each memory. Looking keys up there needs no vectors, so
it works the same in a scope of any size and on every embedding profile.

A plain write stores no marks. Each capture first indexes the memories of its scope that lack them.

`similar_memories` finds memories by meaning instead, through the base's search.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Window
from django.db.models.functions import RowNumber

from memorybase.capture.models import Mark
from memorybase.core.errors import NotFound
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles
from memorybase.memories import changes
from memorybase.memories.models import Change, Memory, MemoryBase, MemoryType, State, unexpired_q
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.index import ProfileChanged
from memorybase.search.query import Cutoff, Query, run_query
from strategies.statements.parting import statements
from strategies.statements.shapes import EDITION, Statement

# Thousands of memories may share a topic. Only the newest are compared, which keeps a capture linear.
MAX_RIVALS = 20

_MAX_QUERY_LENGTH = 2_000
# A search asks for this many times the memories that are wanted, since some hits are of other scopes.
_OVERFETCH = 3


def statement_keys(parts: Iterable[Statement]) -> set[str]:
    return {key for part in parts for key in (*part.covers, *part.topics)}


@dataclass(frozen=True)
class CaptureScope:
    """The memories that one capture compares with: those of exactly its user and agent, and their index.

    `narrowed_by` holds other columns that must match, such as the app. `split` takes a text apart into
    statements, and caches them for as long as the job runs.
    """

    base: MemoryBase
    user_id: str | None
    agent_id: str | None
    narrowed_by: Mapping[str, str | bool | None] = field(default_factory=dict)
    split: Callable[[str], list[Statement]] = field(default_factory=lambda: lru_cache(200_000)(statements))

    @property
    def columns(self) -> dict[str, str | bool | None]:
        return {"user_id": self.user_id, "agent_id": self.agent_id, **self.narrowed_by}

    @property
    def across_sessions(self) -> "CaptureScope":
        """The scope over all its user's sessions. Each may keep a fact, and a newer fact outdates all."""
        if not self.user_id:
            return self
        columns = {name: value for name, value in self.narrowed_by.items() if name != "session_id"}
        return replace(self, narrowed_by=columns)

    def memories(self) -> QuerySet[Memory]:
        """Returns its active and superseded memories, but no turns, which never repeat or go out of date."""
        own = Memory.objects.filter(base_id=self.base.id, **self.columns)
        return own.filter(unexpired_q()).exclude(Q(type=MemoryType.TURN) | Q(state=State.ARCHIVED))

    def changed_since(self, revision: int) -> QuerySet[Memory]:
        """Returns those of its memories that were written after this revision of the base."""
        log = Change.objects.filter(base_id=self.base.id, revision__gt=revision)
        return self.memories().filter(row__in=log.values("row"))

    def unindexed(self, memories: QuerySet[Memory]) -> Iterator[list[Memory]]:
        """Yields, in batches, the memories that have no marks for their present text and rules."""
        own = Mark.objects.filter(memory=OuterRef("row"))
        marks = own.filter(fingerprint=OuterRef("fingerprint"), edition=EDITION)
        for rows in batches(memories.filter(~Exists(marks)).values_list("row", flat=True)):
            yield list(Memory.objects.filter(row__in=rows).only("content", "fingerprint"))

    def index(self, memories: Collection[Memory]) -> None:
        """Replaces the marks of these memories. Call it under the base's lock."""
        for batch in batches(memories):
            Mark.objects.filter(memory__in=batch).delete()
            Mark.objects.bulk_create(
                Mark(memory=memory, digest=self._digest(key), fingerprint=memory.fingerprint, edition=EDITION)
                for memory in batch
                for key in statement_keys(self.split(memory.content))
            )

    def catch_up(self, check_claim: Callable[[], None]) -> None:
        """Indexes the memories that lack marks. Each batch is a transaction, which calls `check_claim`."""
        for batch in self.unindexed(self.memories()):
            # Splitting is the slow part, so it is cached before the lock is taken.
            for memory in batch:
                self.split(memory.content)
            with transaction.atomic():
                changes.lock_base(self.base)
                stored = Memory.objects.filter(row__in=[memory.row for memory in batch])
                not_deleted = set(stored.values_list("row", flat=True))
                self.index([memory for memory in batch if memory.row in not_deleted])
                check_claim()

    def rows_with(self, keys: Collection[str]) -> set[int]:
        """Returns the rows of up to `MAX_RIVALS` indexed memories for each key: active and newest first."""
        rank = Window(RowNumber(), partition_by="digest", order_by=["memory__state", "-memory_id"])
        own = Mark.objects.filter(**{f"memory__{name}": value for name, value in self.narrowed_by.items()})
        rows: set[int] = set()
        for digests in batches(map(self._digest, keys)):
            marks = own.filter(digest__in=digests).annotate(rank=rank).filter(rank__lte=MAX_RIVALS)
            rows.update(marks.values_list("memory_id", flat=True))
        return rows

    def unindexed_rows_with(self, keys: set[str]) -> set[int]:
        """Does the same by reading the unindexed memories. It serves a dry run, which may not store marks."""
        memories = (memory for batch in self.unindexed(self.memories()) for memory in batch)
        return {memory.row for memory in memories if keys & statement_keys(self.split(memory.content))}

    def _digest(self, key: str) -> int:
        """Hashes a key with the base, the user and the agent, so that a look-up needs no filter on those."""
        text = json.dumps([self.user_id, self.agent_id, key])
        digest = hashlib.blake2b(text.encode(), digest_size=8, key=self.base.id.bytes).digest()
        return int.from_bytes(digest, signed=True)


def similar_memories(
    scope: CaptureScope, text: str, count: int, *, exact: bool = True, vector: Floats | None = None
) -> list[Memory]:
    """Returns the scope's memories that are nearest to a text in meaning, but no turns.

    Without `exact` it takes in all that a search in this scope could have recalled, such as shared memories.
    """
    base, depth = scope.base, _OVERFETCH * count
    if not base.revision:
        return []
    query = Query(text[:_MAX_QUERY_LENGTH], Cutoff(depth, 0), user_id=scope.user_id, agent_id=scope.agent_id)
    columns = scope.columns if exact else {}
    hits = _search(base, query, vector)
    wanted = [
        memory
        for memory in hits
        if memory.type != MemoryType.TURN
        and all(getattr(memory, name) == value for name, value in columns.items())
    ]
    # A filter reads the whole scope, so it is used only when other memories crowded these out.
    if len(hits) == depth and len(wanted) < count:
        wanted = _search(base, replace(query, condition=Q(**columns) & ~Q(type=MemoryType.TURN)), None)
    return wanted[:count]


def _search(base: MemoryBase, query: Query, vector: Floats | None) -> list[Memory]:
    """Runs a query on the local index, and again in the new profile if the base was re-embedded meanwhile."""
    profile = embedding_profiles.get_profile(base.active_embedding)
    if vector is None:
        vector = profile.encoder.query(query.text)
    try:
        found = run_query(base, profile, query, vector)
    except ProfileChanged:
        refresh_base(base)
        if base.active_embedding == profile.name:
            raise
        return _search(base, query, None)
    return [hit.memory for hit in found.hits]


def refresh_base(base: MemoryBase) -> None:
    """Reads the base's revision and profile again: a job runs long enough for others to change both."""
    # A trial may have no base, and then runs on one that was never saved.
    if base._state.adding:
        return
    current = MemoryBase.objects.filter(id=base.id).values_list("revision", "active_embedding").first()
    if current is None:
        raise NotFound(Message("The base was deleted."))
    base.revision, base.active_embedding = current
