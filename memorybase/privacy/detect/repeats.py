"""Finds a secret again where it recurs without the words that showed it to be one."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping

from memorybase.privacy.detect.credentials import is_ordinary
from memorybase.privacy.detect.text import MASK, Finding, Text, pattern, word_set
from memorybase.privacy.sensitivity import ALL_KINDS, SensitiveKind

# The kinds that are looked for again.
# An email address or an IBAN is found by its form wherever it is. "Peanuts" and "1990" have other senses.
SECRET_KINDS = ALL_KINDS - {
    SensitiveKind.EMAIL,
    SensitiveKind.IBAN,
    SensitiveKind.HEALTH,
    SensitiveKind.BIRTH_DATE,
}

# A shorter value, or line of one, would turn up by chance.
_SHORTEST = 4
_SHORTEST_LINE = 16
_DISTINCTIVE = 8
# Values are sorted by this many characters, which bounds the work at each place in a text.
_HEAD = 128
_EVERYDAY = word_set("password pass user assistant system tool function")
_IN_A_WORD = pattern(r"[a-z\d]")
# As in a date, a decimal or a UUID.
_AFTER_A_NUMBER = pattern(r"(?<=[a-z\d])|(?<=[a-f\d][-.:/])")
_BEFORE_A_NUMBER = pattern(r"[a-z\d]|[-.:/]\d|-[a-f\d]{4}")


def is_distinctive(value: str) -> bool:
    """Tells whether a value is too unusual to be an everyday word or number, or a part of one."""
    return len(value) >= _DISTINCTIVE and any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def secret_values(text: Text, found: Iterable[Finding]) -> dict[str, SensitiveKind]:
    """Returns the values of those findings that are secrets, in the form that `Secrets` takes."""
    values = {}
    for start, end, kind in found:
        if kind not in SECRET_KINDS:
            continue
        value = text.lower[start:end].strip().rstrip(".,;")
        # The last mark may be the password's, or the sentence's.
        for form in (value, value.rstrip("!")):
            if len(form) >= _SHORTEST and not (form in _EVERYDAY or is_ordinary(form) or MASK in form):
                values[form] = kind
        # A private key has many lines, and a sentence may take just one.
        values |= {line: kind for line in value.split() if len(line) >= _SHORTEST_LINE}
    return values


class Secrets:
    """Secrets to look for, in either case. The time is linear in the text, however many there are."""

    def __init__(self, values: Mapping[str, SensitiveKind]) -> None:
        self.values = values
        self._by_head = {value[:_HEAD]: value for value in values if len(value) >= _SHORTEST}
        self._heads = sorted(self._by_head)
        # For each head, the longest other one that it starts with.
        self._shorter: dict[str, str] = {}
        previous = ""
        for head in self._heads:
            while not head.startswith(previous):
                previous = self._shorter[previous]
            self._shorter[head], previous = previous, head
        firsts = "".join(sorted({head[0] for head in self._heads}))
        self._start = pattern(f"[{re.escape(firsts)}]") if firsts else None

    def __bool__(self) -> bool:
        return bool(self._heads)

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets({**self.values, **other.values}) if self and other else self or other

    def find(self, text: str) -> list[Finding]:
        """Returns where the secrets are in a text, in order and not overlapping."""
        return [finding for finding, _ in self._matches(text)]

    def within(self, text: str) -> dict[str, SensitiveKind]:
        """Returns those of the secrets that a text holds."""
        return {value: finding.kind for finding, value in self._matches(text)}

    def _matches(self, text: str) -> Iterator[tuple[Finding, str]]:
        if self._start is None:
            return
        lower, position = Text(text).lower, 0
        while match := self._start.search(lower, position):
            start, position = match.span()
            window = lower[start : start + _HEAD]
            # Any head that the window starts with is this one, or a beginning of this one.
            before = bisect_right(self._heads, window)
            head = self._heads[before - 1] if before else ""
            if head[:_SHORTEST] != window[:_SHORTEST]:
                continue
            while head and not (window.startswith(head) and _stands_apart(head, lower, start)):
                head = self._shorter[head]
            if head:
                value = self._by_head[head]
                position = start + len(value if lower.startswith(value, start) else head)
                yield Finding(start, position, self.values[value]), value


def _stands_apart(value: str, text: str, start: int) -> bool:
    """Tells whether a match is the value itself, and not a part of something longer.

    The PIN 2024 is not in 2024-05-03, and nor is the password "sword" in "swordfish".
    """
    end = start + len(value)
    if value.isdigit():
        return not (_AFTER_A_NUMBER.match(text, start) or _BEFORE_A_NUMBER.match(text, end))
    is_joined = _IN_A_WORD.match(text, end) or (start and _IN_A_WORD.match(text, start - 1))
    return not is_joined or is_distinctive(value)


NO_SECRETS = Secrets({})
