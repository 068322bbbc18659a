"""The recall rate: the share of agents' searches that found a likely match.

Each search is logged as a `Retrieval`. A periodic task folds the log into one row for each base and five
minutes, called a bucket. A figure is the sum of those rows and of the part of the log that is not folded yet.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, Literal
from uuid import UUID

from django.db import transaction
from django.db.models import Count, F, Q, QuerySet, Sum
from django.db.models.functions import TruncMinute
from typing_extensions import TypedDict

from metrics import totals
from metrics.models import RecallMetrics, Retrieval

TimeRange = Literal["hour", "day", "week", "month"]

MINUTE = timedelta(minutes=1)
BUCKET = timedelta(minutes=5)
HOUR = timedelta(hours=1)
LENGTHS: dict[TimeRange, timedelta] = {
    "hour": HOUR,
    "day": 24 * HOUR,
    "week": 168 * HOUR,
    "month": 720 * HOUR,
}
# The steps that each range can be charted in. The first of each is the default.
STEPS: dict[TimeRange, tuple[timedelta, ...]] = {
    "hour": (BUCKET, MINUTE),
    "day": (HOUR, BUCKET),
    "week": (HOUR,),
    "month": (HOUR,),
}

SUCCESS_ABOVE = 0.5
_KEEP_LOG_FOR = timedelta(days=35)

_BATCH = 5_000
_COUNTS = {
    "total_retrievals": Count("row"),
    "successful_retrievals": Count("row", filter=Q(successful=True)),
    "empty": Count("row", filter=Q(empty_scope=True)),
}


def round_half_up(figure: float, places: int) -> float:
    """Rounds a half up, as Django's `floatformat` and the charts do. `round` would take 6.25 down.

    Round the exact figure, and only once: 7 of 13 is 53.8%, but 53.85% would become 53.9%.
    """
    return float(Decimal(f"{figure:.10f}").quantize(Decimal(10) ** -places, ROUND_HALF_UP))


def percentage(part: int, whole: int) -> float | None:
    """Returns a percentage as the API gives it. Of nothing it is None, which is not the same as 0."""
    return round_half_up(100 * part / whole, 2) if whole else None


def start_of(moment: datetime, step: timedelta) -> datetime:
    """Rounds a moment down to a multiple of `step`."""
    return moment - (moment - datetime(2000, 1, 1, tzinfo=UTC)) % step


@dataclass(frozen=True)
class Period:
    """A stretch of time up to now, cut into the points of a chart. The last point is still open."""

    range: TimeRange
    step: timedelta
    now: datetime

    @property
    def starts(self) -> list[datetime]:
        """When each point starts, oldest first."""
        last = start_of(self.now, self.step)
        count = LENGTHS[self.range] // self.step
        return [last - self.step * age for age in reversed(range(count))]

    @property
    def since(self) -> datetime:
        """When the first point starts."""
        return start_of(self.now, self.step) + self.step - LENGTHS[self.range]


@dataclass(frozen=True)
class RecallCounts:
    """How many searches there were, how many succeeded, and how many had no memory to search."""

    total: int = 0
    successful: int = 0
    empty_scope: int = 0

    def __add__(self, other: "RecallCounts") -> "RecallCounts":
        return RecallCounts(
            self.total + other.total, self.successful + other.successful, self.empty_scope + other.empty_scope
        )

    @property
    def rate(self) -> float | None:
        """The recall rate as a percentage, rounded as the API gives it."""
        return percentage(self.successful, self.total)


def bucket_of(moment: datetime) -> datetime:
    return start_of(moment, BUCKET)


def is_success(best_score: float | None) -> bool:
    return best_score is not None and best_score > SUCCESS_ABOVE


def build_retrieval(
    base_id: UUID,
    *,
    at: datetime,
    best_score: float | None,
    empty_scope: bool = False,
    failed: bool = False,
    degraded: bool = False,
    seconds: float | None = None,
    results: Iterable[tuple[UUID | None, float]] = (),
) -> Retrieval:
    """Returns an unsaved row of the log. `results` has each result's strategy and score."""
    return Retrieval(
        base_id=base_id,
        at=at,
        bucket=bucket_of(at),
        best_score=best_score,
        successful=is_success(best_score),
        empty_scope=empty_scope,
        failed=failed,
        degraded=degraded,
        microseconds=None if seconds is None else round(seconds * 1e6),
        scores=totals.sum_scores(results),
    )


def fold(now: datetime) -> None:
    """Counts each search of a closed bucket into that bucket's row and the totals, exactly once.

    A search is locked and marked in the transaction that counts it. So this can run late, twice or
    concurrently, and the log can be pruned without changing a figure.
    """
    due = Retrieval.objects.filter(folded=False, bucket__lt=bucket_of(now))
    while due.exists():
        with transaction.atomic():
            rows = list(due.select_for_update().values_list("row", flat=True)[:_BATCH])
            searches = Retrieval.objects.filter(row__in=rows)
            by_bucket = searches.values_list("base_id", "bucket").annotate(**_COUNTS)
            for base_id, bucket, total, successful, empty_scope in by_bucket:
                row, _ = RecallMetrics.objects.get_or_create(base_id=base_id, timestamp=bucket)
                RecallMetrics.objects.filter(id=row.id).update(
                    total_retrievals=F("total_retrievals") + total,
                    successful_retrievals=F("successful_retrievals") + successful,
                    empty_scope=F("empty_scope") + empty_scope,
                )
            totals.add_searches(searches)
            searches.update(folded=True)


def prune(now: datetime) -> None:
    """Deletes the old part of the log, once it has been folded."""
    Retrieval.objects.filter(folded=True, bucket__lt=now - _KEEP_LOG_FOR).delete()


def _grouped_counts(
    bases: QuerySet[Any] | Iterable[UUID], since: datetime, *, by: tuple[str, str]
) -> defaultdict[Any, RecallCounts]:
    """Counts the searches since a moment, grouped `by` a column of the buckets and one of the log."""
    stored = RecallMetrics.objects.filter(base__in=bases, timestamp__gte=since)
    live = Retrieval.objects.filter(base__in=bases, folded=False, bucket__gte=since)
    # One statement, so that a fold in between cannot make a search count twice or not at all.
    sums: list[Any] = [Sum(name) for name in ("total_retrievals", "successful_retrievals", "empty_scope")]
    folded: QuerySet[Any] = stored.values_list(by[0]).annotate(*sums)
    both = folded.union(live.values_list(by[1]).annotate(**_COUNTS), all=True)
    groups: defaultdict[Any, RecallCounts] = defaultdict(RecallCounts)
    for group, *counts in both:
        groups[group] += RecallCounts(*counts)
    return groups


def recall_over(bases: QuerySet[Any] | Iterable[UUID], period: Period) -> dict[datetime, RecallCounts]:
    """Returns the counts for each point of the period, by its start, oldest first."""
    if period.step < BUCKET:
        log = Retrieval.objects.filter(base__in=bases, bucket__gte=bucket_of(period.since))
        minutes = log.values_list(TruncMinute("at")).annotate(**_COUNTS)
        groups = {minute: RecallCounts(*counts) for minute, *counts in minutes}
    else:
        groups = _grouped_counts(bases, period.since, by=("timestamp", "bucket"))
    points = dict.fromkeys(period.starts, RecallCounts())
    for moment, group_counts in groups.items():
        if (start := start_of(moment, period.step)) in points:
            points[start] += group_counts
    return points


def last_hour(bases: QuerySet[Any] | Iterable[UUID], now: datetime) -> dict[datetime, RecallCounts]:
    """Returns the counts of the last twelve buckets. The last of them is still open."""
    return recall_over(bases, Period("hour", BUCKET, now))


def last_hour_by_base(bases: QuerySet[Any] | Iterable[UUID], now: datetime) -> dict[UUID, RecallCounts]:
    """Returns the sum of the last twelve buckets, for each base that was searched."""
    return dict(_grouped_counts(bases, Period("hour", BUCKET, now).since, by=("base_id", "base_id")))


class RecallFigures(TypedDict):
    recall_rate: float | None
    total_retrievals: int
    successful_retrievals: int
    empty_scope: int


class BucketBody(RecallFigures):
    timestamp: str


class RecallBody(RecallFigures):
    buckets: list[BucketBody]


def _serialize_counts(counts: RecallCounts) -> RecallFigures:
    return {
        "recall_rate": counts.rate,
        "total_retrievals": counts.total,
        "successful_retrievals": counts.successful,
        "empty_scope": counts.empty_scope,
    }


def serialize_recall(buckets: dict[datetime, RecallCounts]) -> RecallBody:
    return {
        **_serialize_counts(sum(buckets.values(), RecallCounts())),
        "buckets": [
            {"timestamp": f"{start:%Y-%m-%dT%H:%M:%SZ}", **_serialize_counts(counts)}
            for start, counts in buckets.items()
        ],
    }
