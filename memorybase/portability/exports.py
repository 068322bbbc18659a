"""Exports memories as JSON, JSON Lines, CSV or an archive.

An export reads one snapshot of the database, and is streamed, so that any size takes little memory.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, Literal, get_args

from django.db import transaction
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.models import Action
from memorybase.core import limits
from memorybase.core.spool import Spool
from memorybase.engine.sync import sync_before_export
from memorybase.memories.models import MemoryBase
from memorybase.portability.archive.files import write_archive
from memorybase.portability.readers.names import OWN_FIELDS
from memorybase.portability.readers.tables import escape_formula
from memorybase.portability.records import ExportFilters, Selection, json_line, serialize_record

_Rows = Iterable[Mapping[str, Any]]

_CHUNK = 64 * limits.KIB
_indented = json.JSONEncoder(ensure_ascii=False, indent=2).encode


def _json_pieces(rows: _Rows) -> Iterator[str]:
    yield "["
    separator = "\n  "
    for row in rows:
        yield separator + _indented(row).replace("\n", "\n  ")
        separator = ",\n  "
    yield "\n]\n"


def _jsonl_pieces(rows: _Rows) -> Iterator[str]:
    for row in rows:
        # Many programs end a line at these characters too, so they are escaped.
        line = json_line(row).replace("\x85", r"\u0085")
        yield line.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029") + "\n"


def _csv_cell(column: str, value: Any) -> str:
    if not value and not isinstance(value, int | float):
        return ""
    # Tags that could not be read back from a list with commas are written as JSON.
    if column == "tags" and all(tag == tag.strip() and "," not in tag and tag[:1] != "[" for tag in value):
        value = ", ".join(value)
    text = escape_formula(value if isinstance(value, str) else json_line(value), first=column == "content")
    return '"' + text.replace('"', '""') + '"'


def _csv_pieces(rows: _Rows) -> Iterator[str]:
    rest = iter(rows)
    first = next(rest, None)
    columns = [*OWN_FIELDS, "base"] if first and "base" in first else OWN_FIELDS
    # Without the byte order mark, Excel reads the file in the system's code page.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    for row in chain([first] if first else [], rest):
        yield ",".join([_csv_cell(column, row.get(column)) for column in columns]) + "\r\n"


WRITERS = {"json": _json_pieces, "jsonl": _jsonl_pieces, "csv": _csv_pieces}

ExportFormat = Literal["json", "jsonl", "csv", "zip"]
EXPORT_FORMATS: tuple[ExportFormat, ...] = get_args(ExportFormat)
CONTENT_TYPES = {
    "json": "application/json",
    "jsonl": "application/x-ndjson",
    "csv": "text/csv; charset=utf-8",
    "zip": "application/zip",
}


@dataclass(frozen=True)
class Export:
    """One export. With no `base`, it takes all of the caller's. `tick` is called for each memory."""

    caller: Caller
    base: MemoryBase | None
    format: ExportFormat
    filters: ExportFilters = ExportFilters()  # noqa: RUF009 - it is frozen
    tick: Callable[[], object] = lambda: None

    def selections(self) -> list[Selection]:
        bases = self.caller.bases().order_by("created_at", "id")
        # The base is read again, since its settings belong to the snapshot too.
        chosen = [get_or_404(bases, "base", id=self.base.id)] if self.base else bases
        return [Selection(self.caller, base, self.filters) for base in chosen]

    def _rows(self) -> Iterator[Mapping[str, Any]]:
        for selection in self.selections():
            origin = {} if self.base else {"base": str(selection.base.id)}
            for memory in selection.in_order():
                self.tick()
                yield {**serialize_record(memory), **origin}

    def _write(self, file: IO[bytes]) -> None:
        if self.format == "zip":
            write_archive(file, self.selections(), self.tick)
            return
        chunk = bytearray()
        for piece in WRITERS[self.format](self._rows()):
            chunk += piece.encode()
            if len(chunk) >= _CHUNK:
                file.write(bytes(chunk))
                chunk.clear()
        file.write(bytes(chunk))

    def chunks(self) -> Spool:
        """Logs the export, and starts to write it. Returns its bytes as they come."""
        for selection in self.selections():
            sync_before_export(selection.base)
            audit_export(selection, self.format)
        return Spool(self._write)

    def download(self) -> StreamingHttpResponse:
        name = slugify(self.base.name, allow_unicode=True)[:60] if self.base else "all-bases"
        return attachment_response(self.chunks(), name or "memories", self.format)


def audit_export(selection: Selection, what: str) -> None:
    """Logs an export, and that encrypted text was read if it holds any."""
    base, scopes = selection.base, (selection.caller, selection.filters)
    count, encrypted = selection.memories.count(), selection.memories.filter(sealed=True).count()
    with transaction.atomic():
        audit.record(Action.EXPORT, base, scopes=scopes, count=count, detail=what)
        if encrypted:
            audit.record(Action.SEALED_READ, base, scopes=scopes, count=encrypted, detail="export")


def attachment_response(chunks: Iterator[bytes], name: str, format: ExportFormat) -> StreamingHttpResponse:
    response = StreamingHttpResponse(chunks, content_type=CONTENT_TYPES[format])
    response["Content-Disposition"] = content_disposition_header(True, f"{name}.{format}") or ""
    return response
