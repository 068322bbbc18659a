"""The types of what an extractor is given, and of what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from strategies.reader import Reader

# The roles whose words a strategy reads.
SPOKEN = ("user", "assistant")

# One text to its unit vector.
Embed = Callable[[str], NDArray[np.float32]]

# Who said a sentence, and what, whatever the punctuation.
LineKey = tuple[str, str]


def gettext_noop(text: str) -> str:
    """Marks a text for translation. Django's own function needs settings, and the extractors run without."""
    return text


ECHO = gettext_noop("The assistant is repeating what is already known.")


@dataclass(frozen=True)
class Utterance:
    """A message, reduced to its text. With `is_context` it was captured before, and only explains others."""

    role: str
    text: str
    at: datetime
    name: str | None = None
    is_context: bool = False


@dataclass(frozen=True)
class Kept:
    """A text to store as a memory. `messages` are the positions of the utterances that it came from.

    `lines` are the keys of its sentences, if a built-in extractor kept it.
    """

    text: str
    messages: tuple[int, ...]
    lines: frozenset[LineKey] = frozenset()


@dataclass(frozen=True)
class Skipped:
    """A text that was not kept, and why. A fixed reason is marked with `gettext_noop`."""

    text: str
    reason: str


@dataclass(frozen=True)
class Extraction:
    kept: list[Kept] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


@dataclass(frozen=True)
class Brief:
    """An extractor's input: a conversation, and one strategy's instructions.

    `taken` is what the strategies before it kept from the same conversation. `rules` are instructions that
    only ever rule things out. `lines` is where the first extractor leaves the conversation's lines for the
    others, so it must not be passed on with other utterances.
    """

    utterances: Sequence[Utterance]
    reader: Reader
    embed: Embed
    prompt: str | None = None
    taken: Sequence[Kept] = ()
    rules: str | None = None
    lines: list[Any] = field(default_factory=list, compare=False)
