"""Cuts a long text into overlapping windows, since an encoder reads only so far and blurs what it reads."""

import re

_BUDGET = 600
_SENTENCE = re.compile(r".+?(?:[.!?]+\s+|[。！？]+|\n+|\Z)", re.DOTALL)
_PIECE = re.compile(r".{1,199}(?:\s|\Z)|.{1,200}", re.DOTALL)


def _size(text: str) -> int:
    # UTF-8 length tracks the token count across scripts far better than the character count does.
    return len(text.encode())


def windows(text: str) -> list[str]:
    """Whole sentences where they fit. Each window repeats the last sentence of the one before, if short."""
    if _size(text) <= _BUDGET:
        return [text]
    found: list[str] = []
    window = previous = ""
    for sentence in _SENTENCE.findall(text):
        for piece in [sentence] if _size(sentence) <= _BUDGET else _PIECE.findall(sentence):
            if window and _size(window + piece) > _BUDGET:
                found.append(window)
                overlap = _size(previous) <= _BUDGET // 3 and _size(previous + piece) <= _BUDGET
                window = previous if overlap else ""
            window += piece
            previous = piece
    return [part.strip() for part in [*found, window] if part.strip()] or [""]
