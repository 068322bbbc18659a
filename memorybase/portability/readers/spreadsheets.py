"""Reads tables: CSV with any separator, and Excel workbooks.

Both find their header in the same way, under any title. The escaping of formulas in our own CSV exports is
here too, beside its inverse.
"""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date, time
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.portability.readers.base import (
    FileReader,
    ReadContext,
    Row,
    UnreadableFile,
    cut_off_error,
    row_position,
    too_large_error,
    unrecognised_error,
)
from memorybase.portability.readers.fields import (
    Item,
    decode_json_cell,
    memory_row,
    own_export_columns,
    own_export_row,
)
from memorybase.portability.readers.names import TEXT_NAMES, field_of, group_names_by_field, normalize_name
from memorybase.portability.readers.source import (
    MAX_ROW,
    UNPACK_ERRORS,
    TextSource,
    open_zip,
    require_readable_member,
)
from memorybase.portability.readers.text import BULLET, FENCE, HEADING, split_date
from memorybase.privacy.encryption import open_decrypted

# Formulas. An apostrophe keeps text from running as one, in a way that can be undone exactly


_SIGN = "[=+\\-@＝＋－＠]"
_AT_START = (r"\A", rf"""(?=['\t\r\n]|[\s']*+{_SIGN})""")
# A spreadsheet that expects semicolons or tabs starts new cells inside every column but the first.
_INSIDE = (r"(?<=[;\t\r\n])", rf"""(?=[ '"]*+{_SIGN})""")
_PLACES = {True: [_AT_START], False: [_AT_START, _INSIDE]}
_RISK = {first: re.compile("|".join(map("".join, places))) for first, places in _PLACES.items()}
_ESCAPE = {first: re.compile("|".join(map("'".join, places))) for first, places in _PLACES.items()}
_ANY_RISK = re.compile(f"{_SIGN}|['\t\r\n]")
_ANY_BREAK = re.compile("[;\t\r\n]")


def escape_formula(text: str, *, first: bool) -> str:
    """Keeps a spreadsheet from running a cell as a formula. `first` is for the first cell of a row."""
    if _ANY_RISK.match(text) or text[:1].isspace() or (not first and _ANY_BREAK.search(text)):
        return _RISK[first].sub("'", text)
    return text


def _own_item_from_cells(columns: list[str], cells: list[str]) -> Item:
    """Reads a row of our own CSV, and undoes `escape_formula`. A bad cell stays text, and fails later."""
    item: dict[str, Any] = {
        name: _ESCAPE[name == "content"].sub("", cell) if "'" in cell else cell
        for name, cell in zip(columns, cells, strict=False)
        if cell
    }
    for name in ("metadata", "source", "tags", "secrets"):
        if name in item:
            item[name] = decode_json_cell(item[name])
    if isinstance(item.get("tags"), str):
        item["tags"] = [tag.strip() for tag in item["tags"].split(",") if tag.strip()]
    return item


# Tables of either kind


# A row's number, as a spreadsheet shows it, and its cells.
_Cells = tuple[int, list[str]]

_SEARCHED_ROWS = 30
_MAX_NAME_LENGTH = 80
_NO_NAME = re.compile(r"[:={\[]")
# These words name a column of text, but are also what a column of kinds holds.
_KIND_WORDS = ("fact", "note", "observation")


@dataclass(frozen=True)
class _Header:
    """A row that may be the header. `known_fields` counts the fields of a memory that it names.

    `rows_above` counts the rows of several cells that come before it.
    """

    number: int
    cells: list[str]
    known_fields: int
    rows_above: int = 0

    @property
    def width(self) -> int:
        return len(_filled(self.cells))

    @property
    def names_text_plainly(self) -> bool:
        return any(normalize_name(cell) in TEXT_NAMES for cell in self.cells)

    @property
    def is_convincing(self) -> bool:
        """Whether it names enough fields. The row "Lives in Oslo, fact, user" does not."""
        known, width = self.known_fields, self.width
        return known == width or (known > 2 and 2 * known > width)

    @property
    def names(self) -> list[str]:
        """A distinct name for each column, also for one whose cell is empty or repeats another."""
        names: dict[str, None] = {}
        for column, cell in enumerate(self.cells, start=1):
            name = cell.strip() or f"column {column}"
            names[f"{name} ({column})" if name in names else name] = None
        return list(names)


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _is_a_memory(cells: list[str], text: str, below: list[_Cells]) -> bool:
    """Whether a row only looks like a header, as "Lives in Oslo, fact" does above "Runs daily, habit"."""
    column = [cell.strip() for cell in cells].index(text)
    has_phrase = any(cell[0].isupper() and " " in cell and not field_of(cell) for cell in _filled(cells))
    are_kinds = (re.fullmatch(r"[a-z_-]*", "".join(row[column : column + 1]).strip()) for _, row in below)
    return text in _KIND_WORDS and has_phrase and all(are_kinds)


def _was_a_title(earlier: _Header, later: _Header) -> bool:
    """Whether a later row is so much the better header that the earlier one was only a title."""
    if later.is_convincing:
        is_plainer = later.names_text_plainly and not earlier.names_text_plainly
        is_better = later.width > earlier.width or is_plainer
    else:
        is_better = len(later.cells) > len(earlier.cells) and later.names_text_plainly
    return is_better and later.known_fields > earlier.known_fields


def _find_header(rows: list[_Cells]) -> _Header | None:
    """Finds the first row of several cells that names a column of text, or else such a cell alone.

    The first wins because the rows under it may say "fact" and "user" too.
    """
    found = lone = None
    above: list[int] = []
    for index, (number, cells) in enumerate(rows):
        names = _filled(cells)
        is_short = all(len(name) <= _MAX_NAME_LENGTH for name in names)
        fields = group_names_by_field(name for name in names if is_short and not _NO_NAME.search(name))
        header = _Header(number, cells, len(fields), len(above))
        if "content" not in fields or _is_a_memory(cells, fields["content"][0], rows[index + 1 :]):
            # A word "Memories" above names of other fields is a title.
            lone = None if len(fields) > 1 else lone
        elif header.width == 1:
            lone = lone or (None if len(above) > 1 else header)
        elif found:
            found = header if _was_a_title(found, header) else found
        elif header.is_convincing or header.width > max(above, default=0):
            found = header
        if header.width > 1 and not any(name.endswith((":", "：")) for name in names):
            above.append(header.width)
    return found or lone


def _no_header_error(rows: list[_Cells]) -> UnreadableFile:
    _, cells = max(rows, key=lambda row: sum(bool(field_of(cell)) for cell in row[1]), default=(0, []))
    listed = ", ".join(cell.strip()[:30] for cell in cells[:8] if cell.strip())
    return unrecognised_error(
        Message(
            "The file is a table, but none of its columns is called content, memory or text "
            "(found: {names}). Give that name to the column with the memories.",
            names=listed,
        )
    )


def _rejected_row(header: _Header, cells: list[str], position: str, cause: str) -> Row:
    names = header.names
    more = {"more cells": cells[len(names) :]} if len(cells) > len(names) else {}
    return Row(position, {**dict(zip(names, cells, strict=False)), **more}, error=cause)


def _header_warning(number: int, sheet: str | None) -> Message:
    if sheet is None:
        return Message(
            "Row {number} was taken for the header, and the rows above it were left out.", number=number
        )
    return Message(
        "Row {number} of {sheet} was taken for the header, and the rows above it were left out.",
        number=number,
        sheet=sheet,
    )


def _table_rows(
    header: _Header, rows: Iterable[_Cells | Row], context: ReadContext, *, sheet: str | None = None
) -> Iterator[Row]:
    """Reads the rows under the header. `sheet` is the table's name, in a workbook that has several."""
    context.in_sheet = True
    names = header.names
    own, width, first = own_export_columns(names), len(names), normalize_name(header.cells[0])
    others = header.cells[1:]
    if header.rows_above:
        context.warn(_header_warning(header.number, sheet))

    for row in rows:
        if isinstance(row, Row):
            yield row
            continue
        number, cells = row
        if number <= header.number or _is_empty(cells):
            continue
        # Tables that were joined repeat their header.
        if width > 1 and cells[1:] == others and normalize_name(cells[0]) == first:
            continue
        position = row_position(number, sheet)
        if len(cells) > width and not _is_empty(cells[width:]):
            cause = Message(
                "It has {count} cells, and the header {width}. Put quotes around text with separators.",
                count=len(cells),
                width=width,
            )
            yield _rejected_row(header, cells, position, cause)
        elif own:
            yield own_export_row(_own_item_from_cells(own, cells), position, context, own)
        else:
            plain = (cell.replace("\r\n", "\n").replace("\r", "\n").strip() for cell in cells)
            item = dict.fromkeys(names, "") | dict(zip(names, plain, strict=False))
            yield memory_row(item, position, context)


# CSV


_TITLE_ROWS = 5
_SEPARATORS = ",;\t|"
_STATED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_MARKDOWN_TABLE = re.compile(r"^\|? ?:?-{2,}:? ?\|", re.MULTILINE)
# This mark follows the last line. Only a quote that is never closed takes it into a cell.
_END = "\udfff"

# The limit is the process's, and by default less than a long memory's row.
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW))


class _LineFeed:
    """Feeds lines to `csv.reader`, and limits the length of a row, which that would let grow without end."""

    def __init__(self, source: TextSource) -> None:
        self._lines = source.lines()
        self._again: list[str] = []
        self._row: list[str] = []
        self._size = self._rows = 0

    def __iter__(self) -> Iterator[str]:
        while line := self._again.pop() if self._again else next(self._lines, ""):
            self._row.append(line)
            self._size += len(line)
            if self._size > MAX_ROW:
                raise too_large_error(
                    Message(
                        "Row {number} is longer than {limit:,} characters. Is a quote not closed?",
                        number=self._rows + 1,
                        limit=MAX_ROW,
                    )
                )
            yield line
        yield _END

    def take(self) -> list[str]:
        """Returns the lines of the row that was just read, and starts the next."""
        lines, self._row = self._row, []
        self._size = 0
        self._rows += 1
        return lines

    def unread(self, lines: list[str]) -> None:
        self._again += reversed(lines)


class _QuoteChecker:
    """Finds a quote that closes in the middle of a cell, and reads such a line as it was meant.

    `csv.reader` would drop that quote, and join the lines up to it.
    """

    def __init__(self, separator: str, *, is_spaced: bool) -> None:
        mark, lead = re.escape(separator), " *+" if is_spaced else ""
        inside, plain = '(?>[^"]++|"")*+', rf"[^{mark}\r\n]*+"
        cell = f'(?:{lead}"{inside}" *+|(?!{lead}"){plain})'
        self._well_formed = re.compile(rf"{cell}(?>{mark}{cell})*+[\r\n]*+")
        self._cell = re.compile(f'(?:{lead}"({inside})" *+|({plain})){mark}')
        self._separator = separator

    def are_well_formed(self, text: str) -> bool:
        return '"' not in text or bool(self._well_formed.fullmatch(text))

    def as_written(self, line: str) -> list[str]:
        """Splits a line into cells. Quotes that do not enclose a whole cell are part of its text."""
        cells = self._cell.findall(line.rstrip("\r\n") + self._separator)
        return [quoted.replace('""', '"') or plain for quoted, plain in cells]


def _csv_cells(
    source: TextSource, separator: str, header: _Header, context: ReadContext
) -> Iterator[_Cells | Row]:
    """Yields the cells of each row under the header, or a rejected `Row` where its quotes are broken."""
    feed, width = _LineFeed(source), len(header.cells)
    # In our own cells, a space at the start is part of the text.
    is_spaced = not own_export_columns(header.names) or f"{separator} " in source.head.partition("\n")[0]
    quotes = _QuoteChecker(separator, is_spaced=is_spaced)
    for number, cells in enumerate(csv.reader(feed, delimiter=separator, skipinitialspace=is_spaced), 1):
        lines = feed.take()
        if cells and cells[-1].endswith(_END):
            if lines:
                raise cut_off_error(Message("a quote in row {number} is never closed", number=number))
            return
        if number <= header.number:
            continue
        if not (is_well_formed := quotes.are_well_formed("".join(lines))):
            cells = quotes.as_written(lines[0])
            if len(lines) > 1:
                feed.unread(lines[1:])
                cause = Message(
                    "A quote opens a cell, and does not close at its end. Remove or double the quote."
                )
                yield _rejected_row(header, cells, row_position(number), cause)
                continue
        if len(cells) < width and not _is_empty(cells) and not _is_empty(header.cells[len(cells) :]):
            if lines[-1][-1] not in "\r\n":
                raise cut_off_error(
                    Message(
                        "row {number} has only {count} of its {width} cells. If nothing is missing, add a "
                        "line break after it",
                        number=number,
                        count=len(cells),
                        width=width,
                    )
                )
            context.warn_with_count(
                Message(
                    "Rows with fewer cells than the header, whose last fields were left empty: {count:,}.",
                    count=1,
                )
            )
        # With one column there is nothing to separate, so its commas are text.
        is_split = width == 1 and len(cells) > 1 and not _is_empty(cells[1:])
        yield number, lines[:1] if is_split and (lines[0][0] != '"' or not is_well_formed) else cells


def _is_a_list(lines: list[str]) -> bool:
    """Whether the lines are notes, with bullets, headings, code blocks or dates."""
    marks = (BULLET, HEADING, FENCE)
    return any(any(mark.match(line) for mark in marks) or "date" in split_date(line) for line in lines)


def _is_plausible_table(source: TextSource, header: _Header, rows: list[_Cells]) -> bool:
    """Whether the header really heads a table.

    Notes may have a line that is just "Memories", or "Text, user and date are all I keep".
    """
    lines = source.head.split("\n")[:_SEARCHED_ROWS]
    above = [number for number, _ in rows if number < header.number]
    below = [len(cells) for number, cells in rows if number > header.number]
    if any(FENCE.match(line) for line in lines[: header.number]):
        return False
    if header.known_fields > 1:
        return not above or 2 * sum(width > 1 for width in below) >= len(below)
    if len(header.cells) > 1:
        return len(above) <= _TITLE_ROWS and 2 * below.count(len(header.cells)) >= len(below)
    is_under_a_title = len(above) <= _TITLE_ROWS and header.number - 1 not in above
    is_on_top = is_under_a_title or bool(_STATED_SEPARATOR.match(source.head))
    return is_on_top and not _is_a_list(lines)


def _is_a_grid(source: TextSource, separator: str, rows: list[_Cells]) -> bool:
    """Whether the text is a table, with a header or not. Sentences have commas too, but a space follows."""
    lines = source.head.split("\n")[:_SEARCHED_ROWS]
    widths = [len(cells) for _, cells in rows]
    width = max(widths, key=widths.count, default=0)
    tight_separator = re.compile(rf"{re.escape(separator)}(?! |\d{{3}}\b[ .])")
    tight = sum(bool(tight_separator.search(line.strip())) for line in lines)
    is_even = width > 1 and widths.count(width) >= max(2, 0.7 * len(widths))
    return is_even and tight >= 0.7 * len(widths) and not _is_a_list(lines)


def csv_reader(source: TextSource) -> FileReader | None:
    """Finds the separator and the header. Returns None if the text is no table."""
    stated = _STATED_SEPARATOR.match(source.head)
    separators = stated[1] if stated and stated[1] not in '"\n ' else _SEPARATORS
    if _MARKDOWN_TABLE.search(source.head):
        separators = separators.replace("|", "")

    tables, grids = [], []
    for separator in separators:
        lines = io.StringIO(next(source.chunks()), newline="")
        numbered = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start=1)
        rows = list(islice((row for row in numbered if not _is_empty(row[1])), _SEARCHED_ROWS))
        found = _find_header(rows)
        if found and _is_plausible_table(source, found, rows):
            tables.append((found, separator))
        if _is_a_grid(source, separator, rows):
            grids.append(rows)

    if not tables:
        if grids:
            raise _no_header_error(grids[0])
        return None
    header, separator = max(tables, key=lambda table: (table[0].known_fields, len(table[0].cells)))
    if grids and len(header.cells) == 1:
        raise _no_header_error(grids[0])

    def read(context: ReadContext) -> Iterator[Row]:
        return _table_rows(header, _csv_cells(source, separator, header, context), context)

    title = "Memorybase (CSV)" if own_export_columns(header.names) else Message("Spreadsheet (CSV)")
    return FileReader("csv", title, read)


# Workbooks. Each sheet that has a column of memories is read as a table


WORKBOOK_MEMBER = "xl/workbook.xml"
# openpyxl holds a workbook's strings and styles in memory.
_MAX_WORKBOOK_BYTES = 32 * limits.MIB
_ROWS_IN_A_SHEET = 2**20


def _cell_text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value)


def _sheet_cells(sheet: Any) -> Iterator[_Cells]:
    # Some programs state a sheet's size wrongly.
    sheet.reset_dimensions()
    for number, values in enumerate(islice(sheet.iter_rows(values_only=True), _ROWS_IN_A_SHEET), start=1):
        if not _is_empty(cells := [_cell_text(value) for value in values]):
            yield number, cells


def _sheet_rows(sheets: list[Any], context: ReadContext) -> Iterator[Row]:
    unread: list[_Cells] = []
    is_found = False
    for sheet in sheets:
        rows = _sheet_cells(sheet)
        start = list(islice(rows, _SEARCHED_ROWS))
        if header := _find_header(start):
            is_found = True
            # A sheet's rows end at their last value, so a cell past the header only lacks a name.
            header.cells.extend([""] * (max(len(cells) for _, cells in start) - len(header.cells)))
            name = sheet.title if len(sheets) > 1 else None
            yield from _table_rows(header, chain(start, rows), context, sheet=name)
        elif start:
            context.warn(
                Message(
                    "The sheet {title} has no column called content, memory or text, and was left out.",
                    title=sheet.title,
                )
            )
            unread = unread or start
    if unread and not is_found:
        raise _no_header_error(unread)


def _workbook_rows(path: Path, context: ReadContext) -> Iterator[Row]:
    # openpyxl takes a fifth of a second to import, and most servers never see a workbook.
    import openpyxl

    try:
        with open_decrypted(path) as file:
            with warnings.catch_warnings(action="ignore"):
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(workbook):
                yield from _sheet_rows(workbook.worksheets, context)
    except (*UNPACK_ERRORS, LookupError, ValueError, TypeError, SyntaxError, OSError) as error:
        detail = Message("The workbook is damaged ({error}). Save it as CSV.", error=str(error)[:100])
        raise UnreadableFile(detail) from None


def workbook_reader(path: Path) -> FileReader:
    with open_zip(path) as archive:
        parts = [member for member in archive.infolist() if not member.filename.startswith("xl/media/")]
        if sum(member.file_size for member in parts) > _MAX_WORKBOOK_BYTES:
            limit = _MAX_WORKBOOK_BYTES // limits.MIB
            detail = Message("The workbook unpacks to over {limit} MiB. Save it as CSV.", limit=limit)
            raise too_large_error(detail)
        for member in parts:
            require_readable_member(member)
    return FileReader("xlsx", Message("Excel workbook"), partial(_workbook_rows, path))
