"""Edits, restores and deletes single memories. An edit makes a new version, unless it only pins or unpins."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from django.db.models import Q, QuerySet
from pydantic import Field

from memorybase.accounts import audit
from memorybase.capture.models import Decision, Review
from memorybase.core.errors import Conflict, NotFound
from memorybase.core.inputs import Content, Input, parse, require_no_user_if_shared
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories import write
from memorybase.memories.history import get_version
from memorybase.memories.models import Memory, MemoryBase, State
from memorybase.memories.quotes import restrict_source
from memorybase.memories.schemas import EditableFields
from memorybase.memories.writer import Writer, writing
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import screen_value

_DELETE_BATCH = 2_000


class Edit(EditableFields):
    """Only the fields that are named change. A memory's scope and key never do."""

    content: Content = ""
    shared: bool = Field(False, description="Only for a memory with no user.")
    pinned: bool = Field(False, description="Keep it in its user's profile. This alone makes no new version.")


class Restore(Input):
    version: Annotated[int, Field(ge=1, lt=2**31)] | None = Field(
        None, description="By default the current one, which returns an archived memory to search."
    )


@dataclass(frozen=True)
class Patch:
    """`fields` replace the memory's. `metadata` is merged into its own, and a null removes that key.

    With `by_session`, another session may hold the same content, as in `remember`.
    """

    memory: Memory
    fields: Mapping[str, Any]
    metadata: Mapping[str, Any]
    by_session: bool = False


def edit_memory(base: MemoryBase, memory: Memory, change: Edit) -> Memory:
    return patch_memories(base, [Patch(memory, change.explicit_fields(), {})])[0]


def restore_version(base: MemoryBase, memory: Memory, version: int | None, among: Q | None = None) -> Memory:
    """Makes a new, active version that says what `version` said. `among` is as in `history`."""
    if version is None:
        # Its fields are left alone, since they may have been edited since it was read.
        return reactivate_memory(base, memory)
    wanted = get_version(memory, version, among, field="version")
    fields = {name: getattr(wanted, name) for name in [*EditableFields.model_fields, "source", "secrets"]}
    return patch_memories(base, [Patch(memory, {**fields, "state": State.ACTIVE}, {})])[0]


def reactivate_memory(base: MemoryBase, memory: Memory) -> Memory:
    """Returns a superseded or archived memory to search. One that replaced it stays active too."""
    return patch_memories(base, [Patch(memory, {"state": State.ACTIVE}, {})])[0]


def patch_memories(base: MemoryBase, patches: Sequence[Patch]) -> list[Memory]:
    """Screens the patches and applies all of them or none, each to its memory as it is under the lock."""
    screened = []
    for patch in patches:
        secrets = write.find_memory_secrets([patch.fields, {"metadata": dict(patch.metadata)}])
        fields = {**patch.fields, **write.screen_memory_fields(base, patch.fields, secrets=secrets)}
        metadata = screen_value(base.sensitive_data, dict(patch.metadata), "metadata", secrets=secrets)
        screened.append(replace(patch, fields=fields, metadata=metadata))
    audit.note_subjects(patch.memory for patch in screened)
    texts = [patch.fields["content"] for patch in screened if "content" in patch.fields]
    with writing(base, texts) as writer:
        rows = {patch.memory.row for patch in screened}
        current = {memory.row: memory for memory in writer.base.memories.filter(row__in=rows)}
        if len(current) < len(rows):
            raise NotFound(Message("There is no such memory."))
        return [apply_patch(writer, current[patch.memory.row], patch) for patch in screened]


def apply_patch(writer: Writer, memory: Memory, patch: Patch) -> Memory:
    """Applies a screened patch to a memory that was read under the writer's lock."""
    fields = dict(patch.fields)
    require_no_user_if_shared(memory.user_id, fields.get("shared", False))
    if patch.metadata:
        merged = {**memory.metadata, **patch.metadata}
        kept = {key: value for key, value in merged.items() if value is not None or key not in patch.metadata}
        fields |= parse(Edit, {"metadata": kept}).explicit_fields()
    changed = {name: value for name, value in fields.items() if getattr(memory, name) != value}
    if changed.keys() <= {"pinned"}:
        if changed:
            writer.update(memory, changed)
        return memory

    edited = copy.copy(memory)
    vars(edited).update(fields)
    is_reworded = edited.content != memory.content
    # An edit may not make a duplicate that a write would not.
    if write.must_be_unique(edited) and (is_reworded or not write.must_be_unique(memory)):
        duplicates = write.DuplicateFinder(writer.base, [set_digests(edited)], by_session=patch.by_session)
        twin = duplicates.match(edited)
        if twin and twin != memory:
            detail = Message(
                "The memory {id} has this content already. Keep that one, and delete this.", id=twin.id
            )
            raise Conflict(detail, code="duplicate")

    # Words that an edit takes out stay in the history alone, and sharing shares no conversation.
    becomes_shared = edited.shared and not memory.shared
    if edited.source.get("messages") and (is_reworded or becomes_shared):
        memory.keep_secrets()
        fields["source"] = restrict_source(edited)
    if "state" in fields:
        _prepare_reactivation(writer, memory)
    writer.revise(memory, fields)
    return memory


def _prepare_reactivation(writer: Writer, memory: Memory) -> None:
    """Refuses if an active memory has its key. Else lets it stand beside the one that replaced it."""
    for other in write.find_by_keys(writer.base, [memory]):
        if other != memory and other.state == State.ACTIVE:
            detail = Message("The active memory {id} has this one's key. Delete it first.", id=other.id)
            raise Conflict(detail, code="key_in_use")
    if memory.state != State.ACTIVE:
        # It counts as said now, so it is outdated by nothing. What it put in doubt is in doubt again.
        memory.reviews_as_old.filter(decision=None).delete()
        doubted = memory.reviews_as_new.filter(decision=None, old__state=State.ACTIVE)
        for row in doubted.values_list("old", flat=True):
            writer.set_outdated_by(row, memory.id)
    successor = memory.superseded_by and writer.base.memories.filter(id=memory.superseded_by).first()
    if successor:
        # Without this decision, the next capture that restates the successor would supersede it again.
        Review.objects.filter(old__in=[memory, successor], new__in=[memory, successor]).delete()
        Review.objects.create(
            base=writer.base,
            old=memory,
            new=successor,
            reason="It was brought back.",
            decision=Decision.KEEP_BOTH,
        )


def delete_memory(base: MemoryBase, memory: Memory) -> None:
    """Deletes the memory for good, with its versions and vectors."""
    with writing(base) as writer:
        writer.delete([memory.row], asked=True)


def delete_memories(base: MemoryBase, memories: QuerySet[Memory]) -> int:
    """Deletes the memories for good, a batch to a transaction, and returns how many there were."""
    rows = list(memories.values_list("row", flat=True))
    for batch in batches(rows, _DELETE_BATCH):
        with writing(base) as writer:
            writer.delete(batch, asked=True)
    return len(rows)
