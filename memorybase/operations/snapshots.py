"""Copies of a SQLite database from before its migrations: the way back from an upgrade."""

import sqlite3
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.utils import timezone

from memorybase import keyfiles
from memorybase.errors import Unavailable
from memorybase.operations import schema

KEPT = 3


def folder() -> Path:
    return Path(settings.DATA_DIR) / "snapshots"


def existing() -> list[Path]:
    """The oldest first."""
    return sorted(folder().glob("memorybase-*.sqlite3"))


def _copy(target: Path) -> None:
    draft = folder() / "draft"
    try:
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft)) as copy:
            copy.execute("PRAGMA journal_mode=OFF")
            connection.connection.backup(copy)
        keyfiles.move(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def take() -> Path | None:
    """None if there is nothing to copy. Call it under the lock for migrations."""
    if connection.vendor != "sqlite" or not (level := len(schema.applied())):
        return None
    ending = f"-m{level}.sqlite3"
    path = folder() / f"memorybase-{timezone.now():%Y%m%d-%H%M%S}{ending}"
    try:
        folder().mkdir(mode=0o700, exist_ok=True)
        _copy(path)
    except (sqlite3.Error, OSError) as error:
        raise Unavailable(
            f"Cannot copy the database into {folder()} before migrating it ({schema.cause_of(error)}). "
            "Free as much disk space as the database takes, and start again. Nothing was changed."
        ) from error
    # A migration that fails at every start must not push out the copy from before the upgrade.
    repeats = [old for old in existing() if old.name.endswith(ending) and old != path]
    others = [old for old in existing() if not old.name.endswith(ending)]
    for old in [*repeats, *others[: -(KEPT - 1)]]:
        old.unlink()
    return path
