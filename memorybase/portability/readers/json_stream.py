"""Reads JSON and JSON Lines of any length, holding one value at a time.

`open_json` gives a `JsonDocument`: a small outline by which to recognise the file, and a way to stream the
values at a path. It is built on the standard library's decoder. ijson's turns a lone surrogate into `?`
without a word, and gives up on the whole file at one large number.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers.base import UnreadableFile, cut_off_error, unrecognised_error
from memorybase.portability.readers.source import MAX_ROW, TOO_LONG, TextSource

# Editors leave raw tabs and line breaks in strings.
JSON_DECODER = json.JSONDecoder(strict=False)
_TOO_BIG = object()

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_WHOLE_CHARACTERS = re.compile(
    r'(?>[^"\\]++|\\[^u]|\\ud[89ab]..(?:\\ud[c-f]..|(?=.{6}))|\\u(?!d[89ab])....)*+',
    re.DOTALL | re.IGNORECASE,
)
# An error or a number this near the end of what was read may only be incomplete.
_LONGEST_TOKEN = len(r"\ud83d\udc15") + 1
_MAX_DEPTH = 32


def _explain_json_error(error: json.JSONDecodeError) -> str:
    """Words a syntax error, with our own words for the slips of people who write JSON by hand."""
    found = error.doc[error.pos : error.pos + 1]
    if found in ("]", "}") and error.doc[max(0, error.pos - 200) : error.pos].rstrip().endswith(","):
        return _trailing_comma(found)
    # Python 3.13 points at the comma itself.
    if "trailing comma" in error.msg:
        return _trailing_comma("]" if "array" in error.msg else "}")
    if found in ("'", "“", "”"):
        return Message('text is quoted with {quote} instead of "', quote=found)
    return Message("there is a comment") if found == "/" else error.msg.lower().removesuffix(" at")


def _trailing_comma(closer: str) -> str:
    return Message("a comma comes before '{closer}'", closer=closer)


class JsonCursor:
    """A position in a stream of JSON text, which moves only forward and keeps only the text ahead."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text, self._at, self._lines_passed, self._passed = "", 0, 0, 0

    @property
    def offset(self) -> int:
        return self._passed + self._at

    def _read_more(self) -> bool:
        # Doubling keeps the repeated attempts at a long value linear in its length.
        parts, wanted = [self._text[self._at :]], max(1, len(self._text) - self._at)
        while wanted > 0 and (chunk := next(self._chunks, None)) is not None:
            parts.append(chunk)
            wanted -= len(chunk)
        if not any(parts[1:]):
            return False
        self._lines_passed += self._text.count("\n", 0, self._at)
        self._text, self._at, self._passed = "".join(parts), 0, self.offset
        return True

    def error(self, cause: str, at: int | None = None) -> UnreadableFile:
        """Returns the error that refuses the file, with the line of the cursor or of index `at`."""
        line = self._lines_passed + self._text.count("\n", 0, self._at if at is None else at) + 1
        detail = Message(
            "The file is cut off or is not valid JSON: {cause} on line {line}. Nothing was imported.",
            cause=cause,
            line=line,
        )
        return UnreadableFile(detail)

    def peek(self) -> str:
        """Returns the next character that is not white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _take(self, expected: str) -> bool:
        matches = self.peek() == expected
        self._at += matches
        return matches

    def value(self, max_length: int = MAX_ROW) -> Any:
        """Reads the next value. If that is longer than `max_length`, it returns `_TOO_BIG` and stays."""
        self.peek()
        while True:
            try:
                value, end = JSON_DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                at_end = len(self._text) - error.pos <= _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if at_end and len(self._text) - self._at > max_length:
                    return _TOO_BIG
                if not at_end or not self._read_more():
                    raise self.error(_explain_json_error(error), error.pos) from None
            except (RecursionError, ValueError):
                raise self.error(Message("a value is nested too deeply, or a number is too long,")) from None
            else:
                if end - self._at > max_length and isinstance(value, str | list | dict):
                    return _TOO_BIG
                # A number at the very end of the text may go on in the next chunk.
                if len(self._text) - end > len("e+") or not self._read_more():
                    self._at = end
                    return value

    def children(self) -> Iterator[str | int]:
        """Enters an array or object, and yields each index or name. The caller reads or skips its value."""
        closer = "]" if self.peek() == "[" else "}"
        self._at += 1
        if self._take(closer):
            return
        for index in count():
            yield index if closer == "]" else self._name()
            if not self._take(","):
                break
            if self.peek() == closer:
                raise self.error(_trailing_comma(closer))
        if not self._take(closer):
            raise self.error(Message("expecting ',' or '{closer}'", closer=closer))

    def _name(self) -> str:
        if self.peek() != '"' or not isinstance(name := self.value(), str) or not self._take(":"):
            raise self.error(Message("expecting a name in double quotes and a colon"))
        return name

    def string(self) -> Iterator[str]:
        """Reads a string of any length, in pieces."""
        self._take('"')
        while True:
            whole = _WHOLE_CHARACTERS.match(self._text, self._at)
            piece = whole[0] if whole else ""
            try:
                yield JSON_DECODER.decode(f'"{piece}"')
            except json.JSONDecodeError:
                raise self.error(Message("a string has an invalid escape")) from None
            self._at += len(piece)
            if self._text.startswith('"', self._at):
                self._at += 1
                return
            if not self._read_more():
                raise self.error(Message("a string does not end"))

    def skip(self, depth: int = 0) -> None:
        """Passes over the next value, however long it is."""
        if depth > _MAX_DEPTH:
            raise self.error(Message("a value is nested too deeply"))
        if self.value(MAX_ROW // 8) is not _TOO_BIG:
            return
        is_string = self.peek() == '"'
        for _ in self.string() if is_string else self.children():
            if not is_string:
                self.skip(depth + 1)


# Names and indexes that lead to a value. In a query, `...` stands for each of them.
JsonPath = tuple[Any, ...]
_Match = tuple[JsonPath, Any]

_OUTLINE_ITEMS, _OUTLINE_MEMBERS, _OUTLINE_LEVELS = 20, 200, 4
# Text may start with a bracket too: "[2026-03-01] - Likes tea", "[[Wiki link]]".
_JSON = re.compile(r"""\s*(\{|\[\s*([{"'\]]|\[(?![^\W\d])|\Z|(-?[\d.]+|true|false|null)\s*(,|\]\s*\Z)))""")
_COMMENTED = re.compile(r"\s*+(?>(?://[^\n]*+|/\*.*?\*/)\s*+)++[\[{]", re.DOTALL)
_ENCODED_TWICE = re.compile(r'\s*"(?>\s|\\[nrt])*+[\[{](?>\s|\\[nrt]|[\[{])*+\\"')


@dataclass
class BrokenValue:
    """Stands in for a value that cannot be read. `text` is its line, if it had one."""

    cause: str
    text: str | None = None


def _descend(value: Any, query: JsonPath, path: JsonPath) -> Iterator[_Match]:
    """Yields the matches of a query in a value that is in memory."""
    if not query or isinstance(value, BrokenValue):
        yield path, value
    elif isinstance(value, dict | list):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            if query[0] is ... or query[0] == name:
                yield from _descend(child, query[1:], (*path, name))


def _read_value(cursor: JsonCursor) -> Any:
    if (value := cursor.value()) is not _TOO_BIG:
        return value
    cursor.skip()
    return BrokenValue(TOO_LONG)


def _walk(cursor: JsonCursor, query: JsonPath, path: JsonPath) -> Iterator[_Match]:
    """Yields the matches of a query in the cursor's next value, which may be too long to hold."""
    if not query:
        yield path, _read_value(cursor)
    elif cursor.peek() not in ("[", "{"):
        cursor.skip()
    else:
        rest = query[1:]
        for name in cursor.children():
            if query[0] is not ... and query[0] != name:
                cursor.skip()
            elif not rest:
                yield (*path, name), _read_value(cursor)
            elif (value := cursor.value(MAX_ROW // 8)) is not _TOO_BIG:
                yield from _descend(value, rest, (*path, name))
            else:
                yield from _walk(cursor, rest, (*path, name))


class _Outliner:
    """Builds a document's outline: small values whole, and the start of large ones, up to one row's size."""

    def __init__(self, cursor: JsonCursor) -> None:
        self._cursor, self._room = cursor, MAX_ROW

    def outline(self, level: int = 0) -> Any:
        cursor, start = self._cursor, self._cursor.offset
        if (value := cursor.value(MAX_ROW // 32 if self._room > 0 else 256)) is not _TOO_BIG:
            self._room -= cursor.offset - start
            return value
        opener = cursor.peek()
        if opener == '"' or level == _OUTLINE_LEVELS or (level and self._room <= 0):
            cursor.skip()
            return {'"': "…", "[": [], "{": {}}.get(opener)
        kept: dict[Any, Any] = {}
        for name in cursor.children():
            if len(kept) < (_OUTLINE_ITEMS if opener == "[" else _OUTLINE_MEMBERS):
                kept[name] = self.outline(level + 1)
            elif level == 0 and opener == "[":
                break
            else:
                cursor.skip()
        return list(kept.values()) if opener == "[" else kept


@dataclass
class JsonDocument:
    """A JSON or JSON Lines file.

    `outline` is the start of it, shortened. `find` yields the path and the value of each match of a query. It
    reads the file to its end, so it raises if the file is cut off. JSON Lines count as one array.
    """

    outline: Any
    find: Callable[[JsonPath], Iterator[_Match]]
    is_lines: bool = False

    @property
    def top(self) -> dict[str, Any]:
        """The outline if the document is one object, and else an empty one."""
        return self.outline if isinstance(self.outline, dict) else {}

    @property
    def samples(self) -> list[Any]:
        """The first of its top rows."""
        return self.outline[:_OUTLINE_ITEMS] if isinstance(self.outline, list) else [self.outline]


def parse_json_line(line: str) -> Any:
    """Returns the line's value, or a `BrokenValue`."""
    if len(line) > MAX_ROW:
        return BrokenValue(TOO_LONG)
    try:
        return JSON_DECODER.decode(line)
    except json.JSONDecodeError as error:
        cause = Message("{cause} at column {column}", cause=_explain_json_error(error), column=error.pos + 1)
    except (RecursionError, ValueError):
        cause = Message("a value is nested too deeply, or a number is too long")
    return BrokenValue(Message("It is not valid JSON: {cause}.", cause=cause), line.strip())


def open_json_lines(source: TextSource) -> JsonDocument:
    def find(query: JsonPath) -> Iterator[_Match]:
        for index, line in enumerate(source.lines()):
            if line.isspace() or not line:
                continue
            # Files that were joined keep their byte order marks.
            value = parse_json_line(line.lstrip("\ufeff"))
            is_unended = line[-1] not in "\r\n"
            if is_unended and isinstance(value, BrokenValue) and value.text and _is_cut_off(value.text):
                raise cut_off_error(Message("line {number} ends in the middle of its JSON", number=index + 1))
            yield from _descend(value, query[1:], (index,))

    return JsonDocument([parse_json_line(line) for line in _first_lines(source)], find, is_lines=True)


def _first_lines(source: TextSource) -> list[str]:
    lines: list[str] = []
    for line in islice(filter(str.strip, source.lines()), _OUTLINE_ITEMS):
        lines.append(line.rstrip())
        if sum(map(len, lines)) > MAX_ROW:
            break
    return lines


def _is_cut_off(text: str) -> bool:
    """Whether a line is the start of valid JSON, as opposed to JSON with a mistake."""
    try:
        JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        ends_early = error.msg.startswith("Unterm") or error.pos >= len(text) or text[-1] != "}"
        return text[0] in '{["' and ends_early
    except (RecursionError, ValueError):
        pass
    return False


def is_json_lines(source: TextSource, opener: str) -> bool:
    """Whether the file has a value on each line, and these begin with `opener`."""
    if not source.head.lstrip().startswith(opener):
        return False
    lines = _first_lines(source)
    whole = [line.startswith(opener) and not isinstance(parse_json_line(line), BrokenValue) for line in lines]
    if opener == '"':
        return len(lines) > 1 and all(whole[:-1]) and lines[-1].startswith('"')
    return len(lines) > 1 and (whole[0] or (lines[0][-1] not in "[{" and 2 * sum(whole) >= len(lines)))


def _json_document(chunks: Callable[[], Iterator[str]]) -> JsonDocument:
    def find(query: JsonPath) -> Iterator[_Match]:
        cursor = JsonCursor(chunks())
        yield from _walk(cursor, query, ())
        if cursor.peek():
            raise cursor.error(Message("more text follows the end"))

    def find_in_series(query: JsonPath) -> Iterator[_Match]:
        cursor, index = JsonCursor(chunks()), 0
        while cursor.peek():
            yield from _walk(cursor, query[1:], (index,))
            index += 1

    cursor = JsonCursor(chunks())
    outline = _Outliner(cursor).outline()
    # Objects one after another, as jq prints them.
    if isinstance(outline, dict) and cursor.peek() == "{":
        return JsonDocument([outline], find_in_series)
    return JsonDocument(outline, find)


def _inner_text(source: TextSource) -> Iterator[str]:
    """Yields the text of a file that is one JSON string, as when JSON was encoded twice."""
    cursor = JsonCursor(source.chunks())
    yield from cursor.string()
    if cursor.peek():
        raise cursor.error(Message("more text follows the end"))


def open_json(source: TextSource) -> JsonDocument | None:
    """Opens JSON, or JSON Lines of objects. Returns None if the text is neither."""
    if _ENCODED_TWICE.match(source.head):
        return _json_document(lambda: _inner_text(source))
    if _COMMENTED.match(source.head):
        detail = Message("The file is not valid JSON: it starts with a comment. Remove its comments.")
        raise UnreadableFile(detail)
    if not _JSON.match(source.head):
        return None
    return open_json_lines(source) if is_json_lines(source, "{") else _json_document(source.chunks)


def _open_part(source: TextSource) -> JsonDocument:
    # A copy, since a source keeps its head, and there may be hundreds of them.
    if document := open_json(replace(source)):
        return document
    raise unrecognised_error(Message("A part of the archive is empty or is not JSON. Download it again."))


def join_json_parts(sources: list[TextSource]) -> JsonDocument:
    """Opens the parts of a split export as one array."""

    def find(query: JsonPath) -> Iterator[_Match]:
        passed = 0
        for part in map(_open_part, sources):
            is_array, last = isinstance(part.outline, list), 0
            for path, value in part.find(query if is_array else query[1:]):
                last = path[0] if is_array else 0
                yield (passed + last, *path[is_array:]), value
            passed += last + 1

    return JsonDocument(next((part.samples for part in map(_open_part, sources) if part.samples), []), find)
