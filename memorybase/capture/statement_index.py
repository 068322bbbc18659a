"""Says which stored memories a new one can bear on, and finds among them those that have a key.

Each clause of a memory has a key for its words. A statement that tells the speaker's home, work, name or diet
has one for that topic too. The `Mark` table holds a digest of each key of each memory. Looking keys up there
needs no vectors, so it works the same in a scope of any size and on every embedding profile.

An import stores no marks. Each capture first indexes the memories in its reach that lack them.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Window
from django.db.models.functions import RowNumber

from memorybase.capture.models import Mark
from memorybase.capture.statement_reader import StatementReader
from memorybase.core.errors import NotFound
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase, MemoryType, State, unexpired_q
from strategies.statements import repeat_keys

# Stored marks are made again when this rises. Raise it whenever the keys of a text change.
EDITION = 3
# Thousands of memories may share a key. Only the newest are looked at, which keeps a capture linear.
MAX_PER_KEY = 20
# A topic costs a run of the model, so of the memories that lack marks only the newest are given theirs.
_MAX_READ_FOR_TOPICS = 200


@dataclass(frozen=True)
class CaptureScope:
    """Whom a new memory is for, and so which stored ones it is compared with.

    It can repeat only those of exactly its user and agent. `narrowed_by` holds other columns that must match,
    such as the app. It can contradict more: see `reach`.
    """

    base: MemoryBase
    reader: StatementReader
    user_id: str | None
    agent_id: str | None
    narrowed_by: Mapping[str, str | bool | None] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, str | bool | None]:
        return {"user_id": self.user_id, "agent_id": self.agent_id, **self.narrowed_by}

    def reach(self, prefix: str = "") -> Q:
        """Matches the memories of all its user's sessions, and of the agents that it is searched along with.

        An agent sees its own memories and the general ones, so two agents' memories never meet.
        """
        columns = {"user_id": self.user_id, **self.narrowed_by}
        if self.user_id:
            columns.pop("session_id", None)
        others = Q((f"{prefix}shared", False))
        if self.agent_id:
            others &= Q((f"{prefix}agent_id", None))
        same_user = Q(**{prefix + name: value for name, value in columns.items()})
        return same_user & (Q((f"{prefix}agent_id", self.agent_id)) | others)

    @property
    def rivals_q(self) -> Q:
        """Matches what is in reach, but of turns only those that a capture kept: others are a transcript."""
        is_indexed = Q(Exists(Mark.objects.filter(memory=OuterRef("row"))))
        return self.reach() & (~Q(type=MemoryType.TURN) | Q(strategy__isnull=False) | is_indexed)

    def stored(self, condition: Q) -> QuerySet[Memory]:
        """Returns the base's active and superseded memories that meet a condition."""
        memories = Memory.objects.filter(condition, unexpired_q(), base_id=self.base.id)
        return memories.exclude(state=State.ARCHIVED)

    def memories(self) -> QuerySet[Memory]:
        """Returns the active and superseded memories of exactly this scope, but no turns."""
        return self.stored(Q(**self.columns) & ~Q(type=MemoryType.TURN))

    def unindexed(self, memories: QuerySet[Memory]) -> Iterator[list[Memory]]:
        """Yields the memories that have no marks for their present text, in batches and newest first."""
        own = Mark.objects.filter(memory=OuterRef("row"))
        marks = own.filter(fingerprint=OuterRef("fingerprint"), edition=EDITION)
        for rows in batches(sorted(memories.filter(~Exists(marks)).values_list("row", flat=True))[::-1]):
            yield list(Memory.objects.filter(row__in=rows).order_by("-row").only("content", "fingerprint"))

    def keys(self, memory: Memory) -> set[str]:
        return repeat_keys(memory.content) | self.reader.topic_keys(memory.content)

    def index(self, keys: Mapping[Memory, Collection[str]]) -> None:
        """Replaces the marks of these memories. Call it under the base's lock."""
        for batch in batches(keys):
            Mark.objects.filter(memory__in=batch).delete()
            Mark.objects.bulk_create(
                Mark(memory=memory, digest=self._digest(key), fingerprint=memory.fingerprint, edition=EDITION)
                for memory in batch
                for key in keys[memory]
            )

    def unindexed_keys(self) -> Iterator[dict[Memory, set[str]]]:
        """Yields, in batches, the keys of the memories in reach that lack marks."""
        done = 0
        for batch in self.unindexed(self.stored(self.rivals_q)):
            yield {
                memory: self.keys(memory) if number < _MAX_READ_FOR_TOPICS else repeat_keys(memory.content)
                for number, memory in enumerate(batch, start=done)
            }
            done += len(batch)

    def catch_up(self, check_claim: Callable[[], None]) -> None:
        """Indexes the memories that lack marks. Each batch is a transaction, which calls `check_claim`."""
        for keys in self.unindexed_keys():
            with transaction.atomic():
                changes.lock_base(self.base)
                stored = Memory.objects.filter(row__in=[memory.row for memory in keys])
                not_deleted = set(stored.values_list("row", flat=True))
                self.index({memory: own for memory, own in keys.items() if memory.row in not_deleted})
                check_claim()

    def rows_by_key(self, keys: Iterable[str]) -> defaultdict[str, list[int]]:
        """Returns for each key the rows of some indexed memories in reach: active and newest first."""
        # Each session and agent has its own share, or the others' copies could crowd this scope's out.
        groups = ["digest", "memory__agent_id"]
        if "session_id" in self.narrowed_by:
            groups.append("memory__session_id")
        rank = Window(RowNumber(), partition_by=groups, order_by=["memory__state", "-memory_id"])
        own = Mark.objects.filter(self.reach("memory__")).exclude(memory__state=State.ARCHIVED)
        by_digest = {self._digest(key): key for key in keys}
        rows = defaultdict(list)
        for digests in batches(by_digest):
            marks = own.filter(digest__in=digests).annotate(rank=rank).filter(rank__lte=MAX_PER_KEY)
            for digest, row in marks.values_list("digest", "memory_id"):
                rows[by_digest[digest]].append(row)
        return rows

    def _digest(self, key: str) -> int:
        """Hashes a key with the base and the user, so that a look-up meets no other user's marks."""
        text = json.dumps([self.user_id, key])
        digest = hashlib.blake2b(text.encode(), digest_size=8, key=self.base.id.bytes).digest()
        return int.from_bytes(digest, signed=True)


def refresh_base(base: MemoryBase) -> None:
    """Reads the base's revision and profile again: a job runs long enough for others to change both."""
    # A trial may have no base, and then runs on one that was never saved.
    if base._state.adding:
        return
    current = MemoryBase.objects.filter(id=base.id).values_list("revision", "active_embedding").first()
    if current is None:
        raise NotFound(Message("The base was deleted."))
    base.revision, base.active_embedding = current
