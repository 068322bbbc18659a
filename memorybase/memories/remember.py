"""Stores memories as they were written."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from django.db.models import Q
from django.utils import timezone
from pydantic import Field

from memorybase import limits
from memorybase.access import audit
from memorybase.bases.digests import stamp
from memorybase.bases.filters import TypeChoice
from memorybase.bases.models import Memory, MemoryBase, MemoryType, State, expires_sooner
from memorybase.bases.shapes import plain_source
from memorybase.errors import Conflict
from memorybase.inputs import Content, Input, Label, Metadata, Scoped, Share, Tags, Time
from memorybase.memories.screening import screened_draft
from memorybase.memories.writer import Writer, writing

KeyInScope = tuple[str | None, str | None, str | None]


class Editable(Input):
    content: Content
    type: TypeChoice = MemoryType.FACT
    category: Label | None = None
    tags: Tags = []
    importance: Share = 0.5
    metadata: Metadata = {}
    expires_at: Time | None = None


class Draft(Editable, Scoped):
    session_id: Label | None = None
    app_id: Label | None = Field(None, description="The same content under another app is another memory.")
    key: Label | None = Field(None, description="Writing the same key in the same scope makes a new version.")
    created_at: Time | None = None


class Batch(Input):
    memories: Annotated[list[Draft], Field(min_length=1, max_length=limits.BATCH)]


@dataclass(frozen=True)
class Stored:
    memory: Memory
    created: bool


def require_active(base: MemoryBase) -> None:
    """For agents' calls. The base's owner can still edit, import and export."""
    if not base.is_active:
        raise Conflict("The base is inactive. Set its status to active to use it.", code="base_inactive")


def build(base: MemoryBase, draft: Draft, **more: Any) -> Memory:
    """An unsaved memory. `more` holds the fields that a draft does not."""
    now = timezone.now()
    fields = {name: getattr(draft, name) for name in Draft.model_fields}
    times = {"created_at": draft.created_at or now, "updated_at": now}
    return stamp(Memory(base_id=base.id, **{**fields, **times, **more}))


def remember(
    base: MemoryBase, drafts: Sequence[Draft], *, source: str = "api", by_session: bool = False
) -> list[Stored]:
    """Stores all of the drafts or none, and answers in their order.

    With `by_session`, content is known only if the same session holds it.
    """
    path = "memories.{}." if len(drafts) > 1 else ""
    drafts = [screened_draft(base, draft, path.format(at)) for at, draft in enumerate(drafts)]
    audit.concerns(drafts)
    memories = [build(base, draft, source=plain_source(source)) for draft in drafts]
    with writing(base, [draft.content for draft in drafts]) as writer:
        return put(writer, memories, by_session=by_session)


def key_in_scope(memory: Memory) -> KeyInScope:
    return memory.key, memory.user_id, memory.agent_id


def with_same_keys(base: MemoryBase, memories: Sequence[Memory]) -> list[Memory]:
    """The stored memories that have the key and the scope of one of these."""
    wanted = {key_in_scope(memory) for memory in memories if memory.key}
    keyed = Memory.objects.filter(base=base, key__in={key for key, _, _ in wanted})
    # Every user may have the same key, and only a few of them are wanted.
    users = {user for _, user, _ in wanted}
    found = [
        *keyed.filter(user_id__in=users - {None}),
        *(keyed.filter(user_id=None) if None in users else keyed.none()),
    ]
    return [memory for memory in found if key_in_scope(memory) in wanted]


class Known:
    """The memories that a new one may turn out to be."""

    def __init__(self, base: MemoryBase, memories: Sequence[Memory], *, by_session: bool) -> None:
        self._by_session = by_session
        self._by_key: dict[KeyInScope, Memory] = {}
        self._by_content: dict[tuple[str, str | None], Memory] = {}
        alike = Memory.objects.filter(
            base=base, fingerprint__in={m.fingerprint for m in memories if _is_unique(m)}
        )
        if by_session:
            alike = alike.filter(Q(session_id__in={m.session_id for m in memories}) | Q(session_id=None))
        found = [*alike.exclude(type=MemoryType.TURN), *with_same_keys(base, memories)]
        for memory in sorted(found, key=lambda memory: (memory.state == State.ACTIVE, -memory.row)):
            self.add(memory)

    def _content(self, memory: Memory) -> tuple[str, str | None]:
        return memory.fingerprint, memory.session_id if self._by_session else None

    def add(self, memory: Memory) -> None:
        if memory.key:
            self._by_key[key_in_scope(memory)] = memory
        if memory.type != MemoryType.TURN and memory.state == State.ACTIVE and not memory.is_expired:
            self._by_content[self._content(memory)] = memory

    def match(self, memory: Memory) -> Memory | None:
        if memory.key:
            return self._by_key.get(key_in_scope(memory))
        return self._by_content.get(self._content(memory)) if _is_unique(memory) else None

    def discard(self, memory: Memory) -> None:
        if self._by_content.get(self._content(memory)) == memory:
            del self._by_content[self._content(memory)]


def _is_unique(memory: Memory) -> bool:
    """Whether the same content in the same scope is the same memory."""
    return not memory.key and memory.type != MemoryType.TURN


def _has_retention(base: MemoryBase, memory: Memory) -> bool:
    return bool(
        base.retention or base.retention_by_sensitivity or (memory.strategy and memory.strategy.retention)
    )


def put(writer: Writer, memories: Sequence[Memory], *, by_session: bool = False) -> list[Stored]:
    """Inserts what is new. A known key gets a new version, and known content keeps the later expiry."""
    known = Known(writer.base, memories, by_session=by_session)
    results: list[Stored] = []
    unsaved: list[Memory] = []
    for memory in memories:
        existing = known.match(memory)
        if existing is None:
            unsaved.append(memory)
        elif memory.key:
            writer.insert(unsaved)
            unsaved = []
            names = [*Editable.model_fields, "source", "session_id", "app_id"]
            fields = {name: getattr(memory, name) for name in names}
            known.discard(existing)
            # A copy, since an earlier result of this batch may be the version before.
            existing = copy.copy(existing)
            writer.revise(existing, {**fields, "state": State.ACTIVE})
        elif not existing.key and expires_sooner(existing.expires_at, memory.expires_at):
            writer.insert(unsaved)
            unsaved, existing = [], copy.copy(existing)
            writer.revise(existing, {"expires_at": memory.expires_at})
        elif (
            existing.row and memory.created_at > existing.stated_at and _has_retention(writer.base, existing)
        ):
            # Its writer is told that it is remembered, so it must not be deleted as old tonight.
            writer.amend(existing, {"confirmed_at": memory.created_at})
        known.add(existing or memory)
        results.append(Stored(existing or memory, created=existing is None))
    writer.insert(unsaved)
    return results
