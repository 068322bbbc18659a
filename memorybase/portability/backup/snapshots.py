"""Copies of a SQLite database from before its migrations, by which an upgrade can be rolled back.

A copy is encrypted with the master key itself, so it can be decrypted whatever has become of the database.
Its name says on which day it is deleted.
"""

import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.utils import timezone

from memorybase.core import keyfiles, limits
from memorybase.core.errors import Problem, Unavailable
from memorybase.core.messages import Message
from memorybase.privacy import encryption, keys
from memorybase.privacy.encryption import DamagedText

KEPT = 3
LIFETIME = timedelta(days=7)

_STEM = re.compile(r"memorybase-\d{8}-\d{6}-m\d+")
_NAME = re.compile(_STEM.pattern + r"-until-(?P<until>\d{4}-\d\d-\d\d)\.encrypted")
# A session or a set-up link that has ended since must not work again.
_TABLES_NOT_RESTORED = ("django_session", "access_setuplink")


def snapshot_folder() -> Path:
    return Path(settings.DATA_DIR) / "snapshots"


def list_snapshots() -> dict[Path, date]:
    """Returns each snapshot with the last day on which it is kept, the oldest first."""
    names = {path: _NAME.fullmatch(path.name) for path in sorted(snapshot_folder().glob("memorybase-*"))}
    return {path: date.fromisoformat(name["until"]) for path, name in names.items() if name}


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """Creates an empty file that only its owner can read, and deletes it afterwards."""
    try:
        path.unlink(missing_ok=True)
        path.touch(mode=0o600)
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _explain_write_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Unavailable(
            Message(
                "Cannot write an encrypted copy of the database into {folder} ({cause}). Free twice as much "
                "disk space as the database takes, and start again. Nothing was changed.",
                folder=snapshot_folder(),
                cause=cause,
            )
        ) from error


def _encrypt(plain: Path, stem: str) -> Path:
    target = snapshot_folder() / f"{stem}-until-{timezone.now() + LIFETIME:%Y-%m-%d}.encrypted"
    with _draft(snapshot_folder() / "draft.encrypted") as draft:
        with plain.open("rb") as source, draft.open("wb") as file:
            chunks = iter(partial(source.read, limits.MIB), b"")
            file.writelines(encryption.encrypt_chunks(chunks, keys.master_cipher()))
            file.flush()
            os.fsync(file.fileno())
        keyfiles.move(draft, target)
    return target


@_explain_write_errors()
def take_snapshot(level: int) -> Path | None:
    """Copies a SQLite database that has had `level` migrations. Call it under the lock for migrations."""
    if connection.vendor != "sqlite" or not level:
        return None
    snapshot_folder().mkdir(mode=0o700, exist_ok=True)
    with _draft(snapshot_folder() / "draft") as plain:
        with closing(sqlite3.connect(plain)) as copy:
            copy.execute("PRAGMA journal_mode=OFF")
            connection.connection.backup(copy)
        path = _encrypt(plain, f"memorybase-{timezone.now():%Y%m%d-%H%M%S}-m{level}")
    # A migration that fails at every start must not push out the copy from before the upgrade.
    repeats = [old for old in list_snapshots() if f"-m{level}-" in old.name and old != path]
    others = [old for old in list_snapshots() if f"-m{level}-" not in old.name]
    for old in [*repeats, *others[: -(KEPT - 1)]]:
        old.unlink()
    return path


@_explain_write_errors()
def encrypt_plain_snapshots() -> None:
    """Encrypts the first release's snapshots, and deletes drafts. Call it under the lock for migrations."""
    for draft in snapshot_folder().glob("draft*"):
        draft.unlink()
    for plain in snapshot_folder().glob("memorybase-*.sqlite3"):
        if _STEM.fullmatch(plain.stem):
            _encrypt(plain, plain.stem)
            plain.unlink()


def unknown_files() -> list[Path]:
    """Returns whatever else is in the folder, such as a copy that someone renamed. That never expires."""
    return sorted(set(snapshot_folder().glob("*")) - list_snapshots().keys())


def delete_expired_snapshots() -> None:
    """Deletes the snapshots past their last day.

    Call it only once the database is up to date. While an upgrade still fails, its snapshot is needed.
    """
    for path, last_day in list_snapshots().items():
        if last_day < timezone.now().date():
            path.unlink(missing_ok=True)


def decrypt_snapshot(path: Path, target: Path) -> None:
    """Writes the database that a snapshot holds. It needs no database, and leaves nothing if it fails."""
    with _draft(target.with_name(f"{target.name}.draft")) as draft:
        for secret in keys.available_master_secrets():
            with suppress(DamagedText), encryption.open_decrypted(path, keys.derive_cipher(secret)) as source:
                with draft.open("wb") as file:
                    shutil.copyfileobj(source, file)
                break
        else:
            raise Problem(
                Message(
                    "Cannot open {path}: it is damaged, or was made with another encryption key. If the "
                    "key was rotated since, set {variable} to the old one. Nothing was changed.",
                    path=path,
                    variable=keys.MASTER_KEY_VARIABLE,
                )
            )
        with closing(sqlite3.connect(draft)) as database, database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            for table in tables.intersection(_TABLES_NOT_RESTORED):
                database.execute(f"DELETE FROM {table}")
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        keyfiles.move(draft, target)
