"""Excel workbooks. Each sheet that has a column of memories is read as a table."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import date, time
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from memorybase import limits
from memorybase.privacy.files import open_bytes
from memorybase.transfer.readers import archives
from memorybase.transfer.readers.passes import Pass, Rows
from memorybase.transfer.readers.reading import Row, Unreadable, too_large
from memorybase.transfer.readers.tables import (
    SEARCHED_ROWS,
    Cells,
    find_header,
    is_empty,
    no_header,
    table_rows,
)

MARK = "xl/workbook.xml"
# openpyxl holds a workbook's strings and styles in memory.
_UNPACKED_BYTES = 32 * limits.MIB
_ROWS_IN_A_SHEET = 2**20


def _text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value)


def _cells(sheet: Any) -> Iterator[Cells]:
    # Some programs state a sheet's size wrongly.
    sheet.reset_dimensions()
    for number, values in enumerate(islice(sheet.iter_rows(values_only=True), _ROWS_IN_A_SHEET), start=1):
        if not is_empty(cells := [_text(value) for value in values]):
            yield number, cells


def _sheet_rows(sheets: list[Any], this: Pass) -> Iterator[Row]:
    unread: list[Cells] = []
    is_found = False
    for sheet in sheets:
        rows = _cells(sheet)
        start = list(islice(rows, SEARCHED_ROWS))
        if header := find_header(start):
            is_found, where = True, f" of {sheet.title}" if len(sheets) > 1 else ""
            # A sheet's rows end at their last value, so a cell past the header only lacks a name.
            header.cells.extend([""] * (max(len(cells) for _, cells in start) - len(header.cells)))
            yield from table_rows(header, chain(start, rows), this, where=where)
        elif start:
            this.warn(
                f"The sheet {sheet.title} has no column called content, memory or text, and was left out."
            )
            unread = unread or start
    if unread and not is_found:
        raise no_header(unread)


def _rows(path: Path, this: Pass) -> Iterator[Row]:
    # It takes a fifth of a second to import, and most servers never see a workbook.
    import openpyxl

    try:
        with open_bytes(path) as file:
            with warnings.catch_warnings(action="ignore"):
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(workbook):
                yield from _sheet_rows(workbook.worksheets, this)
    except (*archives.DAMAGE, LookupError, ValueError, TypeError, SyntaxError, OSError) as error:
        raise Unreadable(f"The workbook is damaged ({str(error)[:100]}). Save it as CSV.") from None


def reader_for(path: Path) -> tuple[str, str, Rows]:
    with archives.open_zip(path) as archive:
        parts = [member for member in archive.infolist() if not member.filename.startswith("xl/media/")]
        if sum(member.file_size for member in parts) > _UNPACKED_BYTES:
            raise too_large(
                f"The workbook unpacks to over {_UNPACKED_BYTES // limits.MIB} MiB. Save it as CSV."
            )
        for member in parts:
            archives.require_plain(member)
    return "xlsx", "Excel workbook", partial(_rows, path)
