"""Reads Excel workbooks. Each sheet that has a column of memories is read as a table."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import date, time
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.portability.readers.base import FileReader, ReadContext, Row, UnreadableFile, too_large_error
from memorybase.portability.readers.source import UNPACK_ERRORS, open_zip, require_readable_member
from memorybase.portability.readers.tables import (
    SEARCHED_ROWS,
    Cells,
    find_header,
    is_empty,
    no_header_error,
    table_rows,
)
from memorybase.privacy.encryption import open_decrypted

WORKBOOK_MEMBER = "xl/workbook.xml"
# openpyxl holds a workbook's strings and styles in memory.
_MAX_WORKBOOK_BYTES = 32 * limits.MIB
_ROWS_IN_A_SHEET = 2**20


def _cell_text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value)


def _sheet_cells(sheet: Any) -> Iterator[Cells]:
    # Some programs state a sheet's size wrongly.
    sheet.reset_dimensions()
    for number, values in enumerate(islice(sheet.iter_rows(values_only=True), _ROWS_IN_A_SHEET), start=1):
        if not is_empty(cells := [_cell_text(value) for value in values]):
            yield number, cells


def _sheet_rows(sheets: list[Any], context: ReadContext) -> Iterator[Row]:
    unread: list[Cells] = []
    is_found = False
    for sheet in sheets:
        rows = _sheet_cells(sheet)
        start = list(islice(rows, SEARCHED_ROWS))
        if header := find_header(start):
            is_found = True
            # A sheet's rows end at their last value, so a cell past the header only lacks a name.
            header.cells.extend([""] * (max(len(cells) for _, cells in start) - len(header.cells)))
            name = sheet.title if len(sheets) > 1 else None
            yield from table_rows(header, chain(start, rows), context, sheet=name)
        elif start:
            context.warn(
                Message(
                    "The sheet {title} has no column called content, memory or text, and was left out.",
                    title=sheet.title,
                )
            )
            unread = unread or start
    if unread and not is_found:
        raise no_header_error(unread)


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
