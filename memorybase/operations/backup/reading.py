"""Opens a backup, and makes sure that all of it is there and that this version can restore it."""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO
from zipfile import BadZipFile, ZipFile

from cryptography.exceptions import InvalidTag
from django.conf import settings
from django.db.models import Model

from memorybase import __version__, keyfiles
from memorybase.errors import Conflict, Problem
from memorybase.operations import schema
from memorybase.operations.backup import manifest, tables
from memorybase.operations.backup.manifest import Edition, Manifest, Table, Witness
from memorybase.privacy import master
from memorybase.privacy.models import DataKey

# A bit that flips in a zip's directory may call for a password, or for an unknown method.
_UNREADABLE = (BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OSError)


class Damaged(Problem):
    def __init__(self, fault: str) -> None:
        super().__init__(f"The backup is damaged: {fault}. Use another copy. Nothing was changed.")


@dataclass(frozen=True)
class Backup:
    archive: ZipFile
    manifest: Manifest
    models: dict[str, type[Model]]

    def rows(self, table: Table) -> Iterator[tables.Row]:
        with self.archive.open(table.member) as member:
            yield from map(json.loads, member)


def _archive(file: IO[bytes]) -> ZipFile:
    with suppress(*_UNREADABLE):
        archive = ZipFile(file)
        if manifest.NAME in archive.namelist():
            return archive
    file.seek(0)
    # A zip names its first member at its start, and lists them all only at its end.
    if b"tables/" in file.read(64):
        raise Damaged("it is cut short")
    raise Problem(
        "The file is not a backup that `memorybase backup` wrote. An export is read by `memorybase import`. "
        "Nothing was changed."
    )


def _manifest(archive: ZipFile) -> Manifest:
    try:
        text = archive.read(manifest.NAME)
        if Edition.model_validate_json(text).format > manifest.FORMAT:
            raise Conflict(
                f"The backup is from a newer version of Memorybase than this one, {__version__}. "
                "Install the version that wrote it, or a later one. Nothing was changed."
            )
        return Manifest.model_validate_json(text)
    except _UNREADABLE as error:
        raise Damaged("its manifest cannot be read") from error


def _read_through(archive: ZipFile, name: str) -> None:
    """Each member has a checksum, which is compared at its end."""
    try:
        with archive.open(name) as member:
            while member.read(2**20):
                pass
    except _UNREADABLE as error:
        raise Damaged(f"{name} is missing, or does not match its checksum") from error


def opened(file: IO[bytes]) -> Backup:
    archive = _archive(file)
    contents = _manifest(archive)
    schema.refuse_newer(contents.migrations, "The backup")
    models = tables.travelling(contents.migrations)
    expected = {name: sorted(tables.columns_of(model)) for name, model in models.items()}
    # A table that a later version has dropped may have been a derived one, so the backup need not have each.
    if any(sorted(table.columns) != expected.get(table.name) for table in contents.tables):
        raise Damaged("its tables are not those of its migrations")
    for name in [*(table.member for table in contents.tables), *contents.files]:
        _read_through(archive, name)
    return Backup(archive, contents, models)


def _opens(secret: str, witness: Witness) -> bool:
    try:
        master.unwrap(master.cipher_of(secret), DataKey(witness.id, wrapped=bytes.fromhex(witness.wrapped)))
    except (InvalidTag, ValueError):
        return False
    return True


def key_to_install(contents: Manifest) -> str | None:
    """None if the right master key is here already, or none is needed. A key that is here always stays."""
    if contents.witness is None:
        return None
    if here := settings.ENCRYPTION_KEY or keyfiles.read(master.key_file()):
        if _opens(here, contents.witness):
            return None
        place = master.VARIABLE if settings.ENCRYPTION_KEY else master.key_file()
        remedy = "Remove it, to use the key in the backup" if contents.encryption_key else "Correct it"
        raise master.WrongKey(
            f"The encryption key in {place} is not the one that the backup was sealed with. {remedy}. "
            "Nothing was changed."
        )
    if contents.encryption_key is None:
        raise master.WrongKey(
            f"The backup was made without its encryption key. Set {master.VARIABLE} to that key, or put it "
            f"in {master.key_file()}. Nothing was changed."
        )
    if not _opens(contents.encryption_key, contents.witness):
        raise Damaged("its encryption key does not open its data")
    return contents.encryption_key
