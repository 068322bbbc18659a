"""What a query asks for, as far as its words tell."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from memorybase.retrieval.dates import Period, asks_when, periods
from memorybase.retrieval.terms import LIGHT, Keyword, code_kinds, fold, is_mostly_cjk, keywords, terms

# "ZX 9" may be the code "ZX-9". If no memory has that code, the guess must cost nothing.
_SPACED_CODE = re.compile(r"\b([a-z]{2,4}) (\d{1,12})\b")
_GUESS = 0.001
_ANYTHING = re.compile(
    r"\W*(?:(?:what (?:else )?(?:do|can) you (?:know|remember|recall|tell me)|tell me(?: everything| all)?"
    r"(?: you know)?|everything) about (?:me|myself|(?:the|this) user)|who am i|what do you remember"
    r"|关于我\W?你(?:都|还)?(?:知道|记得|了解)些?什么|你(?:都|还)?(?:知道|记得|了解)我些?什么|我是谁)\W*"
)


@dataclass(frozen=True)
class Intent:
    """`date_terms` are the keywords that only name one of the `periods`.

    `only_date` says that no other word matters. `code_kinds` are the kinds of the query's codes.
    `asks_anything` is for a query with no subject, such as "What do you know about me?".
    """

    keywords: list[Keyword]
    periods: list[Period]
    date_terms: frozenset[str]
    only_date: bool
    code_kinds: set[str]
    asks_when: bool
    asks_anything: bool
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
    date_terms = frozenset(term for period in named for term in terms(period.phrase))
    others = [keyword for keyword in distinct.values() if keyword.term not in date_terms]
    for letters, digits in _SPACED_CODE.findall(folded):
        distinct.setdefault(letters + digits, Keyword(letters + digits, _GUESS, is_code=True))
    return Intent(
        keywords=list(distinct.values()),
        periods=named,
        date_terms=date_terms,
        only_date=bool(named) and all(keyword.weight <= LIGHT for keyword in others),
        code_kinds=code_kinds(folded) if any(keyword.is_code for keyword in others) else set(),
        asks_when=asks_when(folded),
        asks_anything=bool(_ANYTHING.fullmatch(folded)),
        is_cjk=is_mostly_cjk(folded),
    )
