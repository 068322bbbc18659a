"""Each base's searches since it was made, by how long they took. Pruning the log changes no figure."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import Case, Count, F, IntegerField, Q, QuerySet, Sum, Value, When

from metrics.models import Retrieval, SearchTotals

# A search is in the band of the first of these milliseconds that it does not exceed.
BOUNDS = (5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000)
UNTIMED, SLOWEST = 0, 2**31 - 1

_BAND = Case(
    When(microseconds=None, then=Value(UNTIMED)),
    *(When(microseconds__lte=bound * 1000, then=Value(bound)) for bound in BOUNDS),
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


def _banded(attempts: QuerySet[Retrieval]) -> QuerySet[Any]:
    return attempts.annotate(band=_BAND).values_list("base_id", "band").annotate(**_SUMS)


def add(attempts: QuerySet[Retrieval]) -> None:
    """Call it in the transaction that marks them as folded."""
    for base_id, band, *sums in _banded(attempts).order_by("base_id", "band"):
        row, _ = SearchTotals.objects.get_or_create(base_id=base_id, band=band)
        grown = {name: F(name) + int(figure) for name, figure in zip(_SUMS, sums, strict=True)}
        SearchTotals.objects.filter(id=row.id).update(**grown)


def of(bases: QuerySet[Any] | Iterable[UUID]) -> defaultdict[UUID, ByBand]:
    """The figures have the names of `SearchTotals`' columns. Of the log, it reads only the last minutes."""
    live = _banded(Retrieval.objects.unfolded().filter(base__in=bases))
    stored = SearchTotals.objects.filter(base__in=bases).values_list("base_id", "band", *_SUMS)
    totals: defaultdict[UUID, ByBand] = defaultdict(lambda: defaultdict(Counter))
    # One statement, so that a fold in between cannot make a search count twice or not at all.
    for base_id, band, *sums in stored.union(live, all=True):
        totals[base_id][band].update(dict(zip(_SUMS, map(int, sums), strict=True)))
    return totals
