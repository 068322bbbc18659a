"""Parses times as people and programs write them. A time with no zone is in UTC."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

DateOrder = Literal["day-first", "month-first"]
# It is given a date's spelling and the orders in which that is a valid date, and returns the order to use.
OrderChooser = Callable[[str, list[DateOrder]], DateOrder]

_MONTH_NAMES = (
    "january januar janvier enero janeiro gennaio januari janner ene",
    "february februar fevrier febrero fevereiro febbraio februari",
    "march marz mars marzo marco maart mrz",
    "april avril abril aprile",
    "may mai mayo maio maggio mei",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august aout agosto augustus",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dezembro dicembre",
)
_MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, start=1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
# CST, IST and BST each name several zones, so they are left out.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "jst": 9, "kst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_CLOCK = re.compile(
    r"(?P<early>上午|下午)? ?t?(?<!\d)(?P<h>\d\d?)"
    r"(?::(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b))"
    rf" ?(?P<half>[ap]\.?m\b\.?)? ?(?:(?P<zone>{'|'.join(_ZONES)})\b)?"
    r" ?(?:(?P<sign>[+-])(?P<zh>\d\d?):?(?P<zm>\d\d)?(?: ?\(.*\)|\[.*\]| utc)?)?"
)
_FILLER = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\b(?:at|of|de|um|a|uhr)\b|(?<=\d)(?:st|nd|rd|th|er)\b"
)
_WORDS = re.compile(r"\d+|[a-z]+|[^\s,./\-年月日]")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}(?:T|$)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_SPREADSHEET_DAY = datetime(1899, 12, 30, tzinfo=UTC)
_MAX_LENGTH = 100
# The numbers that are read as times: a spreadsheet's days from 1927 to 2100, and seconds since the epoch from
# 1980 to 2286. Others are more likely years, counts or spans.
_SHEET_DAYS = (10_000, 73_051)
_EPOCH_SECONDS = (315_532_800, 10**10)
_DIGITS = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(?:(\d\d)(\d{3})?)?)?")
_UNSET = re.compile(r"0(\.0+)?|-1(\.0+)?|false|never|(0000-00-00|0001-01-01)([t ]00:00.*)?")
_THREE_PAIRS = re.compile(r"\s*(\d\d)([-/.])(\d\d)\2(\d\d)(?!\d)")


def _from_digits(digits: str) -> datetime | None:
    """Parses 20240301 or 20240301093000. As times since the epoch, these would be in the 1970s or 2611."""
    if found := _DIGITS.fullmatch(digits):
        year, month, day, hour, minute, second, milli = map(int, found.groups("0"))
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, 1000 * milli, UTC)
    return None


def _from_number(number: float, *, in_sheet: bool) -> datetime:
    """Parses a spreadsheet's day, or the seconds, milli-, micro- or nanoseconds since the epoch."""
    if moment := _from_digits(str(number).removesuffix(".0")):
        return moment
    if in_sheet and _SHEET_DAYS[0] <= number < _SHEET_DAYS[1]:
        return _FIRST_SPREADSHEET_DAY + timedelta(seconds=round(number * 86_400))
    per_second = next((1000**power for power in (3, 2, 1) if number > 1e8 * 1000**power), 1)
    if _EPOCH_SECONDS[0] <= number / per_second < _EPOCH_SECONDS[1]:
        return _EPOCH + timedelta(seconds=number / per_second)
    raise ValueError


def _time_of_day(clock: re.Match[str]) -> timedelta:
    """Returns the time since midnight in UTC."""
    hour, minute, second = int(clock["h"]), int(clock["m"] or 0), float((clock["s"] or "0").replace(",", "."))
    if hour > 23 or minute > 59 or second >= 61:
        raise ValueError
    if half := clock["half"] or clock["early"]:
        hour = hour % 12 + (12 if half[0] in "p下" else 0)
    offset = timedelta(hours=int(clock["zh"] or 0), minutes=int(clock["zm"] or 0))
    offset = (-offset if clock["sign"] == "-" else offset) or timedelta(hours=_ZONES[clock["zone"] or "z"])
    return timedelta(hours=hour, minutes=minute, seconds=second) - offset


def _make_date(year: str, month: str | int, day: str) -> datetime:
    if len(year) not in (2, 4):
        raise ValueError
    century = 0
    if len(year) == 2:
        century = 2000 if int(year) < 69 else 1900
    return datetime(century + int(year), int(month), int(day), tzinfo=UTC)


def _parse_date(words: list[str], spelling: str, choose: OrderChooser) -> datetime:
    first, second, third = words
    if len(first) == 4 and first.isdigit():
        return _make_date(first, _MONTHS.get(second, second), third)
    if first in _MONTHS:
        return _make_date(third, _MONTHS[first], second)
    if second in _MONTHS:
        return _make_date(third, _MONTHS[second], first)
    readings: dict[DateOrder, datetime] = {}
    with suppress(ValueError):
        readings["day-first"] = _make_date(third, second, first)
    with suppress(ValueError):
        readings["month-first"] = _make_date(third, first, second)
    if not readings:
        raise ValueError
    if int(first) == int(second) and year_first_mark(spelling) != "-":
        return readings["day-first"]
    return readings[choose(spelling, list(readings))]


def _from_text(text: str, choose: OrderChooser, *, in_sheet: bool) -> datetime:
    if moment := _from_digits(text):
        return moment
    if _ISO.match(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    if len(text) > _MAX_LENGTH:
        raise ValueError
    plain = "".join(c for c in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(c))
    if _NUMBER.fullmatch(plain):
        return _from_number(float(plain.replace(",", ".")), in_sheet=in_sheet)
    clock = _CLOCK.search(plain)
    rest = f"{plain[: clock.start()]} {plain[clock.end() :]}" if clock else plain
    day = _parse_date(_WORDS.findall(_FILLER.sub(" ", rest)), text, choose)
    return day + _time_of_day(clock) if clock else day


def parse_time(value: object, choose: OrderChooser, *, in_sheet: bool = False) -> str | None:
    """Returns the value as an ISO 8601 time, or None if it is no time. It takes MongoDB's `$date` too."""
    if isinstance(value, dict) and len(value) == 1:
        value = value.get("$date")
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            return _from_text(value.strip(), choose, in_sheet=in_sheet).isoformat().replace("+00:00", "Z")
        if isinstance(value, int | float) and not isinstance(value, bool):
            return _from_number(value, in_sheet=in_sheet).isoformat().replace("+00:00", "Z")
    return None


def is_unset(value: object) -> bool:
    """Whether the value is how a program writes "never" or "not known" where a time must stand."""
    return isinstance(value, str | int | float) and bool(_UNSET.fullmatch(str(value).strip().lower()))


def year_first_mark(value: object) -> str | None:
    """Returns the separator of a date such as 24-03-15, whose year may be at either end. Else None."""
    if isinstance(value, str) and (found := _THREE_PAIRS.match(value)) and found[1] != found[4]:
        with suppress(ValueError):
            _make_date(found[1], found[3], found[4])
            return found[2]
    return None


def is_date(text: str) -> bool:
    return not _NUMBER.fullmatch(text) and bool(parse_time(text, lambda _, orders: orders[0]))
