"""Each base's running totals since it was made: its searches by duration, and its scores by strategy.

Searches are added to them as the log is folded, so pruning the log changes no figure.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Case, Count, F, IntegerField, Q, QuerySet, Sum, Value, When

from metrics.models import Retrieval, ScoreTotals, SearchTotals

# A search is in the band of the first of these milliseconds that it does not exceed.
BAND_BOUNDS = (5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000)
UNTIMED = 0
SLOWEST = 2**31 - 1

_BAND = Case(
    When(microseconds=None, then=Value(UNTIMED)),
    *(When(microseconds__lte=bound * 1000, then=Value(bound)) for bound in BAND_BOUNDS),
    default=Value(SLOWEST),
    output_field=IntegerField(),
)
_SUMS = {
    "searches": Count("row"),
    "successes": Count("row", filter=Q(successful=True)),
    "empty_scopes": Count("row", filter=Q(empty_scope=True)),
    "failures": Count("row", filter=Q(failed=True)),
    "fallbacks": Count("row", filter=Q(degraded=True)),
    "total_microseconds": Sum("microseconds", default=0),
}

ByBand = dict[int, Counter[str]]


def _sum_by_band(searches: QuerySet[Retrieval]) -> QuerySet[Any]:
    return searches.annotate(band=_BAND).values_list("base_id", "band").annotate(**_SUMS)


def search_totals(bases: QuerySet[Any] | Iterable[UUID]) -> defaultdict[UUID, ByBand]:
    """Returns each base's totals by band, named as `SearchTotals`' columns. Unfolded searches count too."""
    live = _sum_by_band(Retrieval.objects.unfolded().filter(base__in=bases))
    stored = SearchTotals.objects.filter(base__in=bases).values_list("base_id", "band", *_SUMS)
    totals: defaultdict[UUID, ByBand] = defaultdict(lambda: defaultdict(Counter))
    # One statement, so that a fold in between cannot make a search count twice or not at all.
    for base_id, band, *sums in stored.union(live, all=True):
        totals[base_id][band].update(dict(zip(_SUMS, map(int, sums), strict=True)))
    return totals


@dataclass
class Scores:
    """A number of results, and the sum of their scores."""

    results: int = 0
    total: float = 0

    def add(self, results: int, total: float) -> None:
        self.results += results
        self.total += total

    @property
    def mean(self) -> float | None:
        return self.total / self.results if self.results else None


def sum_scores(results: Iterable[tuple[UUID | None, float]]) -> dict[str, list[float]] | None:
    """Returns a search's `scores` column, from each result's strategy and score."""
    sums: defaultdict[str, Scores] = defaultdict(Scores)
    for strategy_id, score in results:
        sums[str(strategy_id or "")].add(1, score)
    return {name: [each.results, each.total] for name, each in sums.items()} or None


def _sum_scores_by_strategy(searches: QuerySet[Retrieval]) -> defaultdict[tuple[UUID, str], Scores]:
    sums: defaultdict[tuple[UUID, str], Scores] = defaultdict(Scores)
    for base_id, scores in searches.filter(scores__isnull=False).values_list("base_id", "scores"):
        for strategy, (results, total) in (scores or {}).items():
            sums[base_id, strategy].add(results, total)
    return sums


def add_searches(searches: QuerySet[Retrieval]) -> None:
    """Adds searches to their bases' totals. Call it in the transaction that marks them as folded."""
    for base_id, band, *sums in _sum_by_band(searches).order_by("base_id", "band"):
        row, _ = SearchTotals.objects.get_or_create(base_id=base_id, band=band)
        grown = {name: F(name) + int(figure) for name, figure in zip(_SUMS, sums, strict=True)}
        SearchTotals.objects.filter(id=row.id).update(**grown)
    for (base_id, strategy), more in sorted(_sum_scores_by_strategy(searches).items()):
        scores, _ = ScoreTotals.objects.get_or_create(base_id=base_id, strategy=strategy)
        grown = {"results": F("results") + more.results, "total": F("total") + more.total}
        ScoreTotals.objects.filter(id=scores.id).update(**grown)


def score_totals(bases: QuerySet[Any]) -> dict[tuple[UUID, str], Scores]:
    """Returns the scores by base and strategy.

    A fold between its two reads counts some searches twice, which hardly changes a mean.
    """
    sums = _sum_scores_by_strategy(Retrieval.objects.unfolded().filter(base__in=bases))
    for row in ScoreTotals.objects.filter(base__in=bases):
        sums[row.base_id, row.strategy].add(row.results, row.total)
    return sums
