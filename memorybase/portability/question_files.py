"""Imports test questions from JSON, JSON Lines or CSV. A file is taken whole, or not at all."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

from typing_extensions import TypedDict

from memorybase.core import limits
from memorybase.core.errors import Invalid, TooLarge
from memorybase.core.inputs import parse
from memorybase.core.messages import Message, joined
from memorybase.insight import questions
from memorybase.insight.models import Question
from memorybase.memories.models import MemoryBase
from memorybase.portability.readers.base import UnreadableFile, row_position
from memorybase.portability.readers.csv_files import SEPARATORS
from memorybase.portability.readers.fields import as_list
from memorybase.portability.readers.source import TextSource

# Each row with its position in the file.
_PlacedRows = Iterator[tuple[str, object]]

# What files call each field: in lower case, without spaces, dashes or a number at the end.
_SPELLINGS = {
    "query": "query queries question questions 问题 查询",
    "expected": "expected answer answers expectedanswer expectedanswers expectedtext groundtruth 答案 预期",
    "memory_ids": "memoryid memoryids",
    "user_id": "user userid 用户",
    "agent_id": "agent agentid 智能体",
    "all_users": "allusers",
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
# What the API adds to a question, so that its list can be imported elsewhere.
_IGNORED = {"id", "created_at", "sensitivity"}
_STATED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_JSON = re.compile(r'\s*+(?:\Z|\{|\[\s*+[\[\]{"])')
_TITLE_ROWS = 10
_MAX_ROWS = limits.QUESTIONS * 4
_NO_HEADER = Message("Give JSON, JSON Lines, or CSV whose first row names the columns: query and expected.")


class Imported(TypedDict):
    imported: int
    extended: int
    duplicates: int
    ignored: list[str]
    encoding: str


def _field_of(given: str) -> str | None:
    return _NAMES.get(re.sub(r"[\s_-]+", "", given.lower()).rstrip("0123456789"))


def _json_rows(text: str) -> _PlacedRows:
    decoder, values, at = json.JSONDecoder(), list[Any](), 0
    while found := re.compile(r"\S").search(text, at):
        try:
            value, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise UnreadableFile(Message("The file is not valid JSON: {error}.", error=error)) from None
        if isinstance(value, dict):
            value = value.get("questions", value.get("results", value))
        values += as_list(value)
        if len(values) > _MAX_ROWS:
            break
    for number, value in enumerate(values, start=1):
        yield Message("question {number}", number=number), value


def _find_header(text: str, separator: str) -> int | None:
    """Returns the number of the row that names the columns, if this separator gives one."""
    rows = csv.reader(io.StringIO(text[: limits.MIB], newline=""), delimiter=separator, skipinitialspace=True)
    numbered = zip(range(1, _TITLE_ROWS), rows, strict=False)
    return next((number for number, cells in numbered if "query" in map(_field_of, cells)), None)


def _csv_rows(text: str) -> _PlacedRows:
    stated = _STATED_SEPARATOR.match(text)
    tried = stated[1] if stated and stated[1] in SEPARATORS else SEPARATORS
    found = [(separator, top) for separator in tried if (top := _find_header(text, separator))]
    if not found:
        raise UnreadableFile(joined([Message("The file has no column of queries."), _NO_HEADER]))
    (separator, top), names = found[0], list[str]()
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    for number, cells in enumerate(rows, start=1):
        if number == top:
            names = cells
        elif number > top and cells != names and "".join(cells).strip(" -:"):
            if "".join(cells[len(names) :]).strip():
                detail = Message(
                    "Row {number} has more cells than the header. Put its texts in quotes.", number=number
                )
                raise UnreadableFile(detail)
            yield row_position(number), tuple(zip(names, map(str.strip, cells), strict=False))


def _parse_question(row: object, ignored: set[str]) -> questions.QuestionRequest:
    """Validates a row: an object, or a tuple of named cells of which several may be `expected`.

    The names that are no field of a question are added to `ignored`.
    """
    if not isinstance(row, dict | tuple):
        return parse(questions.QuestionRequest, row)
    fields: dict[str, Any] = {}
    for given, value in row.items() if isinstance(row, dict) else row:
        values = [each for each in as_list(value) if each not in (None, "")]
        values = [str(each) if type(each) in (int, float) else each for each in values]
        if (name := _field_of(given)) is None:
            ignored.update([given.strip()[: limits.LABEL]] if values and given not in _IGNORED else [])
        elif name == "memory_ids":
            fields.setdefault(name, []).extend(re.findall(r"[\w-]+", " ".join(map(str, values))))
        elif name == "expected":
            fields.setdefault(name, []).extend(values)
        elif values:
            fields[name] = value if isinstance(value, list) else values[0]
    return parse(questions.QuestionRequest, fields, from_text=True)


def read_questions(
    base: MemoryBase, chunks: Iterable[bytes], encoding: str | None = None
) -> tuple[list[Question], list[str], str]:
    """Returns a file's unsaved questions, the columns that it ignored, and the encoding.

    The memories that the questions name need not exist yet.
    """
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limits.BODY_BYTES:
            limit = limits.BODY_BYTES // limits.MIB
            raise TooLarge(Message("A file of questions must be at most {limit} MiB.", limit=limit))
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        detail = Message("The file is a workbook or an archive. Save the questions as CSV or JSON.")
        raise UnreadableFile(detail)
    source = TextSource.of(lambda: nullcontext(io.BytesIO(data)), encoding)

    text, found, ignored = "".join(source.chunks()), list[Question](), set[str]()
    try:
        for place, row in _json_rows(text) if _JSON.match(text) else _csv_rows(text):
            if len(found) == _MAX_ROWS:
                raise TooLarge(Message("The file has more than {limit:,} rows. Split it.", limit=_MAX_ROWS))
            try:
                found.append(questions.build_question(base, _parse_question(row, ignored)))
            except Invalid as invalid:
                detail = Message("In {position}, {cause}", position=place, cause=invalid.detail)
                raise Invalid.field("file", detail) from None
    except csv.Error as error:
        detail = Message("The file is not valid CSV ({error}). Check its quotes.", error=error)
        raise UnreadableFile(detail) from None
    if not found:
        raise UnreadableFile(joined([Message("The file has no questions."), _NO_HEADER]))
    return found, sorted(ignored)[:20], source.encoding


def import_questions(base: MemoryBase, chunks: Iterable[bytes], encoding: str | None = None) -> Imported:
    """Saves a file's questions. One that the base has already gains the answers that it lacked."""
    found, ignored, encoding = read_questions(base, chunks, encoding)
    results = questions.save_questions(base, found)
    new = {saved.question.id for saved in results if saved.created}
    extended = {saved.question.id for saved in results if saved.changed} - new
    return {
        "imported": len(new),
        "extended": len(extended),
        "duplicates": sum(not saved.changed for saved in results),
        "ignored": ignored,
        "encoding": encoding,
    }
