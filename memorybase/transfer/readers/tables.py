"""Tables: where the header is, and what the rows under it say. CSV and workbooks share it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from memorybase.transfer.readers.fields import memory_row
from memorybase.transfer.readers.names import bare, field_of, sort_names
from memorybase.transfer.readers.own import from_cells, own_columns, own_row
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row, Unreadable, unrecognised

# With its number, as a spreadsheet shows it.
Cells = tuple[int, list[str]]

SEARCHED_ROWS = 30
_LONGEST_NAME = 80
_NO_NAME = re.compile(r"[:={\[]")


@dataclass(frozen=True)
class Header:
    number: int
    cells: list[str]
    known: int

    @property
    def names(self) -> list[str]:
        names: dict[str, None] = {}
        for column, cell in enumerate(self.cells, start=1):
            name = cell.strip() or f"column {column}"
            names[f"{name} ({column})" if name in names else name] = None
        return list(names)


def is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def find_header(rows: Iterable[Cells]) -> Header | None:
    """The first of the rows that name most fields. A title above it may be the word "Memories"."""
    headers = []
    for number, cells in rows:
        names = [cell for cell in cells if cell.strip()]
        if all(len(name) <= _LONGEST_NAME for name in names):
            fields = sort_names(name for name in names if not _NO_NAME.search(name))
            headers.append((len(fields), "content" in fields, -number, cells))
    # Where the header names no text, a cell below it that says "fact" must not pass for it.
    known, has_text, number, cells = max(headers, default=(0, False, 0, []))
    return Header(-number, cells, known) if has_text else None


def no_header(rows: list[Cells]) -> Unreadable:
    cells = max(
        (cells for _, cells in rows), key=lambda cells: sum(bool(field_of(c)) for c in cells), default=[]
    )
    listed = ", ".join(cell.strip()[:30] for cell in cells[:8] if cell.strip())
    return unrecognised(
        f"The file is a table, but none of its columns is called content, memory or text (found: {listed}). "
        "Give that name to the column with the memories."
    )


def table_rows(header: Header, rows: Iterable[Cells], this: Pass, *, where: str = "") -> Iterator[Row]:
    this.in_sheet = True
    names = header.names
    own, width, first = own_columns(names), len(names), bare(header.cells[0])
    others = header.cells[1:]
    for number, cells in rows:
        if number <= header.number or is_empty(cells):
            continue
        # Tables that were joined repeat their header.
        if width > 1 and cells[1:] == others and bare(cells[0]) == first:
            continue
        position = f"row {number}{where}"
        if len(cells) > width and not is_empty(cells[width:]):
            raw = {**dict(zip(names, cells, strict=False)), "more cells": cells[width:]}
            cause = (
                f"It has {len(cells)} cells, and the header {width}. Put quotes around text with separators."
            )
            yield Row(position, raw, fault=cause)
        elif own:
            yield own_row(from_cells(own, cells), position, this)
        else:
            plain = (cell.replace("\r\n", "\n").replace("\r", "\n").strip() for cell in cells)
            yield memory_row(dict.fromkeys(names, "") | dict(zip(names, plain, strict=False)), position, this)
