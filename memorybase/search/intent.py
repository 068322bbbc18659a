"""Reads the days, months and years that a query names, in English and Chinese.

What a query asks for, as far as its words tell.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from memorybase.search.embeddings.encoders import Floats
from memorybase.search.text import (
    LIGHT_WEIGHT,
    Keyword,
    code_kinds,
    extract_keywords,
    extract_terms,
    fold_text,
    is_mostly_cjk,
    word_list,
)

Span = tuple[datetime, datetime]

_DAY = 86_400
_MOST_PHRASES = 4
_YEARS_BACK = 10
# People tell of an event after it: how well a memory fits, by the days between a period's end and it.
_DAYS_LATE, _FIT = (0, 1e-6, 1.5, 2, 8), (1, 0.85, 0.85, 0.45, 0.3)
# "What should I cook today?" is seldom about what was said today.
_ONGOING = 0.55

_MONTHS = word_list("january february march april may june july august september october november december")
_WEEKDAYS = word_list("monday tuesday wednesday thursday friday saturday sunday")
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_NUMBERS = {
    **{word: n for n, word in enumerate(word_list("one two three four five six seven eight nine ten"), 1)},
    **{word: n for n, word in enumerate("一二三四五六七八九十", 1)},
    "a": 1,
    "an": 1,
    "couple": 2,
    "few": 3,
    "两": 2,
    "几": 3,
    "eleven": 11,
    "twelve": 12,
}
_HAN_UNITS = {
    "天": "day",
    "日": "day",
    "周": "week",
    "週": "week",
    "星期": "week",
    "月": "month",
    "年": "year",
}
_DAYS_IN = {"day": 1, "week": 7, "month": 31, "year": 366}
_NAMED = {
    **dict.fromkeys(("day before yesterday", "前天", "一昨日"), ("day", 2)),
    **dict.fromkeys(("yesterday", "last night", "昨天", "昨日", "昨晚", "어제"), ("day", 1)),
    **dict.fromkeys(("today", "this morning", "tonight", "今天", "今日", "오늘"), ("day", 0)),
    **dict.fromkeys(("上上周", "week before last"), ("week", 2)),
    **dict.fromkeys(("last week", "上周", "上週", "上星期", "上个星期", "先週", "지난주"), ("week", 1)),
    **dict.fromkeys(("this week", "本周", "这周", "這週", "这个星期", "今週"), ("week", 0)),
    **dict.fromkeys(("last month", "上个月", "上個月", "上月", "先月", "지난달"), ("month", 1)),
    **dict.fromkeys(("this month", "这个月", "這個月", "本月", "今月"), ("month", 0)),
    **dict.fromkeys(("last year", "去年", "昨年", "작년"), ("year", 1)),
    **dict.fromkeys(("this year", "今年", "올해"), ("year", 0)),
    "前年": ("year", 2),
}

_MONTH = f"(?P<month>{'|'.join(_MONTHS)}|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\\b\\.?"
_DATE = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_NUMBER = "|".join([r"\d{1,3}", *filter(str.isascii, _NUMBERS)])
_COUNT = f"(?P<count>{_NUMBER})(?: of)?"
_UNIT = r"(?P<unit>day|week|month|year)s?"
_HAN = "[一二两三四五六七八九十几]{1,3}"
_HAN_COUNT_AND_UNIT = rf"(?P<count>\d{{1,3}}|{_HAN})[个個]?(?P<unit>{'|'.join(_HAN_UNITS)})"


@dataclass(frozen=True)
class DatePeriod:
    """`phrase` is the query's own wording. A month with no year has a span in each recent year."""

    phrase: str
    spans: list[tuple[float, float]]
    relative: bool
    strength: float


def _number(word: str) -> int:
    if word.isdigit():
        return int(word)
    tens, ten, ones = word.partition("十")
    return 10 * _NUMBERS.get(tens, 1) + _NUMBERS.get(ones, 0) if ten else _NUMBERS.get(word, 3)


def _midnight(now: datetime) -> datetime:
    return now.replace(hour=0, minute=0, second=0, microsecond=0)


def _months(now: datetime, year: int, month: int, count: int) -> Span:
    """`month` may run past either end of the year."""
    first = 12 * year + month - 1
    start, end = (datetime(n // 12, n % 12 + 1, 1, tzinfo=now.tzinfo) for n in (first, first + count))
    return start, end


def _back(now: datetime, unit: str, count: int) -> Span:
    """The calendar day, week, month or year that is `count` before this one."""
    if unit == "year":
        return _months(now, now.year - count, 1, 12)
    if unit == "month":
        return _months(now, now.year, now.month - count, 1)
    days = _DAYS_IN[unit]
    start = _midnight(now) - timedelta(days * count + (now.weekday() if unit == "week" else 0))
    return start, start + timedelta(days)


def _day_in(month: Span, number: int) -> Iterator[Span]:
    """Nothing, if the month has no such day."""
    if month[0] <= (day := month[0] + timedelta(number - 1)) < month[1]:
        yield day, day + timedelta(1)


def _calendar(match: re.Match[str], now: datetime) -> Iterator[Span]:
    parts = match.groupdict()
    name = parts.get("month") or ""
    month = next((n for n, full in enumerate(_MONTHS, 1) if name and full.startswith(name)), None)
    month = month or (_number(name) if name else None)
    if month is not None and not 1 <= month <= 12:
        return
    named = parts.get("year") or ""
    years = range(now.year - _YEARS_BACK, now.year + 1)
    for year in [now.year - _NAMED[named][1] if named in _NAMED else int(named)] if named else years:
        span = _months(now, year, month or 1, 1 if month else 12)
        yield from _day_in(span, _number(parts["day"])) if parts.get("day") else [span]


def _slashed(match: re.Match[str], now: datetime) -> Iterator[Span]:
    """Both orders of day and month, since the query does not say which it uses."""
    a, b = int(match["a"]), int(match["b"])
    for month, day in sorted({(a, b), (b, a)}):
        if 1 <= month <= 12:
            yield from _day_in(_months(now, int(match["year"]), month, 1), day)


def _season(match: re.Match[str], now: datetime) -> Iterator[Span]:
    month, year = _SEASONS[match["season"]], int(match["year"])
    yield _months(now, year, month, 3)
    if month == 12:
        yield _months(now, year - 1, month, 3)


def _latest(match: re.Match[str], now: datetime) -> Iterator[Span]:
    """The last weekday, weekend, month or season of that name to have ended."""
    name = match["name"]
    if name in _WEEKDAYS or name in ("weekend", "周末"):
        first, days = (_WEEKDAYS.index(name), 1) if name in _WEEKDAYS else (5, 2)
        end = _midnight(now) - timedelta((now.weekday() - first - days) % 7)
        yield end - timedelta(days), end
    else:
        month, count = (_SEASONS[name], 3) if name in _SEASONS else (_MONTHS.index(name) + 1, 1)
        spans = (_months(now, now.year - back, month, count) for back in range(3))
        yield next(span for span in spans if span[1] <= now)


def _named(match: re.Match[str], now: datetime) -> Iterator[Span]:
    yield _back(now, *_NAMED[match[0]])


def _ago(match: re.Match[str], now: datetime) -> Iterator[Span]:
    unit, count = _HAN_UNITS.get(match["unit"], match["unit"]), _number(match["count"])
    vague = match["count"] in ("few", "couple", "几")
    yield _back(now, unit, count + 2 * vague)[0], _back(now, unit, count - vague)[1]


def _past(match: re.Match[str], now: datetime) -> Iterator[Span]:
    days = _DAYS_IN[_HAN_UNITS.get(match["unit"], match["unit"])] * _number(match["count"] or "1")
    yield _midnight(now) - timedelta(days), now


_Reader = Callable[[re.Match[str], datetime], Iterator[Span]]
_LATEST = "|".join([*_WEEKDAYS, *_MONTHS, *_SEASONS, "weekend"])
# The most specific come first, since a phrase is read once.
_RULES: list[tuple[re.Pattern[str], _Reader]] = [
    (re.compile(pattern, re.ASCII), reader)
    for pattern, reader in (
        (rf"(?<![\w-]){_YEAR}[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?(?![\d-])", _calendar),
        (rf"\b(?P<a>\d\d?)[/.](?P<b>\d\d?)[/.]{_YEAR}\b", _slashed),
        # In "which 2 may be wrong", "may" is a verb.
        (rf"\b(?:(?<=on )|(?!\d\d? may [a-z])){_DATE} (?:of )?{_MONTH}(?:,? ?{_YEAR}\b)?", _calendar),
        (rf"\b{_MONTH} (?:the )?{_DATE}(?:,? ?{_YEAR}\b)?", _calendar),
        (rf"\b{_MONTH},? (?:of )?(?P<year>(?:19|20)\d\d|last year|this year)\b", _calendar),
        (rf"\b(?P<season>{'|'.join(_SEASONS)}) (?:of )?{_YEAR}\b", _season),
        (
            rf"(?:(?P<year>(?:19|20)\d\d|[去今前]年)年? ?)?(?<![\d上])(?P<month>\d\d?|{_HAN})月"
            rf"(?:(?P<day>\d\d?|{_HAN})[日号號])?",
            _calendar,
        ),
        (rf"\b{_COUNT} {_UNIT} (?:ago|back)\b", _ago),
        (rf"(?<!\d){_HAN_COUNT_AND_UNIT}[以之]?前", _ago),
        (
            rf"\b(?:past|(?<=the )last|last(?= (?:{_NUMBER}) )) "
            rf"(?:{_COUNT} )?{_UNIT}\b(?! of)",
            _past,
        ),
        (rf"(?:最近|过去|過去){_HAN_COUNT_AND_UNIT}", _past),
        (rf"(?:\blast |\bon (?=\w+day\b)|上个?(?=周末))(?P<name>(?:{_LATEST})\b|周末)", _latest),
        ("|".join(rf"\b{name}\b(?! of)" if name.isascii() else name for name in _NAMED), _named),
        # A month's name alone may be a verb or a person: "may I", "they march", "ask April".
        (
            rf"\b(?:in|during|of|since|from|early|late|mid|this(?! may [a-z]))"
            rf"[ -]{_MONTH}(?!'s| (?:i|be|have|not)\b)",
            _calendar,
        ),
        (rf"\b(?:in|during|of|since|from|early|late) {_YEAR}\b(?!-)", _calendar),
        (rf"(?<!\d){_YEAR}[年년]", _calendar),
    )
]
# One cheap pass spares most queries all the rules.
_HINT = re.compile(
    r"[\d天日周週期月年晚어오지작올]|day|week|month|year|last|this|\b(?:ja|fe|ma|ap|ju|au|se|oc|no|de)"
)
_WHEN = re.compile(
    r"\bwhen\b(?! (?:i|we|you|he|she|they|it)\b)|\bhow long\b|\b(?:what|which) (?:year|month|day|date)\b"
)


def parse_periods(folded: str, now: datetime) -> list[DatePeriod]:
    """Days are those of `now`'s time zone."""
    found: list[DatePeriod] = []
    if not _HINT.search(folded):
        return found
    for pattern, reader in _RULES:
        while len(found) < _MOST_PHRASES and (match := pattern.search(folded)):
            spans = [(start.timestamp(), end.timestamp()) for start, end in reader(match, now)]
            relative = reader in (_ago, _past, _latest, _named)
            ongoing = reader is _named and _NAMED[match[0]][1] == 0
            found.append(DatePeriod(match[0], spans, relative, _ONGOING if ongoing else 1))
            folded = f"{folded[: match.start()]}|{folded[match.end() :]}"
    return [period for period in found if period.spans]


def asks_when(folded: str) -> bool:
    return bool(_WHEN.search(folded))


def matching_spans(named: list[DatePeriod]) -> tuple[list[tuple[float, float]], list[tuple[float, float]]]:
    """The times that fit well, and those that come late but still fit."""
    spans = [span for period in named for span in period.spans]
    soon, latest = _DAYS_LATE[2] * _DAY, _DAYS_LATE[-1] * _DAY
    return [(start, end + soon) for start, end in spans], [(end + soon, end + latest) for _, end in spans]


def date_fit(named: list[DatePeriod], created_at: NDArray[np.float64]) -> Floats:
    """From 0 to 1: how well each time fits any of the periods."""
    fits = np.zeros(len(created_at), np.float32)
    first, last = created_at.min(), created_at.max()
    for start, end, strength in ((*span, period.strength) for period in named for span in period.spans):
        latest = end + _DAYS_LATE[-1] * _DAY
        if start <= last and first < latest:
            within = np.flatnonzero((created_at >= start) & (created_at < latest))
            late = np.interp((created_at[within] - end) / _DAY, _DAYS_LATE, _FIT)
            fits[within] = np.maximum(fits[within], strength * late)
    return fits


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
    periods: list[DatePeriod]
    date_terms: frozenset[str]
    only_date: bool
    code_kinds: set[str]
    asks_when: bool
    asks_anything: bool
    is_cjk: bool


def parse_intent(text: str, now: datetime) -> Intent:
    folded = fold_text(text)
    named = parse_periods(folded, now)
    # The "yesterday" of an old memory is another day than the query's.
    relative = {term for period in named if period.relative for term in extract_terms(period.phrase)}
    distinct: dict[str, Keyword] = {}
    for keyword in extract_keywords(folded):
        if keyword.term in relative:
            distinct[keyword.term] = replace(keyword, weight=LIGHT_WEIGHT * keyword.weight)
        elif keyword.is_code or keyword.term not in distinct:
            distinct[keyword.term] = keyword
    date_terms = frozenset(term for period in named for term in extract_terms(period.phrase))
    others = [keyword for keyword in distinct.values() if keyword.term not in date_terms]
    for letters, digits in _SPACED_CODE.findall(folded):
        distinct.setdefault(letters + digits, Keyword(letters + digits, _GUESS, is_code=True))
    return Intent(
        keywords=list(distinct.values()),
        periods=named,
        date_terms=date_terms,
        only_date=bool(named) and all(keyword.weight <= LIGHT_WEIGHT for keyword in others),
        code_kinds=code_kinds(folded) if any(keyword.is_code for keyword in others) else set(),
        asks_when=asks_when(folded),
        asks_anything=bool(_ANYTHING.fullmatch(folded)),
        is_cjk=is_mostly_cjk(folded),
    )
