"""Works on the database below the ORM: its migrations, its set-up and size, and fast reads and inserts."""

import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState
from django.db.models import Model
from django.db.models.sql import Query

from memorybase import __version__
from memorybase.core import migration_helpers
from memorybase.core.errors import Conflict, Unavailable
from memorybase.core.messages import Message, joined

M = TypeVar("M", bound=Model)

MigrationName = tuple[str, str]

# This table exists from a restore's first change to its last, so that a restore that crashed is noticed.
RESTORING_TABLE = "memorybase_restoring"


def troubleshooting_hint() -> str:
    if connection.vendor == "postgresql":
        return Message("Check that PostgreSQL is running and has pgvector, and that DATABASE_URL is right.")
    return Message(
        "Check its permissions and the free disk space, or set MEMORYBASE_DATA_DIR to another folder."
    )


def error_cause(error: Exception) -> str:
    """Returns the first line of an error's cause. PostgreSQL's later lines may quote a row."""
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]


def unusable_error(error: Exception) -> Unavailable:
    """Returns the error to show when the database cannot be opened or migrated."""
    name = connection.settings_dict["NAME"]
    cause = Message("Cannot use the database {name} ({error}).", name=name, error=error_cause(error))
    return Unavailable(joined([cause, troubleshooting_hint()]))


def applied_migrations() -> set[MigrationName]:
    return set(MigrationRecorder(connection).applied_migrations())


def has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def require_known_migrations(names: Iterable[MigrationName], what: str) -> None:
    """Refuses a database or a backup that has had a migration of a later version. `what` names it."""
    known = MigrationLoader(None).disk_migrations
    if unknown := sorted(set(names) - known.keys()):
        cause = Message(
            "{what} is from a newer version of Memorybase than this one, {version}: it has the "
            "migration {migration}.",
            what=what,
            version=__version__,
            migration=".".join(unknown[0]),
        )
        remedy = Message("Install that version or a later one.")
        raise Conflict(joined([cause, remedy, Message("Nothing was changed.")]))


def check_schema() -> None:
    """Refuses a database that this version must not touch: one half restored, or a later version's."""
    if RESTORING_TABLE in connection.introspection.table_names():
        cause = Message("A restore into the database has not ended.")
        raise Conflict(joined([cause, Message("If it was cut off, run `memorybase restore` again.")]))
    require_known_migrations(applied_migrations(), Message("The database"))


def migration_state_after(names: Iterable[MigrationName]) -> ProjectState:
    """Returns the models as those migrations leave them."""
    return MigrationLoader(None).project_state(sorted(names))


def migrate_to(names: Iterable[MigrationName]) -> None:
    """Applies just those migrations, to an empty database."""
    executor = MigrationExecutor(connection)
    wanted = set(names)
    full_plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate(None, [step for step in full_plan if (step[0].app_label, step[0].name) in wanted])


def _postgresql_marker() -> Path:
    return Path(settings.DATA_DIR) / "uses-postgresql"


def has_accounts() -> bool:
    """Tells whether the database is in use. It may be called before any table exists."""
    model = get_user_model()
    return model._meta.db_table in connection.introspection.table_names() and model.objects.exists()


def _sqlite_file_has_accounts(path: Path) -> bool:
    """Tells whether a SQLite file is in use. One that cannot be read counts as in use."""
    if not path.is_file():
        return False
    table = get_user_model()._meta.db_table
    try:
        with closing(sqlite3.connect(path)) as file:
            has_table = file.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone()
            return bool(has_table and file.execute(f"SELECT 1 FROM {table}").fetchone())
    except sqlite3.Error:
        return True


def record_database_choice() -> None:
    """Marks the data folder as used with PostgreSQL, so that a command that lacks DATABASE_URL can tell."""
    if connection.vendor == "postgresql" and not _postgresql_marker().exists():
        _postgresql_marker().touch(mode=0o600)


def require_no_data_in_other_database() -> None:
    """Refuses an empty database if the data is in the other kind, as when DATABASE_URL is set by mistake."""
    if has_accounts():
        return
    path = Path(settings.DATA_DIR) / "memorybase.sqlite3"
    if connection.vendor == "postgresql" and _sqlite_file_has_accounts(path):
        raise Conflict(
            Message(
                "Your data is in {path}, and the PostgreSQL database is empty. To stay on SQLite, "
                "put DATABASE_URL=sqlite:///{path} in .env. To move, use `memorybase backup` and "
                "`memorybase restore`, as docs/backups.md shows. Nothing was changed.",
                path=path,
            )
        )
    if connection.vendor == "sqlite" and _postgresql_marker().exists():
        raise Conflict(
            Message(
                "This data folder was used with PostgreSQL, and its SQLite database is empty. Set "
                "DATABASE_URL as the server has it. To start anew on SQLite, delete {path}. "
                "Nothing was changed.",
                path=_postgresql_marker(),
            )
        )


def check_postgresql_setup() -> None:
    """Checks that PostgreSQL can hold our tables: its encoding, the user's rights, and pgvector."""
    if connection.vendor != "postgresql":
        return
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT current_setting('server_encoding'), has_schema_privilege(current_schema(), 'CREATE'), "
            "quote_ident(current_database()), quote_ident(current_user)"
        )
        encoding, may_create, name, user = cursor.fetchone()
    if encoding != "UTF8":
        raise Conflict(
            Message(
                "The database {name} has the encoding {encoding}, which cannot hold all text. Make "
                "one with `CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0`, and set "
                "DATABASE_URL to it.",
                name=name,
                encoding=encoding,
            )
        )
    if not may_create:
        raise Conflict(
            Message(
                "The user {user} may not create tables in the database {name}. As a superuser, run "
                "`ALTER DATABASE {name} OWNER TO {user}`, or grant that user CREATE on its schema.",
                user=user,
                name=name,
            )
        )
    migration_helpers.install_pgvector(connection)


def _query_int(query: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return int(cursor.fetchone()[0])


def database_bytes() -> int:
    if connection.vendor == "postgresql":
        return _query_int("SELECT pg_database_size(current_database())")
    return _query_int("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def free_bytes() -> int:
    """Returns how much of SQLite's file is unused, and would be given back by a VACUUM."""
    return _query_int("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")


@cache
def _select_plan(model: type[Model]) -> tuple[str, list[str], list[Any]]:
    """Returns the start of the SQL that selects a model's rows, its fields' names, and their columns."""
    fields = model._meta.concrete_fields
    names = ", ".join(f'"{field.column}"' for field in fields)
    columns = [field.get_col(model._meta.db_table) for field in fields]
    return f'SELECT {names} FROM "{model._meta.db_table}"', [field.attname for field in fields], columns


def select_rows(model: type[M], name: str, values: Collection[Any]) -> list[M]:
    """Returns the rows that have one of the values in this field, in no order.

    It is for the statements of every search, which the ORM would take longer to build than to run.
    """
    if not values:
        return []
    database = connections[DEFAULT_DB_ALIAS]
    select, names, columns = _select_plan(model)
    field: Any = model._meta.get_field(name)
    sql = f'{select} WHERE "{field.column}" IN ({", ".join(["%s"] * len(values))})'
    with database.cursor() as cursor:
        cursor.execute(sql, [field.get_db_prep_value(value, database) for value in values])
        stored = cursor.fetchall()
    compiler = Query(model).get_compiler(connection=database)
    rows = compiler.apply_converters(stored, compiler.get_converters(columns))
    return [model.from_db(DEFAULT_DB_ALIAS, names, row) for row in rows]


def bulk_insert(*rows: Model) -> None:
    """Inserts rows of one model. For an import, `bulk_create` takes longer to build its SQL than to run it.

    Each value passes through its field, as it does in `save`. The database picks the primary keys, and the
    rows do not learn them. Rows that hold users' text must have been through `classify_rows`.
    """
    database = connections[DEFAULT_DB_ALIAS]
    meta = rows[0]._meta
    fields = [field for field in meta.fields if not field.primary_key]

    columns = []
    for field in fields:
        values = [field.pre_save(row, True) for row in rows]
        columns.append([None if each is None else field.get_db_prep_save(each, database) for each in values])

    names = ", ".join(f'"{field.column}"' for field in fields)
    placeholders = ", ".join(["%s"] * len(fields))
    sql = f'INSERT INTO "{meta.db_table}" ({names}) VALUES ({placeholders})'
    with database.cursor() as cursor:
        cursor.executemany(sql, list(zip(*columns, strict=True)))
