"""A stretch of time up to now, cut into the points of a chart."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

Range = Literal["hour", "day", "week", "month"]

MINUTE, BUCKET, HOUR = timedelta(minutes=1), timedelta(minutes=5), timedelta(hours=1)
LENGTHS: dict[Range, timedelta] = {"hour": HOUR, "day": 24 * HOUR, "week": 168 * HOUR, "month": 720 * HOUR}
# The first of each is the default.
STEPS: dict[Range, tuple[timedelta, ...]] = {
    "hour": (BUCKET, MINUTE),
    "day": (HOUR, BUCKET),
    "week": (HOUR,),
    "month": (HOUR,),
}


def start_of(moment: datetime, step: timedelta) -> datetime:
    return moment - (moment - datetime(2000, 1, 1, tzinfo=UTC)) % step


@dataclass(frozen=True)
class Period:
    """Its last point is the one that `now` falls in, and is still open."""

    range: Range
    step: timedelta
    now: datetime

    @property
    def starts(self) -> list[datetime]:
        last, count = start_of(self.now, self.step), LENGTHS[self.range] // self.step
        return [last - self.step * age for age in reversed(range(count))]

    @property
    def since(self) -> datetime:
        return start_of(self.now, self.step) + self.step - LENGTHS[self.range]
