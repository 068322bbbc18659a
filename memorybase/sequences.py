"""Keeps a migration from making SQLite use a deleted row's number again.

Django changes a table by copying it, and the copy counts on from its highest row. But the index's log,
mem0's links and imports' receipts still name the rows that were deleted.
"""

from typing import Any

from django.db.migrations import RunPython
from django.db.migrations.operations.base import Operation


def keeping_sequences(*operations: Operation) -> list[Operation]:
    highest: list[tuple[str, int]] = []

    def note(apps: Any, editor: Any) -> None:
        if editor.connection.vendor == "sqlite":
            highest[:] = (
                editor.connection.cursor().execute("SELECT name, seq FROM sqlite_sequence").fetchall()
            )

    def restore(apps: Any, editor: Any) -> None:
        for name, number in highest if editor.connection.vendor == "sqlite" else []:
            editor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [name])
            editor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [name, number])

    return [RunPython(note, restore), *operations, RunPython(restore, note)]
