"""Reads test questions from JSON, JSON Lines or CSV. A file is taken whole, or not at all."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

from typing_extensions import TypedDict

from memorybase import limits
from memorybase.bases.models import MemoryBase
from memorybase.errors import Invalid, TooLarge
from memorybase.inputs import parse
from memorybase.insight import questions
from memorybase.insight.models import Question
from memorybase.transfer.readers import Unreadable
from memorybase.transfer.readers.source import Source

Placed = Iterator[tuple[str, object]]

_NAMES = {"question": "query", "answer": "expected", "memory_id": "memory_ids"}
_NAMES |= {"user": "user_id", "agent": "agent_id"}
# What the API adds to a question, so that its list can be imported elsewhere.
_IGNORED = {"id", "created_at", "sensitivity"}
_SEPARATORS = ",;\t|"
_STATED = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_TITLE_ROWS = 10
_MOST_ROWS = limits.QUESTIONS * 4
_NO_HEADER = "Give JSON, JSON Lines, or CSV whose first row names the columns: query and expected."


class Imported(TypedDict):
    imported: int
    extended: int
    duplicates: int


def _text_of(chunks: Iterable[bytes]) -> str:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limits.BODY_BYTES:
            raise TooLarge(f"A file of questions must be at most {limits.BODY_BYTES // limits.MIB} MiB.")
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise Unreadable("The file is a workbook or an archive. Save the questions as CSV or JSON.")
    return "".join(Source.of(lambda: nullcontext(io.BytesIO(data))).chunks()) if data else ""


def _name(given: str) -> str:
    name = re.sub(r"[\s-]+", "_", given.strip().lower())
    return _NAMES.get(name, name)


def _json_rows(text: str) -> Placed:
    decoder, values, at = json.JSONDecoder(), list[Any](), 0
    while found := re.compile(r"\S").search(text, at):
        try:
            value, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"The file is not valid JSON: {error}.") from None
        if isinstance(value, dict):
            value = value.get("questions", value.get("results", value))
        values += value if isinstance(value, list) else [value]
        if len(values) > _MOST_ROWS:
            break
    return ((f"question {number}", value) for number, value in enumerate(values, start=1))


def _header(text: str, separator: str) -> int | None:
    """The number of the row that names the columns."""
    rows = csv.reader(io.StringIO(text[: limits.MIB], newline=""), delimiter=separator, skipinitialspace=True)
    numbered = zip(range(1, _TITLE_ROWS), rows, strict=False)
    return next((number for number, cells in numbered if "query" in map(_name, cells)), None)


def _csv_rows(text: str) -> Placed:
    stated = _STATED.match(text)
    tried = stated[1] if stated and stated[1] in _SEPARATORS else _SEPARATORS
    found = [(separator, top) for separator in tried if (top := _header(text, separator))]
    if not found:
        raise Unreadable(f"The file has no column of queries. {_NO_HEADER}")
    (separator, top), names = found[0], list[str]()
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    for number, cells in enumerate(rows, start=1):
        if number == top:
            names = [_name(cell) for cell in cells]
        elif number > top and "".join(cells).strip():
            if "".join(cells[len(names) :]).strip():
                raise Unreadable(f"Row {number} has more cells than the header. Put its texts in quotes.")
            yield f"row {number}", _from_cells(zip(names, cells, strict=False))


def _from_cells(cells: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Several columns may be called `expected`, and a cell may hold several ids. Others are passed over."""
    fields: dict[str, Any] = {}
    for name, cell in ((name, cell.strip()) for name, cell in cells if cell.strip()):
        if name in questions.Expecting.model_fields:
            fields.setdefault(name, []).extend(
                re.findall(r"[\w-]+", cell) if name == "memory_ids" else [cell]
            )
        elif name in questions.QuestionRequest.model_fields:
            fields[name] = cell
    return fields


def _request(row: object) -> questions.QuestionRequest:
    if isinstance(row, dict):
        given = {_name(name): value for name, value in row.items() if value is not None}
        row = {
            name: [value] if name in questions.Expecting.model_fields and isinstance(value, str) else value
            for name, value in given.items()
            if name not in _IGNORED
        }
    return parse(questions.QuestionRequest, row, from_text=True)


def read(base: MemoryBase, chunks: Iterable[bytes]) -> list[Question]:
    """Unsaved. The memories that they name need not exist yet."""
    text, found = _text_of(chunks), list[Question]()
    try:
        for place, row in _json_rows(text) if text.lstrip()[:1] in ("[", "{", "") else _csv_rows(text):
            if len(found) == _MOST_ROWS:
                raise TooLarge(f"The file has more than {_MOST_ROWS:,} rows. Split it.")
            try:
                found.append(questions.build(base, _request(row)))
            except Invalid as invalid:
                raise Invalid.field("file", f"In {place}, {invalid.detail}") from None
    except csv.Error as error:
        raise Unreadable(f"The file is not valid CSV ({error}). Check its quotes.") from None
    if not found:
        raise Unreadable(f"The file has no questions. {_NO_HEADER}")
    return found


def import_file(base: MemoryBase, chunks: Iterable[bytes]) -> Imported:
    results = questions.save_all(base, read(base, chunks))
    new = {saved.question.id for saved in results if saved.created}
    extended = {saved.question.id for saved in results if saved.changed} - new
    duplicates = sum(not saved.changed for saved in results)
    return {"imported": len(new), "extended": len(extended), "duplicates": duplicates}
