"""Puts the core's English into the page's language, at the moment that it is shown.

The core never translates, so what it stores, logs and answers to agents is the same for everyone. A job's
error of last week is translated like a refusal of just now: by looking its sentences up in `core.po`.

There, {0} stands for a value that is carried over as it is. In a translation, {0:t} has it looked up too.
"""

import gettext
import re
from functools import cache
from pathlib import Path

from django.utils import translation
from django.utils.functional import lazy

LOCALE = Path(__file__).parent / "locale"
SLOT = re.compile(r"\{(\d)(:t)?\}")

_BETWEEN_SENTENCES = re.compile(r"(?<=[.?!]) ")
_BETWEEN_ITEMS = re.compile(r", (?:and |or )?| and | or ")
# A value never runs on into the next sentence.
_VALUE = r"((?:(?![.?!] ).)+?)"
_MOST_SENTENCES = 4
# Text may quote a user's, and matching takes more than linear time.
_LONGEST = 1_000


class _Catalogue:
    def __init__(self, entries: dict[str, str]) -> None:
        self._entries = entries
        # The longest is the most specific.
        worded = sorted(filter(SLOT.search, entries), key=lambda english: -len(SLOT.sub("", english)))
        self._patterns = [
            (pieces, re.compile(_VALUE.join(map(re.escape, pieces))), entries[english])
            for english in worded
            for pieces in [SLOT.split(english)[::3]]
        ]

    def exactly(self, text: str, context: str = "") -> str | None:
        return self._entries.get(f"{context}\x04{text}") or self._entries.get(text)

    def _match(self, text: str) -> str | None:
        if exact := self.exactly(text):
            return exact
        for pieces, pattern, translated in self._patterns:
            if all(piece in text for piece in pieces) and (found := pattern.fullmatch(text)):
                return self._filled(translated, found.groups())
        return None

    def _filled(self, translated: str, values: tuple[str, ...]) -> str:
        def value(slot: re.Match[str]) -> str:
            given = values[int(slot[1])]
            return self._phrase(given) if slot[2] else given

        return SLOT.sub(value, translated)

    def _phrase(self, text: str) -> str:
        if exact := self.exactly(text):
            return exact
        items = [self._match(item) for item in _BETWEEN_ITEMS.split(text)]
        return listed([*filter(None, items)]) if all(items) else self._match(text) or text

    def _opening(self, sentences: list[str]) -> tuple[str, int]:
        """The longest run at the start that is known, and how many sentences it has."""
        for count in range(min(len(sentences), _MOST_SENTENCES), 0, -1):
            text = " ".join(sentences[:count])
            if found := self._match(text):
                return found, count
            # Some are written without their full stop, and gain it on the way.
            if text.endswith(".") and (found := self._match(text[:-1])):
                return translation.gettext("{sentence}.").format(sentence=found), count
        return sentences[0], 1

    def prose(self, text: str) -> str:
        sentences, done = _BETWEEN_SENTENCES.split(text), ""
        while sentences:
            said, count = self._opening(sentences)
            done += f" {said}" if done and not done.endswith("。") else said
            del sentences[:count]
        return done


@cache
def _catalogue(language: str) -> _Catalogue | None:
    compiled = LOCALE / translation.to_locale(language) / "LC_MESSAGES" / "core.mo"
    if not compiled.exists():
        return None
    with compiled.open("rb") as file:
        entries = vars(gettext.GNUTranslations(file))["_catalog"]
    return _Catalogue({english: translated for english, translated in entries.items() if english})


def core(english: object, context: str = "") -> str:
    """What the catalogue lacks stays English. `context` tells a word's meanings apart."""
    text, catalogue = str(english or ""), _catalogue(translation.get_language() or "en")
    if catalogue is None or len(text) > _LONGEST:
        return text
    return catalogue.exactly(text, context) or catalogue.prose(text)


core_lazy = lazy(core, str)


def listed(items: list[object]) -> str:
    return translation.pgettext("between the items of a list", ", ").join(map(str, items))
