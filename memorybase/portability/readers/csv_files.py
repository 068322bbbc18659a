"""Reads CSV with any separator, and tells it from notes that only look like a table."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from memorybase.core.messages import Message
from memorybase.portability.readers.base import (
    FileReader,
    ReadContext,
    Row,
    cut_off_error,
    row_position,
    too_large_error,
)
from memorybase.portability.readers.fields import own_export_columns
from memorybase.portability.readers.source import MAX_ROW, TextSource
from memorybase.portability.readers.tables import (
    SEARCHED_ROWS,
    Cells,
    Header,
    find_header,
    is_empty,
    no_header_error,
    rejected_row,
    table_rows,
)
from memorybase.portability.readers.text import BULLET, FENCE, HEADING, split_date

_TITLE_ROWS = 5
SEPARATORS = ",;\t|"
_STATED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_MARKDOWN_TABLE = re.compile(r"^\|? ?:?-{2,}:? ?\|", re.MULTILINE)
# This mark follows the last line. Only a quote that is never closed takes it into a cell.
_END = "\udfff"

# The limit is the process's, and by default less than a long memory's row. Question files rely on it too.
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
    source: TextSource, separator: str, header: Header, context: ReadContext
) -> Iterator[Cells | Row]:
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
                yield rejected_row(header, cells, row_position(number), cause)
                continue
        if len(cells) < width and not is_empty(cells) and not is_empty(header.cells[len(cells) :]):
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
        is_split = width == 1 and len(cells) > 1 and not is_empty(cells[1:])
        yield number, lines[:1] if is_split and (lines[0][0] != '"' or not is_well_formed) else cells


def _is_a_list(lines: list[str]) -> bool:
    """Whether the lines are notes, with bullets, headings, code blocks or dates."""
    marks = (BULLET, HEADING, FENCE)
    return any(any(mark.match(line) for mark in marks) or "date" in split_date(line) for line in lines)


def _is_plausible_table(source: TextSource, header: Header, rows: list[Cells]) -> bool:
    """Whether the header really heads a table.

    Notes may have a line that is just "Memories", or "Text, user and date are all I keep".
    """
    lines = source.head.split("\n")[:SEARCHED_ROWS]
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


def _is_a_grid(source: TextSource, separator: str, rows: list[Cells]) -> bool:
    """Whether the text is a table, with a header or not. Sentences have commas too, but a space follows."""
    lines = source.head.split("\n")[:SEARCHED_ROWS]
    widths = [len(cells) for _, cells in rows]
    width = max(widths, key=widths.count, default=0)
    tight_separator = re.compile(rf"{re.escape(separator)}(?! |\d{{3}}\b[ .])")
    tight = sum(bool(tight_separator.search(line.strip())) for line in lines)
    is_even = width > 1 and widths.count(width) >= max(2, 0.7 * len(widths))
    return is_even and tight >= 0.7 * len(widths) and not _is_a_list(lines)


def csv_reader(source: TextSource) -> FileReader | None:
    """Finds the separator and the header. Returns None if the text is no table."""
    stated = _STATED_SEPARATOR.match(source.head)
    separators = stated[1] if stated and stated[1] not in '"\n ' else SEPARATORS
    if _MARKDOWN_TABLE.search(source.head):
        separators = separators.replace("|", "")

    tables, grids = [], []
    for separator in separators:
        lines = io.StringIO(next(source.chunks()), newline="")
        numbered = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start=1)
        rows = list(islice((row for row in numbered if not is_empty(row[1])), SEARCHED_ROWS))
        found = find_header(rows)
        if found and _is_plausible_table(source, found, rows):
            tables.append((found, separator))
        if _is_a_grid(source, separator, rows):
            grids.append(rows)

    if not tables:
        if grids:
            raise no_header_error(grids[0])
        return None
    header, separator = max(tables, key=lambda table: (table[0].known_fields, len(table[0].cells)))
    if grids and len(header.cells) == 1:
        raise no_header_error(grids[0])

    def read(context: ReadContext) -> Iterator[Row]:
        return table_rows(header, _csv_cells(source, separator, header, context), context)

    title = "Memorybase (CSV)" if own_export_columns(header.names) else Message("Spreadsheet (CSV)")
    return FileReader("csv", title, read)
