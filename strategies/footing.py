"""Checks a memory that an LLM wrote against the words that it was given."""

from collections.abc import Collection, Iterable, Sequence

from strategies.conversation import SPOKEN, Utterance
from strategies.dates import without_dates
from strategies.extractors.words import content, specifics
from strategies.pieces import is_given
from strategies.prompts import EXAMPLE
from strategies.reader import Flag, Reader

_SUBJECTS = "user assistant 用户"


def is_copied(text: str, shown: Collection[str], said: str) -> bool:
    """Says whether an LLM took a memory from its prompt's example or the stored memories that it was shown.

    Such a memory has a name or a number that was not said.
    """
    plain, spoken, subjects = without_dates(text), content(said), content(_SUBJECTS)
    unsaid = specifics(plain) - subjects - spoken
    if not unsaid:
        return False
    words = content(plain) - subjects
    borrowed = (words & content(" ".join(shown))) - spoken
    return text in shown or bool(unsaid & content(EXAMPLE)) or len(borrowed) > len(words & spoken)


class Footing:
    """An LLM rewords, so one word in common is footing enough, unless the memory draws on others' words."""

    def __init__(self, own: Sequence[Utterance], set_aside: Iterable[str], reader: Reader) -> None:
        self._reader = reader
        given = [each for each in own if each.role in SPOKEN and is_given(each)]
        self._own = content(" ".join(f"{each.name or ''} {each.text}" for each in given))
        self._others = content(" ".join(set_aside)) - self._own
        self._sample = max((each.text for each in given if each.role == "user"), key=len, default="")

    def supports(self, text: str) -> bool:
        words = content(text) - content(_SUBJECTS)
        own, borrowed = words & self._own, words & self._others
        names = {word for word in specifics(text) if not word.isdigit()}
        if borrowed & names or len(borrowed) > len(own):
            return False
        # A translation shares no word with its source.
        return bool(own) or self._is_foreign(text) != self._is_foreign(self._sample)

    def _is_foreign(self, text: str) -> bool:
        return Flag.FOREIGN in self._reader.read(text).flags
