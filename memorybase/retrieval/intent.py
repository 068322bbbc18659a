"""What a query asks for, as far as its words tell."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from memorybase.retrieval.dates import Period, asks_when, periods
from memorybase.retrieval.terms import LIGHT, Keyword, fold, is_mostly_cjk, keywords, terms

# "ZX 9" may be the code "ZX-9". If no memory has that code, the guess must cost nothing.
_SPACED_CODE = re.compile(r"\b([a-z]{2,4}) (\d{1,12})\b")
_GUESS = 0.001


@dataclass(frozen=True)
class Intent:
    """`date_terms` are the keywords that only name one of the `periods`."""

    keywords: list[Keyword]
    periods: list[Period]
    date_terms: frozenset[str]
    asks_when: bool
    is_cjk: bool


def read_intent(text: str, now: datetime) -> Intent:
    folded = fold(text)
    named = periods(folded, now)
    # The "yesterday" of an old memory is another day than the query's.
    relative = {term for period in named if period.relative for term in terms(period.phrase)}
    distinct: dict[str, Keyword] = {}
    for keyword in keywords(folded):
        if keyword.term in relative:
            distinct[keyword.term] = replace(keyword, weight=LIGHT * keyword.weight)
        elif keyword.is_code or keyword.term not in distinct:
            distinct[keyword.term] = keyword
    for letters, digits in _SPACED_CODE.findall(folded):
        distinct.setdefault(letters + digits, Keyword(letters + digits, _GUESS, is_code=True))
    date_terms = frozenset(term for period in named for term in terms(period.phrase))
    return Intent(list(distinct.values()), named, date_terms, asks_when(folded), is_mostly_cjk(folded))
