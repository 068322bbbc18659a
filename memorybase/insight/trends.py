"""The stretch of time that a request asks about.

Strategies side by side: what each captured, how much of it was of use, and what it cost.

Searches and memories over time, and the recall rate of each user, agent and strategy.
"""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import Count, F, Q, QuerySet, Sum
from django.db.models.functions import TruncHour, TruncMinute
from django.utils import timezone
from pydantic import Field
from typing_extensions import TypedDict

from memorybase.capture.models import LoggedQuery, TokenUsage
from memorybase.core import deferred
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input
from memorybase.core.messages import Message
from memorybase.memories import changes
from memorybase.memories.models import COUNT_COLUMNS, Memory, MemoryBase, State
from memorybase.memories.schemas import IdText
from metrics import recall, totals
from metrics.recall import HOUR, STEPS, Period, TimeRange, start_of
from metrics.rounding import percentage
from metrics.schemas import BucketBody, RecallFigures, serialize_recall
from strategies.models import MemoryStrategy


class PeriodRequest(Input):
    range: TimeRange = "hour"
    step: int | None = Field(
        None, description="Seconds to a point: 300 or 60 in an hour, 3600 or 300 in a day, and else 3600."
    )

    def period(self) -> Period:
        """It ends now, and the searches that this process has answered until now are in the log."""
        deferred.flush()
        steps = {step // timedelta(seconds=1): step for step in STEPS[self.range]}
        if self.step not in (None, *steps):
            raise Invalid.field(
                "step", Message("For this range, it must be {str}.", str=" or ".join(map(str, steps)))
            )
        return Period(self.range, steps[self.step or next(iter(steps))], timezone.now())


class StrategyName(TypedDict):
    strategy: IdText | None
    type: str | None
    prompt: str | None


class Standing(StrategyName):
    memories: int
    recalled: int
    recalled_share: float | None
    mean_score: float | None
    tokens: int


class _StrategyGroups:
    """One base's strategies stand alone, and those of many by their type. None stands for no strategy."""

    def __init__(self, bases: QuerySet[MemoryBase], *, by_type: bool) -> None:
        self._keys: dict[str, str] = {}
        self.names: dict[str | None, StrategyName] = {}
        for strategy in MemoryStrategy.objects.filter(base__in=bases):
            key = self._keys[str(strategy.id)] = strategy.type if by_type else str(strategy.id)
            self.names[key] = {
                "strategy": None if by_type else key,
                "type": strategy.type,
                "prompt": None if by_type else strategy.prompt,
            }
        self.names[None] = {"strategy": None, "type": None, "prompt": None}

    def key(self, strategy_id: UUID | str | None) -> str | None:
        """A deleted strategy's memories have none now, so its figures go with theirs."""
        return self._keys.get(str(strategy_id))


def _compare_strategies(bases: QuerySet[MemoryBase], grouping: _StrategyGroups) -> list[Standing]:
    """Since the bases were made. The last row has the memories of no strategy, and the other tokens."""
    held, recalled, tokens = Counter[str | None](), Counter[str | None](), Counter[str | None]()
    memories = Memory.objects.filter(base__in=bases).values_list("strategy_id")
    for strategy_id, count, used in memories.annotate(
        n=Count("row"), used=Count("row", filter=Q(recall_count__gt=0))
    ):
        held[grouping.key(strategy_id)] += count
        recalled[grouping.key(strategy_id)] += used
    usage = TokenUsage.objects.filter(base__in=bases).values_list("strategy_id")
    for strategy_id, spent in usage.annotate(spent=Sum(F("prompt_tokens") + F("completion_tokens"))):
        tokens[grouping.key(strategy_id)] += int(spent)
    scored: defaultdict[str | None, totals.Scores] = defaultdict(totals.Scores)
    for (_, strategy), sums in totals.score_totals(bases).items():
        scored[grouping.key(strategy)].add(sums.results, sums.total)
    return [
        {
            **name,
            "memories": held[key],
            "recalled": recalled[key],
            "recalled_share": percentage(recalled[key], held[key]),
            "mean_score": scored[key].mean,
            "tokens": tokens[key],
        }
        for key, name in grouping.names.items()
    ]


_SCOPES_LISTED = 20
_COUNTS = {"total": Count("id"), "successful": Count("id", filter=Q(best_score__gt=recall.SUCCESS_ABOVE))}


class Point(BucketBody):
    memories: int
    memories_added: int


class Rate(TypedDict):
    recall_rate: float | None
    total_retrievals: int
    successful_retrievals: int


class ScopeRate(Rate):
    base: IdText
    id: str | None


class StrategyRate(StrategyName, Rate):
    pass


class Trends(RecallFigures):
    buckets: list[Point]
    by_user: list[ScopeRate]
    by_agent: list[ScopeRate]
    by_strategy: list[StrategyRate]
    no_results: int
    active_memories: int
    strategies: list[Standing]


def _rate(tally: recall.RecallCounts) -> Rate:
    return {
        "recall_rate": tally.rate,
        "total_retrievals": tally.total,
        "successful_retrievals": tally.successful,
    }


def _growth(bases: QuerySet[MemoryBase], period: Period) -> list[tuple[int, int]]:
    """For each point, the memories at its end and those added in it. Deleted ones count in neither.

    One that is dated in the future is stored all the same, so the last point has it.
    """
    recent = Memory.objects.filter(base__in=bases, created_at__gte=period.since)
    rounded = (TruncHour if period.step == HOUR else TruncMinute)("created_at")
    added = Counter[datetime]()
    for moment, count in recent.values_list(rounded).annotate(Count("row")):
        added[start_of(moment, period.step)] += count
    stored = sum(map(sum, bases.values_list(*COUNT_COLUMNS.values())))
    total, (*closed, last) = stored - added.total(), period.starts
    return [*((total := total + added[start], added[start]) for start in closed), (stored, added[last])]


def _by_scope(queries: QuerySet[LoggedQuery], name: str) -> list[ScopeRate]:
    counted: QuerySet[Any] = queries.values_list("base_id", name).annotate(**_COUNTS)
    rows = counted.order_by("-total", name, "base_id")
    return [
        {"base": str(base_id), "id": id_, **_rate(recall.RecallCounts(*tally))}
        for base_id, id_, *tally in rows[:_SCOPES_LISTED]
    ]


def _by_strategy(queries: QuerySet[LoggedQuery], grouping: _StrategyGroups) -> list[StrategyRate]:
    """A search belongs to the strategy that captured its best result."""
    tallies: dict[Any, recall.RecallCounts] = dict.fromkeys(grouping.names, recall.RecallCounts())
    rows: QuerySet[Any, tuple[UUID | None, int, int]] = queries.values_list("strategy_id").annotate(**_COUNTS)
    for strategy_id, total, successful in rows:
        tallies[grouping.key(strategy_id)] += recall.RecallCounts(total, successful)
    return [{**grouping.names[key], **_rate(tally)} for key, tally in tallies.items() if tally.total]


def compute_trends(bases: QuerySet[MemoryBase], period: Period, *, by_type: bool) -> Trends:
    grouping = _StrategyGroups(bases, by_type=by_type)
    figures = serialize_recall(recall.recall_over(bases, period))
    queries = LoggedQuery.objects.filter(base__in=bases, created_at__gte=period.since)
    return {
        **figures,
        "buckets": [
            {**bucket, "memories": total, "memories_added": added}
            for bucket, (total, added) in zip(figures["buckets"], _growth(bases, period), strict=True)
        ],
        "by_user": _by_scope(queries, "user_id"),
        "by_agent": _by_scope(queries, "agent_id"),
        "by_strategy": _by_strategy(queries.exclude(best_score=None), grouping),
        "no_results": queries.filter(best_score=None).count(),
        "active_memories": sum(bases.values_list(changes.unexpired_count(State.ACTIVE), flat=True)),
        "strategies": _compare_strategies(bases, grouping),
    }
