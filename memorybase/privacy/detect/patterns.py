"""Builds the detectors' regular expressions.

Time stays linear because every repetition is either bounded, or possessive and entered once for each run of
its characters.
"""

import re
from collections.abc import Iterable
from itertools import groupby

HAN = "\u3400-\u9fff"
# Scripts that are written with no space before or after a Latin word.
UNSPACED = HAN + "\u0e00-\u0e7f\u3040-\u30ff\uac00-\ud7af"


def pattern(source: str) -> re.Pattern[str]:
    # With Unicode word characters, there would be no boundary between Chinese and a number.
    return re.compile(source, re.ASCII)


def lead_in(source: str) -> re.Pattern[str]:
    """A pattern for the words just before a value."""
    return pattern(rf"(?:{source})\Z")


def word_set(words: str) -> frozenset[str]:
    """Splits on white space. An underscore joins the words of a phrase."""
    return frozenset(word.replace("_", " ") for word in words.split())


def any_of(words: Iterable[str]) -> str:
    """The longest of the words, as a tree: `re` would try a flat list one word at a time."""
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
