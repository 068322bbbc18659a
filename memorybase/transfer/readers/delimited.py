"""CSV, with whichever separator it was saved."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from memorybase.transfer.readers.own import own_columns
from memorybase.transfer.readers.passes import Pass, Rows
from memorybase.transfer.readers.prose import BULLET, FENCE, HEADING, split_date
from memorybase.transfer.readers.reading import Row, cut_off, too_large
from memorybase.transfer.readers.source import ROW, Source
from memorybase.transfer.readers.tables import (
    SEARCHED_ROWS,
    Cells,
    Header,
    find_header,
    is_empty,
    no_header,
    rejected,
    table_rows,
)

_TITLE_ROWS = 5
_SEPARATORS = ",;\t|"
_STATED = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_MARKDOWN_TABLE = re.compile(r"^\|? ?:?-{2,}:? ?\|", re.MULTILINE)
# It follows the last line. Only a quote that is never closed takes it into a cell.
_END = "\udfff"

# The limit is the process's, and by default less than a long memory's row.
csv.field_size_limit(max(csv.field_size_limit(), 2 * ROW))


@dataclass(frozen=True)
class _Table:
    source: Source
    separator: str
    header: Header

    @property
    def is_own(self) -> bool:
        return bool(own_columns(self.header.names))


class _Feed:
    """The lines for `csv.reader`, which by itself would let a row grow without end."""

    def __init__(self, source: Source) -> None:
        self._lines = source.lines()
        self._again: list[str] = []
        self._row: list[str] = []
        self._size = self._rows = 0

    def __iter__(self) -> Iterator[str]:
        while line := self._again.pop() if self._again else next(self._lines, ""):
            self._row.append(line)
            self._size += len(line)
            if self._size > ROW:
                raise too_large(
                    f"Row {self._rows + 1} is longer than {ROW:,} characters. Is a quote not closed?"
                )
            yield line
        yield _END

    def take(self) -> list[str]:
        """The lines of the row that was just read."""
        lines, self._row, self._size, self._rows = self._row, [], 0, self._rows + 1
        return lines

    def give_back(self, lines: list[str]) -> None:
        self._again += reversed(lines)


class _Quotes:
    """`csv.reader` drops a quote that closes in the middle of a cell, and joins the lines up to it."""

    def __init__(self, separator: str, *, is_spaced: bool) -> None:
        mark, lead = re.escape(separator), " *+" if is_spaced else ""
        inside, plain = '(?>[^"]++|"")*+', rf"[^{mark}\r\n]*+"
        cell = f'(?:{lead}"{inside}" *+|(?!{lead}"){plain})'
        self._sound = re.compile(rf"{cell}(?>{mark}{cell})*+[\r\n]*+")
        self._cell = re.compile(f'(?:{lead}"({inside})" *+|({plain})){mark}')
        self._separator = separator

    def are_sound(self, text: str) -> bool:
        return '"' not in text or bool(self._sound.fullmatch(text))

    def as_written(self, line: str) -> list[str]:
        """Quotes that do not enclose a whole cell are part of its text."""
        cells = self._cell.findall(line.rstrip("\r\n") + self._separator)
        return [quoted.replace('""', '"') or plain for quoted, plain in cells]


def _cells(table: _Table, this: Pass) -> Iterator[Cells | Row]:
    feed, header, width = _Feed(table.source), table.header, len(table.header.cells)
    # In our own cells, a space at the start is part of the text.
    is_spaced = not table.is_own or f"{table.separator} " in table.source.head.partition("\n")[0]
    quotes = _Quotes(table.separator, is_spaced=is_spaced)
    for number, cells in enumerate(
        csv.reader(feed, delimiter=table.separator, skipinitialspace=is_spaced), 1
    ):
        lines = feed.take()
        if cells and cells[-1].endswith(_END):
            if lines:
                raise cut_off(f"a quote in row {number} is never closed")
            return
        if number <= header.number:
            continue
        if not (is_sound := quotes.are_sound("".join(lines))):
            cells = quotes.as_written(lines[0])
            if len(lines) > 1:
                feed.give_back(lines[1:])
                cause = "A quote opens a cell, and does not close at its end. Remove or double the quote."
                yield rejected(header, cells, f"row {number}", cause)
                continue
        if len(cells) < width and not is_empty(cells) and not is_empty(header.cells[len(cells) :]):
            if lines[-1][-1] not in "\r\n":
                raise cut_off(
                    f"row {number} has only {len(cells)} of its {width} cells. If nothing is missing, "
                    "add a line break after it"
                )
            this.warn("Rows with fewer cells than the header, whose last fields were left empty: {count}.")
        # With one column there is nothing to separate, so its commas are text.
        is_split = width == 1 and len(cells) > 1 and not is_empty(cells[1:])
        yield number, lines[:1] if is_split and (lines[0][0] != '"' or not is_sound) else cells


def _rows(table: _Table, this: Pass) -> Iterator[Row]:
    return table_rows(table.header, _cells(table, this), this)


def _start(source: Source, separator: str) -> list[Cells]:
    lines = io.StringIO(next(source.chunks()), newline="")
    rows = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start=1)
    return list(islice((row for row in rows if not is_empty(row[1])), SEARCHED_ROWS))


def _is_a_list(lines: list[str]) -> bool:
    marks = (BULLET, HEADING, FENCE)
    return any(any(mark.match(line) for mark in marks) or "date" in split_date(line) for line in lines)


def _is_believable(table: _Table, rows: list[Cells]) -> bool:
    """Notes may have a line that is just "Memories", or "Text, user and date are all I keep"."""
    header, lines = table.header, table.source.head.split("\n")[:SEARCHED_ROWS]
    above = [number for number, _ in rows if number < header.number]
    below = [len(cells) for number, cells in rows if number > header.number]
    if any(FENCE.match(line) for line in lines[: header.number]):
        return False
    if header.known > 1:
        return not above or 2 * sum(width > 1 for width in below) >= len(below)
    if len(header.cells) > 1:
        return len(above) <= _TITLE_ROWS and 2 * below.count(len(header.cells)) >= len(below)
    is_under_a_title = len(above) <= _TITLE_ROWS and header.number - 1 not in above
    is_on_top = is_under_a_title or bool(_STATED.match(table.source.head))
    return is_on_top and not _is_a_list(lines)


def _is_a_grid(source: Source, separator: str, rows: list[Cells]) -> bool:
    """Sentences have commas too, but a space follows theirs."""
    lines = source.head.split("\n")[:SEARCHED_ROWS]
    widths = [len(cells) for _, cells in rows]
    width = max(widths, key=widths.count, default=0)
    tight = sum(
        bool(re.search(rf"{re.escape(separator)}(?! |\d{{3}}\b[ .])", line.strip())) for line in lines
    )
    is_even = width > 1 and widths.count(width) >= max(2, 0.7 * len(widths))
    return is_even and tight >= 0.7 * len(widths) and not _is_a_list(lines)


def reader_for(source: Source) -> tuple[str, str, Rows] | None:
    """None if it is no table."""
    stated = _STATED.match(source.head)
    separators = stated[1] if stated and stated[1] not in '"\n ' else _SEPARATORS
    if _MARKDOWN_TABLE.search(source.head):
        separators = separators.replace("|", "")
    starts = {separator: _start(source, separator) for separator in separators}
    tables = [_Table(source, sep, header) for sep, rows in starts.items() if (header := find_header(rows))]
    tables = [table for table in tables if _is_believable(table, starts[table.separator])]
    table = max(tables, key=lambda table: (table.header.known, len(table.header.cells)), default=None)
    grids = [rows for separator, rows in starts.items() if _is_a_grid(source, separator, rows)]
    if grids and (not table or len(table.header.cells) == 1):
        raise no_header(grids[0])
    if not table:
        return None
    return "csv", "Memorybase (CSV)" if table.is_own else "Spreadsheet (CSV)", partial(_rows, table)
