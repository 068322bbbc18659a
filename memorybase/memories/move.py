"""Moves a batch of memories to another base, user or agent, with their ids, versions and recall counts.

Every search index, and mem0's service, knows a memory by its row and takes its scope as fixed. So a move
deletes the row and inserts a copy.
"""

import copy
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from django.db import transaction
from django.db.models import QuerySet
from pydantic import Field, model_validator

from memorybase.accounts.models import Action
from memorybase.capture.models import Review
from memorybase.core.errors import Invalid, NotFound
from memorybase.core.inputs import Id, Input, Label
from memorybase.core.messages import Message
from memorybase.memories import changes
from memorybase.memories.models import Embedding, Memory, MemoryBase, State
from memorybase.memories.quotes import restrict_source
from memorybase.memories.write import DuplicateFinder, truncate_to_limit
from memorybase.memories.writer import TextVectors, Writer, embed_texts, writing
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import Handling, barred_kinds
from memorybase.privacy.user_text import UserTextModel
from memorybase.search.embeddings.encoders import unpack_vectors

_SCOPE = ("user_id", "agent_id", "shared")


class Destination(Input):
    """What is left out stays as it is."""

    base: Id | None = None
    user_id: Label | None = Field(None, description="Null takes their user away, and does not share them.")
    agent_id: Label | None = Field(None, description="Null shares them with every agent.")
    shared: bool = Field(False, description="True takes their user away, and shares them with every user.")

    @model_validator(mode="after")
    def _is_shared_or_a_users(self) -> Self:
        if self.shared and self.user_id:
            detail = Message("A shared memory has no user. Give either user_id or shared.")
            raise Invalid.field("to.shared", detail)
        return self

    def scope(self) -> dict[str, Any]:
        """Returns the fields that a moved memory gets."""
        fields = self.model_dump(include=set(_SCOPE), exclude_unset=True)
        if self.shared:
            fields["user_id"] = None
        elif "user_id" in fields:
            fields["shared"] = False
        return fields

    def audit_phrases(self) -> list[str]:
        """Describes the new scope for the audit log, which names no user or agent."""
        scope = self.scope()
        phrases = [
            f"to another {name}" if scope[f"{name}_id"] else f"to no {name}"
            for name in ("user", "agent")
            if f"{name}_id" in scope
        ]
        if "shared" in scope and not self.user_id:
            phrases.append("shared" if self.shared else "not shared")
        return phrases


@dataclass
class BatchOutcome:
    """How many of a batch were `changed`, `unchanged` or skipped for each reason, and which were redacted."""

    counts: Counter[str] = field(default_factory=Counter)
    redacted: list[uuid.UUID] = field(default_factory=list)


def preview_move(base: MemoryBase, batch: QuerySet[Memory], to: Destination, *, redact: bool) -> BatchOutcome:
    """Returns what `move_memories` would do. It takes no lock, and embeds nothing."""
    _, target = _load_bases(base, to)
    return _plan_move(target, batch, to, redact)[0]


def move_memories(
    base: MemoryBase,
    batch: QuerySet[Memory],
    to: Destination,
    commit: Callable[[BatchOutcome], None],
    *,
    redact: bool,
) -> None:
    """Moves those of the batch that can go, and calls `commit` with the outcome in the same transaction.

    A moved memory has no other copy, so one that the other base would redact moves only with `redact`.

    The vectors are made before any lock is taken. Then both bases are locked in the order of their ids, or
    two moves in opposite directions would wait for each other. If the target's profile or `sensitive_data`
    changed meanwhile, the vectors may be of the wrong model or text, and the move starts again.
    """
    while True:
        source, target = _load_bases(base, to)
        embedded = _vectors_for_move(target, list(batch.all()), to)
        with transaction.atomic(), ExitStack() as writers:
            in_order = sorted({source, target}, key=lambda each: each.id)
            locked = {each.id: changes.lock_base(each) for each in in_order}[target.id]
            if locked.active_embedding != embedded.profile or locked.sensitive_data != target.sensitive_data:
                continue
            arriving = writers.enter_context(writing(target, ready=embedded))
            leaving = arriving if source is target else writers.enter_context(writing(source))
            outcome, moves = _plan_move(arriving.base, batch.all(), to, redact, embedded)
            _replace_rows(leaving, arriving, moves, to)
            commit(outcome)
        return


def _load_bases(base: MemoryBase, to: Destination) -> tuple[MemoryBase, MemoryBase]:
    """Returns the source and the target as they are now. In a move within a base they are one object."""
    target_id = to.base or base.id
    current = {each.id: each for each in MemoryBase.objects.filter(id__in=[base.id, target_id])}
    if base.id not in current or target_id not in current:
        raise NotFound(Message("The base that the memories were to move to was deleted."))
    return current[base.id], current[target_id]


def _vectors_for_move(target: MemoryBase, memories: Sequence[Memory], to: Destination) -> TextVectors:
    """Returns the vectors of the moved copies. Stored ones are reused if the text and the profile stay."""
    profile = target.active_embedding
    texts = {memory.row: _moved_copy(memory, target, to).content for memory in memories}
    same_text = [memory.row for memory in memories if texts[memory.row] == memory.content]
    stored = list(Embedding.objects.filter(memory__in=same_text, profile=profile))
    vectors = {
        texts[row.memory_id]: unpack_vectors(row.vectors, row.windows).astype("float32") for row in stored
    }
    unreadable = {texts[row.memory_id] for row in stored if not row.trusted}
    made = embed_texts(target, profile, (text for text in texts.values() if text not in vectors))
    return TextVectors(profile, vectors | made.vectors, unreadable | made.unreadable)


def _plan_move(
    target: MemoryBase,
    batch: QuerySet[Memory],
    to: Destination,
    redact: bool,
    embedded: TextVectors | None = None,
) -> tuple[BatchOutcome, list[tuple[Memory, Memory]]]:
    """Returns what would become of the batch, and each memory that can go, paired with its unsaved copy."""
    memories = list(batch.select_related("strategy").order_by("row"))
    copies = [_moved_copy(memory, target, to) for memory in memories]
    duplicates = DuplicateFinder(target, copies, by_session=False)
    arriving_ids = [memory.id for memory in memories if memory.base_id != target.id]
    ids_in_use = set(target.memories.filter(id__in=arriving_ids).values_list("id", flat=True))
    barred = barred_kinds(target.sensitive_data)
    outcome = BatchOutcome()
    moves = []
    for memory, moved in zip(memories, copies, strict=True):
        loses_text = bool(barred) and any(row.redactions(barred) for row in [memory, *_child_rows(memory)])
        # A memory is its own match if only `shared` changes.
        twin = duplicates.match(moved)
        if all(getattr(moved, name) == getattr(memory, name) for name in ("base_id", *_SCOPE)):
            verdict = "unchanged"
        elif target.sensitive_data == Handling.BLOCK and memory.kinds() & barred:
            verdict = "sensitive_data"
        elif moved.id in ids_in_use:
            verdict = "id_in_use"
        elif twin and twin.row != memory.row and (moved.key or moved.state == State.ACTIVE):
            verdict = "key_in_use" if twin.key and moved.key else "duplicate"
        elif loses_text and not redact:
            verdict = "would_be_redacted"
        elif embedded and moved.content not in embedded.vectors:
            verdict = "edited_meanwhile"
        else:
            verdict = "changed"
            if loses_text:
                outcome.redacted.append(memory.id)
            duplicates.add(moved)
            moves.append((memory, moved))
        outcome.counts[verdict] += 1
    return outcome, moves


def _replace_rows(
    leaving: Writer, arriving: Writer, moves: list[tuple[Memory, Memory]], to: Destination
) -> None:
    """Deletes each memory and inserts its copy, with its versions and the reviews among those that move."""
    source, target = leaving.base, arriving.base
    strategies = {(strategy.type, strategy.prompt): strategy for strategy in target.strategies.all()}
    for memory, moved in moves:
        if source is not target and memory.strategy:
            moved.strategy = strategies.get((memory.strategy.type, memory.strategy.prompt))
    copies = {memory.row: moved for memory, moved in moves}
    children = [(child, moved) for memory, moved in moves for child in _child_rows(memory)]
    reviews = list(Review.objects.filter(old__in=list(copies), new__in=list(copies)))

    moving_ids = {moved.id for moved in copies.values()}
    for moved in copies.values():
        if moved.outdated_by not in moving_ids:
            moved.outdated_by = None

    leaving.delete(list(copies), moving=True)
    arriving.insert(list(copies.values()))
    for child, moved in children:
        setattr(child, str(child.parent), moved)
        _redact_for(target, child)
        child.save(force_insert=True)
    for review in reviews:
        review.base, review.old, review.new = target, copies[review.old_id], copies[review.new_id]
    Review.objects.bulk_create(reviews)

    phrases = to.audit_phrases()
    if source is target:
        leaving.audit_as(Action.MEMORY_MOVE, ", ".join(phrases))
    else:
        leaving.audit_as(Action.MEMORY_MOVE, ", ".join([f"to the base {target.id}", *phrases]))
        arriving.audit_as(Action.MEMORY_MOVE, ", ".join([f"from the base {source.id}", *phrases]))


def _moved_copy(memory: Memory, target: MemoryBase, to: Destination) -> Memory:
    """Returns an unsaved copy of the memory, as it will be after the move."""
    moved = copy.copy(memory)
    vars(moved).update(to.scope(), row=None)
    moved.base, moved._state.adding = target, True
    if moved.user_id != memory.user_id or moved.shared != memory.shared:
        # Its conversation is not handed over with it.
        moved.keep_secrets()
        moved.source = restrict_source(moved)
    _redact_for(target, moved)
    return set_digests(moved)


def _redact_for(target: MemoryBase, row: UserTextModel) -> None:
    for name, value in row.redactions(barred_kinds(target.sensitive_data)).items():
        setattr(row, name, truncate_to_limit(name, value))


def _child_rows(memory: Memory) -> list[UserTextModel]:
    """Returns the memory's versions, and any other rows of text whose model names it as their `parent`."""
    children: list[UserTextModel] = []
    for relation in Memory._meta.related_objects:
        model: Any = relation.related_model
        if getattr(model, "parent", None) == relation.field.name:
            children += model.objects.filter(**{relation.field.name: memory})
    return children
