"""Computes the figures of the Insight page and its routes.

They are searches and memories over time, the recall rate of each user, agent and strategy, and a comparison
of the strategies: what each captured, how much of it was recalled, and what it cost.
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
from memorybase.core.messages import Message, joined
from memorybase.memories import changes
from memorybase.memories.models import COUNT_COLUMNS, Memory, MemoryBase, State
from memorybase.memories.schemas import IdText
from metrics import recall, totals
from metrics.recall import (
    HOUR,
    STEPS,
    BucketBody,
    Period,
    RecallFigures,
    TimeRange,
    percentage,
    serialize_recall,
    start_of,
)
from strategies.models import MemoryStrategy

_SCOPES_LISTED = 20
_COUNTS = {"total": Count("id"), "successful": Count("id", filter=Q(best_score__gt=recall.SUCCESS_ABOVE))}


class PeriodRequest(Input):
    range: TimeRange = "hour"
    step: int | None = Field(
        None, description="Seconds to a point: 300 or 60 in an hour, 3600 or 300 in a day, and else 3600."
    )

    def period(self) -> Period:
        """Returns the period that ends now, after this process's pending searches are written to the log."""
        deferred.flush()
        steps = {step // timedelta(seconds=1): step for step in STEPS[self.range]}
        if self.step not in (None, *steps):
            detail = Message("For this range, it must be {steps}.", steps=joined(map(str, steps), " or "))
            raise Invalid.field("step", detail)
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


class _StrategyGroups:
    """Maps strategies to the rows of a table: one each, or with `by_type` one for each type.

    `names` has each row's name by its key. The key None is for memories and searches of no strategy.
    """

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
        """Returns a strategy's row. A deleted strategy goes under None, as its memories do."""
        return self._keys.get(str(strategy_id))


def compute_trends(bases: QuerySet[MemoryBase], period: Period, *, by_type: bool) -> Trends:
    """Returns all the figures for these bases. `by_type` groups their strategies by type."""
    groups = _StrategyGroups(bases, by_type=by_type)
    figures = serialize_recall(recall.recall_over(bases, period))
    queries = LoggedQuery.objects.filter(base__in=bases, created_at__gte=period.since)
    # A search belongs to the strategy that captured its best result.
    rates: dict[Any, recall.RecallCounts] = dict.fromkeys(groups.names, recall.RecallCounts())
    answered: QuerySet[Any] = queries.exclude(best_score=None).values_list("strategy_id")
    for strategy_id, total, successful in answered.annotate(**_COUNTS):
        rates[groups.key(strategy_id)] += recall.RecallCounts(total, successful)
    return {
        **figures,
        "buckets": [
            {**bucket, "memories": total, "memories_added": added}
            for bucket, (total, added) in zip(figures["buckets"], _memory_growth(bases, period), strict=True)
        ],
        "by_user": _rates_by_scope(queries, "user_id"),
        "by_agent": _rates_by_scope(queries, "agent_id"),
        "by_strategy": [
            {**groups.names[key], **_serialize_rate(counts)} for key, counts in rates.items() if counts.total
        ],
        "no_results": queries.filter(best_score=None).count(),
        "active_memories": sum(bases.values_list(changes.unexpired_count(State.ACTIVE), flat=True)),
        "strategies": _compare_strategies(bases, groups),
    }


def _compare_strategies(bases: QuerySet[MemoryBase], groups: _StrategyGroups) -> list[Standing]:
    """Returns each strategy's totals since the bases were made.

    The last row has the memories of no strategy, and the tokens that no strategy spent.
    """
    stored, recalled, tokens = Counter[str | None](), Counter[str | None](), Counter[str | None]()
    memories = Memory.objects.filter(base__in=bases).values_list("strategy_id")
    counted = memories.annotate(n=Count("row"), used=Count("row", filter=Q(recall_count__gt=0)))
    for strategy_id, count, used in counted:
        stored[groups.key(strategy_id)] += count
        recalled[groups.key(strategy_id)] += used
    usage = TokenUsage.objects.filter(base__in=bases).values_list("strategy_id")
    for strategy_id, spent in usage.annotate(spent=Sum(F("prompt_tokens") + F("completion_tokens"))):
        tokens[groups.key(strategy_id)] += int(spent)
    scored: defaultdict[str | None, totals.Scores] = defaultdict(totals.Scores)
    for (_, strategy), sums in totals.score_totals(bases).items():
        scored[groups.key(strategy)].add(sums.results, sums.total)
    return [
        {
            **name,
            "memories": stored[key],
            "recalled": recalled[key],
            "recalled_share": percentage(recalled[key], stored[key]),
            "mean_score": scored[key].mean,
            "tokens": tokens[key],
        }
        for key, name in groups.names.items()
    ]


def _serialize_rate(counts: recall.RecallCounts) -> Rate:
    return {
        "recall_rate": counts.rate,
        "total_retrievals": counts.total,
        "successful_retrievals": counts.successful,
    }


def _memory_growth(bases: QuerySet[MemoryBase], period: Period) -> list[tuple[int, int]]:
    """Returns, for each point of the period, the number of memories at its end and the number added in it.

    Deleted memories count in neither. One that is dated in the future is stored, so the last total has it.
    """
    recent = Memory.objects.filter(base__in=bases, created_at__gte=period.since)
    rounded = (TruncHour if period.step == HOUR else TruncMinute)("created_at")
    added = Counter[datetime]()
    for moment, count in recent.values_list(rounded).annotate(Count("row")):
        added[start_of(moment, period.step)] += count
    stored = sum(map(sum, bases.values_list(*COUNT_COLUMNS.values())))
    *closed, last = period.starts
    total = stored - added.total()
    points = []
    for start in closed:
        total += added[start]
        points.append((total, added[start]))
    return [*points, (stored, added[last])]


def _rates_by_scope(queries: QuerySet[LoggedQuery], name: str) -> list[ScopeRate]:
    """Returns the recall rates of the busiest users or agents. `name` is "user_id" or "agent_id"."""
    counted: QuerySet[Any] = queries.values_list("base_id", name).annotate(**_COUNTS)
    rows = counted.order_by("-total", name, "base_id")
    return [
        {"base": str(base_id), "id": id_, **_serialize_rate(recall.RecallCounts(*counts))}
        for base_id, id_, *counts in rows[:_SCOPES_LISTED]
    ]
