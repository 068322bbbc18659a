"""Inserts many memories at once. `bulk_create` takes longer to build its SQL than to run it."""

from collections.abc import Sequence

from memorybase.access.actions import Action
from memorybase.bases.models import Embedding, Memory
from memorybase.memories.writer import Writer
from memorybase.prepared import insert
from memorybase.privacy.guarded import guard


def insert_memories(writer: Writer, memories: Sequence[Memory]) -> None:
    """As `Writer.insert`."""
    if not memories:
        return
    guard(memories, writer.base.sensitive_data)
    insert(*memories)
    # The base is locked, so its newest rows are these.
    newest = writer.base.memories.order_by("-row").values_list("row", flat=True)[: len(memories)]
    for memory, row in zip(memories, sorted(newest), strict=True):
        memory.row = row
    insert(*(Embedding(memory_id=m.row, **writer.embedded.columns(m.content)) for m in memories))
    writer.note(Action.MEMORY_CREATE, memories)
