"""Which migrations the database has had, against those that this version knows.

Refuses a database that the data cannot go into, or that was named by mistake, before a table is made.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState

from memorybase import __version__
from memorybase.accounts.models import Account
from memorybase.core import migration_helpers
from memorybase.core.errors import Conflict, Unavailable
from memorybase.core.messages import Message

MigrationName = tuple[str, str]

# It exists from a restore's first change to its last, so that not even a crash passes for a whole restore.
RESTORING_TABLE = "memorybase_restoring"
_REMEDIES = {
    "sqlite": Message(
        "Check its permissions and the free disk space, or set MEMORYBASE_DATA_DIR to another folder."
    ),
    "postgresql": Message(
        "Check that PostgreSQL is running and has pgvector, and that DATABASE_URL is right."
    ),
}


def troubleshooting_hint() -> str:
    return _REMEDIES[connection.vendor]


def error_cause(error: Exception) -> str:
    """PostgreSQL's later lines may quote a row."""
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]


def unusable_error(error: Exception) -> Unavailable:
    name = connection.settings_dict["NAME"]
    return Unavailable(
        Message(
            "Cannot use the database {name} ({error}). {troubleshooting_hint}",
            name=name,
            error=error_cause(error),
            troubleshooting_hint=troubleshooting_hint(),
        )
    )


def applied_migrations() -> set[MigrationName]:
    return set(MigrationRecorder(connection).applied_migrations())


def has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def require_known_migrations(names: Iterable[MigrationName], what: str) -> None:
    known = MigrationLoader(None).disk_migrations
    if unknown := sorted(set(names) - known.keys()):
        raise Conflict(
            Message(
                "{what} is from a newer version of Memorybase than this one, {version}: it has the "
                "migration {unknown}. Install that version or a later one. Nothing was changed.",
                what=what,
                version=__version__,
                unknown=".".join(unknown[0]),
            )
        )


def check_schema() -> None:
    """Refuses a database that this version must not touch."""
    if RESTORING_TABLE in connection.introspection.table_names():
        raise Conflict(
            Message(
                "A restore into the database has not ended. If it was cut off, run `memorybase "
                "restore` again."
            )
        )
    require_known_migrations(applied_migrations(), Message("The database"))


def migration_state_after(names: Iterable[MigrationName]) -> ProjectState:
    """The models as those migrations leave them."""
    return MigrationLoader(None).project_state(sorted(names))


def migrate_to(names: Iterable[MigrationName]) -> None:
    """Applies just those, to an empty database."""
    executor, wanted = MigrationExecutor(connection), set(names)
    whole = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate(None, [step for step in whole if (step[0].app_label, step[0].name) in wanted])


_ACCOUNTS = Account._meta.db_table


def _postgresql_marker() -> Path:
    return Path(settings.DATA_DIR) / "uses-postgresql"


def has_accounts() -> bool:
    return _ACCOUNTS in connection.introspection.table_names() and Account.objects.exists()


def _holds_an_installation(path: Path) -> bool:
    """A file that cannot be read may hold one."""
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(path)) as file:
            has_table = file.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_ACCOUNTS]).fetchone()
            return bool(has_table and file.execute(f"SELECT 1 FROM {_ACCOUNTS}").fetchone())
    except sqlite3.Error:
        return True


def record_database_choice() -> None:
    """So that a command which lacks DATABASE_URL can tell."""
    if connection.vendor == "postgresql" and not _postgresql_marker().exists():
        _postgresql_marker().touch(mode=0o600)


def require_no_data_in_other_database() -> None:
    if has_accounts():
        return
    path = Path(settings.DATA_DIR) / "memorybase.sqlite3"
    if connection.vendor == "postgresql" and _holds_an_installation(path):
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
                "DATABASE_URL as the server has it. To start anew on SQLite, delete "
                "{postgresql_marker}. Nothing was changed.",
                postgresql_marker=_postgresql_marker(),
            )
        )


def check_postgresql_setup() -> None:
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
    return _query_int("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")
