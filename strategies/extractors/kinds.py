"""What a sentence can be, and the reason given when that is why it was left out."""

from dataclasses import dataclass
from enum import StrEnum

from strategies.conversation import gettext_noop


class Kind(StrEnum):
    PREFERENCE = "preference"
    FACT = "fact"
    OTHERS_TASTE = "others-taste"
    REQUEST = "request"
    HYPOTHETICAL = "hypothetical"
    SMALL_TALK = "small-talk"
    REMARK = "remark"
    QUESTION = "question"
    LEAD_IN = "lead-in"
    BORROWED = "borrowed"
    # A statement in a language for which there are too few rules to say more.
    UNREAD = "unread"


FACTUAL = frozenset({Kind.PREFERENCE, Kind.FACT, Kind.OTHERS_TASTE, Kind.UNREAD})

REASONS = {
    Kind.FACT: gettext_noop("It states no preference."),
    Kind.OTHERS_TASTE: gettext_noop("It is about someone else's taste."),
    Kind.REQUEST: gettext_noop("It is a one-off request."),
    Kind.HYPOTHETICAL: gettext_noop("It is hypothetical."),
    Kind.SMALL_TALK: gettext_noop("It is small talk."),
    Kind.REMARK: gettext_noop("It is a general remark, not about the speaker or their affairs."),
    Kind.QUESTION: gettext_noop("It is a question."),
    Kind.LEAD_IN: gettext_noop("It only introduces what follows."),
    Kind.BORROWED: gettext_noop("It is pasted text, role-play or a joke, not the speaker's own word."),
    Kind.UNREAD: gettext_noop("Without an LLM, only English and Chinese are fully understood."),
}
TAKEN = gettext_noop("Another strategy kept it.")
REPEATED = gettext_noop("It repeats something said earlier.")
ECHO = gettext_noop("The assistant is repeating what is already known.")


@dataclass(frozen=True)
class Clause:
    """A sentence, or the part of one that states or asks something. `kind` is set where form settles it."""

    text: str
    kind: Kind | None = None
