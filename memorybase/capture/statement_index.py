"""Finds the memories of one exact scope that a new statement may repeat or contradict.

It goes by digests of what they state, not by vectors, so it works the same in a scope of any size and on
every embedding profile. Memories get their marks at the next capture, whichever door they came through.

The memories that are near a text, by the base's own search.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Window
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

# Thousands of memories may share a topic. Only the newest are weighed, which keeps a capture linear.
MAX_RIVALS = 20


def statement_keys(parts: Iterable[Statement]) -> set[str]:
    return {key for part in parts for key in (*part.covers, *part.topics)}


@dataclass(frozen=True)
class CaptureScope:
    """For one job. `within` narrows it by more columns. `parts` takes a text apart, once."""

    base: MemoryBase
    user_id: str | None
    agent_id: str | None
    within: Mapping[str, str | bool | None] = field(default_factory=dict)
    parts: Callable[[str], list[Statement]] = field(default_factory=lambda: lru_cache(200_000)(statements))

    @property
    def columns(self) -> dict[str, str | bool | None]:
        return {"user_id": self.user_id, "agent_id": self.agent_id, **self.within}

    @property
    def widest(self) -> "CaptureScope":
        """A user's sessions may each keep a fact, and a newer fact outdates it in all of them."""
        within = {name: value for name, value in self.within.items() if name != "session_id"}
        return replace(self, within=within) if self.user_id else self

    def memories(self) -> QuerySet[Memory]:
        """A turn is a record of what was said, and is never a repeat or out of date."""
        own = Memory.objects.filter(base_id=self.base.id, **self.columns)
        return own.filter(unexpired_q()).exclude(Q(type=MemoryType.TURN) | Q(state=State.ARCHIVED))

    def changed_since(self, revision: int) -> QuerySet[Memory]:
        log = Change.objects.filter(base_id=self.base.id, revision__gt=revision)
        return self.memories().filter(row__in=log.values("row"))

    def unmarked(self, memories: QuerySet[Memory]) -> Iterator[list[Memory]]:
        marked = Mark.objects.filter(
            memory=OuterRef("row"), fingerprint=OuterRef("fingerprint"), edition=EDITION
        )
        for rows in batches(memories.filter(~Exists(marked)).values_list("row", flat=True)):
            yield list(Memory.objects.filter(row__in=rows).only("content", "fingerprint"))

    def mark(self, memories: Collection[Memory]) -> None:
        """Call it under the base's lock."""
        for batch in batches(memories):
            Mark.objects.filter(memory__in=batch).delete()
            Mark.objects.bulk_create(
                Mark(memory=memory, digest=self._digest(key), fingerprint=memory.fingerprint, edition=EDITION)
                for memory in batch
                for key in statement_keys(self.parts(memory.content))
            )

    def catch_up(self, pulse: Callable[[], None]) -> None:
        for batch in self.unmarked(self.memories()):
            for memory in batch:
                self.parts(memory.content)
            with transaction.atomic():
                changes.lock_base(self.base)
                left = set(
                    Memory.objects.filter(row__in=[m.row for m in batch]).values_list("row", flat=True)
                )
                self.mark([memory for memory in batch if memory.row in left])
                pulse()

    def holders(self, keys: Collection[str]) -> set[int]:
        """The rows of the marked memories that have one of the keys."""
        rank = Window(
            RowNumber(), partition_by="digest", order_by=[F("memory__state"), F("memory_id").desc()]
        )
        own = Mark.objects.filter(**{f"memory__{name}": value for name, value in self.within.items()})
        rows: set[int] = set()
        for digests in batches(map(self._digest, keys)):
            marks = own.filter(digest__in=digests).annotate(rank=rank).filter(rank__lte=MAX_RIVALS)
            rows.update(marks.values_list("memory_id", flat=True))
        return rows

    def unmarked_holders(self, keys: set[str]) -> set[int]:
        """For a dry run, which may not store marks."""
        memories = (memory for batch in self.unmarked(self.memories()) for memory in batch)
        return {memory.row for memory in memories if keys & statement_keys(self.parts(memory.content))}

    def _digest(self, key: str) -> int:
        text = json.dumps([self.user_id, self.agent_id, key])
        digest = hashlib.blake2b(text.encode(), digest_size=8, key=self.base.id.bytes).digest()
        return int.from_bytes(digest, signed=True)


_LONGEST_QUERY = 2_000
_SURPLUS = 3


def refresh_base(base: MemoryBase) -> None:
    """A job runs long enough for others to write to its base, or to re-embed it."""
    if base._state.adding:
        return
    now = MemoryBase.objects.filter(id=base.id).values_list("revision", "active_embedding").first()
    if now is None:
        raise NotFound(Message("The base was deleted."))
    base.revision, base.active_embedding = now


def _hits(base: MemoryBase, query: Query, vector: Floats | None) -> list[Memory]:
    profile = embedding_profiles.get_profile(base.active_embedding)
    try:
        found = run_query(
            base, profile, query, profile.encoder.query(query.text) if vector is None else vector
        )
    except ProfileChanged:
        refresh_base(base)
        if base.active_embedding == profile.name:
            raise
        return _hits(base, query, None)
    return [hit.memory for hit in found.hits]


def similar_memories(
    scope: CaptureScope, text: str, count: int, *, exact: bool = True, vector: Floats | None = None
) -> list[Memory]:
    """Without `exact`, everything that a search in this scope could have recalled. Never a turn."""
    base, depth = scope.base, _SURPLUS * count
    if not base.revision:
        return []
    query = Query(text[:_LONGEST_QUERY], Cutoff(depth, 0), user_id=scope.user_id, agent_id=scope.agent_id)
    own = scope.columns if exact else {}
    hits = _hits(base, query, vector)
    wanted = [m for m in hits if m.type != MemoryType.TURN and all(getattr(m, k) == own[k] for k in own)]
    # A filter reads the whole scope, so it is used only when other memories crowded these out.
    if len(hits) == depth and len(wanted) < count:
        wanted = _hits(base, replace(query, condition=Q(**own) & ~Q(type=MemoryType.TURN)), None)
    return wanted[:count]
