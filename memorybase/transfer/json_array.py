"""Reads the items of a JSON array one at a time, however long the file.

It is built on the standard library's decoder. ijson's turns a lone surrogate into `?` without a word, and
gives up on the whole file at one large number.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from memorybase import limits
from memorybase.errors import Problem

_READ = 256 * limits.KIB
_MOST_PER_ITEM = 2 * limits.BODY_BYTES
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# Editors leave raw tabs and line breaks in strings.
_DECODER = json.JSONDecoder(strict=False)


class Unreadable(Problem):
    code = "unreadable_file"


class _Scanner:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text, self._at, self._lines_passed = "", 0, 0

    def _read_more(self) -> bool:
        # Doubling keeps the repeated attempts at a long item linear in its length.
        more = self._file.read(max(_READ, len(self._text) - self._at))
        if more:
            self._lines_passed += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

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

    def take(self, expected: str) -> bool:
        matches = self.peek() == expected
        self._at += matches
        return matches

    def item(self) -> object:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if len(self._text) - self._at > _MOST_PER_ITEM or not self._read_more():
                    raise self.fault(error.msg.lower().removesuffix(" at"), error.pos) from None
            except (RecursionError, ValueError):
                raise self.fault("a value is nested too deeply, or a number is too long,") from None
            else:
                # A number may go on past the end of what was read.
                if len(self._text) - end > len("e+") or not self._read_more():
                    self._at = end
                    return value


def _items(scanner: _Scanner) -> Iterator[object]:
    if not scanner.peek():
        raise Unreadable("The file is empty.")
    if not scanner.take("["):
        raise Unreadable("The file is not a JSON array of memories, such as an export makes.")
    if not scanner.take("]"):
        yield scanner.item()
        while scanner.take(","):
            yield scanner.item()
        if not scanner.take("]"):
            raise scanner.fault("expecting ',' or ']'")
    if scanner.peek():
        raise scanner.fault("more text follows the array")


def read_items(path: Path) -> Iterator[object]:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    try:
        with path.open(encoding=encoding, newline="") as text:
            yield from _items(_Scanner(text))
    except UnicodeError:
        raise Unreadable("The file is not text in UTF-8, UTF-16 or UTF-32. Save it as UTF-8.") from None
