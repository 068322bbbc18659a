"""What all readers share: the rows that they yield, their errors, and the state of a pass through a file."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from memorybase.core.errors import Problem
from memorybase.core.messages import Message, joined
from memorybase.portability.readers.dates import DateOrder, parse_time, year_first_mark

_DOTTED_DATE = re.compile(r"\d\d?\. ?\d\d?\.")
_MAX_WARNINGS = 20
_ORDER_NAMES = {"day-first": Message("day-first"), "month-first": Message("month-first")}


class UnreadableFile(Problem):
    """The whole file is refused."""

    code = "unreadable_file"


def unrecognised_error(detail: str) -> UnreadableFile:
    return UnreadableFile(detail, code="unrecognised_file")


def too_large_error(detail: str) -> UnreadableFile:
    return UnreadableFile(detail, code="too_large")


def cut_off_error(cause: str) -> UnreadableFile:
    return UnreadableFile(Message("The file is cut off: {cause}. Nothing was imported.", cause=cause))


class BadRow(Exception):
    """One row cannot be read. The rest of the file can."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail


def field_error(name: str, error: str) -> BadRow:
    return BadRow(Message("{field}: {error}", field=name, error=error))


@dataclass(slots=True)
class Row:
    """One memory or session of a file. It has either `fields`, under our names, or an `error`.

    `position` says where the file has it, and `raw` is the row as it stands there. `source_id` is its id in
    the program that wrote the file.
    """

    position: str
    raw: object
    kind: Literal["memory", "session"] = "memory"
    fields: dict[str, Any] | None = None
    source_id: str | None = None
    error: str | None = None
    predates_sharing: bool = False


def row_position(number: int, within: str | None = None) -> str:
    """Words a row's position. `within` names its sheet or list, in a file that has several."""
    if within is None:
        return Message("row {number}", number=number)
    return Message("row {number} of {name}", number=number, name=within)


def line_position(number: int) -> str:
    return Message("line {number}", number=number)


@dataclass
class ReadContext:
    """The state of one pass through a file: its warnings, and how its dates are read.

    A date such as 03/04/2026 can be read in two orders. `date_order` is the one that the user chose. Without
    it, `find_orders` gives the orders that the file's other dates show, which costs a pass of its own. That
    pass has no `find_orders`, and collects them in `orders_seen`. In a spreadsheet, a number may count days.
    """

    date_order: DateOrder | None = None
    find_orders: Callable[[], set[DateOrder]] | None = None
    in_sheet: bool = False
    orders_seen: set[DateOrder] = field(default_factory=set)
    _warnings: dict[str, Message] = field(default_factory=dict)

    def warn(self, warning: Message) -> None:
        """Adds a warning, unless the pass has it already."""
        if len(self._warnings) < _MAX_WARNINGS:
            self._warnings.setdefault(warning, warning)

    def warn_with_count(self, warning: Message) -> None:
        """Adds a warning whose `count` is 1. Each time that it is given again, its count rises."""
        if earlier := self._warnings.get(warning):
            params = {**warning.params, "count": earlier.params["count"] + 1}
            self._warnings[warning] = Message(warning.code, **params)
        else:
            self.warn(warning)

    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def read_time(self, name: str, value: object, position: str) -> str:
        """Returns the value of the field `name` as an ISO 8601 time, or raises `BadRow`."""
        if moment := parse_time(value, partial(self._choose_order, position), in_sheet=self.in_sheet):
            return moment
        error = Message(
            "{text} is not a date. Write it as 2026-03-01 or 2026-03-01 09:30.", text=repr(str(value)[:60])
        )
        raise field_error(name, error)

    def _choose_order(self, position: str, spelling: str, orders: list[DateOrder]) -> DateOrder:
        """Chooses among the orders in which the spelling is a valid date."""
        if not self.date_order and (mark := year_first_mark(spelling)):
            if mark == "-" and not self.find_orders:
                return orders[0]
            self._check_short_year(spelling, mark, position)
        if len(orders) > 1:
            return self._order_of_ambiguous_date(spelling, position)
        self.orders_seen.add(orders[0])
        if self.date_order and self.date_order != orders[0]:
            chosen, used = _ORDER_NAMES[self.date_order], _ORDER_NAMES[orders[0]]
            self.warn_with_count(
                Message(
                    "Dates that cannot be {chosen}, and were read {used}: {count:,}.",
                    chosen=chosen,
                    used=used,
                    count=1,
                )
            )
        return orders[0]

    def _check_short_year(self, spelling: str, mark: str, position: str) -> None:
        """Warns of a year with two digits, or refuses it if nothing shows where it stands.

        With slashes or dots the year is nearly always last. With hyphens it is as often first.
        """
        if mark != "-":
            warning = Message(
                "Two-digit years were taken to be last in their dates. If not, write four digits."
            )
            self.warn(warning)
        elif self.find_orders and not self.find_orders():
            detail = Message(
                "The date {date} ({position}) may have the year first or last. If it is first, write it with "
                "four digits. If it is last, set date_order to day-first or month-first.",
                date=repr(spelling),
                position=position,
            )
            raise UnreadableFile(detail, code="ambiguous_dates")

    def _order_of_ambiguous_date(self, spelling: str, position: str) -> DateOrder:
        if self.date_order or not self.find_orders:
            return self.date_order or "day-first"
        orders = self.find_orders()
        if len(orders) == 1:
            return next(iter(orders))
        if not orders and _DOTTED_DATE.match(spelling):
            warning = Message(
                "Dates with dots were read as day.month.year. If that is wrong, set date_order."
            )
            self.warn(warning)
            return "day-first"
        detail = Message(
            "The date {date} ({position}) may have the day or the month first, and the file's other dates do "
            "not settle it.",
            date=repr(spelling),
            position=position,
        )
        advice = Message("Set date_order to day-first or month-first.")
        raise UnreadableFile(joined([detail, advice]), code="ambiguous_dates")


class FileReader(NamedTuple):
    """How to read a file that has been recognised. Each call of `rows` makes one pass through it."""

    format: str
    title: str
    rows: Callable[[ReadContext], Iterator[Row]]


def short_hash(*parts: object) -> str:
    """Hashes any values. The ids of imported memories derive from it, so it must never change."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


class ScratchStore:
    """Values by key in a temporary database, so that remembering a whole file takes little memory."""

    def __init__(self) -> None:
        # SQLite removes a database with no name by itself. Any thread may close an abandoned pass.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("PRAGMA cache_size = -16000")
        self._db.execute("CREATE TABLE kept (key TEXT UNIQUE, rank REAL, value TEXT)")

    def setdefault(self, key: str, value: str) -> str:
        """Returns the first value that was given for the key."""
        if self._db.execute("INSERT OR IGNORE INTO kept VALUES (?, 0, ?)", (key, value)).rowcount:
            return value
        return str(self._db.execute("SELECT value FROM kept WHERE key = ?", (key,)).fetchone()[0])

    def keep_lowest(self, key: str, rank: float, value: object) -> None:
        """Stores the value as JSON, unless the key has one whose rank is as low."""
        self._db.execute(
            "INSERT INTO kept VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE "
            "SET rank = excluded.rank, value = excluded.value WHERE excluded.rank < rank",
            (key, rank, json.dumps(value)),
        )

    def values(self) -> Iterator[Any]:
        """Yields what `keep_lowest` stored, in the order in which the keys first came."""
        for (value,) in self._db.execute("SELECT value FROM kept ORDER BY rowid"):
            yield json.loads(value)

    def close(self) -> None:
        self._db.close()
