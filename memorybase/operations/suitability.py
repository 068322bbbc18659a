"""Refuses a database that the data cannot go into, or that was named by mistake, before a table is made."""

import sqlite3
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.db import connection

from memorybase.access.models import Account
from memorybase.errors import Conflict
from memorybase.retrieval import extension

_ACCOUNTS = Account._meta.db_table


def _mark() -> Path:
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


def remember_choice() -> None:
    """So that a command which lacks DATABASE_URL can tell."""
    if connection.vendor == "postgresql" and not _mark().exists():
        _mark().touch(mode=0o600)


def refuse_to_leave_data_behind() -> None:
    if has_accounts():
        return
    path = Path(settings.DATA_DIR) / "memorybase.sqlite3"
    if connection.vendor == "postgresql" and _holds_an_installation(path):
        raise Conflict(
            f"Your data is in {path}, and the PostgreSQL database is empty. To stay on SQLite, put "
            f"DATABASE_URL=sqlite:///{path} in .env. To move, use `memorybase backup` and "
            "`memorybase restore`, as docs/backups.md shows. Nothing was changed."
        )
    if connection.vendor == "sqlite" and _mark().exists():
        raise Conflict(
            "This data folder was used with PostgreSQL, and its SQLite database is empty. Set DATABASE_URL "
            f"as the server has it. To start anew on SQLite, delete {_mark()}. Nothing was changed."
        )


def require_fit_for_tables() -> None:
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
            f"The database {name} has the encoding {encoding}, which cannot hold all text. Make one with "
            "`CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0`, and set DATABASE_URL to it."
        )
    if not may_create:
        raise Conflict(
            f"The user {user} may not create tables in the database {name}. As a superuser, run "
            f"`ALTER DATABASE {name} OWNER TO {user}`, or grant that user CREATE on its schema."
        )
    extension.install(connection)
