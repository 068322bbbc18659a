"""The format of a backup: a zip of a manifest, JSON Lines for each table, and embedding profiles' models.

Rows have the same form for SQLite and PostgreSQL. They are read and written with plain SQL, so encrypted text
passes through without being decrypted.
"""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import UUID

from django.apps import apps
from django.db import connection, models
from django.db.models import AutoField, Model
from pydantic import BaseModel, Field

from memorybase.core import database
from memorybase.core.iterables import batches

# The manifest

MANIFEST_NAME = "memorybase-backup.json"
# Every later version reads every earlier format. The tables' shapes are told by `migrations`, not by this.
FORMAT = 1

# The path of a profile's file. No part of it starts with a dot, so it cannot lead out of the data folder.
ProfileFile = Annotated[str, Field(pattern=r"^profiles/[0-9a-f]{32}(/[^./\\][^/\\]*)+$")]


class TableInfo(BaseModel):
    name: str
    columns: list[str]
    rows: int
    last_number: int | None = Field(description="The highest primary key that it ever gave out.")


class WrappedDataKey(BaseModel):
    """A wrapped data key, on which a master key can be tried before anything is changed."""

    id: str
    wrapped: Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$")]


class ManifestFormat(BaseModel):
    """The one field that the manifest has in every format."""

    format: int


class Manifest(ManifestFormat):
    version: str
    created_at: datetime
    migrations: Annotated[list[tuple[str, str]], Field(min_length=1)]
    tables: list[TableInfo]
    files: list[ProfileFile]
    witness: WrappedDataKey | None
    encryption_key: str | None
    secret_key: str | None

    def summary(self) -> str:
        rows = {table.name: table.rows for table in self.tables}
        tables = {"accounts": "access_account", "bases": "bases_memorybase", "memories": "bases_memory"}
        return ", ".join(f"{word}: {rows.get(table, 0):,}" for word, table in tables.items())


def table_member(table: str) -> str:
    return f"tables/{table}.jsonl"


# The rows of the tables

TableRow = list[Any]
Convert = Callable[[Any], Any]

# Sign-ins and their failures belong to the old machine. Django's permissions and groups are not used.
_EXCLUDED_APPS = {"auth", "axes", "contenttypes", "sessions"}
# These say how the old processes were doing, and which link the old server printed.
_EXCLUDED_MODELS = {"hosted.Trouble", "operations.Pulse", "access.SetupLink"}
# A job's payload may take megabytes.
_BATCH = 100


def _in_utc(moment: datetime) -> str:
    return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()


# For each type, how a value goes into a backup and how it comes back. Both databases take a UUID as hex, and
# give and take JSON as text.
_CONVERTERS: dict[str, tuple[Convert, Convert]] = {
    "UUIDField": (lambda value: value.hex if isinstance(value, UUID) else value, str),
    "DateTimeField": (
        _in_utc,
        lambda text: connection.ops.adapt_datetimefield_value(datetime.fromisoformat(text)),
    ),
    "BinaryField": (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    "BooleanField": (bool, bool),
}
_UNCONVERTED_TYPES = ("CharField", "TextField", "JSONField", "FloatField", "IntegerField", "AutoField")


def _is_backed_up(model: type[Model]) -> bool:
    """Whether a backup has this table. It lacks the excluded ones, and those that point to them."""
    targets = [field.related_model for field in model._meta.fields if field.is_relation]
    related = [each for each in targets if isinstance(each, type)]
    return not any(
        each._meta.app_label in _EXCLUDED_APPS or each._meta.label in _EXCLUDED_MODELS
        for each in [model, *related]
    )


def backed_up_models(migrations: Iterable[database.MigrationName]) -> dict[str, type[Model]]:
    """Returns the models that a backup holds, as they are after those migrations, by table name."""
    # A migration's model has the fields of the real one, but none of its other attributes.
    derived = {model._meta.label for model in apps.get_models() if getattr(model, "is_derived", False)}
    return {
        model._meta.db_table: model
        for model in database.migration_state_after(migrations).apps.get_models(include_auto_created=True)
        if _is_backed_up(model) and model._meta.label not in derived
    }


def columns_of(model: type[Model]) -> dict[str, "models.Field[Any, Any]"]:
    return {str(field.column): field for field in model._meta.concrete_fields}


def _column_type(field: Any) -> str:
    kind = _column_type(field.target_field) if field.is_relation else str(field.get_internal_type())
    if kind not in _CONVERTERS and not kind.endswith(_UNCONVERTED_TYPES):
        raise TypeError(f"A backup has no form for {field}, which is a {kind}.")
    return kind


def _convert_rows(
    rows: Iterable[Sequence[Any]], model: type[Model], columns: Sequence[str], *, outward: bool
) -> Iterator[TableRow]:
    kinds = [_column_type(columns_of(model)[column]) for column in columns]
    way = 0 if outward else 1
    steps = [(index, _CONVERTERS[kind][way]) for index, kind in enumerate(kinds) if kind in _CONVERTERS]
    for row in map(list, rows):
        for index, convert in steps:
            if row[index] is not None:
                row[index] = convert(row[index])
        yield row


def _column_list(columns: Iterable[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)


def read_rows(model: type[Model]) -> Iterator[TableRow]:
    """Yields a table's rows, with their values in the order of `columns_of`. Call it in a transaction."""
    columns = list(columns_of(model))
    with connection.chunked_cursor() as cursor:
        cursor.execute(f'SELECT {_column_list(columns)} FROM "{model._meta.db_table}"')
        rows = (row for batch in iter(lambda: cursor.fetchmany(_BATCH), []) for row in batch)
        yield from _convert_rows(rows, model, columns, outward=True)


def write_rows(model: type[Model], columns: Sequence[str], rows: Iterable[TableRow]) -> int:
    """Replaces a table's rows, and returns how many it has then."""
    table, stored = model._meta.db_table, _convert_rows(rows, model, columns, outward=False)
    with connection.cursor() as cursor, connection.wrap_database_errors:
        # A migration may have put rows of its own there.
        cursor.execute(f'DELETE FROM "{table}"')
        if connection.vendor == "postgresql":
            with cursor.copy(f'COPY "{table}" ({_column_list(columns)}) FROM STDIN') as copy:
                for row in stored:
                    copy.write_row(row)
        else:
            placeholders = ", ".join(["%s"] * len(columns))
            insert = f'INSERT INTO "{table}" ({_column_list(columns)}) VALUES ({placeholders})'
            for batch in batches(stored, _BATCH):
                cursor.executemany(insert, batch)
        cursor.execute(f'SELECT COUNT(*) FROM "{table}"')
        return int(cursor.fetchone()[0])


def last_number(model: type[Model]) -> int | None:
    """Returns the highest primary key that the table ever gave out.

    That row may be gone while other tables still name it, so a restored table must not give it out again.
    """
    table, key = model._meta.db_table, model._meta.pk
    if not isinstance(key, AutoField):
        return None
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            query = "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, %s))"
            cursor.execute(query, [table, key.column])
        else:
            cursor.execute("SELECT MAX(seq) FROM sqlite_sequence WHERE name = %s", [table])
        given = cursor.fetchone()[0]
        cursor.execute(f'SELECT MAX("{key.column}") FROM "{table}"')
        return max(given or 0, cursor.fetchone()[0] or 0) or None


def set_last_number(model: type[Model], number: int) -> None:
    """Makes the table give out primary keys from after `number`."""
    table, key = model._meta.db_table, model._meta.pk
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, %s), %s)", [table, key.column, number])
        else:
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
            cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, number])
