"""Cuts long texts: a memory into windows that are short enough to embed, and a query into sentences."""

import re
from collections.abc import Collection

from memorybase.search.text import extract_keywords

_WINDOW_BYTES = 600
_MAX_PASSAGE_SHARE = 0.6
_SENTENCE = re.compile(r".+?(?:[.!?]+\s+|[。！？]+|\n+|\Z)", re.DOTALL)
_PIECE = re.compile(r".{1,199}(?:\s|\Z)|.{1,200}", re.DOTALL)
_SHORT_QUERY_BYTES, _CLAUSE_CHARACTERS = 200, 80
_CLAUSE_BREAK = re.compile(r"(?<=[,;:，；：、])|\b(?=(?:what|which|where|who|when|why|how)\b)", re.IGNORECASE)


def _utf8_size(text: str) -> int:
    """The text's length in UTF-8, which tracks its token count across scripts far better than `len` does."""
    return len(text.encode())


def split_windows(text: str) -> list[str]:
    """Cuts a long text into windows, since an encoder reads only so far and blurs what it reads.

    Sentences stay whole where they fit. Each window repeats the last sentence of the one before, if short.
    """
    if _utf8_size(text) <= _WINDOW_BYTES:
        return [text]
    found: list[str] = []
    window = previous = ""
    for sentence in _SENTENCE.findall(text):
        for piece in [sentence] if _utf8_size(sentence) <= _WINDOW_BYTES else _PIECE.findall(sentence):
            if window and _utf8_size(window + piece) > _WINDOW_BYTES:
                found.append(window)
                is_short = _utf8_size(previous) <= _WINDOW_BYTES // 3
                window = previous if is_short and _utf8_size(previous + piece) <= _WINDOW_BYTES else ""
            window += piece
            previous = piece
    return [part.strip() for part in [*found, window] if part.strip()] or [""]


def window_texts(text: str, count: int) -> list[str]:
    """Returns the text of each of a memory's `count` stored vectors.

    If the text was cut otherwise when it was embedded, today's windows are shared out among the vectors.
    """
    if count == 1:
        return [text]
    parts = split_windows(text)
    return [" ".join(parts[i * len(parts) // count : (i + 1) * len(parts) // count]) for i in range(count)]


def passage(text: str, count: int, numbers: Collection[int]) -> str | None:
    """Returns the windows with these numbers as one text, with an ellipsis wherever something is left out.

    `count` is as for `window_texts`. There is no passage if it would be most of the text.
    """
    parts = split_windows(text)
    spans, at = [], 0
    for part in parts:
        at = text.find(part, at)
        spans.append((at, at + len(part)))
    chosen: list[tuple[int, int]] = []
    for number in sorted(numbers):
        for start, end in spans[number * len(parts) // count : (number + 1) * len(parts) // count]:
            joins = bool(chosen) and not text[chosen[-1][1] : start].strip()
            chosen.append((chosen.pop()[0] if joins else start, end))
    if not chosen or sum(end - start for start, end in chosen) > _MAX_PASSAGE_SHARE * len(text):
        return None
    before, after = (["…"] if rest.strip() else [] for rest in (text[: chosen[0][0]], text[chosen[-1][1] :]))
    return " ".join([*before, " … ".join(text[start:end] for start, end in chosen), *after])


def is_question(text: str) -> bool:
    return "?" in text[-3:] or "？" in text[-3:]


def split_query(text: str) -> list[str]:
    """Returns the sentences of a long query that are also searched for alone. A short query has none.

    They are where it may say what it wants: its first and last question, its opening and its close. A long
    sentence is cut down to the start and the end of each clause.
    """
    if _utf8_size(text) <= _SHORT_QUERY_BYTES:
        return []
    pieces = []
    for sentence in _SENTENCE.findall(text):
        if _utf8_size(sentence) <= _SHORT_QUERY_BYTES:
            pieces.append(sentence)
        else:
            for clause in _CLAUSE_BREAK.split(sentence):
                pieces += dict.fromkeys([clause[:_CLAUSE_CHARACTERS], clause[-_CLAUSE_CHARACTERS:]])
    parts = [piece for piece in map(str.strip, pieces) if extract_keywords(piece)]
    questions = [part for part in parts if is_question(part)]
    # Two at each end, since one is often a greeting or thanks.
    return list(dict.fromkeys([*questions[-1:], *questions[:1], *parts[-2:], *parts[:2]]))
