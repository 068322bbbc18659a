"""Reads test questions from JSON, JSON Lines or CSV. A file is taken whole, or not at all."""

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
from memorybase.core.messages import Message
from memorybase.insight import questions
from memorybase.insight.models import Question
from memorybase.memories.models import MemoryBase
from memorybase.portability.readers.base import UnreadableFile
from memorybase.portability.readers.source import TextSource

Placed = Iterator[tuple[str, object]]

# In small letters, without spaces, dashes or a number at the end.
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
_SEPARATORS = ",;\t|"
_STATED = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_JSON = re.compile(r'\s*+(?:\Z|\{|\[\s*+[\[\]{"])')
_TITLE_ROWS = 10
_MOST_NAMED = 20
_MOST_ROWS = limits.QUESTIONS * 4
_NO_HEADER = Message("Give JSON, JSON Lines, or CSV whose first row names the columns: query and expected.")


class Imported(TypedDict):
    imported: int
    extended: int
    duplicates: int
    ignored: list[str]
    encoding: str


def _source_of(chunks: Iterable[bytes], encoding: str | None) -> TextSource:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limits.BODY_BYTES:
            raise TooLarge(
                Message(
                    "A file of questions must be at most {body_bytes} MiB.",
                    body_bytes=limits.BODY_BYTES // limits.MIB,
                )
            )
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise UnreadableFile(
            Message("The file is a workbook or an archive. Save the questions as CSV or JSON.")
        )
    return TextSource.of(lambda: nullcontext(io.BytesIO(data)), encoding)


def _name(given: str) -> str | None:
    return _NAMES.get(re.sub(r"[\s_-]+", "", given.lower()).rstrip("0123456789"))


def _json_rows(text: str) -> Placed:
    decoder, values, at = json.JSONDecoder(), list[Any](), 0
    while found := re.compile(r"\S").search(text, at):
        try:
            value, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise UnreadableFile(Message("The file is not valid JSON: {error}.", error=error)) from None
        if isinstance(value, dict):
            value = value.get("questions", value.get("results", value))
        values += value if isinstance(value, list) else [value]
        if len(values) > _MOST_ROWS:
            break
    return (
        (Message("question {number}", number=number), value) for number, value in enumerate(values, start=1)
    )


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
        raise UnreadableFile(Message("The file has no column of queries. {no_header}", no_header=_NO_HEADER))
    (separator, top), names = found[0], list[str]()
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    for number, cells in enumerate(rows, start=1):
        if number == top:
            names = cells
        elif number > top and cells != names and "".join(cells).strip(" -:"):
            if "".join(cells[len(names) :]).strip():
                raise UnreadableFile(
                    Message(
                        "Row {number} has more cells than the header. Put its texts in quotes.", number=number
                    )
                )
            yield (
                Message("row {number}", number=number),
                tuple(zip(names, map(str.strip, cells), strict=False)),
            )


def _request(row: object, ignored: set[str]) -> questions.QuestionRequest:
    """`row` is an object, or a tuple of named cells, several of which may be `expected`."""
    if not isinstance(row, dict | tuple):
        return parse(questions.QuestionRequest, row)
    fields: dict[str, Any] = {}
    for given, value in row.items() if isinstance(row, dict) else row:
        values = [each for each in (value if isinstance(value, list) else [value]) if each not in (None, "")]
        values = [str(each) if type(each) in (int, float) else each for each in values]
        if (name := _name(given)) is None:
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
    """Unsaved questions, whose memories need not exist yet, the columns passed over, and the encoding."""
    source = _source_of(chunks, encoding)
    text, found, ignored = "".join(source.chunks()), list[Question](), set[str]()
    try:
        for place, row in _json_rows(text) if _JSON.match(text) else _csv_rows(text):
            if len(found) == _MOST_ROWS:
                raise TooLarge(
                    Message("The file has more than {most_rows:,} rows. Split it.", most_rows=_MOST_ROWS)
                )
            try:
                found.append(questions.build_question(base, _request(row, ignored)))
            except Invalid as invalid:
                raise Invalid.field("file", f"In {place}, {invalid.detail}") from None
    except csv.Error as error:
        raise UnreadableFile(
            Message("The file is not valid CSV ({error}). Check its quotes.", error=error)
        ) from None
    if not found:
        raise UnreadableFile(Message("The file has no questions. {no_header}", no_header=_NO_HEADER))
    return found, sorted(ignored)[:_MOST_NAMED], source.encoding


def import_questions(base: MemoryBase, chunks: Iterable[bytes], encoding: str | None = None) -> Imported:
    found, ignored, encoding = read_questions(base, chunks, encoding)
    results = questions.save_questions(base, found)
    new = {saved.question.id for saved in results if saved.created}
    extended = {saved.question.id for saved in results if saved.changed} - new
    duplicates = sum(not saved.changed for saved in results)
    return {
        "imported": len(new),
        "extended": len(extended),
        "duplicates": duplicates,
        "ignored": ignored,
        "encoding": encoding,
    }
