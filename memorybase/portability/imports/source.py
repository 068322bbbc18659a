"""Opens an upload as an `ImportSource`, which is the same for an archive and for any file that a reader
knows.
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
from memorybase.portability.archive.parts import MESSAGES
from memorybase.portability.archive.settings import ArchivedSettings
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry
from memorybase.portability.readers.dates import DateOrder
from memorybase.portability.readers.formats import open_file
from memorybase.portability.readers.source import open_zip
from memorybase.privacy.encryption import open_decrypted
from memorybase.sessions.models import Lifetime, Session
from memorybase.sessions.transcript import NewMessage, message_size


class _SessionDump(Input):
    """The shape of a dumped session.

    It is validated because a person may have edited it as a rejected row.
    """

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
                yield FileEntry(
                    MEMORIES_PART,
                    row.position,
                    row.raw,
                    row.fields,
                    row.source_id,
                    row.error,
                    predates_sharing=row.predates_sharing,
                )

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
