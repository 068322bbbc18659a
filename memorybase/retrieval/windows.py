"""Cuts up a long text, since an encoder reads only so far and blurs what it reads."""

import re

from memorybase.retrieval.terms import keywords

_BUDGET = 600
_SENTENCE = re.compile(r".+?(?:[.!?]+\s+|[。！？]+|\n+|\Z)", re.DOTALL)
_PIECE = re.compile(r".{1,199}(?:\s|\Z)|.{1,200}", re.DOTALL)
_SHORT_QUERY, _CLAUSE = 200, 80
_CLAUSE_BREAK = re.compile(r"(?<=[,;:，；：、])|\b(?=(?:what|which|where|who|when|why|how)\b)", re.IGNORECASE)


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


def is_question(text: str) -> bool:
    return "?" in text[-3:] or "？" in text[-3:]


def _clauses(sentence: str) -> list[str]:
    """The sentence, or the ends of the clauses of one that runs on."""
    if _size(sentence) <= _SHORT_QUERY:
        return [sentence]
    clauses = _CLAUSE_BREAK.split(sentence)
    return [end for clause in clauses for end in dict.fromkeys([clause[:_CLAUSE], clause[-_CLAUSE:]])]


def query_parts(text: str) -> list[str]:
    """Where a long query may say what it wants: its first and last question, its opening and its close."""
    if _size(text) <= _SHORT_QUERY:
        return []
    pieces = (piece.strip() for sentence in _SENTENCE.findall(text) for piece in _clauses(sentence))
    parts = [piece for piece in pieces if keywords(piece)]
    questions = [part for part in parts if is_question(part)]
    # Two at each end, since one is often a greeting or thanks.
    return list(dict.fromkeys([*questions[-1:], *questions[:1], *parts[-2:], *parts[:2]]))
