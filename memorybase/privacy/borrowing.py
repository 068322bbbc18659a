"""Finds, in a text made from others, the sensitive values that it took from them.

"Logs in with Zq1pass" holds a password only because the message that it came from said so.
"""

from collections.abc import Collection, Iterable, Iterator

from memorybase.privacy.detect import find
from memorybase.privacy.inspection import kinds_in
from memorybase.privacy.kinds import Kind, Sensitivity

# A shorter value, or piece of one, would turn up by chance.
_SHORTEST, _SHORTEST_PIECE = 4, 16
_MOST_VALUES = 100


def _values(origins: Iterable[object]) -> Iterator[tuple[str, Kind]]:
    for origin in origins:
        if isinstance(origin, str) and kinds_in(origin):
            for start, end, kind in find(origin):
                value = origin[start:end]
                # A private key has many lines, and a sentence may take just one.
                lines = value.split() if kind.sensitivity == Sensitivity.CONFIDENTIAL else []
                yield from [(value, kind)] if len(value) >= _SHORTEST else []
                yield from ((line, kind) for line in lines if len(line) >= _SHORTEST_PIECE)


def borrowed(text: str, origins: Iterable[object]) -> dict[str, Kind]:
    values = zip(range(_MOST_VALUES), _values(origins), strict=False)
    return {value: kind for _, (value, kind) in values if value in text}


def without_borrowed(text: str, origins: Iterable[object], kinds: Collection[Kind]) -> str:
    for value, kind in borrowed(text, origins).items():
        text = text.replace(value, kind.placeholder) if kind in kinds else text
    return text
