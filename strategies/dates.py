"""Adds its date to each relative expression of a text: "I saw the GP yesterday (2026-03-01)".

A wrong date is worse than none. So an expression is left alone if its surroundings put it in doubt (see
`date_rules`), and it gets both dates if people use it for either. Weeks start on Monday.
"""

import re
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise

from strategies import date_rules
from strategies.conversation import Utterance
from strategies.date_words import MONTHS, NAMES, UNITS, WEEKDAYS, parse_number
from strategies.sentences import pieces

_STAMP = r"\d{4}(?:-\d\d){0,2}"
_ADDED = re.compile(rf" \((?:week(?:end)? of )?{_STAMP}(?: or {_STAMP})?\)")
_MONTH = f"(?:{'|'.join(f'{name}|{name[:3]}' for name in MONTHS)})"
# What follows an expression that has its date already.
_OWN_DATE = re.compile(
    r" ?[(（][^()（）]{0,30}\d"
    rf"|[,，]? ?(?:(?:is|was|on|in|the|den|der|el|le|是|(?:{'|'.join(WEEKDAYS)}),?) ?){{0,3}}"
    rf"(?:(?:19|20)\d\d\b|\d\d?(?:(?:st|nd|rd|th)\b|/\d|\.\d\d?\.|月\d|\.? (?:of |de )?{_MONTH}\b)"
    rf"|{_MONTH}\.? \d)"
)
# Quoted words are a title or code, or were said at another time.
_QUOTED = re.compile(
    r"(?s:```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z))"
    r'|"[^"\n]{1,500}+"|[“„][^“”„\n]{1,500}+[”“]|«[^«»\n]{1,500}+»|[「『《][^「『《」』》\n]{1,500}+[」』》]'
    r"|`[^`\n]{1,500}+`|(?<!\w)['‘][^'‘\n]{1,80}+'(?!\w)|://\S++"
)
_UNSPACED = re.compile("[\u3041-\u30ff\u3400-\u9fff]")
# Between two expressions that make one, as in "a year ago today".
_JOINS = ("", " ", "的", "の")
_MID_SENTENCE = re.compile(r"\w,? \Z")
_TITLE_GOES_ON = re.compile(r"(?: [A-Z][a-z]+){2}")
_TITLE_WORD = re.compile(r" (?:Week|Month|Year|Night|Morning|Days?|After|Before|Ago|Years|Weeks)\b")
# Where the sentences of a memory meet, or a speaker's name or a question is set off.
_SEAM = re.compile(r"[.!?]\s+|[。！？\n]|: |\(回应：")
_SATURDAY, _SUNDAY = 5, 6


def add_dates(text: str, said_at: datetime) -> str:
    """Dates the text's relative expressions. `said_at` must be in the speaker's time zone."""
    return _add(text, lambda position: said_at.date())


def add_dates_from(text: str, sources: Sequence[Utterance]) -> str:
    """Dates a text that was put together from messages, each sentence by the last message that has it."""
    if len({source.at.date() for source in sources}) == 1:
        return add_dates(text, sources[0].at)
    starts = [0, *(seam.end() for seam in _SEAM.finditer(text)), len(text)]
    spoken = [(_letters(source.text), source.at.date()) for source in reversed(sources)]

    def day_at(position: int) -> date | None:
        after = bisect(starts, position)
        sentence = _letters(text[starts[after - 1] : starts[after]]).removesuffix("inreplyto")
        return next((day for said, day in spoken if sentence in said), None)

    return _add(text, day_at)


def without_dates(text: str, spoken: Sequence[str] = ()) -> str:
    """Takes out what `add_dates` put in. A date that one of the `spoken` texts has is the speaker's own."""
    return _ADDED.sub(lambda found: found[0] if any(found[0] in each for each in spoken) else "", text)


def added_dates(text: str) -> frozenset[str]:
    """Returns what `without_dates` takes out."""
    return frozenset(_ADDED.findall(text))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _add(text: str, day_at: Callable[[int], date | None]) -> str:
    parts, done = [], 0
    for match in _expressions(text):
        today = day_at(match.start())
        groups = {name: value for name, value in match.groupdict().items() if value}
        try:
            meant = _resolve(groups, today) if today else None
        except (OverflowError, ValueError):
            # It is outside the calendar.
            continue
        if meant:
            parts += [text[done : match.end()], f" ({meant})"]
            done = match.end()
    return "".join([*parts, text[done:]])


def _expressions(text: str) -> Iterator[re.Match[str]]:
    """Yields the expressions that are to be dated, in order."""
    # Positions must carry over, and "İ" is the one letter that grows in lower case.
    lower = text.replace("İ", "I").lower().replace("’", "'")
    rules = [*date_rules.SPACED, *(date_rules.UNSPACED if _UNSPACED.search(text) else ())]
    found = [(match, rule) for rule in rules for match in rule.regex.finditer(lower)]
    if not found:
        return
    # The longest at each place is the one that is meant, even if it then gets no date.
    found.sort(key=lambda each: (each[0].start(), -each[0].end()))
    distinct = found[:1]
    for match, rule in found[1:]:
        if match.start() >= distinct[-1][0].end():
            distinct.append((match, rule))
    joined = {
        match
        for (first, _), (second, _) in pairwise(distinct)
        if lower[first.end() : second.start()] in _JOINS
        for match in (first, second)
    }
    set_apart = _set_apart(text, lower)
    for match, rule in distinct:
        is_free = match not in joined and not set_apart[match.start()] and not _is_title(text, match)
        if is_free and rule.admits(match) and not _OWN_DATE.match(lower, match.end()):
            yield match


def _set_apart(text: str, lower: str) -> bytearray:
    """Marks the characters of quotations and code."""
    spans = [quoted.span() for quoted in _QUOTED.finditer(lower)]
    spans += [line.span() for line in re.finditer(".+", text) if any(each.code for each in pieces(line[0]))]
    marks = bytearray(len(text))
    for start, end in spans:
        marks[start:end] = b"\1" * (end - start)
    return marks


def _is_title(text: str, match: re.Match[str]) -> bool:
    """Says whether capitals make it a name, as in "Psychology Today" or "Tomorrow Never Dies"."""
    written = text[match.start() : match.end()]
    if not written[0].isupper() or written.isupper() or match.groupdict().get("weekday"):
        return False
    return bool(
        _MID_SENTENCE.search(text[max(0, match.start() - 3) : match.start()])
        or _TITLE_WORD.search(written)
        or _TITLE_GOES_ON.match(text, match.end())
    )


def _resolve(groups: Mapping[str, str], today: date) -> str | None:
    """Returns the date that a pattern's groups stand for, as it is written."""
    if "count" in groups:
        count = parse_number(groups["count"]) or 0
        return _period(today, UNITS[groups["unit"]], -count if "ago" in groups else count)
    if "month" in groups:
        ahead = MONTHS[groups["month"]] - today.month
        offsets = _nearest(groups, ahead, 12, close=12)
        return " or ".join(_period(today, "month", offset) for offset in offsets)
    is_weekend = "weekend" in groups
    if not is_weekend and "weekday" not in groups:
        unit, offset = NAMES[groups["name"]]
        if unit == "week" and offset in (-1, 0) and today.weekday() == _SUNDAY:
            # For some, the new week has begun.
            return f"{_period(today, unit, offset)} or {today + timedelta(7 * offset + 1)}"
        return _period(today, unit, offset)
    ahead = (_SATURDAY if is_weekend else WEEKDAYS[groups["weekday"]]) - today.weekday()
    if "name" in groups:
        unit, weeks = NAMES[groups["name"]]
        if unit != "week":
            return None
        offsets = [ahead + 7 * weeks]
    else:
        offsets = _weekends(groups, ahead) if is_weekend else _nearest(groups, ahead, 7, close=2)
    return "weekend of " * is_weekend + " or ".join(str(today + timedelta(offset)) for offset in offsets)


def _period(today: date, unit: str, offset: int) -> str:
    if unit == "day":
        return str(today + timedelta(offset))
    if unit == "week":
        return f"week of {today + timedelta(7 * offset - today.weekday())}"
    if unit == "year":
        return f"{date(today.year + offset, 1, 1).year:04}"
    year, month = divmod(12 * today.year + today.month - 1 + offset, 12)
    return str(date(year, month + 1, 1))[:7]


def _nearest(groups: Mapping[str, str], ahead: int, cycle: int, *, close: int) -> list[int]:
    """Returns how far off a weekday or a month may be. In this week or year, it is `ahead` from now.

    Said on a Thursday, "next Friday" is tomorrow to some and a week later to others. That holds as far as
    `close`.
    """
    before, after = -(-ahead % cycle or cycle), ahead % cycle or cycle
    if "this" in groups:
        return [ahead] if ahead >= 0 else [before, after]
    if "last" in groups and -close <= ahead < 0:
        return [before - cycle, before]
    if "next" in groups and 0 < ahead <= close:
        return [after, after + cycle]
    return [before] if groups.keys() & {"last", "past"} else [after]


def _weekends(groups: Mapping[str, str], ahead: int) -> list[int]:
    """Returns how far off the weekend's Saturday may be. That of this week is `ahead` days from now."""
    if groups.keys() & {"last", "past"}:
        return [ahead - 7]
    if "next" in groups:
        return [ahead, ahead + 7] if ahead > 0 else [ahead + 7]
    if "coming" in groups:
        return [ahead % 7]
    # On a Monday, "this weekend" is often the one that has just ended.
    return [ahead - 7, ahead] if ahead == _SATURDAY else [ahead]
