"""How many memories a base has, without reading them. Each write keeps the figures, under the base's lock."""

from collections import Counter
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Count, F, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from memorybase.bases import changes
from memorybase.bases.models import COUNTS, Memory, MemoryBase


def _rows(state: str, **lookups: Any) -> Coalesce:
    memories = Memory.objects.filter(base=OuterRef("id"), state=state, **lookups)
    return Coalesce(Subquery(memories.values("base").annotate(count=Count("*")).values("count")), 0)


def unexpired(state: str) -> Any:
    """An expression for a base's row. Only the expired memories are counted anew, and an index has those."""
    return F(COUNTS[state]) - _rows(state, expires_at__lte=timezone.now())


def by_state(base: MemoryBase) -> dict[str, int]:
    """Its unexpired memories."""
    found = MemoryBase.objects.filter(id=base.id).values_list(*map(unexpired, COUNTS)).first()
    return dict(zip(COUNTS, found or [0] * len(COUNTS), strict=True))


def add(locked: MemoryBase, by_state: Counter[str]) -> None:
    """`changes.record` saves them."""
    for state, column in COUNTS.items():
        setattr(locked, column, getattr(locked, column) + by_state[state])


def wrong() -> QuerySet[MemoryBase]:
    """The bases whose figures differ from their rows. It reads an index of every memory."""
    return MemoryBase.objects.exclude(**{column: _rows(state) for state, column in COUNTS.items()})


@transaction.atomic
def recount(base_id: UUID) -> None:
    changes.lock(MemoryBase(id=base_id))
    MemoryBase.objects.filter(id=base_id).update(**{column: _rows(state) for state, column in COUNTS.items()})
