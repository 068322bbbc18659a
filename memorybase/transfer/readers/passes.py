"""One pass through a file, and what its rows have to share: the order of dates, warnings, and ids."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from memorybase.transfer.readers.dates import read_time, year_first_mark
from memorybase.transfer.readers.ledger import Ledger, digest
from memorybase.transfer.readers.reading import BadRow, DateOrder, Reading, Row, Unreadable

Rows = Callable[["Pass"], Iterator[Row]]

_DOTTED = re.compile(r"\d\d?\. ?\d\d?\.")
_MOST_WARNINGS = 20


@dataclass
class Pass:
    """`settle` gives the orders that the file's other dates show. The pass that looks for them has none."""

    order: DateOrder | None = None
    settle: Callable[[], set[DateOrder]] | None = None
    in_sheet: bool = False
    shown: set[DateOrder] = field(default_factory=set)
    warnings: Counter[str] = field(default_factory=Counter)

    def warn(self, warning: str) -> None:
        """`{count}` in it becomes the number of times that it was given."""
        if warning in self.warnings or len(self.warnings) < _MOST_WARNINGS:
            self.warnings[warning] += 1

    def time(self, name: str, value: object, position: str) -> str:
        def choose(spelling: str, orders: list[DateOrder]) -> DateOrder:
            if not self.order and (mark := year_first_mark(spelling)):
                if mark == "-" and not self.settle:
                    return orders[0]
                self._doubt_the_year(spelling, mark, position)
            return self._only(orders[0]) if len(orders) == 1 else self._either(spelling, position)

        if moment := read_time(value, choose, in_sheet=self.in_sheet):
            return moment
        raise BadRow(
            f"{name}: {str(value)[:60]!r} is not a date. Write it as 2026-03-01 or 2026-03-01 09:30."
        )

    def _doubt_the_year(self, spelling: str, mark: str, position: str) -> None:
        """With slashes or dots the year is nearly always last. With hyphens it is as often first."""
        if mark != "-":
            self.warn("Two-digit years were taken to be last in their dates. If not, write four digits.")
        elif self.settle and not self.settle():
            raise Unreadable(
                f"The date {spelling!r} ({position}) may have the year first or last. If it is first, write "
                "it with four digits. If it is last, set date_order to day-first or month-first.",
                code="ambiguous_dates",
            )

    def _only(self, order: DateOrder) -> DateOrder:
        self.shown.add(order)
        if self.order and self.order != order:
            self.warn(f"Dates that cannot be {self.order}, and were read {order}: {{count}}.")
        return order

    def _either(self, spelling: str, position: str) -> DateOrder:
        if self.order or not self.settle:
            return self.order or "day-first"
        shown = self.settle()
        if len(shown) == 1:
            return next(iter(shown))
        if not shown and _DOTTED.match(spelling):
            self.warn("Dates with dots were read as day.month.year. If that is wrong, set date_order.")
            return "day-first"
        raise Unreadable(
            f"The date {spelling!r} ({position}) may have the day or the month first, and the file's other "
            "dates do not settle it. Set date_order to day-first or month-first.",
            code="ambiguous_dates",
        )


def _with_distinct_ids(rows: Iterator[Row]) -> Iterator[Row]:
    """A second memory under one id must not be taken for the first."""
    with closing(Ledger()) as ledger:
        for row in rows:
            if row.source_id and row.fields:
                said = digest(*map(row.fields.get, ("content", "user_id", "agent_id")))
                if ledger.first(digest(row.source_id), said) != said:
                    row.source_id += f":{said}"
            yield row


def reading_of(
    name: str, title: str, rows: Rows, *, order: DateOrder | None, known_warnings: list[str]
) -> Reading:
    warnings = list(known_warnings)
    survey: list[Pass] = []

    def settle() -> set[DateOrder]:
        if not survey:
            probe = Pass()
            for _ in rows(probe):
                pass
            survey.append(probe)
        return survey[0].shown

    def read() -> Iterator[Row]:
        this = Pass(order, settle)
        yield from _with_distinct_ids(rows(this))
        found = [warning.replace("{count}", f"{count:,}") for warning, count in this.warnings.items()]
        warnings[:] = known_warnings + found

    return Reading(name, title, read, warnings)
