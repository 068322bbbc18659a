"""The data folder and the database that a restore goes into: empty before, and again if it fails."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.db import Error, connection

from memorybase.errors import Conflict
from memorybase.operations import schema
from memorybase.privacy import master

# What any command makes as it starts, what an operator prepares, and what a file system brings.
_HARMLESS = {"secret_key", "secret_key.next", "migrate.lock", "mem0", "lost+found", ".env"}


def _sqlite_files() -> list[Path]:
    name = connection.settings_dict["NAME"]
    return [Path(f"{name}{end}") for end in ("-wal", "-shm", "")] if connection.vendor == "sqlite" else []


def _is_blank(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else not path.stat().st_size


def _strangers(allowed: Collection[Path]) -> list[str]:
    password = os.environ.get("MEMORYBASE_DATABASE_PASSWORD_FILE")
    given = [*allowed, *_sqlite_files(), master.key_file(), Path(settings.MODEL_DIR)]
    ours = [path.resolve() for path in [*given, *([Path(password)] if password else [])]]
    return sorted(
        path.name
        for path in Path(settings.DATA_DIR).iterdir()
        if not (path.name in _HARMLESS or any(own.is_relative_to(path.resolve()) for own in ours))
        and not _is_blank(path)
    )


def require_empty(source: Path, files: Collection[Path]) -> None:
    """What a restore that was cut off has left does not count. `files` are those that this one brings."""
    tables = connection.introspection.table_names()
    if tables and schema.RESTORING not in tables:
        remedy = (
            "Set MEMORYBASE_DATA_DIR to a new folder, and DATABASE_URL, if it is set, to a new file"
            if connection.vendor == "sqlite"
            else "Create a new database, and set DATABASE_URL to it"
        )
        raise Conflict(
            f"The database {connection.settings_dict['NAME']} is not empty, and a restore never overwrites. "
            f"{remedy}. Restore before the first `memorybase serve`. Nothing was changed."
        )
    if strangers := _strangers([source, *(files if tables else ())]):
        raise Conflict(
            f"The data folder {settings.DATA_DIR} is not empty: it holds {', '.join(strangers[:5])}. "
            "Set MEMORYBASE_DATA_DIR to a new folder. Nothing was changed."
        )


def _execute(statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)


def _empty_database() -> None:
    if connection.vendor == "sqlite":
        # Dropping tables would need room, and the disk may be full.
        connection.close()
        *journals, file = _sqlite_files()
        os.truncate(file, 0)
        for journal in journals:
            journal.unlink(missing_ok=True)
    elif tables := connection.introspection.table_names():
        names = ", ".join(f'"{name}"' for name in tables)
        _execute(f"DROP TABLE {names} CASCADE")


@contextmanager
def all_or_nothing(files: Collection[Path]) -> Iterator[None]:
    """After `require_empty`. Migrations cannot share one transaction, so a failure is cleared away."""
    _empty_database()
    try:
        _execute(f"CREATE TABLE {schema.RESTORING} (unused integer)")
        yield
        _execute(f"DROP TABLE {schema.RESTORING}")
    except BaseException:
        for path in files:
            path.unlink(missing_ok=True)
        shutil.rmtree(Path(settings.DATA_DIR) / "profiles", ignore_errors=True)
        # If the database is gone, its marker keeps it from being served, and the next restore clears it.
        with suppress(Error):
            _empty_database()
        raise
