"""Says of each word in a user's message whose it is, or what it asks of memory.

The model scores every token with the rest of the message in view. This module lays a message out for it, and
turns the scores into spans, which prefer to end where a line or a sentence does.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Voice(StrEnum):
    """`training/README.md` defines these."""

    OWN = "own"
    OTHER = "other"
    RECALLED = "recalled"
    PRIVATE = "private"
    AHEAD = "ahead"
    BACK = "back"
    FORGET = "forget"


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    voice: Voice


# Takes a message, and returns where each token starts, and its score for each voice.
Tagger = Callable[[str], tuple[list[int], NDArray[np.float32]]]

_LINE = re.compile(r"([^\n]*)(\n\s*\n|\n|$)")
# A longer message is read in windows, each between the message's first and last tokens.
_WINDOW, _EDGE = 224, 32
# What a change of voice costs, in log odds: before a line, after a mark, and anywhere else.
_AT_LINE, _AT_MARK, _ELSEWHERE = 1.0, 2.0, 6.0
# After an opening and a paste, the last paragraph is the user's own more often than the model thinks.
_EMPTY_LINE, _OWN_AT_THE_END = re.compile(r"\n[^\S\n]*+\n"), 3.0
_MARKS = frozenset(".!?:;,)]}>\"”’'»」。！？：；，、）】—–-")
_OPENING_MARKS = frozenset("([{<\"“„‘'«「（【")


def encode_message(tokenizer: Any, text: str) -> tuple[list[int], list[int]]:
    """Returns the token ids, and where each token starts, for training and for use alike.

    The tokenizer drops line breaks, so a separator stands for one, and two for an empty line.
    """
    first, separator = tokenizer.encode("").ids
    ids, starts = [first], [0]
    for line in _LINE.finditer(text):
        encoded = tokenizer.encode(line[1], add_special_tokens=False)
        ids += encoded.ids
        # A token's offsets may include the space before it.
        starts += [line.start() + end - len(line[1][start:end].lstrip()) for start, end in encoded.offsets]
        breaks = min(line[2].count("\n"), 2) if len(ids) > 1 else 0
        ids += [separator] * breaks
        starts += [line.end(1)] * breaks
    return [*ids, separator], [*starts, len(text)]


def in_windows(ids: Sequence[int], run: Callable[[list[int]], NDArray[np.float32]]) -> NDArray[np.float32]:
    """Returns what `run` gives for each token, in a time that grows only as the message does."""
    if len(ids) <= _WINDOW:
        return run(list(ids))
    head, middle, tail = list(ids[:_EDGE]), ids[_EDGE:-_EDGE], list(ids[-_EDGE:])
    count = -(-len(middle) // (_WINDOW - 2 * _EDGE))
    rows = [run([*head, *part.tolist(), *tail]) for part in np.array_split(middle, count)]
    return np.vstack([rows[0][:_EDGE], *(each[_EDGE:-_EDGE] for each in rows), rows[-1][-_EDGE:]])


def spans_of(text: str, starts: Sequence[int], scores: NDArray[np.float32]) -> Iterator[Span]:
    """Yields the likeliest spans, without the space round them. They cover every word."""
    spoken = [at for at in range(1, len(starts) - 1) if text[starts[at] : starts[at] + 1].strip()]
    starts = [starts[at] for at in spoken]
    if not starts:
        return
    scores = scores[spoken]
    if len(gaps := list(_EMPTY_LINE.finditer(text.rstrip()))) > 1:
        scores[np.array(starts) >= gaps[-1].end(), 0] += _OWN_AT_THE_END
    path = _best_path(scores, [_cost_of_change(text, start) for start in starts])
    runs = [next(run) for _, run in groupby(zip(starts, path, strict=True), lambda token: token[1])]
    for (start, voice), (end, _) in zip(runs, [*runs[1:], (len(text), 0)], strict=True):
        yield Span(start, start + len(text[start:end].rstrip()), list(Voice)[voice])


def _cost_of_change(text: str, at: int) -> float:
    before = text[max(0, at - 20) : at]
    mark = before.rstrip(" \t\r")[-1:]
    if mark == "\n":
        return _AT_LINE
    if not before[-1:].isspace() and before[-1:] < "\u3000" and text[at] < "\u3000":
        # Within a word, or between it and its punctuation.
        return np.inf
    return _AT_MARK if mark in _MARKS or text[at] in _OPENING_MARKS else _ELSEWHERE


def _best_path(scores: NDArray[np.float32], costs: Sequence[float]) -> list[int]:
    """Returns the voices whose scores, less the costs of changing, have the greatest sum (Viterbi)."""
    totals, came_from = np.zeros(len(Voice)), []
    for row, cost in zip(scores, costs, strict=True):
        changed = totals.max() - cost
        came_from.append(np.where(totals >= changed, range(len(Voice)), totals.argmax()))
        totals = np.maximum(totals, changed) + row
    path = [int(totals.argmax())]
    for origins in reversed(came_from[1:]):
        path.append(int(origins[path[-1]]))
    return path[::-1]
