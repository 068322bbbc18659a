"""Works out what a query asks for, from its words alone: its keywords, its codes and the dates it names.

`parse_intent`, at the end, is the way in. Most of the module reads dates, in English and Chinese, with a few
words of Japanese and Korean.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo

import numpy as np
from numpy.typing import NDArray

from memorybase.search.embeddings.encoders import Floats
from memorybase.search.languages import guessed_stems
from memorybase.search.text import (
    LIGHT_WEIGHT,
    STOP_WORDS,
    Keyword,
    code_kinds,
    extract_keywords,
    extract_terms,
    fold_text,
    is_mostly_cjk,
)
from memorybase.search.windows import is_question
from strategies import date_words

_Span = tuple[datetime, datetime]

_DAY_SECONDS = 86_400
_SHORTEST_MONTH = 28
_MAX_PHRASES = 4
_YEARS_BACK = 10
# People tell of an event after it, so a memory made some days after a period's end still fits it this well.
_DAYS_LATE, _FIT = (0, 1e-6, 1.5, 2, 8), (1, 0.85, 0.85, 0.45, 0.3)
# A period that is not over counts for less: "What should I cook today?" is seldom about what was said today.
_ONGOING_STRENGTH = 0.55

_MONTHS, _WEEKDAYS = list(date_words.MONTHS), list(date_words.ENGLISH_WEEKDAYS)
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_DAYS_IN = {"day": 1, "week": 7, "month": 31, "year": 366}
_KOREAN_NAMES = {"어제": ("day", -1), "오늘": ("day", 0), "지난주": ("week", -1), "지난달": ("month", -1)}
_KOREAN_NAMES |= {"작년": ("year", -1), "올해": ("year", 0)}
# Each name's unit, and how many of them ago it is. No memory was made in a period that is still to come.
_NAMED_PERIODS = {
    name: (unit, -offset)
    for name, (unit, offset) in (date_words.ENGLISH_NAMES | date_words.HAN_NAMES | _KOREAN_NAMES).items()
    if offset <= 0
}

_MONTH = f"(?P<month>{'|'.join(_MONTHS)}|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\\b\\.?"
_DATE = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_NUMBER = "|".join([r"\d{1,3}", *date_words.ENGLISH_NUMBERS, "couple", "few"])
_COUNT = f"(?P<count>{_NUMBER})(?: of)?"
_UNIT = r"(?P<unit>day|week|month|year)s?"
_HAN = "[一二两三四五六七八九十几]{1,3}"
_HAN_UNIT = "|".join(sorted(date_words.HAN_UNITS, key=len, reverse=True))
_HAN_COUNT_AND_UNIT = rf"(?P<count>\d{{1,3}}|{_HAN})[个個]?(?P<unit>{_HAN_UNIT})"


@dataclass(frozen=True)
class DatePeriod:
    """A day, week, month or year that a query names.

    `phrase` is the query's own wording, and `spans` are pairs of timestamps: a month with no year has a span
    in each recent year. `relative` says that it counts from now, as "last week" does. `strength`, up to 1, is
    how much a memory gains by falling in it. Its days are those of `zone`.
    """

    phrase: str
    spans: list[tuple[float, float]]
    relative: bool
    strength: float
    zone: tzinfo | None

    @property
    def is_over(self) -> bool:
        """Whether it is a time such as "last week", and not one such as "this week" or "March"."""
        return self.relative and self.strength == 1


def _parse_number(word: str) -> int:
    """Reads a number in digits, English or Chinese. One that it does not know counts as a few."""
    number = 2 if word == "couple" else date_words.parse_number(word)
    return 3 if number is None else number


def _midnight(now: datetime) -> datetime:
    return now.replace(hour=0, minute=0, second=0, microsecond=0)


def _month_span(now: datetime, year: int, month: int, count: int) -> _Span:
    """The span of `count` months from this one. `month` may run past either end of the year."""
    first = 12 * year + month - 1
    start, end = (datetime(n // 12, n % 12 + 1, 1, tzinfo=now.tzinfo) for n in (first, first + count))
    return start, end


def _span_back(now: datetime, unit: str, count: int) -> _Span:
    """The calendar day, week, month or year that is `count` before this one."""
    if unit == "year":
        return _month_span(now, now.year - count, 1, 12)
    if unit == "month":
        return _month_span(now, now.year, now.month - count, 1)
    days = _DAYS_IN[unit]
    start = _midnight(now) - timedelta(days * count + (now.weekday() if unit == "week" else 0))
    return start, start + timedelta(days)


def _day_of_month(month: _Span, number: int) -> Iterator[_Span]:
    """Yields the span of that day, or nothing if the month has no such day."""
    if month[0] <= (day := month[0] + timedelta(number - 1)) < month[1]:
        yield day, day + timedelta(1)


def _read_calendar_date(match: re.Match[str], now: datetime) -> Iterator[_Span]:
    """Reads a day, a month or a year. One that names no year is taken in each recent year."""
    parts = match.groupdict()
    month = None
    if name := parts.get("month"):
        by_name = (number for number, full in enumerate(_MONTHS, 1) if full.startswith(name))
        month = next(by_name, None) or _parse_number(name)
        if not 1 <= month <= 12:
            return
    named_year = parts.get("year")
    if not named_year:
        years = list(range(now.year - _YEARS_BACK, now.year + 1))
    elif named_year in _NAMED_PERIODS:
        years = [now.year - _NAMED_PERIODS[named_year][1]]
    else:
        years = [int(named_year)]
    for year in years:
        span = _month_span(now, year, month or 1, 1 if month else 12)
        if parts.get("day"):
            yield from _day_of_month(span, _parse_number(parts["day"]))
        else:
            yield span


def _read_slashed_date(match: re.Match[str], now: datetime) -> Iterator[_Span]:
    """Reads "3/4/2024" in both orders of day and month, since the query does not say which it uses."""
    a, b = int(match["a"]), int(match["b"])
    for month, day in sorted({(a, b), (b, a)}):
        if 1 <= month <= 12:
            yield from _day_of_month(_month_span(now, int(match["year"]), month, 1), day)


def _read_season(match: re.Match[str], now: datetime) -> Iterator[_Span]:
    """Reads "summer 2024". A year has two winters: the one that starts in it, and the one that ends in it."""
    month, year = _SEASONS[match["season"]], int(match["year"])
    yield _month_span(now, year, month, 3)
    if month == 12:
        yield _month_span(now, year - 1, month, 3)


def _read_latest(match: re.Match[str], now: datetime) -> Iterator[_Span]:
    """Reads "last Friday": the last weekday, weekend, month or season of that name to have ended."""
    name = match["name"]
    if name in _WEEKDAYS or name in ("weekend", "周末"):
        first, days = (_WEEKDAYS.index(name), 1) if name in _WEEKDAYS else (5, 2)
        end = _midnight(now) - timedelta((now.weekday() - first - days) % 7)
        yield end - timedelta(days), end
    else:
        month, count = (_SEASONS[name], 3) if name in _SEASONS else (_MONTHS.index(name) + 1, 1)
        spans = (_month_span(now, now.year - back, month, count) for back in range(3))
        yield next(span for span in spans if span[1] <= now)


def _read_named_period(match: re.Match[str], now: datetime) -> Iterator[_Span]:
    yield _span_back(now, *_NAMED_PERIODS[match[0]])


def _read_ago(match: re.Match[str], now: datetime) -> Iterator[_Span]:
    """Reads "three days ago". A vague count, such as "a few", gives a wider span."""
    unit, count = date_words.HAN_UNITS.get(match["unit"], match["unit"]), _parse_number(match["count"])
    vague = match["count"] in ("few", "couple", "几")
    yield _span_back(now, unit, count + 2 * vague)[0], _span_back(now, unit, count - vague)[1]


def _read_past(match: re.Match[str], now: datetime) -> Iterator[_Span]:
    """Reads "the past two weeks", which runs up to now."""
    days = _DAYS_IN[date_words.HAN_UNITS.get(match["unit"], match["unit"])] * _parse_number(
        match["count"] or "1"
    )
    yield _midnight(now) - timedelta(days), now


_Reader = Callable[[re.Match[str], datetime], Iterator[_Span]]
_LATEST = "|".join([*_WEEKDAYS, *_MONTHS, *_SEASONS, "weekend"])
_NAMED_PERIOD = "|".join(rf"\b{name}\b(?! of)" if name.isascii() else name for name in _NAMED_PERIODS)
# Each pattern with the function that reads it. The most specific come first, since a phrase is read once.
_RULES: list[tuple[re.Pattern[str], _Reader]] = [
    (re.compile(pattern, re.ASCII), reader)
    for pattern, reader in (
        (rf"(?<![\w-]){_YEAR}[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?(?![\d-])", _read_calendar_date),
        (rf"\b(?P<a>\d\d?)[/.](?P<b>\d\d?)[/.]{_YEAR}\b", _read_slashed_date),
        # In "which 2 may be wrong", "may" is a verb.
        (
            rf"\b(?:(?<=on )|(?!\d\d? may [a-z])){_DATE} (?:of )?{_MONTH}(?:,? ?{_YEAR}\b)?",
            _read_calendar_date,
        ),
        (rf"\b{_MONTH} (?:the )?{_DATE}(?:,? ?{_YEAR}\b)?", _read_calendar_date),
        (rf"\b{_MONTH},? (?:of )?(?P<year>(?:19|20)\d\d|last year|this year)\b", _read_calendar_date),
        (rf"\b(?P<season>{'|'.join(_SEASONS)}) (?:of )?{_YEAR}\b", _read_season),
        (
            rf"(?:(?P<year>(?:19|20)\d\d|[去今前]年)年? ?)?(?<![\d上])(?P<month>\d\d?|{_HAN})月"
            rf"(?:(?P<day>\d\d?|{_HAN})[日号號])?",
            _read_calendar_date,
        ),
        (rf"\b{_COUNT} {_UNIT} (?:ago|back)\b", _read_ago),
        (rf"(?<!\d){_HAN_COUNT_AND_UNIT}[以之]?前", _read_ago),
        (rf"\b(?:past|(?<=the )last|last(?= (?:{_NUMBER}) )) (?:{_COUNT} )?{_UNIT}\b(?! of)", _read_past),
        (rf"(?:最近|过去|過去){_HAN_COUNT_AND_UNIT}", _read_past),
        (rf"(?:\blast |\bon (?=\w+day\b)|上个?(?=周末))(?P<name>(?:{_LATEST})\b|周末)", _read_latest),
        (_NAMED_PERIOD, _read_named_period),
        # A month's name alone may be a verb or a person: "may I", "they march", "ask April".
        (
            rf"\b(?:in|during|of|since|from|early|late|mid|this(?! may [a-z]))"
            rf"[ -]{_MONTH}(?!'s| (?:i|be|have|not)\b)",
            _read_calendar_date,
        ),
        (rf"\b(?:in|during|of|since|from|early|late) {_YEAR}\b(?!-)", _read_calendar_date),
        (rf"(?<!\d){_YEAR}[年년]", _read_calendar_date),
    )
]
# One cheap pass spares most queries all the rules.
_DATE_HINT = re.compile(
    r"[\d天日周週期拜月年晚晩夜早朝とう어오지작올]|day|week|month|year|last|this|toni|\b(?:ja|fe|ma|ap|ju|au|se|oc|no|de)"
)
_OPENS_QUESTION = re.compile(r"\W*(?:what|which|who|whose|where|when|why|how|does|did|is|are|was|has)s?\b")
_ASKS_WHEN = re.compile(
    r"\bwhen\b(?! (?:i|we|you|he|she|they|it)\b)|\bhow long\b|\b(?:what|which) (?:year|month|day|date)\b"
)


def parse_periods(folded: str, now: datetime) -> list[DatePeriod]:
    """Returns the periods that a folded query names. Days are those of `now`'s time zone."""
    found: list[DatePeriod] = []
    if not _DATE_HINT.search(folded):
        return found
    for pattern, reader in _RULES:
        while len(found) < _MAX_PHRASES and (match := pattern.search(folded)):
            spans = [(start.timestamp(), end.timestamp()) for start, end in reader(match, now)]
            relative = reader in (_read_ago, _read_past, _read_latest, _read_named_period)
            ongoing = reader is _read_named_period and _NAMED_PERIODS[match[0]][1] == 0
            strength = _ONGOING_STRENGTH if ongoing else 1
            found.append(DatePeriod(match[0], spans, relative, strength, now.tzinfo))
            folded = f"{folded[: match.start()]}|{folded[match.end() :]}"
    return [period for period in found if period.spans]


def matching_spans(named: list[DatePeriod]) -> tuple[list[tuple[float, float]], list[tuple[float, float]]]:
    """Returns the spans of time that fit the periods well, and those that come late but still fit."""
    spans = [span for period in named for span in period.spans]
    soon, latest = _DAYS_LATE[2] * _DAY_SECONDS, _DAYS_LATE[-1] * _DAY_SECONDS
    return [(start, end + soon) for start, end in spans], [(end + soon, end + latest) for _, end in spans]


def stated_terms(period: DatePeriod) -> set[str]:
    """Returns the terms of a memory that states a day or a month of the period, as in "2026-03-06"."""
    terms = set()
    for start, end in period.spans:
        first, days = datetime.fromtimestamp(start, period.zone), round((end - start) / _DAY_SECONDS)
        if days <= _DAYS_IN["year"]:
            for day in (first + timedelta(number) for number in range(days)):
                terms.add(f"{day.year}{day.month:02}{day.day:02}")
                if day.day == 1 and days >= _SHORTEST_MONTH:
                    terms.add(f"{day.year}{day.month:02}")
    return terms


def date_fit(named: list[DatePeriod], created_at: NDArray[np.float64]) -> Floats:
    """Returns how well each timestamp fits any of the periods, from 0 to 1."""
    fits = np.zeros(len(created_at), np.float32)
    first, last = created_at.min(), created_at.max()
    for start, end, strength in ((*span, period.strength) for period in named for span in period.spans):
        latest = end + _DAYS_LATE[-1] * _DAY_SECONDS
        if start <= last and first < latest:
            within = np.flatnonzero((created_at >= start) & (created_at < latest))
            late = np.interp((created_at[within] - end) / _DAY_SECONDS, _DAYS_LATE, _FIT)
            fits[within] = np.maximum(fits[within], strength * late)
    return fits


# "ZX 9" may be the code "ZX-9". If no memory has that code, the guess must cost nothing.
_SPACED_CODE = re.compile(r"\b([a-z]{2,4}) (\d{1,12})\b")
_GUESSED_CODE_WEIGHT = 0.001
_ASKS_ANYTHING = re.compile(
    r"\W*(?:(?:what (?:else )?(?:do|can) you (?:know|remember|recall|tell me)|tell me(?: everything| all)?"
    r"(?: you know)?|everything) about (?:me|myself|(?:the|this) user)|who am i|what do you remember"
    r"|关于我\W?你(?:都|还)?(?:知道|记得|了解)些?什么|你(?:都|还)?(?:知道|记得|了解)我些?什么|我是谁)\W*"
)


@dataclass(frozen=True)
class Intent:
    """What a query asks for.

    `date_terms` are the keywords that only name one of the `periods`, and `only_date` says that no other word
    matters. `code_kinds` are the kinds of the query's codes. `asks_when` is for a question about a time, and
    `asks_anything` for one with no subject, such as "What do you know about me?". `is_bare` is for mere
    keywords, which make no sentence.
    """

    keywords: list[Keyword]
    periods: list[DatePeriod]
    date_terms: frozenset[str]
    only_date: bool
    code_kinds: set[str]
    asks_when: bool
    asks_anything: bool
    is_question: bool
    is_bare: bool
    is_cjk: bool


def parse_intent(text: str, now: datetime) -> Intent:
    """Reads a query. Relative dates count from `now`."""
    folded = fold_text(text)
    named = parse_periods(folded, now)
    # The words of a relative date weigh little, since the "yesterday" of an old memory is another day.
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
        distinct.setdefault(letters + digits, Keyword(letters + digits, _GUESSED_CODE_WEIGHT, is_code=True))
    asks = is_question(folded) or bool(_OPENS_QUESTION.match(folded))
    return Intent(
        keywords=[*distinct.values(), *guessed_stems(folded)],
        periods=named,
        date_terms=date_terms,
        only_date=bool(named) and all(keyword.weight <= LIGHT_WEIGHT for keyword in others),
        code_kinds=code_kinds(folded) if any(keyword.is_code for keyword in others) else set(),
        asks_when=bool(_ASKS_WHEN.search(folded)),
        asks_anything=bool(_ASKS_ANYTHING.fullmatch(folded)),
        is_question=asks,
        is_bare=not asks and STOP_WORDS.isdisjoint(folded.split()),
        is_cjk=is_mostly_cjk(folded),
    )
