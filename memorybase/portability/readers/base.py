"""What every reader gives: a file as rows that can be read again and again.

Remembers what a file has said so far, in a temporary database, so that memory stays flat.

One pass through a file, and what its rows have to share: the order of dates, warnings, and ids.
"""

import hashlib
import json
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal

from memorybase.core.errors import Problem
from memorybase.core.messages import Message
from memorybase.portability.readers.dates import DateOrder, parse_time, year_first_mark


class UnreadableFile(Problem):
    code = "unreadable_file"


@dataclass(slots=True)
class Row:
    """`raw` is the row as the file has it. A row has either `fields` or a `fault`."""

    position: str
    raw: object
    kind: Literal["memory", "session"] = "memory"
    fields: dict[str, Any] | None = None
    source_id: str | None = None
    fault: str | None = None
    predates_sharing: bool = False


@dataclass
class ParsedFile:
    """`warnings` is complete once `rows()` has been read to its end. A workbook has no `encoding`."""

    format: str
    title: str
    rows: Callable[[], Iterator[Row]]
    warnings: list[str] = field(default_factory=list)
    encoding: str | None = None


class BadRow(Exception):
    """One row cannot be read. The rest of the file can."""


def unrecognised_error(cause: str) -> UnreadableFile:
    return UnreadableFile(cause, code="unrecognised_file")


def too_large_error(cause: str) -> UnreadableFile:
    return UnreadableFile(cause, code="too_large")


def cut_off_error(cause: str) -> UnreadableFile:
    return UnreadableFile(Message("The file is cut off: {cause}. Nothing was imported.", cause=cause))


def short_hash(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


class ScratchStore:
    def __init__(self) -> None:
        # SQLite removes a database with no name by itself. An abandoned reading is closed by any thread.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("PRAGMA cache_size = -16000")
        self._db.execute("CREATE TABLE kept (key TEXT UNIQUE, rank REAL, value TEXT)")

    def first(self, key: str, value: str) -> str:
        """The first value that was given for the key."""
        if self._db.execute("INSERT OR IGNORE INTO kept VALUES (?, 0, ?)", (key, value)).rowcount:
            return value
        return str(self._db.execute("SELECT value FROM kept WHERE key = ?", (key,)).fetchone()[0])

    def keep_lowest(self, key: str, rank: float, value: object) -> None:
        self._db.execute(
            "INSERT INTO kept VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE "
            "SET rank = excluded.rank, value = excluded.value WHERE excluded.rank < rank",
            (key, rank, json.dumps(value)),
        )

    def kept(self) -> Iterator[Any]:
        """In the order in which their keys first came."""
        for (value,) in self._db.execute("SELECT value FROM kept ORDER BY rowid"):
            yield json.loads(value)

    def close(self) -> None:
        self._db.close()


RowReader = Callable[["ReadContext"], Iterator[Row]]

_DOTTED = re.compile(r"\d\d?\. ?\d\d?\.")
_MAX_WARNINGS = 20


@dataclass
class ReadContext:
    """`settle` gives the orders that the file's other dates show. The pass that looks for them has none."""

    order: DateOrder | None = None
    settle: Callable[[], set[DateOrder]] | None = None
    in_sheet: bool = False
    shown: set[DateOrder] = field(default_factory=set)
    warnings: Counter[str] = field(default_factory=Counter)

    def warn(self, warning: str) -> None:
        """`{count}` in it becomes the number of times that it was given."""
        if warning in self.warnings or len(self.warnings) < _MAX_WARNINGS:
            self.warnings[warning] += 1

    def time(self, name: str, value: object, position: str) -> str:
        def choose(spelling: str, orders: list[DateOrder]) -> DateOrder:
            if not self.order and (mark := year_first_mark(spelling)):
                if mark == "-" and not self.settle:
                    return orders[0]
                self._doubt_the_year(spelling, mark, position)
            return self._only(orders[0]) if len(orders) == 1 else self._either(spelling, position)

        if moment := parse_time(value, choose, in_sheet=self.in_sheet):
            return moment
        raise BadRow(
            Message(
                "{name}: {value!r} is not a date. Write it as 2026-03-01 or 2026-03-01 09:30.",
                name=name,
                value=str(value)[:60],
            )
        )

    def _doubt_the_year(self, spelling: str, mark: str, position: str) -> None:
        """With slashes or dots the year is nearly always last. With hyphens it is as often first."""
        if mark != "-":
            self.warn(
                Message("Two-digit years were taken to be last in their dates. If not, write four digits.")
            )
        elif self.settle and not self.settle():
            raise UnreadableFile(
                Message(
                    "The date {spelling!r} ({position}) may have the year first or last. If it is first, "
                    "write it with four digits. If it is last, set date_order to day-first or "
                    "month-first.",
                    spelling=spelling,
                    position=position,
                ),
                code="ambiguous_dates",
            )

    def _only(self, order: DateOrder) -> DateOrder:
        self.shown.add(order)
        if self.order and self.order != order:
            self.warn(
                Message(
                    "Dates that cannot be {order}, and were read {order2}: {{count}}.",
                    order=self.order,
                    order2=order,
                )
            )
        return order

    def _either(self, spelling: str, position: str) -> DateOrder:
        if self.order or not self.settle:
            return self.order or "day-first"
        shown = self.settle()
        if len(shown) == 1:
            return next(iter(shown))
        if not shown and _DOTTED.match(spelling):
            self.warn(
                Message("Dates with dots were read as day.month.year. If that is wrong, set date_order.")
            )
            return "day-first"
        raise UnreadableFile(
            Message(
                "The date {spelling!r} ({position}) may have the day or the month first, and the "
                "file's other dates do not settle it. Set date_order to day-first or month-first.",
                spelling=spelling,
                position=position,
            ),
            code="ambiguous_dates",
        )


def _with_distinct_ids(rows: Iterator[Row]) -> Iterator[Row]:
    """A second memory under one id must not be taken for the first."""
    with closing(ScratchStore()) as ledger:
        for row in rows:
            if row.source_id and row.fields:
                said = short_hash(*map(row.fields.get, ("content", "user_id", "agent_id")))
                if ledger.first(short_hash(row.source_id), said) != said:
                    row.source_id += f":{said}"
            yield row


def build_parsed_file(
    name: str, title: str, rows: RowReader, *, order: DateOrder | None, known_warnings: list[str]
) -> ParsedFile:
    warnings = list(known_warnings)
    survey: list[ReadContext] = []

    def settle() -> set[DateOrder]:
        if not survey:
            probe = ReadContext()
            for _ in rows(probe):
                pass
            survey.append(probe)
        return survey[0].shown

    def read() -> Iterator[Row]:
        this = ReadContext(order, settle)
        yield from _with_distinct_ids(rows(this))
        found = [warning.replace("{count}", f"{count:,}") for warning, count in this.warnings.items()]
        warnings[:] = known_warnings + found

    return ParsedFile(name, title, read, warnings)
