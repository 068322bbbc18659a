"""Edits, versions and deletion."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Q, QuerySet
from pydantic import Field

from memorybase.accounts import audit
from memorybase.capture.models import Decision, Review
from memorybase.core.errors import Conflict, Invalid, NotFound
from memorybase.core.inputs import Content, Input, parse, require_no_user_if_shared
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories import quotes
from memorybase.memories.models import Memory, MemoryBase, State
from memorybase.memories.schemas import EditableFields
from memorybase.memories.write import (
    DuplicateFinder,
    find_by_keys,
    find_memory_secrets,
    must_be_unique,
    screen_fields,
)
from memorybase.memories.writer import Writer, writing
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import screen_value

_DELETE_BATCH = 2_000


class Edit(EditableFields):
    """Only the fields that are named change. A memory's scope and key never do."""

    content: Content = ""
    shared: bool = Field(False, description="Only for a memory with no user.")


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


def apply_patch(writer: Writer, memory: Memory, patch: Patch) -> Memory:
    fields = patch.fields
    require_no_user_if_shared(memory.user_id, fields.get("shared", False))
    if patch.metadata:
        merged = {**memory.metadata, **patch.metadata}
        kept = {key: value for key, value in merged.items() if value is not None or key not in patch.metadata}
        fields = {**fields, **parse(Edit, {"metadata": kept}).explicit_fields()}
    if any(getattr(memory, name) != value for name, value in fields.items()):
        _require_no_twin(writer, memory, fields, by_session=patch.by_session)
        fields = {**fields, **_source_after(memory, fields)}
        if "state" in fields:
            _require_free_key(writer, memory)
        if "state" in fields and memory.superseded_by:
            _keep_beside_successor(writer, memory, memory.superseded_by)
        writer.revise(memory, fields)
    return memory


def _source_after(memory: Memory, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Words that an edit takes out stay in the history alone, and sharing shares no conversation."""
    content, shared = fields.get("content", memory.content), fields.get("shared", memory.shared)
    source = fields.get("source", memory.source)
    if not source.get("messages") or (content == memory.content and (memory.shared or not shared)):
        return {}
    memory.keep_secrets()
    return {"source": {**source, "messages": None} if shared else quotes.narrow_source(source, content)}


def _screened(base: MemoryBase, patch: Patch) -> Patch:
    secrets = find_memory_secrets([patch.fields, {"metadata": dict(patch.metadata)}])
    fields = {**patch.fields, **screen_fields(base, patch.fields, secrets=secrets)}
    metadata = screen_value(base.sensitive_data, dict(patch.metadata), "metadata", secrets=secrets)
    return replace(patch, fields=fields, metadata=metadata)


def patch_memories(base: MemoryBase, patches: Sequence[Patch]) -> list[Memory]:
    """Makes all of the changes or none."""
    patches = [_screened(base, patch) for patch in patches]
    audit.note_subjects(patch.memory for patch in patches)
    texts = [patch.fields["content"] for patch in patches if "content" in patch.fields]
    with writing(base, texts) as writer:
        rows = {patch.memory.row for patch in patches}
        current = {memory.row: memory for memory in writer.base.memories.filter(row__in=rows)}
        if len(current) < len(rows):
            raise NotFound(Message("There is no such memory."))
        return [apply_patch(writer, current[patch.memory.row], patch) for patch in patches]


def _revise(base: MemoryBase, memory: Memory, fields: Mapping[str, Any]) -> Memory:
    return patch_memories(base, [Patch(memory, fields, {})])[0]


def _require_no_twin(writer: Writer, memory: Memory, fields: Mapping[str, Any], *, by_session: bool) -> None:
    """An edit may not make the repeat that a write would not."""
    edited = copy.copy(memory)
    vars(edited).update(fields)
    if must_be_unique(edited) and (edited.content != memory.content or not must_be_unique(memory)):
        twin = DuplicateFinder(writer.base, [set_digests(edited)], by_session=by_session).match(edited)
        if twin and twin != memory:
            detail = Message(
                "The memory {id} has this content already. Keep that one, and delete this.", id=twin.id
            )
            raise Conflict(detail, code="duplicate")


def _require_free_key(writer: Writer, memory: Memory) -> None:
    for other in find_by_keys(writer.base, [memory]):
        if other != memory and other.state == State.ACTIVE:
            raise Conflict(
                Message("The active memory {id} has this one's key. Delete it first.", id=other.id),
                code="key_in_use",
            )


def _keep_beside_successor(writer: Writer, memory: Memory, successor_id: UUID) -> None:
    """Otherwise the next capture that restates the successor would supersede the memory again."""
    for successor in writer.base.memories.filter(id=successor_id):
        Review.objects.filter(old__in=[memory, successor], new__in=[memory, successor]).delete()
        Review.objects.create(
            base=writer.base,
            old=memory,
            new=successor,
            reason="It was brought back.",
            decision=Decision.KEEP_BOTH,
        )


def edit_memory(base: MemoryBase, memory: Memory, change: Edit) -> Memory:
    """An edit that changes nothing makes no version."""
    return _revise(base, memory, change.explicit_fields())


def restore_version(base: MemoryBase, memory: Memory, version: int | None, among: Q | None = None) -> Memory:
    """Makes a new, active version that says what `version` said."""
    if version is None:
        # Its fields are left alone, since they may have been edited since it was read.
        return reactivate_memory(base, memory)
    wanted = (
        memory if version == memory.version else memory.versions.filter(among or Q(), version=version).first()
    )
    if wanted is None:
        raise Invalid.field(
            "version",
            Message("This memory has no version {version}. Its history lists those it has.", version=version),
        )
    fields = {name: getattr(wanted, name) for name in [*EditableFields.model_fields, "source", "secrets"]}
    return _revise(base, memory, {**fields, "state": State.ACTIVE})


def reactivate_memory(base: MemoryBase, memory: Memory) -> Memory:
    """Returns a superseded or archived memory to search. One that replaced it stays there too."""
    return _revise(base, memory, {"state": State.ACTIVE})


def delete_memory(base: MemoryBase, memory: Memory) -> None:
    """Deletes the memory for good, with its versions and vectors."""
    with writing(base) as writer:
        writer.delete([memory.row], asked=True)


def delete_memories(base: MemoryBase, memories: QuerySet[Memory]) -> int:
    """Says how many there were. Up to a batch's worth go in one transaction, and more in several."""
    rows = list(memories.values_list("row", flat=True))
    for batch in batches(rows, _DELETE_BATCH):
        with writing(base) as writer:
            writer.delete(batch, asked=True)
    return len(rows)
