"""Walks through JSON of any length, holding one value at a time.

It is built on the standard library's decoder. ijson's turns a lone surrogate into `?` without a word, and
gives up on the whole file at one large number.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers.reading import Unreadable
from memorybase.transfer.readers.source import ROW

# Editors leave raw tabs and line breaks in strings.
DECODER = json.JSONDecoder(strict=False)
TOO_BIG = object()

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_WHOLE_CHARACTERS = re.compile(
    r'(?>[^"\\]++|\\[^u]|\\ud[89ab]..(?:\\ud[c-f]..|(?=.{6}))|\\u(?!d[89ab])....)*+',
    re.DOTALL | re.IGNORECASE,
)
# An error or a number this near the end of what was read may only be incomplete.
_LONGEST_TOKEN = len(r"\ud83d\udc15") + 1
_DEEPEST = 32


def cause_of(error: json.JSONDecodeError) -> str:
    """The slips of people who write JSON by hand, or print it from Python, get their own words."""
    found = error.doc[error.pos : error.pos + 1]
    if found in ("]", "}") and error.doc[max(0, error.pos - 200) : error.pos].rstrip().endswith(","):
        return f"a comma comes before '{found}'"
    # Python 3.13 points at the comma itself.
    if "trailing comma" in error.msg:
        return "a comma comes before ']'" if "array" in error.msg else "a comma comes before '}'"
    if found in ("'", "“", "”"):
        return f'text is quoted with {found} instead of "'
    return "there is a comment" if found == "/" else error.msg.lower().removesuffix(" at")


class Cursor:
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

    def fault(self, cause: str, at: int | None = None) -> Unreadable:
        line = self._lines_passed + self._text.count("\n", 0, self._at if at is None else at) + 1
        return Unreadable(
            f"The file is cut off or is not valid JSON: {cause} on line {line}. Nothing was imported."
        )

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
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

    def value(self, most: int = ROW) -> Any:
        """The next value. If it is longer than `most`, `TOO_BIG`, and the cursor stays before it."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                at_end = len(self._text) - error.pos <= _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if at_end and len(self._text) - self._at > most:
                    return TOO_BIG
                if not at_end or not self._read_more():
                    raise self.fault(cause_of(error), error.pos) from None
            except (RecursionError, ValueError):
                raise self.fault("a value is nested too deeply, or a number is too long,") from None
            else:
                if end - self._at > most and isinstance(value, str | list | dict):
                    return TOO_BIG
                if len(self._text) - end > len("e+") or not self._read_more():
                    self._at = end
                    return value

    def children(self) -> Iterator[str | int]:
        """Enters an array or object. After each index or name, the caller must read or skip its value."""
        closer = "]" if self.peek() == "[" else "}"
        self._at += 1
        if self._take(closer):
            return
        index = 0
        while True:
            yield index if closer == "]" else self._name()
            index += 1
            if not self._take(","):
                break
            if self.peek() == closer:
                raise self.fault(f"a comma comes before '{closer}'")
        if not self._take(closer):
            raise self.fault(f"expecting ',' or '{closer}'")

    def _name(self) -> str:
        if self.peek() != '"' or not isinstance(name := self.value(), str) or not self._take(":"):
            raise self.fault("expecting a name in double quotes and a colon")
        return name

    def string(self) -> Iterator[str]:
        """A string of any length, in pieces."""
        self._take('"')
        while True:
            whole = _WHOLE_CHARACTERS.match(self._text, self._at)
            piece = whole[0] if whole else ""
            try:
                yield DECODER.decode(f'"{piece}"')
            except json.JSONDecodeError:
                raise self.fault("a string has an invalid escape") from None
            self._at += len(piece)
            if self._text.startswith('"', self._at):
                self._at += 1
                return
            if not self._read_more():
                raise self.fault("a string does not end")

    def skip(self, depth: int = 0) -> None:
        if depth > _DEEPEST:
            raise self.fault("a value is nested too deeply")
        if self.value(ROW // 8) is not TOO_BIG:
            return
        is_string = self.peek() == '"'
        for _ in self.string() if is_string else self.children():
            if not is_string:
                self.skip(depth + 1)
