"""A JSON or JSON Lines file: a small outline to recognise it by, and its values as streams."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from memorybase.transfer.readers.cursor import DECODER, TOO_BIG, Cursor, cause_of
from memorybase.transfer.readers.reading import Unreadable, cut_off, unrecognised
from memorybase.transfer.readers.source import ROW, TOO_LONG, Source

# Names and indexes that lead to a value. In a query, `...` stands for each of them.
Trail = tuple[Any, ...]
Found = tuple[Trail, Any]

_SAMPLES, _MEMBERS, _LEVELS = 20, 200, 4
# Text may start with a bracket too: "[2026-03-01] - Likes tea", "[[Wiki link]]".
_JSON = re.compile(r"""\s*(\{|\[\s*([{"'\]]|\[(?![^\W\d])|\Z|(-?[\d.]+|true|false|null)\s*(,|\]\s*\Z)))""")
_COMMENTED = re.compile(r"\s*+(?>(?://[^\n]*+|/\*.*?\*/)\s*+)++[\[{]", re.DOTALL)
_ENCODED_TWICE = re.compile(r'\s*"(?>\s|\\[nrt])*+[\[{](?>\s|\\[nrt]|[\[{])*+\\"')


@dataclass
class Broken:
    """In place of a value that cannot be read."""

    cause: str
    text: str | None = None


def _descend(value: Any, query: Trail, trail: Trail) -> Iterator[Found]:
    if not query or isinstance(value, Broken):
        yield trail, value
    elif isinstance(value, dict | list):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            if query[0] is ... or query[0] == name:
                yield from _descend(child, query[1:], (*trail, name))


def _whole(cursor: Cursor) -> Any:
    if (value := cursor.value()) is not TOO_BIG:
        return value
    cursor.skip()
    return Broken(TOO_LONG)


def _walk(cursor: Cursor, query: Trail, trail: Trail) -> Iterator[Found]:
    if not query:
        yield trail, _whole(cursor)
    elif cursor.peek() not in ("[", "{"):
        cursor.skip()
    else:
        rest = query[1:]
        for name in cursor.children():
            if query[0] is not ... and query[0] != name:
                cursor.skip()
            elif not rest:
                yield (*trail, name), _whole(cursor)
            elif (value := cursor.value(ROW // 8)) is not TOO_BIG:
                yield from _descend(value, rest, (*trail, name))
            else:
                yield from _walk(cursor, rest, (*trail, name))


class _Outliner:
    """Keeps small values whole, and the start of large ones, until it holds about one row's worth."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._room = cursor, ROW

    def outline(self, level: int = 0) -> Any:
        cursor, start = self._cursor, self._cursor.offset
        if (value := cursor.value(ROW // 32 if self._room > 0 else 256)) is not TOO_BIG:
            self._room -= cursor.offset - start
            return value
        opener = cursor.peek()
        if opener == '"' or level == _LEVELS or (level and self._room <= 0):
            cursor.skip()
            return {'"': "…", "[": [], "{": {}}.get(opener)
        kept: dict[Any, Any] = {}
        for name in cursor.children():
            if len(kept) < (_SAMPLES if opener == "[" else _MEMBERS):
                kept[name] = self.outline(level + 1)
            elif level == 0 and opener == "[":
                break
            else:
                cursor.skip()
        return list(kept.values()) if opener == "[" else kept


@dataclass
class Document:
    """`find` reads the file to its end, so it raises if the file is cut off. `unit` names its top rows."""

    outline: Any
    find: Callable[[Trail], Iterator[Found]]
    unit: str = "row"

    @property
    def top(self) -> dict[str, Any]:
        return self.outline if isinstance(self.outline, dict) else {}

    @property
    def samples(self) -> list[Any]:
        return self.outline[:_SAMPLES] if isinstance(self.outline, list) else [self.outline]


def parse_line(line: str) -> Any:
    if len(line) > ROW:
        return Broken(TOO_LONG)
    try:
        return DECODER.decode(line)
    except json.JSONDecodeError as error:
        cause = f"{cause_of(error)} at column {error.pos + 1}"
    except (RecursionError, ValueError):
        cause = "a value is nested too deeply, or a number is too long"
    return Broken(f"It is not valid JSON: {cause}.", line.strip())


def _json_lines(source: Source) -> Document:
    def find(query: Trail) -> Iterator[Found]:
        for index, line in enumerate(source.lines()):
            if line.isspace() or not line:
                continue
            # Files that were joined keep their marks.
            value = parse_line(line.lstrip("\ufeff"))
            if (
                isinstance(value, Broken)
                and value.text
                and line[-1] not in "\r\n"
                and _stops_short(value.text)
            ):
                raise cut_off(f"line {index + 1} ends in the middle of its JSON")
            yield from _descend(value, query[1:], (index,))

    return Document([parse_line(line) for line in _first_lines(source)], find, unit="line")


def _first_lines(source: Source) -> list[str]:
    lines: list[str] = []
    for line in islice(filter(str.strip, source.lines()), _SAMPLES):
        lines.append(line.rstrip())
        if sum(map(len, lines)) > ROW:
            break
    return lines


def _stops_short(text: str) -> bool:
    try:
        DECODER.decode(text)
    except json.JSONDecodeError as error:
        return text[0] in '{["' and (
            error.msg.startswith("Unterm") or error.pos >= len(text) or text[-1] != "}"
        )
    except (RecursionError, ValueError):
        pass
    return False


def _has_a_value_a_line(source: Source, opener: str) -> bool:
    if not source.head.lstrip().startswith(opener):
        return False
    lines = _first_lines(source)
    whole = [line.startswith(opener) and not isinstance(parse_line(line), Broken) for line in lines]
    if opener == '"':
        return len(lines) > 1 and all(whole[:-1]) and lines[-1].startswith('"')
    return len(lines) > 1 and (whole[0] or (lines[0][-1] not in "[{" and 2 * sum(whole) >= len(lines)))


def _json(chunks: Callable[[], Iterator[str]]) -> Document:
    def find(query: Trail) -> Iterator[Found]:
        cursor = Cursor(chunks())
        yield from _walk(cursor, query, ())
        if cursor.peek():
            raise cursor.fault("more text follows the end")

    def find_in_series(query: Trail) -> Iterator[Found]:
        cursor, index = Cursor(chunks()), 0
        while cursor.peek():
            yield from _walk(cursor, query[1:], (index,))
            index += 1

    cursor = Cursor(chunks())
    outline = _Outliner(cursor).outline()
    # Objects one after another, as jq prints them.
    if isinstance(outline, dict) and cursor.peek() == "{":
        return Document([outline], find_in_series)
    return Document(outline, find)


def _inner_text(source: Source) -> Iterator[str]:
    cursor = Cursor(source.chunks())
    yield from cursor.string()
    if cursor.peek():
        raise cursor.fault("more text follows the end")


def strings_of(source: Source) -> Document | None:
    """JSON Lines of strings. Ask only once the file is known to be no table of quoted cells."""
    return _json_lines(source) if _has_a_value_a_line(source, '"') else None


def document_of(source: Source) -> Document | None:
    if _ENCODED_TWICE.match(source.head):
        return _json(lambda: _inner_text(source))
    if _COMMENTED.match(source.head):
        raise Unreadable("The file is not valid JSON: it starts with a comment. Remove its comments.")
    if not _JSON.match(source.head):
        return None
    return _json_lines(source) if _has_a_value_a_line(source, "{") else _json(source.chunks)


def _part(source: Source) -> Document:
    # A copy, since a source keeps its head, and there may be hundreds of them.
    if document := document_of(replace(source)):
        return document
    raise unrecognised("A part of the archive is empty or is not JSON. Download it again.")


def joined(sources: list[Source]) -> Document:
    """The parts of a split export, as one array."""

    def find(query: Trail) -> Iterator[Found]:
        passed = 0
        for part in map(_part, sources):
            is_array, last = isinstance(part.outline, list), 0
            for trail, value in part.find(query if is_array else query[1:]):
                last = trail[0] if is_array else 0
                yield (passed + last, *trail[is_array:]), value
            passed += last + 1

    return Document(next((part.samples for part in map(_part, sources) if part.samples), []), find)
