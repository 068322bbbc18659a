"""Moves memories to another base, user or agent, with their ids, versions and figures.

Every index and mem0's service know a memory by its row, and take its scope as fixed. So it gets a new row.
"""

import copy
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from pydantic import Field

from memorybase.bases import changes
from memorybase.bases.digests import stamp
from memorybase.bases.models import Embedding, Memory, MemoryBase, State
from memorybase.errors import NotFound
from memorybase.inputs import Id, Input, Label
from memorybase.memories.models import Review
from memorybase.memories.remember import Known
from memorybase.memories.screening import fitted
from memorybase.memories.writer import Embedded, Writer, embed, writing
from memorybase.privacy.guarded import Guarded
from memorybase.privacy.policy import Handling, barred
from memorybase.retrieval import stored


class Destination(Input):
    """What is left out stays as it is."""

    base: Id | None = None
    user_id: Label | None = Field(None, description="Null shares the memories with every user.")
    agent_id: Label | None = Field(None, description="Null shares them with every agent.")


def _children(memory: Memory) -> list[Guarded]:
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


def _screen(target: MemoryBase, row: Guarded) -> None:
    for name, value in row.redactions(barred(target.sensitive_data)).items():
        setattr(row, name, fitted(name, value))


def _moved(memory: Memory, target: MemoryBase, to: Destination) -> Memory:
    """An unsaved copy, as it is to be."""
    moved = copy.copy(memory)
    vars(moved).update(to.model_dump(exclude={"base"}, exclude_unset=True), row=None)
    moved.base, moved._state.adding = target, True
    _screen(target, moved)
    return stamp(moved)


def _vectors(target: MemoryBase, memories: Sequence[Memory], to: Destination) -> Embedded:
    """Those that the memories have, where the text and the profile stay the same."""
    texts = {memory.row: _moved(memory, target, to).content for memory in memories}
    same = [memory.row for memory in memories if texts[memory.row] == memory.content]
    held = list(Embedding.objects.filter(memory__in=same, profile=target.active_embedding))
    vectors = {
        texts[row.memory_id]: stored.unpack(row.vectors, row.windows).astype("float32") for row in held
    }
    made = embed(target, target.active_embedding, (text for text in texts.values() if text not in vectors))
    unreadable = {texts[row.memory_id] for row in held if not row.trusted}
    return Embedded(made.profile, vectors | made.vectors, unreadable | made.unreadable)


def _obstacle(
    memory: Memory, moved: Memory, target: MemoryBase, known: Known, taken: set[uuid.UUID]
) -> str | None:
    if target.sensitive_data == Handling.BLOCK and memory.kinds() & barred(target.sensitive_data):
        return "sensitive_data"
    if moved.id in taken:
        return "id_in_use"
    if (rival := known.match(moved)) and (moved.key or moved.state == State.ACTIVE):
        return "key_in_use" if rival.key and moved.key else "duplicate"
    return None


def _transfer(leaving: Writer, arriving: Writer, batch: QuerySet[Memory], to: Destination) -> Counter[str]:
    target, outcomes, is_other = arriving.base, Counter[str](), arriving is not leaving
    pairs = [
        (memory, _moved(memory, target, to)) for memory in batch.select_related("strategy").order_by("row")
    ]
    known = Known(target, [moved for _, moved in pairs], by_session=False)
    rivals = target.memories.filter(id__in=[memory.id for memory, _ in pairs] if is_other else [])
    taken, going = set(rivals.values_list("id", flat=True)), list[tuple[Memory, Memory]]()
    twins = {(strategy.type, strategy.prompt): strategy for strategy in target.strategies.all()}
    for memory, moved in pairs:
        if not is_other and (moved.user_id, moved.agent_id) == (memory.user_id, memory.agent_id):
            outcomes["unchanged"] += 1
        elif obstacle := _obstacle(memory, moved, target, known, taken):
            outcomes[obstacle] += 1
        elif moved.content not in arriving.embedded.vectors:
            outcomes["edited_meanwhile"] += 1
        else:
            if is_other and memory.strategy:
                moved.strategy = twins.get((memory.strategy.type, memory.strategy.prompt))
            known.add(moved)
            going.append((memory, moved))
    new = {memory.row: moved for memory, moved in going}
    children = [(child, moved) for memory, moved in going for child in _children(memory)]
    reviews = list(Review.objects.filter(old__in=list(new), new__in=list(new)))
    leaving.delete(list(new))
    arriving.insert(list(new.values()))
    for child, moved in children:
        setattr(child, str(child.parent), moved)
        _screen(target, child)
        child.save(force_insert=True)
    for review in reviews:
        review.base, review.old, review.new = target, new[review.old_id], new[review.new_id]
    Review.objects.bulk_create(reviews)
    return outcomes + Counter(changed=len(going))


def move(
    base: MemoryBase, batch: QuerySet[Memory], to: Destination, commit: Callable[[Counter[str]], None]
) -> None:
    """`commit` is given the counts of what became of them, inside the one transaction."""
    while True:
        current = {each.id: each for each in MemoryBase.objects.filter(id__in=[base.id, to.base or base.id])}
        if not current.keys() >= {base.id, to.base or base.id}:
            raise NotFound("The base that the memories were to move to was deleted.")
        source, target = current[base.id], current[to.base or base.id]
        embedded = _vectors(target, list(batch.all()), to)
        with transaction.atomic(), ExitStack() as writers:
            # In one order, or two moves in opposite directions would wait for each other.
            locked = {base_id: changes.lock(current[base_id]) for base_id in sorted(current)}[target.id]
            if (locked.active_embedding, locked.sensitive_data) != (embedded.profile, target.sensitive_data):
                continue
            arriving = writers.enter_context(writing(target, ready=embedded))
            leaving = arriving if source is target else writers.enter_context(writing(source))
            commit(_transfer(leaving, arriving, batch.all(), to))
        return
