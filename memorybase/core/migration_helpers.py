"""The helpers that migrations may import.

A restore replays old migrations, so what these do must never change. For new behaviour, add a new function.
"""

from typing import Any

from django.db import DatabaseError
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations import RunPython
from django.db.migrations.operations.base import Operation

from memorybase.core.errors import Conflict
from memorybase.core.messages import Message


def preserve_sequences(*operations: Operation) -> list[Operation]:
    """Wraps operations that remake a table, so that SQLite never uses a deleted row's number again.

    Django changes a table by copying it, and the copy counts on from its highest row. But the index's log,
    mem0's links and imports' receipts still name the rows that were deleted.
    """
    highest: list[tuple[str, int]] = []

    def note(apps: Any, editor: Any) -> None:
        if editor.connection.vendor == "sqlite":
            cursor = editor.connection.cursor()
            highest[:] = cursor.execute("SELECT name, seq FROM sqlite_sequence").fetchall()

    def restore(apps: Any, editor: Any) -> None:
        if editor.connection.vendor != "sqlite":
            return
        for name, number in highest:
            editor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [name])
            editor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [name, number])

    return [RunPython(note, restore), *operations, RunPython(restore, note)]


def install_pgvector(database: BaseDatabaseWrapper) -> None:
    """Creates the pgvector extension, which PostgreSQL needs before our tables, and checks that it works."""
    if database.vendor != "postgresql":
        return
    with database.cursor() as cursor:
        try:
            cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
        except DatabaseError as error:
            raise Conflict(
                Message(
                    "Memorybase needs pgvector 0.8 or later in its PostgreSQL database, and could not "
                    "create the extension: {error}. Install pgvector on the database's server, run "
                    "`CREATE EXTENSION vector` in this database as a superuser, and start again.",
                    error=str(error).splitlines()[0],
                )
            ) from None
        cursor.execute(
            "SELECT extversion, extnamespace::regnamespace::text, to_regtype('halfvec') IS NOT NULL "
            "FROM pg_extension WHERE extname = 'vector'"
        )
        version, schema, is_on_search_path = cursor.fetchone()
    if [int(number) for number in version.split(".")[:2]] < [0, 8]:
        raise Conflict(
            Message(
                "Memorybase needs pgvector 0.8 or later in its PostgreSQL database, which has {version}. "
                "Install a newer one, run `ALTER EXTENSION vector UPDATE`, and start again.",
                version=version,
            )
        )
    if not is_on_search_path:
        raise Conflict(
            Message(
                "pgvector is in the schema {schema}, where this user does not find it. Add that "
                "schema to the user's search_path, and grant USAGE on it.",
                schema=schema,
            )
        )
