"""The one way that memories change: embed the new texts, then write in a short transaction.

    with writing(base, ["Ada likes tea"]) as writer:
        writer.insert(memories)

When the block ends, the same transaction stores the audit entries, the base's counts and the change log, from
which every process brings its search index up to date.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import Q
from django.utils import timezone

from memorybase.accounts import audit
from memorybase.accounts.models import Action
from memorybase.capture.models import PendingWrite, Review
from memorybase.core import transactions
from memorybase.core.database import bulk_insert
from memorybase.core.iterables import batches
from memorybase.engine import embedding_profiles
from memorybase.engine.adapter import engine_for
from memorybase.jobs.queue import JOB_PRIORITY, try_send_task
from memorybase.memories import changes, outdated, quotes
from memorybase.memories.models import (
    VERSIONED_FIELDS,
    Embedding,
    Memory,
    MemoryBase,
    MemoryType,
    MemoryVersion,
    State,
)
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import require_no_stricter_handling
from memorybase.privacy.user_text import classify_rows
from memorybase.search.embeddings.encoders import Floats, pack_vectors
from memorybase.search.embeddings.profiles import Profile


@dataclass(frozen=True)
class TextVectors:
    """The vectors of some texts in one profile. `unreadable` are the texts in a language that it lacks."""

    profile: str
    vectors: dict[str, Floats]
    unreadable: set[str]

    @classmethod
    def of(cls, profile: Profile, vectors: dict[str, Floats]) -> "TextVectors":
        return cls(profile.name, vectors, {text for text in vectors if not profile.can_read(text)})

    def columns(self, text: str) -> dict[str, Any]:
        """Returns a text's vectors as the fields of an `Embedding`."""
        return {
            "profile": self.profile,
            "windows": len(self.vectors[text]),
            "trusted": text not in self.unreadable,
            "vectors": pack_vectors(self.vectors[text]),
        }

    def store(self, memories: Sequence[Memory]) -> None:
        if memories:
            bulk_insert(*(Embedding(memory_id=each.row, **self.columns(each.content)) for each in memories))


def embed_texts(base: MemoryBase, profile_name: str, texts: Iterable[str]) -> TextVectors:
    """Embeds each distinct text through the base's engine. It is slow, so call it outside any transaction."""
    distinct = list(dict.fromkeys(texts))
    if not distinct:
        return TextVectors(profile_name, {}, set())
    profile = embedding_profiles.get_profile(profile_name)
    vectors = dict(zip(distinct, engine_for(base).add(distinct, profile), strict=True))
    return TextVectors.of(profile, vectors)


def advance_version(memory: Memory, fields: Mapping[str, Any]) -> MemoryVersion:
    """Takes `memory` to its next version without saving anything, and returns the version that it was."""
    earlier = MemoryVersion(memory=memory, **{name: getattr(memory, name) for name in VERSIONED_FIELDS})
    reworded = fields.get("content", memory.content) != memory.content
    restored = fields.get("state") == State.ACTIVE and memory.state != State.ACTIVE
    now = timezone.now()
    if reworded or restored:
        memory.confirmed_at, memory.outdated_by = now, None
    if restored:
        memory.superseded_by = None
    for name, value in {**fields, "version": memory.version + 1, "updated_at": now}.items():
        setattr(memory, name, value)
    set_digests(memory)
    return earlier


class Writer:
    """Inserts, changes and deletes the memories of a base that is locked. `writing` makes it.

    `base` is the base's current row. Only the texts that `writing` was given can be stored, since only they
    have vectors in `embedded`. `changed` collects the rows for the change log, and `withdrawn` the ids of
    the memories that no longer say what they did, so that no other stays outdated by them.
    """

    def __init__(self, base: MemoryBase, embedded: TextVectors) -> None:
        self.base = base
        self.embedded = embedded
        self.changed: set[int] = set()
        self.withdrawn: set[UUID] = set()
        self._to_audit: defaultdict[Action, list[Memory]] = defaultdict(list)
        self._count_deltas: Counter[str] = Counter()

    def insert(self, memories: Sequence[Memory]) -> None:
        """Inserts new memories with their vectors. Their digests must be set, as `build_memory` does."""
        if not memories:
            return
        # Not `bulk_create`, which takes longer to build its SQL than to run it, and would slow imports down.
        classify_rows(memories, self.base.sensitive_data)
        bulk_insert(*memories)
        for batch in batches(memories):
            inserted = self.base.memories.filter(id__in=[memory.id for memory in batch])
            # Rows are numbered in the order of insertion.
            for memory, row in zip(batch, sorted(inserted.values_list("row", flat=True)), strict=True):
                memory.row = row
                memory._state.adding, memory._state.db = False, DEFAULT_DB_ALIAS
        self.embedded.store(memories)
        self._note(Action.MEMORY_CREATE, memories)

    def revise(self, memory: Memory, fields: Mapping[str, Any]) -> None:
        """Saves a new version of `memory`, which must have been read under this lock."""
        self.save_versions([advance_version(memory, fields)])

    def save_versions(self, earlier: Sequence[MemoryVersion]) -> None:
        """Saves what `advance_version` returned, and each memory once, however many versions it gained."""
        MemoryVersion.objects.bulk_create(earlier)
        stored_text = {version.memory: version.content for version in reversed(earlier)}
        for memory in stored_text:
            self.update(memory, {})
        if reworded := [memory for memory, text in stored_text.items() if memory.content != text]:
            # A review, and what was decided in it, was about the words that are gone.
            Review.objects.filter(Q(old__in=reworded) | Q(new__in=reworded)).delete()
            Embedding.objects.filter(memory__in=reworded).delete()
            self.embedded.store(reworded)
            self.withdrawn.update(memory.id for memory in reworded)
            self.weigh_later(reworded)

    def update(self, memory: Memory, fields: Mapping[str, Any]) -> None:
        """Sets the fields and saves the memory, with no new version. That suits a change of state."""
        for name, value in fields.items():
            setattr(memory, name, value)
        if memory.state != State.ACTIVE:
            memory.outdated_by = None
            self.withdrawn.add(memory.id)
        # The caller may have changed `memory.state` already, so only the row says what it was.
        self._count_deltas.subtract(Memory.objects.filter(row=memory.row).values_list("state", flat=True))
        set_digests(memory).save()
        self._note(Action.MEMORY_UPDATE, [memory])

    def set_outdated_by(self, row: int, later: UUID | None) -> None:
        """Flags a memory, or clears its flag. That is no edit, so it is not audited."""
        Memory.objects.filter(row=row).update(outdated_by=later)
        self.changed.add(row)

    def weigh_later(self, memories: Iterable[Memory]) -> None:
        """Has a worker compare these memories with the others, once this transaction has committed."""
        rows = sorted({memory.row for memory in memories if memory.type != MemoryType.TURN})
        for batch in batches(rows):
            # A new row, so that a worker which is weighing the earlier words does not take it off.
            PendingWrite.objects.filter(memory__in=batch).delete()
            bulk_insert(*(PendingWrite(memory_id=row) for row in batch))
        if rows:
            transaction.on_commit(lambda: try_send_task("capture.weigh_writes", priority=JOB_PRIORITY))

    def delete(self, rows: Sequence[int], *, asked: bool = False, moving: bool = False) -> dict[str, int]:
        """Deletes memories, and returns how many rows of each model went.

        Copies of their words go too, unless they are only `moving`. `asked` says that someone wants these
        very memories gone, whereas retention only finds them old.
        """
        memories = Memory.objects.filter(base=self.base, row__in=rows)
        found = list(memories.defer("tags", "metadata", "facets"))
        if not moving:
            quotes.remove_copies(self.base, found, asked=asked)
        self._note(Action.MEMORY_DELETE, found)
        self.withdrawn.update(memory.id for memory in found)
        return memories.only("row").delete()[1]

    def audit_as(self, action: Action, detail: str) -> None:
        """Audits all that was done so far as one action. A move, for example, is a delete and an insert."""
        memories = [memory for done in self._to_audit.values() for memory in done]
        self._to_audit.clear()
        if memories:
            targets = dict.fromkeys(memory.id for memory in memories)
            audit.record(action, self.base, targets=targets, scopes=memories, detail=detail)

    def _note(self, action: Action, memories: Sequence[Memory]) -> None:
        """Keeps what was done to these memories, for `finish` to record."""
        for memory in memories:
            self.changed.add(memory.row)
            self._count_deltas[memory.state] += -1 if action == Action.MEMORY_DELETE else 1
            self._to_audit[action].append(memory)

    def finish(self) -> None:
        """Records what was done: in the audit log, the counts and the change log. `writing` calls it."""
        for row, later in outdated.new_flags(self.base, self.withdrawn).items():
            self.set_outdated_by(row, later)
        for action, memories in self._to_audit.items():
            targets = dict.fromkeys(memory.id for memory in memories)
            audit.record(action, self.base, targets=targets, scopes=memories)
        if self.changed:
            changes.record_changes(self.base, self.changed, self._count_deltas)
            engine_for(self.base).on_memories_changed(self.changed)


@contextmanager
def writing(
    base: MemoryBase, texts: Sequence[str] = (), *, ready: TextVectors | None = None
) -> Iterator[Writer]:
    """Embeds the texts, locks the base in a transaction, and yields a `Writer`.

    `ready` holds the vectors of the texts, if the caller has made them already. Never have it embed inside a
    transaction: embedding is slow, and SQLite has one write lock for everyone.

    The base is not locked while the texts are embedded, so two things may change meanwhile. A re-embedding
    may end, and a base never mixes the vectors of two models: then the texts are embedded again. Or
    `sensitive_data` may become stricter than the setting that the caller screened the texts by: then the
    write is refused.
    """
    while True:
        profile = base.active_embedding
        embedded = ready if ready and ready.profile == profile else embed_texts(base, profile, texts)
        with transactions.idempotent_atomic():
            locked = changes.lock_base(base)
            base.active_embedding = locked.active_embedding
            if locked.active_embedding != embedded.profile:
                continue
            if embedded.vectors:
                require_no_stricter_handling(base.sensitive_data, locked.sensitive_data)
            writer = Writer(locked, embedded)
            yield writer
            writer.finish()
        base.revision, base.superseded_count = locked.revision, locked.superseded_count
        return
