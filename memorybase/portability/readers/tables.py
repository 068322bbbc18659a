"""Finds a table's header, under any title, and reads the rows below it. CSV files and workbooks share this.

The escaping of formulas in our own CSV exports is here too, beside its inverse.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers.base import (
    ReadContext,
    Row,
    UnreadableFile,
    row_position,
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


# The header, and the rows under it


# A row's number, as a spreadsheet shows it, and its cells.
Cells = tuple[int, list[str]]

SEARCHED_ROWS = 30
_MAX_NAME_LENGTH = 80
_NO_NAME = re.compile(r"[:={\[]")
# These words name a column of text, but are also what a column of kinds holds.
_KIND_WORDS = ("fact", "note", "observation")


@dataclass(frozen=True)
class Header:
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


def is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _is_a_memory(cells: list[str], text: str, below: list[Cells]) -> bool:
    """Whether a row only looks like a header, as "Lives in Oslo, fact" does above "Runs daily, habit"."""
    column = [cell.strip() for cell in cells].index(text)
    has_phrase = any(cell[0].isupper() and " " in cell and not field_of(cell) for cell in _filled(cells))
    are_kinds = (re.fullmatch(r"[a-z_-]*", "".join(row[column : column + 1]).strip()) for _, row in below)
    return text in _KIND_WORDS and has_phrase and all(are_kinds)


def _was_a_title(earlier: Header, later: Header) -> bool:
    """Whether a later row is so much the better header that the earlier one was only a title."""
    if later.is_convincing:
        is_plainer = later.names_text_plainly and not earlier.names_text_plainly
        is_better = later.width > earlier.width or is_plainer
    else:
        is_better = len(later.cells) > len(earlier.cells) and later.names_text_plainly
    return is_better and later.known_fields > earlier.known_fields


def find_header(rows: list[Cells]) -> Header | None:
    """Finds the first row of several cells that names a column of text, or else such a cell alone.

    The first wins because the rows under it may say "fact" and "user" too.
    """
    found = lone = None
    above: list[int] = []
    for index, (number, cells) in enumerate(rows):
        names = _filled(cells)
        is_short = all(len(name) <= _MAX_NAME_LENGTH for name in names)
        fields = group_names_by_field(name for name in names if is_short and not _NO_NAME.search(name))
        header = Header(number, cells, len(fields), len(above))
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


def no_header_error(rows: list[Cells]) -> UnreadableFile:
    _, cells = max(rows, key=lambda row: sum(bool(field_of(cell)) for cell in row[1]), default=(0, []))
    listed = ", ".join(cell.strip()[:30] for cell in cells[:8] if cell.strip())
    return unrecognised_error(
        Message(
            "The file is a table, but none of its columns is called content, memory or text "
            "(found: {names}). Give that name to the column with the memories.",
            names=listed,
        )
    )


def rejected_row(header: Header, cells: list[str], position: str, cause: str) -> Row:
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


def table_rows(
    header: Header, rows: Iterable[Cells | Row], context: ReadContext, *, sheet: str | None = None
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
        if number <= header.number or is_empty(cells):
            continue
        # Tables that were joined repeat their header.
        if width > 1 and cells[1:] == others and normalize_name(cells[0]) == first:
            continue
        position = row_position(number, sheet)
        if len(cells) > width and not is_empty(cells[width:]):
            cause = Message(
                "It has {count} cells, and the header {width}. Put quotes around text with separators.",
                count=len(cells),
                width=width,
            )
            yield rejected_row(header, cells, position, cause)
        elif own:
            yield own_export_row(_own_item_from_cells(own, cells), position, context, own)
        else:
            plain = (cell.replace("\r\n", "\n").replace("\r", "\n").strip() for cell in cells)
            item = dict.fromkeys(names, "") | dict(zip(names, plain, strict=False))
            yield memory_row(item, position, context)
