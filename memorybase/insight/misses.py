"""The searches that found no likely match, with those that ask the same thing grouped."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from django.db import transaction
from django.db.models import Count, Max, QuerySet
from django.utils import timezone
from pydantic import Field

from memorybase import limits
from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.bases.models import MemoryBase
from memorybase.engine import catalogue
from memorybase.inputs import Id, Input, Scoped
from memorybase.insight.grouping import heads
from memorybase.memories.models import LoggedQuery
from memorybase.memories.search import SearchRequest, search
from memorybase.retrieval.query import Found
from metrics.periods import LENGTHS, Range
from metrics.recall import is_success

# Each is embedded whenever the list is drawn up.
MOST_WORDINGS = 300
_NEAREST = 3


class MissFilters(Scoped):
    range: Range = "week"


class Dismissal(Input):
    retrieval_ids: Annotated[list[Id], Field(min_length=1, max_length=limits.BATCH)]


@dataclass(frozen=True)
class Wording:
    """`latest` is the last of the `count` searches that were worded this way."""

    latest: LoggedQuery
    count: int


@dataclass
class Miss:
    """`wordings` are in order, the commonest first."""

    base: MemoryBase
    wordings: list[Wording] = field(default_factory=list)

    @property
    def example(self) -> LoggedQuery:
        return self.wordings[0].latest

    @property
    def id(self) -> UUID:
        return self.example.retrieval_id

    @property
    def mark(self) -> str:
        """It stays the same as more searches miss."""
        return str(self.example.miss)

    @property
    def count(self) -> int:
        return sum(wording.count for wording in self.wordings)

    @property
    def last_at(self) -> datetime:
        return max(wording.latest.created_at for wording in self.wordings)


def _grouped(base: MemoryBase, wordings: Sequence[Wording]) -> list[Miss]:
    texts, groups = [wording.latest.text for wording in wordings], dict[int, Miss]()
    for head, wording in zip(heads(catalogue.profile(base.active_embedding), texts), wordings, strict=True):
        groups.setdefault(head, Miss(base)).wordings.append(wording)
    return list(groups.values())


def misses(bases: QuerySet[MemoryBase], filters: MissFilters) -> list[Miss]:
    """The commonest first."""
    missed = LoggedQuery.objects.filter(
        base__in=bases,
        miss__isnull=False,
        created_at__gte=timezone.now() - LENGTHS[filters.range],
        **filters.model_dump(include=set(Scoped.model_fields), exclude_none=True),
    )
    counted = missed.values("base_id", "miss").annotate(count=Count("id"), latest=Max("id"))
    counts = dict(counted.order_by("-count", "-latest").values_list("latest", "count")[:MOST_WORDINGS])
    by_base: defaultdict[UUID, list[Wording]] = defaultdict(list)
    for query in sorted(missed.filter(id__in=counts), key=lambda query: (-counts[query.id], -query.id)):
        by_base[query.base_id].append(Wording(query, counts[query.id]))
    groups = [miss for base in bases.filter(id__in=by_base) for miss in _grouped(base, by_base[base.id])]
    return sorted(groups, key=lambda miss: (miss.count, miss.last_at), reverse=True)


def asked_again(query: LoggedQuery) -> SearchRequest:
    """Its filters were not logged. A placeholder may have made it longer than a query may be."""
    scope: dict[str, Any] = {"user_id": query.user_id, "agent_id": query.agent_id}
    return SearchRequest(query=query.text[: limits.QUERY], all_users=bool(query.all_users), **scope)


def nearest(base: MemoryBase, query: LoggedQuery) -> Found:
    """What the search finds in its scope now, however low the scores."""
    return search(base, asked_again(query).model_copy(update={"limit": _NEAREST, "threshold": 0}))


def is_found(found: Found) -> bool:
    return is_success(found.hits[0].score if found.hits else None)


@transaction.atomic
def dismiss(base: MemoryBase, retrieval_ids: Sequence[UUID]) -> int:
    """Takes every search so far that was worded as one of these off the list. No figure changes."""
    marks = base.queries.filter(retrieval_id__in=retrieval_ids, miss__isnull=False).values_list(
        "miss", flat=True
    )
    count = base.queries.filter(miss__in=set(marks)).update(miss=None)
    if count:
        audit.record(Action.MISS_DISMISS, base, count=count)
    return count
