"""Whether a stored text says what someone expected, though they wrote that down from memory."""

import re
from collections.abc import Set

from memorybase.retrieval.profiles import Profile
from memorybase.retrieval.terms import Keyword, keywords, terms
from memorybase.retrieval.windows import windows
from strategies.statements.relations import may_merge
from strategies.statements.wording import is_negation, tokens

# Of the expected text's words, by weight.
ENOUGH = 0.8
# Of the way from the cosine of unrelated texts to that of equal ones.
_SAME_MEANING = 0.7

_SPEAKER = re.compile(
    r"\s*(?:(?:the )?user(?:['’]s)?\b|i\b(?:['’]\w+)?|my\b|we\b|our\b|用户的?|我的?)\s*", re.I
)
# "Likes peanuts" opens with no name.
_NAME = re.compile(r"\s*[A-Z][a-z]+(?:['’]s\b|(?<!s)(?= (?:\w+s|had|will|can|cannot|never|\w+ed)\b))\s*")
_STEM = 5


def _denies(text: str) -> bool:
    return any(map(is_negation, tokens(text)))


def _has(term: str, others: Set[str]) -> bool:
    """The stemmer leaves "allergic" and "allergy" a letter apart."""
    stems = (sorted([term, other], key=len) for other in others if term.isalpha())
    return term in others or any(len(short) >= _STEM and long.startswith(short) for short, long in stems)


def _weight(keyword: Keyword) -> float:
    """A verb such as "like" says little in a query, but is what a statement states."""
    return max(keyword.weight, 0.5) if keyword.term.isascii() else keyword.weight


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]


class Expectation:
    """ "Ada likes tea" is met by "I like tea" and by "Likes tea", but not by "Bo likes tea"."""

    def __init__(self, text: str) -> None:
        speaker = _SPEAKER.match(text)
        subject = speaker or _NAME.match(text)
        self._bare = text[subject.end() :] if subject and keywords(text[subject.end() :]) else text
        self._whole = self._bare if speaker else text
        self._weights = {
            form: {keyword.term: _weight(keyword) for keyword in keywords(form)}
            for form in (self._bare, self._whole)
        }
        self._is_long, self._denies = len(windows(text)) > 1, _denies(text)

    def _form_for(self, text: str) -> str:
        opening = terms(text[:50])[:1]
        has_no_name = _SPEAKER.match(text) or any(
            _has(term, self._weights[self._bare].keys()) for term in opening
        )
        return self._bare if has_no_name else self._whole

    def _fit_of(self, piece: str) -> float:
        form, held = self._form_for(piece), set(terms(piece))
        if not (weights := self._weights[form]):
            return float(form.casefold() in piece.casefold())
        share = sum(weight for term, weight in weights.items() if _has(term, held)) / sum(weights.values())
        # Enough to lose against the text that agrees. A long text may deny something else.
        return share - 0.1 * (share >= ENOUGH and _denies(piece) != self._denies)

    def fit(self, text: str) -> float:
        """From 0 to 1. Words that are scattered over a long text do not add up."""
        return round(max(map(self._fit_of, [text] if self._is_long else windows(text))), 3)

    def meaning(self, profile: Profile, text: str) -> float:
        """Their cosine, if it is high and they agree in names, numbers and negation. Else 0."""
        form = self._form_for(text)
        speaker = _SPEAKER.match(text)
        other = text[speaker.end() :] if speaker else text
        if len(windows(text)) > 1 or not (profile.reads(form) and profile.reads(other)):
            return 0
        cosine, floor = (
            float(profile.encoder.passage(form) @ profile.encoder.passage(other)),
            profile.calibration.floor,
        )
        is_close = cosine >= floor + _SAME_MEANING * (1 - floor)
        return cosine if is_close and may_merge(_uncapitalised(form), _uncapitalised(other)) else 0
