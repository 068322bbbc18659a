"""Tells when an assistant only says back what it was given from memory."""

from collections.abc import Iterable

from strategies.extractors.words import content
from strategies.statements import wording
from strategies.statements.shapes import Statement

_RECALLING = content(
    "remember recall mention mentioned told tell said say earlier before previously last time know note "
    "record memory according based understand remind confirm assistant user course yes sure right correct "
    "still currently like love enjoy prefer file shared conversation "
    "记得 记录 之前 提到 说过 告诉 根据 知道 用户 上次"
)
_HELD = 0.66
_NEW = 0.25


def _words(text: str) -> frozenset[str]:
    return content(" ".join(wording.tokens(text)) if text.isascii() else text) - _RECALLING


def is_echo(said: Statement, remembered: Iterable[Statement]) -> bool:
    words = _words(said.text)
    known: set[str] = set()
    for statement in remembered:
        own = _words(statement.text)
        # The assistant may repeat all of a short memory, or a part of a long one.
        if own and (len(own & words) >= _HELD * len(own) or (len(words) > 1 and words <= own)):
            known |= own | _words(statement.label)
    new = words - known
    particular = _words(" ".join(wording.names(said.text))) | set(filter(wording.is_number, words))
    return bool(known) and not new & particular and len(new) <= max(1, _NEW * len(words))
