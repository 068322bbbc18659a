"""Starts imports, pulls of a mem0 project, and the previews that the dashboard shows before an import."""

import uuid
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from django.db import transaction
from pydantic import Field

from memorybase.accounts import audit
from memorybase.accounts.accounts import require_administrator
from memorybase.accounts.caller import ALL_LAYERS, Caller
from memorybase.accounts.models import Action
from memorybase.core import limits, transactions
from memorybase.core.errors import Conflict
from memorybase.core.inputs import Input, Label, ShareableInput
from memorybase.core.messages import Message
from memorybase.engine.adapter import require_mem0_key
from memorybase.jobs.models import Job
from memorybase.jobs.queue import enqueue
from memorybase.memories.models import MemoryBase
from memorybase.portability import uploads
from memorybase.portability.imports import excerpts
from memorybase.portability.readers.dates import DateOrder
from memorybase.portability.readers.source import TextEncoding

IMPORT_KIND = "import"
# A dry run that keeps its file, so that the import can follow with no second upload.
PREVIEW_KIND = "preview"


class Options(Input):
    dry_run: bool = Field(False, description="Count and preview what would be imported, and store nothing.")
    shared: bool = Field(
        False, description="Share with every user the rows that have no user and no `shared` of their own."
    )
    date_order: DateOrder | None = Field(
        None, description="How to read a date such as 03/04/2026. Needed only if the file does not show it."
    )


class FileOptions(Options, TextEncoding):
    pass


class NewBaseOptions(FileOptions):
    name: Label | None = Field(
        None, description="The new base's name. By default, the archive's or the file's."
    )


@transactions.idempotent_atomic()
def _enqueue(
    kind: str, caller: Caller, base: MemoryBase | None, options: Options, file: dict[str, Any]
) -> Job:
    """Queues the job. `file` is the part of its payload that names the upload."""
    payload = {
        **file,
        "name": getattr(options, "name", None),
        "dry_run": options.dry_run or kind == PREVIEW_KIND,
        "shared": options.shared,
        "date_order": options.date_order,
        "encoding": getattr(options, "encoding", None),
        "layers": sorted(caller.layers),
    }
    job = enqueue(
        kind, account_id=caller.account_id, base_id=base.id if base else None, payload=payload, **caller.scope
    )
    if not job.dry_run:
        audit.record(Action.IMPORT, base, account_id=caller.account_id, job_id=job.id, scopes=[caller])
    return job


def start_import(
    caller: Caller,
    base: MemoryBase | None,
    chunks: Iterable[bytes],
    options: Options,
    *,
    filename: str = "",
    kind: str = IMPORT_KIND,
) -> Job:
    """Keeps the file, and queues its job. With no `base`, the job creates one, or all of an archive's."""
    caller.apply_key_scope(ShareableInput(shared=options.shared))
    if base is None:
        caller.require_whole_account()
    stem = "".join(filter(str.isprintable, PurePath(filename).stem)).strip()[: limits.LABEL]
    return _enqueue(kind, caller, base, options, {"upload": uploads.save_upload(chunks), "stem": stem})


def start_pull(caller: Caller, base: MemoryBase, options: Options) -> Job:
    """Queues an import of the operator's mem0 project. It may hold anyone's memories, so few may pull it."""
    caller.require_whole_base()
    require_administrator(caller.account_id, Message("pull a mem0 project"))
    require_mem0_key()
    file = {"upload": uuid.uuid4().hex, "stem": "", "pull": True}
    return _enqueue(IMPORT_KIND, caller, base, options, file)


def _is_preview_outdated(preview: Job) -> bool:
    """Whether reading the preview's file again could show text that was since deleted or redacted."""
    if not preview.result:
        # It has no rows to go by, so any import since may have been of the same file.
        imports = Job.objects.filter(account_id=preview.account_id, kind=IMPORT_KIND)
        return imports.filter(created_at__gt=preview.created_at).exclude(receipts=None).exists()
    return any(map(excerpts.is_outdated, preview.excerpts.all()))


@transaction.atomic
def start_from_preview(caller: Caller, preview: Job, base: MemoryBase | None, options: Options) -> Job:
    """Imports the preview's file, or with `dry_run` previews it anew. The preview itself is used up."""
    found = Job.objects.select_for_update().filter(id=preview.id, kind=PREVIEW_KIND).first()
    if not found or not uploads.upload_path(found.payload["upload"]).is_file() or _is_preview_outdated(found):
        raise Conflict(Message("The preview's file is no longer kept. Choose it again."), code="upload_gone")
    found.delete()
    file = {name: found.payload[name] for name in ("upload", "stem")}
    return _enqueue(PREVIEW_KIND if options.dry_run else IMPORT_KIND, caller, base, options, file)


def caller_of_job(job: Job) -> Caller:
    """Returns the caller who started the job, with the bounds of their key. An undo names no layers."""
    layers = frozenset(job.payload.get("layers", ALL_LAYERS))
    return Caller(job.account_id, user_id=job.user_id, agent_id=job.agent_id, layers=layers)


def require_job_layers(caller: Caller, job: Job) -> None:
    """Refuses a caller who lacks a layer of the import's key, since its rows may be of any of those."""
    caller.require_layers(*caller_of_job(job).layers)
