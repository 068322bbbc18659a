"""Tells a file's format from its content, and opens it with the right reader."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from memorybase.core.messages import Message
from memorybase.portability.readers.base import (
    FileReader,
    ReadContext,
    Row,
    ScratchStore,
    UnreadableFile,
    short_hash,
)
from memorybase.portability.readers.csv_files import csv_reader
from memorybase.portability.readers.dates import DateOrder
from memorybase.portability.readers.json_lists import json_reader
from memorybase.portability.readers.json_stream import (
    is_json_lines,
    join_json_parts,
    open_json,
    open_json_lines,
)
from memorybase.portability.readers.source import (
    TextSource,
    choose_members,
    open_unpacked,
    unread_members,
    zip_members,
)
from memorybase.portability.readers.text import only_code_block, text_reader
from memorybase.portability.readers.workbooks import WORKBOOK_MEMBER, workbook_reader


class ParsedFile:
    """A file whose format is known, and whose rows can be read again and again.

    `warnings` is complete once `rows()` has been read to its end. A workbook has no `encoding`.
    """

    def __init__(
        self, reader: FileReader, date_order: DateOrder | None, encoding: str | None, warnings: list[str]
    ) -> None:
        self.format, self.title, self.encoding = reader.format, reader.title, encoding
        self.warnings = self._warnings_at_opening = warnings
        self._reader, self._date_order = reader, date_order
        self._orders: set[DateOrder] | None = None

    def rows(self) -> Iterator[Row]:
        context = ReadContext(self._date_order, self._find_orders)
        with closing(ScratchStore()) as contents_by_id:
            for row in self._reader.rows(context):
                if row.source_id and row.fields:
                    # A second memory under one id must not be taken for the first.
                    content = short_hash(*map(row.fields.get, ("content", "user_id", "agent_id")))
                    if contents_by_id.setdefault(short_hash(row.source_id), content) != content:
                        row.source_id += f":{content}"
                yield row
        self.warnings = self._warnings_at_opening + context.warnings()

    def _find_orders(self) -> set[DateOrder]:
        """Returns the orders of day and month that the file's dates show. The first call reads all of it."""
        if self._orders is None:
            context = ReadContext()
            for _ in self._reader.rows(context):
                pass
            self._orders = context.orders_seen
        return self._orders


def open_file(path: Path, *, date_order: DateOrder | None = None, encoding: str | None = None) -> ParsedFile:
    """Opens any file of memories except our own archive, or raises `UnreadableFile`."""
    members = zip_members(path)
    if members and WORKBOOK_MEMBER in members:
        return ParsedFile(workbook_reader(path), date_order, None, [])
    chosen = [] if members is None else choose_members(members)
    # There are several sources where an export was split into parts.
    openers = [partial(open_unpacked, path, name) for name in chosen] or [partial(open_unpacked, path)]
    sources = [TextSource.of(opener, encoding) for opener in openers]

    encodings = sorted({source.encoding for source in sources})
    warnings: list[str] = [
        Message(
            "The file is not UTF-8, and was read as {encoding}. "
            "If its letters look wrong, name its encoding.",
            encoding=name,
        )
        for name in encodings
        if not (encoding or name.startswith("utf"))
    ]
    if others := unread_members(members or [], chosen):
        names = ", ".join(name[:60] for name in others[:5]) + (" and more" if others[5:] else "")
        warnings.append(
            Message(
                "The archive's other files were not read: {names}. Import each that holds memories.",
                names=names,
            )
        )

    source = sources[0]
    if len(sources) > 1:
        reader = json_reader(join_json_parts(sources))
    elif not source.head:
        raise UnreadableFile(Message("The file is empty."))
    else:
        block = only_code_block(source)
        reader = _structured_reader(source) or (block and _structured_reader(block)) or text_reader(source)
    return ParsedFile(reader, date_order, ", ".join(encodings), warnings)


def _structured_reader(source: TextSource) -> FileReader | None:
    """Returns the reader for JSON or CSV, or None if the text is neither."""
    if document := open_json(source):
        return json_reader(document)
    if reader := csv_reader(source):
        return reader
    # JSON Lines of strings come last, since a table of quoted cells looks like them.
    return json_reader(open_json_lines(source)) if is_json_lines(source, '"') else None
