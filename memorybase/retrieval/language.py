"""Tells the text that an English encoder can read from the rest."""

import re

_LETTER = re.compile(r"[^\W\d_]")
_LATIN = re.compile(r"[A-Za-z\u00c0-\u024f]")


def is_english(text: str) -> bool:
    return text.isascii() or len(_LATIN.findall(text)) >= 0.8 * len(_LETTER.findall(text))
