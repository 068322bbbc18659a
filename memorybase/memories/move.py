"""Moves memories to another base, user or agent, with their ids, versions and figures.

Every index and mem0's service know a memory by its row, and take its scope as fixed. So it gets a new row.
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
from memorybase.memories import changes, quotes
from memorybase.memories.models import Embedding, Memory, MemoryBase, State
from memorybase.memories.write import DuplicateFinder, truncate_to_limit
from memorybase.memories.writer import TextVectors, Writer, embed_texts, writing
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import Handling, barred_kinds
from memorybase.privacy.user_text import UserTextModel
from memorybase.search.embeddings import encoders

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
            raise Invalid.field(
                "to.shared", Message("A shared memory has no user. Give either user_id or shared.")
            )
        return self

    def scope(self) -> dict[str, Any]:
        """The fields that a moved memory gets."""
        fields = self.model_dump(include=set(_SCOPE), exclude_unset=True)
        if self.shared:
            return fields | {"user_id": None}
        return fields | {"shared": False} if "user_id" in fields else fields

    def in_words(self) -> list[str]:
        """For the audit log, which names no user or agent."""
        scope = self.scope()
        words = [
            f"to another {name}" if scope[f"{name}_id"] else f"to no {name}"
            for name in ("user", "agent")
            if f"{name}_id" in scope
        ]
        if "shared" in scope and not self.user_id:
            words.append("shared" if self.shared else "not shared")
        return words


@dataclass
class BatchOutcome:
    """How many of a batch were `changed`, `unchanged` or skipped for each reason, and which lost text."""

    counts: Counter[str] = field(default_factory=Counter)
    redacted: list[uuid.UUID] = field(default_factory=list)


def _children(memory: Memory) -> list[UserTextModel]:
    """Its versions, and whatever else holds text about it."""
    models: list[tuple[Any, str]] = [
        (each.related_model, each.field.name) for each in Memory._meta.related_objects
    ]
    return [
        child
        for model, name in models
        if getattr(model, "parent", None) == name
        for child in model.objects.filter(**{name: memory})
    ]


def _screen(target: MemoryBase, row: UserTextModel) -> None:
    for name, value in row.redactions(barred_kinds(target.sensitive_data)).items():
        setattr(row, name, truncate_to_limit(name, value))


def _moved(memory: Memory, target: MemoryBase, to: Destination) -> Memory:
    """An unsaved copy, as it is to be."""
    moved = copy.copy(memory)
    vars(moved).update(to.scope(), row=None)
    moved.base, moved._state.adding = target, True
    if (moved.user_id, moved.shared) != (memory.user_id, memory.shared):
        # Its conversation is not handed over with it.
        moved.keep_secrets()
        source = moved.source
        moved.source = (
            {**source, "messages": None} if moved.shared else quotes.narrow_source(source, moved.content)
        )
    _screen(target, moved)
    return set_digests(moved)


def _vectors(target: MemoryBase, memories: Sequence[Memory], to: Destination) -> TextVectors:
    """Those that the memories have, where the text and the profile stay the same."""
    texts = {memory.row: _moved(memory, target, to).content for memory in memories}
    same = [memory.row for memory in memories if texts[memory.row] == memory.content]
    held = list(Embedding.objects.filter(memory__in=same, profile=target.active_embedding))
    vectors = {
        texts[row.memory_id]: encoders.unpack_vectors(row.vectors, row.windows).astype("float32")
        for row in held
    }
    made = embed_texts(
        target, target.active_embedding, (text for text in texts.values() if text not in vectors)
    )
    unreadable = {texts[row.memory_id] for row in held if not row.trusted}
    return TextVectors(made.profile, vectors | made.vectors, unreadable | made.unreadable)


def _obstacle(
    memory: Memory, moved: Memory, target: MemoryBase, known: DuplicateFinder, taken: set[uuid.UUID]
) -> str | None:
    if target.sensitive_data == Handling.BLOCK and memory.kinds() & barred_kinds(target.sensitive_data):
        return "sensitive_data"
    if moved.id in taken:
        return "id_in_use"
    # It is its own match if only `shared` changes.
    rival = known.match(moved)
    if rival and rival.row != memory.row and (moved.key or moved.state == State.ACTIVE):
        return "key_in_use" if rival.key and moved.key else "duplicate"
    return None


def _plan(
    target: MemoryBase,
    batch: QuerySet[Memory],
    to: Destination,
    redact: bool,
    embedded: TextVectors | None = None,
) -> tuple[BatchOutcome, list[tuple[Memory, Memory]]]:
    """What would become of the batch, and each memory that can go with its unsaved copy."""
    pairs = [
        (memory, _moved(memory, target, to)) for memory in batch.select_related("strategy").order_by("row")
    ]
    known = DuplicateFinder(target, [moved for _, moved in pairs], by_session=False)
    rivals = target.memories.filter(id__in=[memory.id for memory, _ in pairs if memory.base_id != target.id])
    taken, kinds = set(rivals.values_list("id", flat=True)), barred_kinds(target.sensitive_data)
    outcomes, going = BatchOutcome(), list[tuple[Memory, Memory]]()
    for memory, moved in pairs:
        loses_text = bool(kinds) and any(row.redactions(kinds) for row in [memory, *_children(memory)])
        if all(getattr(moved, name) == getattr(memory, name) for name in ("base_id", *_SCOPE)):
            outcomes.counts["unchanged"] += 1
        elif obstacle := _obstacle(memory, moved, target, known, taken):
            outcomes.counts[obstacle] += 1
        elif loses_text and not redact:
            outcomes.counts["would_be_redacted"] += 1
        elif embedded and moved.content not in embedded.vectors:
            outcomes.counts["edited_meanwhile"] += 1
        else:
            outcomes.counts["changed"] += 1
            outcomes.redacted += [memory.id] if loses_text else []
            known.add(moved)
            going.append((memory, moved))
    return outcomes, going


def _transfer(leaving: Writer, arriving: Writer, going: list[tuple[Memory, Memory]], to: Destination) -> None:
    source, target = leaving.base, arriving.base
    twins = {(strategy.type, strategy.prompt): strategy for strategy in target.strategies.all()}
    for memory, moved in going:
        if source is not target and memory.strategy:
            moved.strategy = twins.get((memory.strategy.type, memory.strategy.prompt))
    new = {memory.row: moved for memory, moved in going}
    children = [(child, moved) for memory, moved in going for child in _children(memory)]
    reviews = list(Review.objects.filter(old__in=list(new), new__in=list(new)))
    leaving.delete(list(new), moving=True)
    arriving.insert(list(new.values()))
    for child, moved in children:
        setattr(child, str(child.parent), moved)
        _screen(target, child)
        child.save(force_insert=True)
    for review in reviews:
        review.base, review.old, review.new = target, new[review.old_id], new[review.new_id]
    Review.objects.bulk_create(reviews)
    if source is target:
        leaving.log_as(Action.MEMORY_MOVE, ", ".join(to.in_words()))
    else:
        leaving.log_as(Action.MEMORY_MOVE, ", ".join([f"to the base {target.id}", *to.in_words()]))
        arriving.log_as(Action.MEMORY_MOVE, ", ".join([f"from the base {source.id}", *to.in_words()]))


def _current(base: MemoryBase, to: Destination) -> dict[uuid.UUID, MemoryBase]:
    current = {each.id: each for each in MemoryBase.objects.filter(id__in=[base.id, to.base or base.id])}
    if not current.keys() >= {base.id, to.base or base.id}:
        raise NotFound(Message("The base that the memories were to move to was deleted."))
    return current


def preview_move(base: MemoryBase, batch: QuerySet[Memory], to: Destination, *, redact: bool) -> BatchOutcome:
    """What `move` would do. It takes no lock, and embeds nothing."""
    return _plan(_current(base, to)[to.base or base.id], batch, to, redact)[0]


def move_memories(
    base: MemoryBase,
    batch: QuerySet[Memory],
    to: Destination,
    commit: Callable[[BatchOutcome], None],
    *,
    redact: bool,
) -> None:
    """`commit` is told what became of them, inside the one transaction.

    A moved memory has no other copy, so one that the other base would redact moves only with `redact`.
    """
    while True:
        current = _current(base, to)
        source, target = current[base.id], current[to.base or base.id]
        embedded = _vectors(target, list(batch.all()), to)
        with transaction.atomic(), ExitStack() as writers:
            # In one order, or two moves in opposite directions would wait for each other.
            locked = {base_id: changes.lock_base(current[base_id]) for base_id in sorted(current)}[target.id]
            if (locked.active_embedding, locked.sensitive_data) != (embedded.profile, target.sensitive_data):
                continue
            arriving = writers.enter_context(writing(target, ready=embedded))
            leaving = arriving if source is target else writers.enter_context(writing(source))
            outcomes, going = _plan(arriving.base, batch.all(), to, redact, embedded)
            _transfer(leaving, arriving, going, to)
            commit(outcomes)
        return
