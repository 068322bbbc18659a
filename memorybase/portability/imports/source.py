"""Gives an import its rows: those of an archive, of any file that a reader knows, or of a mem0 project."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from django.db.models import Q
from django.utils import timezone
from pydantic import ConfigDict

from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input, parse
from memorybase.core.messages import Message
from memorybase.engine.adapter import list_mem0_project
from memorybase.jobs.run import JobRun
from memorybase.memories.models import Memory
from memorybase.memories.schemas import format_time
from memorybase.portability import uploads
from memorybase.portability.archive.files import find_archive
from memorybase.portability.archive.parts import MESSAGES
from memorybase.portability.archive.settings import ArchivedSettings
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry
from memorybase.portability.models import Pulled
from memorybase.portability.readers.base import UnreadableFile
from memorybase.portability.readers.dates import DateOrder
from memorybase.portability.readers.formats import open_file
from memorybase.portability.readers.source import open_zip
from memorybase.portability.records import id_from_source
from memorybase.privacy.encryption import open_decrypted
from memorybase.sessions.models import Lifetime, Session
from memorybase.sessions.transcript import NewMessage, message_size


class _SessionDump(Input):
    """The shape of a dumped session. It is validated, since a person may have edited its rejected row."""

    model_config = ConfigDict(extra="ignore")

    messages: list[Any] | None = None
    actions: list[dict[str, Any]] | None = None
    storage: dict[Any, Any] | None = None


@dataclass(frozen=True)
class ImportSource:
    """A file as an import sees it.

    `entries` and `settings` take the index of one of its bases. Only an archive has settings, or several
    bases. `warnings` is complete once the entries have been read.
    """

    format: str
    title: str
    entries: Callable[[int], Iterator[FileEntry]]
    warnings: Callable[[], list[str]]
    base_count: int = 1
    settings: Callable[[int], ArchivedSettings | None] = lambda index: None
    encoding: str | None = None


@contextmanager
def open_import_source(
    path: Path, date_order: DateOrder | None, encoding: str | None
) -> Iterator[ImportSource]:
    with open_decrypted(path) as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    if is_zip:
        with open_zip(path) as zipped:
            if archive := find_archive(zipped):
                title = Message("Memorybase archive")
                yield ImportSource(
                    "zip", title, archive.entries, archive.warnings, archive.base_count, archive.settings
                )
                return
    parsed = open_file(path, date_order=date_order, encoding=encoding)

    def entries(index: int) -> Iterator[FileEntry]:
        for row in parsed.rows():
            if row.kind == "session" and row.fields is not None:
                yield from _session_entries(row.position, row.fields)
            else:
                entry = FileEntry(MEMORIES_PART, row.position, row.raw, row.fields, row.source_id, row.error)
                entry.predates_sharing = row.predates_sharing
                yield entry

    yield ImportSource(
        parsed.format, parsed.title, entries, lambda: parsed.warnings, encoding=parsed.encoding
    )


def _session_entries(position: str, dump: dict[str, Any]) -> Iterator[FileEntry]:
    """Turns the session of an agent's state dump into the rows that an archive would have for it."""
    try:
        parse(_SessionDump, dump)
    except Invalid as invalid:
        yield FileEntry("sessions", position, dump, error=invalid.detail)
        return
    session_id = dump.get("id")
    scope = {"user_id": dump.get("user_id"), "agent_id": dump.get("agent_id")}
    messages = []
    for number, given in enumerate(dump.get("messages") or [], start=1):
        try:
            messages.append(parse(NewMessage, given).to_model())
        except Invalid as invalid:
            place = Message("{position}, message {number}", position=position, number=number)
            yield FileEntry.of("messages", place, given, error=invalid.detail)

    # The session is idle, and its messages count as transferred: the dump's knowledge is what came of them.
    times = [message.created_at for message in messages] or [timezone.now()]
    session = {
        "id": session_id,
        **scope,
        "working": dump.get("working") or {},
        "state": Session.State.IDLE.value,
        "last_number": len(messages),
        "transferred": len(messages),
        "message_count": len(messages),
        "turn_count": sum(message.role == "user" for message in messages),
        "size": sum(map(message_size, messages)),
        "created_at": format_time(min(times)),
        "last_activity_at": format_time(max(times)),
    }
    yield FileEntry("sessions", position, dump, session)

    for number, message in enumerate(messages, start=1):
        place = Message("{position}, message {number}", position=position, number=number)
        fields = {**MESSAGES.serialize(message), "session": session_id, "number": number}
        yield FileEntry.of("messages", place, fields)
    for number, action in enumerate(dump.get("actions") or [], start=1):
        place = Message("{position}, action {number}", position=position, number=number)
        fields = {"ok": True, **action, "session": session_id}
        fields["created_at"] = fields.pop("at", None) or format_time(timezone.now())
        yield FileEntry.of("actions", place, fields)
    for number, (key, value) in enumerate((dump.get("storage") or {}).items(), start=1):
        place = Message("{position}, stored item {number}", position=position, number=number)
        fields = {"session": session_id, **scope, "key": key, "value": value, "scope": Lifetime.SESSION.value}
        yield FileEntry.of("storage", place, fields)


def fetch_mem0_project(run: JobRun) -> None:
    """Saves the rows of the operator's mem0 project as the job's upload. It gets that name once whole.

    They are all fetched before any is imported, because a hosted base sends what it imports to the same
    project, which would shift its pages.
    """
    lines = _project_lines(run)
    first = next(lines, None)
    if first is None:
        detail = Message(
            "The mem0 project has nothing to pull, besides what belongs to a base or was deleted here."
        )
        raise UnreadableFile(detail, code="no_memories")
    name = uploads.save_upload(chain([first], lines))
    uploads.upload_path(name).rename(uploads.upload_path(run.job.payload["upload"]))


def _project_lines(run: JobRun) -> Iterator[bytes]:
    """Yields the rows as JSON Lines, except those that were pulled before and then deleted here."""
    job = run.job
    assert job.base_id
    Pulled.objects.filter(job=job).delete()
    for rows, done, total in list_mem0_project(run.update):
        by_id = {id_from_source(str(row.get("id"))): row for row in rows}
        earlier = Pulled.objects.filter(
            Q(job=None) | Pulled.JOB_STANDS, base_id=job.base_id, memory_id__in=list(by_id)
        )
        kept = Memory.objects.filter(base_id=job.base_id, id__in=list(by_id)).values("id")
        wanted = by_id.keys() - set(earlier.exclude(memory_id__in=kept).values_list("memory_id", flat=True))
        if not job.payload["dry_run"]:
            Pulled.objects.bulk_create(Pulled(base_id=job.base_id, job=job, memory_id=key) for key in wanted)
        yield from (f"{json.dumps(row)}\n".encode() for key, row in by_id.items() if key in wanted)
        run.progress(done, total)
