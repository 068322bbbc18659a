"""Inserts many memories at once. `bulk_create` takes longer to build its SQL than to run it."""

from collections.abc import Sequence
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Field, Model

from memorybase.bases.models import Embedding, Memory
from memorybase.memories.writer import Writer


def _insert(model: type[Model], rows: Sequence[Model]) -> None:
    """Each value still passes through its field, which decides how it is stored."""
    database = connections[DEFAULT_DB_ALIAS]
    columns = [column for column in model._meta.concrete_fields if not column.primary_key]

    def stored(column: "Field[Any, Any]") -> list[Any]:
        values = [column.pre_save(row, True) for row in rows]
        return [None if value is None else column.get_db_prep_save(value, database) for value in values]

    names, places = ", ".join(f'"{column.column}"' for column in columns), ", ".join(["%s"] * len(columns))
    with database.cursor() as cursor:
        cursor.executemany(
            f'INSERT INTO "{model._meta.db_table}" ({names}) VALUES ({places})',
            list(zip(*map(stored, columns), strict=True)),
        )


def insert_memories(writer: Writer, memories: Sequence[Memory]) -> None:
    """As `Writer.insert`."""
    if not memories:
        return
    _insert(Memory, memories)
    # The base is locked, so its newest rows are these.
    newest = writer.base.memories.order_by("-row").values_list("row", flat=True)[: len(memories)]
    for memory, row in zip(memories, sorted(newest), strict=True):
        memory.row = row
    _insert(Embedding, [Embedding(memory_id=m.row, **writer.embedded.columns(m.content)) for m in memories])
    writer.changed.update(memory.row for memory in memories)
