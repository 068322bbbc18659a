"""Writes a backup from one snapshot of the database. It migrates nothing, so it can precede an upgrade."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from django.conf import settings
from django.db import transaction
from django.db.models import Model
from django.utils import timezone

from memorybase import __version__
from memorybase.accounts import audit
from memorybase.accounts.models import Action
from memorybase.core import database
from memorybase.core.errors import Conflict
from memorybase.core.messages import Message
from memorybase.core.transactions import read_snapshot
from memorybase.memories.models import COUNT_COLUMNS, MemoryBase
from memorybase.portability.backup.format import (
    FORMAT,
    MANIFEST_NAME,
    Manifest,
    TableInfo,
    WrappedDataKey,
    backed_up_models,
    columns_of,
    last_number,
    read_rows,
    table_member,
)
from memorybase.privacy import keys
from memorybase.privacy.models import DataKey
from memorybase.search.models import OperatorProfile

_json_line = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@transaction.atomic
def audit_all_bases(action: Action, detail: str) -> None:
    """Tells each base's audit log that the base was backed up, or restored."""
    bases = list(MemoryBase.objects.all())
    for base in bases:
        count = sum(getattr(base, column) for column in COUNT_COLUMNS.values())
        audit.record(action, base, count=count, detail=detail)
    if not bases:
        audit.record(action, detail=detail)


def require_data_to_back_up() -> None:
    database.check_schema()
    if not database.has_accounts():
        raise Conflict(
            Message(
                "The database is empty, so there is nothing to back up. Run this with the server's "
                "MEMORYBASE_DATA_DIR and DATABASE_URL."
            )
        )


def _write_table(archive: ZipFile, model: type[Model], tick: Callable[[], object]) -> TableInfo:
    name, count = model._meta.db_table, 0
    with archive.open(table_member(name), "w", force_zip64=True) as member:
        for row in read_rows(model):
            member.write(f"{_json_line(row)}\n".encode())
            count += 1
            tick()
    return TableInfo(name=name, columns=list(columns_of(model)), rows=count, last_number=last_number(model))


def _write_profiles(archive: ZipFile) -> list[str]:
    """Writes the model files of the operator's embedding profiles, and returns their names."""
    names = []
    profiles = OperatorProfile.objects.only("id")
    for path in sorted(path for profile in profiles for path in profile.folder.rglob("*")):
        name = path.relative_to(Path(settings.DATA_DIR)).as_posix()
        if path.is_file() and "/." not in name:
            archive.write(path, name)
            names.append(name)
    return names


def write_backup(file: IO[bytes], *, with_key: bool, tick: Callable[[], object] = lambda: None) -> Manifest:
    """Writes a backup, and returns its manifest. `file` need not be seekable. `tick` is called per row."""
    with read_snapshot():
        began, migrations = timezone.now(), sorted(database.applied_migrations())
        models = backed_up_models(migrations)
        key = DataKey.objects.only("wrapped").first()
        # It is read at once, since a rotation would take away the key that this snapshot needs.
        secret = keys.master_secret_for(key) if key and with_key else None
        with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            contents = Manifest(
                format=FORMAT,
                version=__version__,
                created_at=began,
                migrations=migrations,
                tables=[_write_table(archive, model, tick) for model in models.values()],
                files=_write_profiles(archive),
                witness=WrappedDataKey(id=key.id, wrapped=bytes(key.wrapped).hex()) if key else None,
                encryption_key=secret,
                secret_key=settings.SECRET_KEY if with_key else None,
            )
            # It comes last, so that a backup which failed on its way into a pipe never looks whole.
            archive.writestr(MANIFEST_NAME, contents.model_dump_json(indent=1))
    return contents
