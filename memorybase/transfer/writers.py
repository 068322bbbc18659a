"""Writes memories as JSON, JSON Lines or CSV while they are read, so that any number takes little memory."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from memorybase import limits
from memorybase.transfer.readers.cells import guard
from memorybase.transfer.readers.names import OWN_FIELDS

Rows = Iterable[Mapping[str, Any]]

_CHUNK = 64 * limits.KIB
_indented = json.JSONEncoder(ensure_ascii=False, indent=2).encode
one_line = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class Writer:
    content_type: str
    pieces: Callable[[Rows], Iterator[str]]

    def write(self, rows: Rows) -> Iterator[bytes]:
        chunk = bytearray()
        for piece in self.pieces(rows):
            chunk += piece.encode()
            if len(chunk) >= _CHUNK:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk)


def _json(rows: Rows) -> Iterator[str]:
    yield "["
    separator = "\n  "
    for row in rows:
        yield separator + _indented(row).replace("\n", "\n  ")
        separator = ",\n  "
    yield "\n]\n"


def _json_lines(rows: Rows) -> Iterator[str]:
    for row in rows:
        # Many programs end a line at these too.
        line = one_line(row).replace("\x85", r"\u0085")
        yield line.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029") + "\n"


def _is_plain(tag: str) -> bool:
    return tag == tag.strip() and "," not in tag and not tag.startswith("[")


def _cell(column: str, value: Any) -> str:
    if not value and not isinstance(value, int | float):
        return ""
    if column == "tags" and all(map(_is_plain, value)):
        value = ", ".join(value)
    text = guard(value if isinstance(value, str) else one_line(value), first=column == "content")
    return '"' + text.replace('"', '""') + '"'


def _csv(rows: Rows) -> Iterator[str]:
    rest = iter(rows)
    first = next(rest, None)
    columns = [*OWN_FIELDS, "base"] if first and "base" in first else OWN_FIELDS
    # Without the mark, Excel reads the file in the system's code page.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    for row in chain([first] if first else [], rest):
        yield ",".join([_cell(column, row.get(column)) for column in columns]) + "\r\n"


WRITERS = {
    "json": Writer("application/json", _json),
    "jsonl": Writer("application/x-ndjson", _json_lines),
    "csv": Writer("text/csv; charset=utf-8", _csv),
}
