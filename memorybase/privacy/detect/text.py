"""What every detector uses: the forms of a text, the builders of patterns, and `Finding`.

Time stays linear because every repetition in a pattern is either bounded, or possessive and entered once for
each run of its characters.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from string import ascii_lowercase, digits
from typing import NamedTuple

from memorybase.privacy.sensitivity import CONFIDENTIAL_KINDS, SensitiveKind

HAN = "\u3400-\u9fff"
# Scripts that are written with no space before or after a Latin word.
UNSPACED = HAN + "\u0e00-\u0e7f\u3040-\u30ff\uac00-\ud7af"


def pattern(source: str) -> re.Pattern[str]:
    # With Unicode word characters, there would be no boundary between Chinese and a number.
    return re.compile(source, re.ASCII)


def patterns(*sources: str) -> tuple[re.Pattern[str], ...]:
    return tuple(map(pattern, sources))


def lead_in(source: str) -> re.Pattern[str]:
    """Compiles a pattern for the words just before a value, to be used with `Text.before`."""
    return pattern(rf"(?:{source})\Z")


def word_set(words: str) -> frozenset[str]:
    """Returns the words of a list that is split on white space. An underscore joins the words of a phrase."""
    return frozenset(word.replace("_", " ") for word in words.split())


def any_of(words: Iterable[str]) -> str:
    """Returns a pattern for the longest of the words, as a tree: `re` tries a flat list one by one."""
    ordered = sorted(set(words))
    branches = [
        re.escape(first) + any_of(word[1:] for word in group)
        for first, group in groupby(filter(None, ordered), key=lambda word: word[0])
    ]
    if not branches:
        return ""
    if not ordered[0]:
        return f"(?:{'|'.join(branches)})?"
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


MASK = "\0"

_ZEROS = (0x660, 0x6F0, 0x966)  # Arabic, Persian and Devanagari
_FOLDS = {
    # The Chinese comma and semicolon end a value, where the ASCII ones may be part of it.
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F) if chr(code) not in "，；"},
    **{chr(zero + value): str(value) for zero in _ZEROS for value in range(10)},
    **dict.fromkeys(map(chr, (0xA0, *range(0x2000, 0x200C), 0x202F, 0x205F, 0x2060, 0x3000, 0xFEFF)), " "),
    **dict.fromkeys("\u00ad\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("‘’", "'"),
    **dict.fromkeys("“”「」", '"'),
    "İ": "I",  # The one letter whose lower case is longer.
}
_FOLDED = pattern(f"[{''.join(_FOLDS)}]")
_HAN = pattern(f"[{HAN}]")
_PLACEHOLDER = pattern(any_of(kind.placeholder for kind in SensitiveKind))
_DATA_URI = pattern(r";base64,[\w+/=-]++")
_ESCAPED_SPACE = pattern(r"\\[nrt]")
_ONLY_LETTERS = bytes(code if chr(code) in ascii_lowercase else 32 for code in range(256))
_DIGITS = digits.encode()
_NOT_A_NUMBER = pattern(
    r"\b(?:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b"
    r"|(?<!\d[.-])(?<!\+)(?:(?:19|20)\d\d([./-])(?:0?[1-9]|1[0-2])\1[0-3]?\d"
    r"|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d)(?!\d|[.-]\d{3}\b)"
    r"|[0-2]?\d:[0-5]\d(?::[0-5]\d(?:[.,]\d{1,9})?)?(?!\d))"
)
_SHORTEST_NUMBER = 7


class Text:
    """The forms of a text that the detectors read. Each has the original's length, so offsets carry over.

    `plain` has look-alike characters folded to ASCII, and placeholders and base64 data masked. `lower` is
    that in lower case. `words`, `digits` and `chinese` let a detector rule a text out cheaply.
    """

    __slots__ = ("chinese", "digits", "lower", "numbers", "plain", "words")

    def __init__(self, text: str) -> None:
        if not text.isascii():
            text = _FOLDED.sub(lambda match: _FOLDS[match[0]], text)
        if "[" in text:
            text = _PLACEHOLDER.sub(_mask, text)
        self.plain = _DATA_URI.sub(_mask, text) if ";base64," in text else text
        self.lower = self.plain.lower()
        if "\\" in self.lower:
            self.lower = _ESCAPED_SPACE.sub(" \n", self.lower)
        encoded = self.lower.encode("ascii", "replace")
        self.words = set(encoded.translate(_ONLY_LETTERS).decode().split())
        self.digits = len(encoded) - len(encoded.translate(None, _DIGITS))
        self.chinese = not self.plain.isascii() and _HAN.search(self.plain) is not None
        # UUIDs, dates and times are out of this form, and it is empty if no long number can be in it.
        self.numbers = _NOT_A_NUMBER.sub(_mask, self.lower) if self.digits >= _SHORTEST_NUMBER else ""

    def has_word(self, words: frozenset[str]) -> bool:
        return not self.words.isdisjoint(words)

    def contains(self, parts: tuple[str, ...]) -> bool:
        # A plain loop takes half the time of `any`, and every text comes through here.
        for part in parts:  # noqa: SIM110
            if part in self.lower:
                return True
        return False

    def before(self, position: int, cue: re.Pattern[str], reach: int = 48) -> re.Match[str] | None:
        """Searches for a cue in the `reach` characters before a position."""
        start = max(position - reach, 0)
        # A placeholder is not as long as its value, so a cue that reached over one would come and go.
        start = max(start, self.lower.rfind(MASK, start, position) + 1)
        return cue.search(self.lower, start, position)

    def after(self, position: int, cue: re.Pattern[str]) -> re.Match[str] | None:
        return cue.match(self.lower, position)


def _mask(match: re.Match[str]) -> str:
    return MASK * len(match[0])


class Finding(NamedTuple):
    """A span of a text that holds sensitive data."""

    start: int
    end: int
    kind: SensitiveKind


_START = attrgetter("start")


def merge_overlaps(found: list[Finding]) -> list[Finding]:
    """Returns findings that cover the same characters, in order and with no overlap.

    Where the two levels overlap, the confidential finding wins, and the restricted one keeps the rest.
    """
    found = sorted(found, key=_START)
    confidential = _join_overlapping([finding for finding in found if finding.kind in CONFIDENTIAL_KINDS])
    restricted = _join_overlapping([finding for finding in found if finding.kind not in CONFIDENTIAL_KINDS])
    return sorted([*confidential, *_subtract(restricted, confidential)], key=_START)


def _join_overlapping(found: list[Finding]) -> list[Finding]:
    """Joins sorted findings that overlap. The longer of two names their kind."""
    joined: list[Finding] = []
    for finding in found:
        if not joined or finding.start >= joined[-1].end:
            joined.append(finding)
        elif finding.end > (last := joined[-1]).end:
            longer = finding if finding.end - finding.start > last.end - last.start else last
            joined[-1] = Finding(last.start, finding.end, longer.kind)
    return joined


def _subtract(found: list[Finding], taken: list[Finding]) -> Iterator[Finding]:
    """Yields the parts of `found` that `taken` does not cover. Both must be sorted."""
    index = 0
    for start, end, kind in found:
        while index < len(taken) and taken[index].start < end:
            if taken[index].start > start:
                yield Finding(start, taken[index].start, kind)
            start = max(start, taken[index].end)
            if start > end:
                break
            index += 1
        if start < end:
            yield Finding(start, end, kind)
