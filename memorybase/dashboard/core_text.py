"""Puts the core's English into the page's language, at the moment that it is shown.

The core never translates, so what it stores, logs and answers to agents is the same for everyone. A job's
error of last week is translated like a refusal of just now: by looking its sentences up in `core.po`.
"""

import gettext
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from django.utils import translation
from django.utils.functional import lazy

LOCALE = Path(__file__).parent / "locale"
SLOT = re.compile(r"\{(\d)(:[t?])?\}")

_BETWEEN_SENTENCES = re.compile(r"(?<=[.?!]) ")
_BETWEEN_ITEMS = re.compile(r", | and ")
_FIELD = re.compile(r"([\w.]+): (.+)")
# Text may quote a user's, and matching takes more than linear time.
_LONGEST, _DEEPEST = 500, 4


class _Catalogue:
    def __init__(self, entries: dict[str, str]) -> None:
        self._entries = {english.lower(): translated for english, translated in entries.items()}
        # The one with the most words of its own is tried first.
        worded = sorted(filter(SLOT.search, self._entries), key=lambda english: -len(SLOT.sub("", english)))
        self._patterns = [(SLOT.split(english)[::3], self._entries[english]) for english in worded]

    def exactly(self, text: str, context: str = "") -> str | None:
        return self._entries.get(f"{context}\x04{text.lower()}") or self._entries.get(text.lower())

    def _match(self, text: str, depth: int) -> str | None:
        if exact := self.exactly(text):
            return exact
        lower = text.lower()
        for pieces, translated in self._patterns:
            if lower.startswith(pieces[0]) and all(piece in lower for piece in pieces):
                found = re.fullmatch("(.+?)".join(map(re.escape, pieces)), text, re.IGNORECASE)
                if found and (filled := self._filled(translated, found.groups(), depth)):
                    return filled
        return None

    def _filled(self, translated: str, values: tuple[str, ...], depth: int) -> str | None:
        said = {}
        for slot in SLOT.finditer(translated):
            value = values[int(slot[1])]
            known = self._phrase(value, depth + 1) if slot[2] else None
            if slot[2] == ":t" and not known:
                return None
            said[slot[0]] = known or value
        return SLOT.sub(lambda slot: said[slot[0]], translated)

    def _phrase(self, text: str, depth: int = 1) -> str | None:
        """A sentence, a part of one, or a list of those."""
        if len(text) > _LONGEST or depth > _DEEPEST:
            return None
        if found := self._match(text, depth):
            return found
        # Some are written without their full stop, and gain it on the way.
        if text.endswith(".") and (found := self._match(text[:-1], depth)):
            return translation.gettext("{sentence}.").format(sentence=found)
        if (field := _FIELD.fullmatch(text)) and (found := self._phrase(field[2], depth + 1)):
            return translation.gettext("{place}: {fault}").format(place=field[1], fault=found)
        items = [self.exactly(item) for item in _BETWEEN_ITEMS.split(text)]
        return listed(items) if all(items) else None

    def prose(self, text: str) -> str:
        done = ""
        for sentence in _BETWEEN_SENTENCES.split(text):
            gap = " " if done and not done.endswith(("。", "？")) else ""
            done += gap + (self._phrase(sentence) or sentence)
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
    if catalogue is None:
        return text
    return catalogue.exactly(text, context) or catalogue.prose(text)


core_lazy = lazy(core, str)


def listed(items: Iterable[object]) -> str:
    return translation.pgettext("between the items of a list", ", ").join(map(str, items))
