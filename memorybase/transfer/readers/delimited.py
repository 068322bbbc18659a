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
        self._source, self.size, self.rows, self.last = source, 0, 0, ""

    def __iter__(self) -> Iterator[str]:
        for line in self._source.lines():
            self.last, self.size = line, self.size + len(line)
            if self.size > ROW:
                raise too_large(
                    f"Row {self.rows + 1} is longer than {ROW:,} characters. Is a quote not closed?"
                )
            yield line
        yield _END


def _cells(table: _Table, this: Pass) -> Iterator[Cells]:
    feed, width, is_own = _Feed(table.source), len(table.header.cells), table.is_own
    # In our own cells, a space at the start is part of the text.
    is_spaced = not is_own or f"{table.separator} " in table.source.head.partition("\n")[0]
    for number, cells in enumerate(
        csv.reader(feed, delimiter=table.separator, skipinitialspace=is_spaced), 1
    ):
        if cells and cells[-1].endswith(_END):
            if feed.size:
                raise cut_off(f"a quote in row {number} is never closed")
            return
        feed.size, feed.rows = 0, number
        if feed.last[-1:] not in "\r\n" and len(cells) < width and not is_empty(cells):
            if is_own:
                raise cut_off(f"row {number} has only {len(cells)} of its {width} cells")
            this.warn(f"The last row has only {len(cells)} of {width} cells. The file may be cut off.")
        # With one column there is nothing to separate, so its commas are text.
        is_split = width == 1 and len(cells) > 1 and not is_empty(cells[1:])
        yield number, [feed.last] if is_split and feed.last[0] != '"' else cells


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
