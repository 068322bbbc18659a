"""Restores a backup into an empty data folder and database.

`open_backup` makes sure that all of it is there, and that this version can restore it. `restore_backup`
creates the tables as they were when the backup was made, loads them, and then migrates them on. If it fails,
it leaves the folder and the database empty again.
"""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from cryptography.exceptions import InvalidTag
from django.conf import settings
from django.db import DataError, Error, IntegrityError, connection, transaction
from django.db.models import F, Model
from django.db.models.functions import Greatest
from django.utils import timezone

from memorybase import __version__
from memorybase.accounts.models import Action
from memorybase.core import database, keyfiles
from memorybase.core.errors import Conflict, Problem
from memorybase.core.messages import Message
from memorybase.engine.adapter import release_leases
from memorybase.jobs.models import Job
from memorybase.portability.backup import create
from memorybase.portability.backup.format import (
    FORMAT,
    MANIFEST_NAME,
    Manifest,
    ManifestFormat,
    TableInfo,
    TableRow,
    WrappedDataKey,
    backed_up_models,
    columns_of,
    set_last_number,
    table_member,
    write_rows,
)
from memorybase.portability.imports import start
from memorybase.privacy import keys
from memorybase.privacy.models import DataKey

# A bit that flips in a zip's directory may call for a password, or for an unknown method.
_UNREADABLE = (BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OSError)


class DamagedBackup(Problem):
    def __init__(self, cause: str) -> None:
        detail = Message(
            "The backup is damaged: {cause}. Use another copy. Nothing was changed.", cause=cause
        )
        super().__init__(detail)


@dataclass(frozen=True)
class Backup:
    """A backup that has been checked. `models` are those of its migrations, by table name."""

    archive: ZipFile
    manifest: Manifest
    models: dict[str, type[Model]]

    def rows(self, table: TableInfo, tick: Callable[[], object]) -> Iterator[TableRow]:
        with self.archive.open(table_member(table.name)) as member:
            for row in map(json.loads, member):
                tick()
                yield row


# Opening a backup


def _open_zip(file: IO[bytes]) -> ZipFile:
    with suppress(*_UNREADABLE):
        archive = ZipFile(file)
        if MANIFEST_NAME in archive.namelist():
            return archive
    file.seek(0)
    # A zip names its first member at its start, and lists them all only at its end.
    if b"tables/" in file.read(64):
        raise DamagedBackup(Message("it is cut short"))
    raise Problem(
        Message(
            "The file is not a backup that `memorybase backup` wrote. An export is read by "
            "`memorybase import`. Nothing was changed."
        )
    )


def open_backup(file: IO[bytes]) -> Backup:
    """Opens a backup, and checks its version, its tables and every checksum."""
    archive = _open_zip(file)
    try:
        text = archive.read(MANIFEST_NAME)
        if ManifestFormat.model_validate_json(text).format > FORMAT:
            raise Conflict(
                Message(
                    "The backup is from a newer version of Memorybase than this one, {version}. Install "
                    "the version that wrote it, or a later one. Nothing was changed.",
                    version=__version__,
                )
            )
        contents = Manifest.model_validate_json(text)
    except _UNREADABLE as error:
        raise DamagedBackup(Message("its manifest cannot be read")) from error

    database.require_known_migrations(contents.migrations, Message("The backup"))
    models = backed_up_models(contents.migrations)
    expected = {name: sorted(columns_of(model)) for name, model in models.items()}
    # A table that a later version has dropped may have been a derived one, so the backup need not have each.
    if any(sorted(table.columns) != expected.get(table.name) for table in contents.tables):
        raise DamagedBackup(Message("its tables are not those of its migrations"))

    for name in [*(table_member(table.name) for table in contents.tables), *contents.files]:
        try:
            # zipfile compares a member's checksum once it is read to its end.
            with archive.open(name) as member:
                while member.read(2**20):
                    pass
        except _UNREADABLE as error:
            cause = Message("{name} is missing, or does not match its checksum", name=name)
            raise DamagedBackup(cause) from error
    return Backup(archive, contents, models)


def _key_fits(secret: str, witness: WrappedDataKey) -> bool:
    try:
        data_key = DataKey(witness.id, wrapped=bytes.fromhex(witness.wrapped))
        keys.unwrap_key(keys.derive_cipher(secret), data_key)
    except (InvalidTag, ValueError):
        return False
    return True


def _key_to_install(contents: Manifest) -> str | None:
    """Returns the backup's master key if it must be installed, and raises if no key fits.

    It returns None if the right key is here already, or none is needed. A key that is here is never replaced.
    """
    if contents.witness is None:
        return None
    if present := settings.ENCRYPTION_KEY or keyfiles.read(keys.master_key_file()):
        if _key_fits(present, contents.witness):
            return None
        place = keys.MASTER_KEY_VARIABLE if settings.ENCRYPTION_KEY else keys.master_key_file()
        remedy = Message("Correct it")
        if contents.encryption_key:
            remedy = Message("Remove it, to use the key in the backup")
        raise keys.WrongKey(
            Message(
                "The encryption key in {place} is not the one that the backup was encrypted with. "
                "{remedy}. Nothing was changed.",
                place=place,
                remedy=remedy,
            )
        )
    if contents.encryption_key is None:
        raise keys.WrongKey(
            Message(
                "The backup was made without its encryption key. Set {variable} to that "
                "key, or put it in {path}. Nothing was changed.",
                variable=keys.MASTER_KEY_VARIABLE,
                path=keys.master_key_file(),
            )
        )
    if not _key_fits(contents.encryption_key, contents.witness):
        raise DamagedBackup(Message("its encryption key does not open its data"))
    return contents.encryption_key


# The data folder and the database that it goes into


# What any command makes as it starts, what an operator prepares, and what a file system brings.
_HARMLESS = {"secret_key", "secret_key.next", "migrate.lock", "mem0", "lost+found", ".env"}


def _sqlite_files() -> list[Path]:
    name = connection.settings_dict["NAME"]
    return [Path(f"{name}{end}") for end in ("-wal", "-shm", "")] if connection.vendor == "sqlite" else []


def _unexpected_files(allowed: Collection[Path]) -> list[str]:
    """Returns the names in the data folder that hold something, and that are not allowed there."""
    password = os.environ.get("MEMORYBASE_DATABASE_PASSWORD_FILE")
    given = [*allowed, *_sqlite_files(), keys.master_key_file(), Path(settings.MODEL_DIR)]
    ours = [path.resolve() for path in [*given, *([Path(password)] if password else [])]]
    return sorted(
        path.name
        for path in Path(settings.DATA_DIR).iterdir()
        if not (path.name in _HARMLESS or any(own.is_relative_to(path.resolve()) for own in ours))
        and (any(path.iterdir()) if path.is_dir() else path.stat().st_size)
    )


def _require_empty(source: Path, files: Collection[Path]) -> None:
    """Refuses a database or a data folder that is in use.

    What a restore left when it was cut off does not count. `files` are those that this backup brings.
    """
    tables = connection.introspection.table_names()
    if tables and database.RESTORING_TABLE not in tables:
        remedy = (
            Message("Set MEMORYBASE_DATA_DIR to a new folder, and DATABASE_URL, if it is set, to a new file")
            if connection.vendor == "sqlite"
            else Message("Create a new database, and set DATABASE_URL to it")
        )
        raise Conflict(
            Message(
                "The database {name} is not empty, and a restore never overwrites. {remedy}. Restore "
                "before the first `memorybase serve`. Nothing was changed.",
                name=connection.settings_dict["NAME"],
                remedy=remedy,
            )
        )
    if unexpected := _unexpected_files([source, *(files if tables else ())]):
        raise Conflict(
            Message(
                "The data folder {data_dir} is not empty: it holds {names}. Set "
                "MEMORYBASE_DATA_DIR to a new folder. Nothing was changed.",
                data_dir=settings.DATA_DIR,
                names=", ".join(unexpected[:5]),
            )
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
def _all_or_nothing(files: Collection[Path]) -> Iterator[None]:
    """Empties the database, and empties it again and deletes `files` if the restore fails.

    Migrations cannot share one transaction, so a failure is cleared away by hand. A marker table stands for
    as long as the restore runs, so one that was killed is known by it. Call `_require_empty` first.
    """
    _empty_database()
    try:
        _execute(f"CREATE TABLE {database.RESTORING_TABLE} (unused integer)")
        yield
        _execute(f"DROP TABLE {database.RESTORING_TABLE}")
    except BaseException:
        for path in files:
            path.unlink(missing_ok=True)
        shutil.rmtree(Path(settings.DATA_DIR) / "profiles", ignore_errors=True)
        # If the database is gone, its marker keeps it from being served, and the next restore clears it.
        with suppress(Error):
            _empty_database()
        raise


# Loading it


def _load_table(backup: Backup, table: TableInfo, tick: Callable[[], object]) -> None:
    model = backup.models[table.name]
    try:
        count = write_rows(model, table.columns, backup.rows(table, tick))
    except DataError as error:
        raise Problem(
            Message(
                "This database cannot hold a value of the table {name} ({error}). Correct or delete "
                "it in the old installation, and back up again. Nothing was changed.",
                name=table.name,
                error=database.error_cause(error),
            )
        ) from error
    except (ValueError, TypeError, IndexError) as error:
        raise DamagedBackup(Message("a row of {name} cannot be read", name=table.name)) from error
    if count != table.rows:
        cause = Message(
            "{name} has {count:,} rows in place of {rows:,}", name=table.name, count=count, rows=table.rows
        )
        raise DamagedBackup(cause)
    if table.last_number:
        set_last_number(model, table.last_number)


def _release_jobs() -> None:
    """Requeues the jobs of the old server's workers, and fails the imports whose files are not here."""
    detail = Message("A backup leaves out files that wait for their import. Import the file again.")
    for job in Job.objects.filter(state__in=Job.OPEN, kind__in=[start.IMPORT_KIND, start.PREVIEW_KIND]):
        if not job.payload.get("pull"):
            Job.objects.filter(id=job.id).update(
                state=Job.State.FAILED,
                claim=None,
                finished_at=timezone.now(),
                error={"code": "upload_gone", "detail": detail},
            )
    Job.objects.filter(state=Job.State.RUNNING).update(
        state=Job.State.QUEUED, claim=None, attempts=Greatest(F("attempts") - 1, 0)
    )
    release_leases()


def _replace_secret_key(secret: str) -> None:
    """Installs the backup's secret key, over the one that was made as this command started."""
    draft = Path(settings.DATA_DIR) / "secret_key.next"
    try:
        keyfiles.create(draft, secret)
        keyfiles.move(draft, draft.with_name("secret_key"))
    finally:
        draft.unlink(missing_ok=True)


def restore_backup(
    backup: Backup, source: Path, *, migrate_on: Callable[[], None], tick: Callable[[], object]
) -> None:
    """Restores a backup, whose own path is `source`. Call it under the lock for migrations."""
    contents = backup.manifest
    files = {name: Path(settings.DATA_DIR) / name for name in contents.files}
    _require_empty(source, files.values())
    key = _key_to_install(contents)
    database.check_postgresql_setup()
    # If the restore fails, it must not leave a key file that was not there before.
    new_key_file = [] if keys.master_key_file().exists() else [keys.master_key_file()]
    with _all_or_nothing([*files.values(), *new_key_file]):
        if key:
            keyfiles.create(keys.master_key_file(), key)
        for name, path in files.items():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with backup.archive.open(name) as member, path.open("wb") as file:
                shutil.copyfileobj(member, file)
                file.flush()
                os.fsync(file.fileno())

        database.migrate_to(contents.migrations)
        try:
            # Foreign keys are checked at the commit, so the tables may come in any order.
            with transaction.atomic():
                for table in contents.tables:
                    _load_table(backup, table, tick)
        except IntegrityError as error:
            cause = Message("its rows do not fit together ({error})", error=database.error_cause(error))
            raise DamagedBackup(cause) from error
        if connection.vendor == "postgresql":
            _execute("ANALYZE")

        migrate_on()
        _release_jobs()
        detail = f"restored from a backup of {contents.created_at:%Y-%m-%dT%H:%M:%SZ}"
        create.audit_all_bases(Action.RESTORE, detail)
        if contents.secret_key:
            _replace_secret_key(contents.secret_key)
