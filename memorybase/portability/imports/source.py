"""Turns the session of an agent's state dump into the rows that an archive would have for it.

A file as an import sees it, be it our archive or anything that a reader knows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.utils import timezone
from pydantic import ConfigDict

from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input, parse
from memorybase.core.messages import Message
from memorybase.memories.schemas import format_time
from memorybase.portability.archive.files import find_archive
from memorybase.portability.archive.parts import ACTIONS, MEMORIES, MESSAGES, SESSIONS, STORAGE
from memorybase.portability.archive.settings import ArchivedSettings
from memorybase.portability.imports.rows import FileEntry
from memorybase.portability.readers.base import ParsedFile
from memorybase.portability.readers.dates import DateOrder
from memorybase.portability.readers.formats import open_file
from memorybase.portability.readers.source import open_zip
from memorybase.privacy.encryption import open_decrypted
from memorybase.sessions.models import Lifetime, Session, SessionMessage
from memorybase.sessions.transcript import NewMessage, message_size


class _SessionDump(Input):
    """It may come from the rejected rows, which a person has edited."""

    model_config = ConfigDict(extra="ignore")

    messages: list[Any] | None = None
    actions: list[dict[str, Any]] | None = None
    storage: dict[Any, Any] | None = None


def _session_fields(dump: dict[str, Any], messages: list[SessionMessage]) -> dict[str, Any]:
    """It is idle, and its messages count as transferred: the dump's knowledge is what came of them."""
    times = [message.created_at for message in messages] or [timezone.now()]
    return {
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


def _session_entries(position: str, dump: dict[str, Any]) -> Iterator[FileEntry]:
    try:
        parse(_SessionDump, dump)
    except Invalid as invalid:
        yield FileEntry(SESSIONS.name, position, dump, fault=invalid.detail)
        return
    name = dump.get("id")
    scope = {"user_id": dump.get("user_id"), "agent_id": dump.get("agent_id")}
    messages = []
    for number, given in enumerate(dump.get("messages") or [], start=1):
        try:
            messages.append(parse(NewMessage, given).to_model())
        except Invalid as invalid:
            yield FileEntry.of(
                MESSAGES.name,
                Message("{position}, message {number}", position=position, number=number),
                given,
                fault=invalid.detail,
            )
    yield FileEntry(SESSIONS.name, position, dump, {"id": name, **scope, **_session_fields(dump, messages)})
    for number, message in enumerate(messages, start=1):
        fields = {**MESSAGES.describe(message), "session": name, "number": number}
        yield FileEntry.of(
            MESSAGES.name, Message("{position}, message {number}", position=position, number=number), fields
        )
    for number, action in enumerate(dump.get("actions") or [], start=1):
        fields = {"ok": True, **action, "session": name}
        fields["created_at"] = fields.pop("at", None) or format_time(timezone.now())
        yield FileEntry.of(
            ACTIONS.name, Message("{position}, action {number}", position=position, number=number), fields
        )
    for number, (key, value) in enumerate((dump.get("storage") or {}).items(), start=1):
        fields = {"session": name, **scope, "key": key, "value": value, "scope": Lifetime.SESSION.value}
        yield FileEntry.of(
            STORAGE.name,
            Message("{position}, stored item {number}", position=position, number=number),
            fields,
        )


_ZIP_SIGNATURE = b"PK\x03\x04"


@dataclass(frozen=True)
class ImportSource:
    """`entries` and `settings` take the index of one of its bases. Only an archive has settings."""

    format: str
    title: str
    entries: Callable[[int], Iterator[FileEntry]]
    warnings: Callable[[], list[str]]
    base_count: int = 1
    settings: Callable[[int], ArchivedSettings | None] = lambda index: None
    encoding: str | None = None


def _file_entries(reading: ParsedFile) -> Iterator[FileEntry]:
    for row in reading.rows():
        if row.kind == "session" and row.fields is not None:
            yield from _session_entries(row.position, row.fields)
        else:
            yield FileEntry(
                MEMORIES.name,
                row.position,
                row.raw,
                row.fields,
                row.source_id,
                row.fault,
                predates_sharing=row.predates_sharing,
            )


@contextmanager
def open_import_source(
    path: Path, date_order: DateOrder | None, encoding: str | None
) -> Iterator[ImportSource]:
    with open_decrypted(path) as file:
        is_zip = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    if is_zip:
        with open_zip(path) as zipped:
            if ours := find_archive(zipped):
                yield ImportSource(
                    "zip",
                    Message("Memorybase archive"),
                    ours.entries,
                    ours.warnings,
                    ours.base_count,
                    ours.settings,
                )
                return
    reading = open_file(path, date_order=date_order, encoding=encoding)
    yield ImportSource(
        reading.format,
        reading.title,
        lambda index: _file_entries(reading),
        lambda: reading.warnings,
        encoding=reading.encoding,
    )
