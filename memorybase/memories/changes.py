"""The base's row lock, and the log of changes that is numbered under it.

How many memories a base has, without reading them. Each write keeps the figures, under the base's lock.

The record of erasures, by which other processes and unfinished work learn of one.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Count, F, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from memorybase.core.errors import NotFound
from memorybase.core.messages import Message
from memorybase.memories.models import COUNT_COLUMNS, Change, Erasure, Memory, MemoryBase
from memorybase.privacy.digests import HasScope, subject_digests, user_digest

# An index that is further behind than this is loaded afresh.
MAX_CHANGES_BEHIND = 100_000


def lock_base(base: MemoryBase, *, to_delete: bool = False) -> MemoryBase:
    """The base as it is now. Other writers to it wait until the transaction ends.

    With `to_delete`, so does whoever adds a row that only points to it, such as a job.
    """
    if locked := MemoryBase.objects.select_for_update(no_key=not to_delete).filter(id=base.id).first():
        return locked
    raise NotFound(Message("The base was deleted."))


def record_changes(locked: MemoryBase, rows: Collection[int]) -> None:
    numbered = enumerate(rows, start=locked.revision + 1)
    Change.objects.bulk_create(
        Change(base_id=locked.id, revision=number, row=row) for number, row in numbered
    )
    locked.revision += len(rows)
    locked.save(update_fields=["revision", *COUNT_COLUMNS.values()])


def rows_changed_between(base_id: UUID, after: int, up_to: int) -> QuerySet[Change, int]:
    """The rows that changed between two revisions, once for each change."""
    log = Change.objects.filter(base_id=base_id, revision__range=(after + 1, up_to))
    return log.values_list("row", flat=True)


def prune_log() -> None:
    for base_id, revision in MemoryBase.objects.filter(revision__gt=MAX_CHANGES_BEHIND).values_list(
        "id", "revision"
    ):
        # Twice as many stay as are read, so that a search which is catching up never finds a gap.
        Change.objects.filter(base_id=base_id, revision__lte=revision - 2 * MAX_CHANGES_BEHIND).delete()


def _count_rows(state: str, **lookups: Any) -> Coalesce:
    memories = Memory.objects.filter(base=OuterRef("id"), state=state, **lookups)
    return Coalesce(Subquery(memories.values("base").annotate(count=Count("*")).values("count")), 0)


def unexpired_count(state: str) -> Any:
    """An expression for a base's row. Only the expired memories are counted anew, and an index has those."""
    return F(COUNT_COLUMNS[state]) - _count_rows(state, expires_at__lte=timezone.now())


def count_by_state(base: MemoryBase) -> dict[str, int]:
    """Its unexpired memories."""
    found = MemoryBase.objects.filter(id=base.id).values_list(*map(unexpired_count, COUNT_COLUMNS)).first()
    return dict(zip(COUNT_COLUMNS, found or [0] * len(COUNT_COLUMNS), strict=True))


def add_to_counts(locked: MemoryBase, by_state: Counter[str]) -> None:
    """`changes.record` saves them."""
    for state, column in COUNT_COLUMNS.items():
        setattr(locked, column, getattr(locked, column) + by_state[state])


def bases_with_wrong_counts() -> QuerySet[MemoryBase]:
    """The bases whose figures differ from their rows. It reads an index of every memory."""
    return MemoryBase.objects.exclude(
        **{column: _count_rows(state) for state, column in COUNT_COLUMNS.items()}
    )


@transaction.atomic
def recount(base_id: UUID) -> None:
    lock_base(MemoryBase(id=base_id))
    MemoryBase.objects.filter(id=base_id).update(
        **{column: _count_rows(state) for state, column in COUNT_COLUMNS.items()}
    )


def begin_erasure(base_id: UUID, whom: HasScope | None = None) -> Erasure:
    """Under the base's lock. With nobody named, it bars nobody, and only has caches and files cleaned."""
    return Erasure.objects.create(base_id=base_id, subjects=sorted(subject_digests([whom] if whom else [])))


def finish_erasure(erasure: Erasure, users: Iterable[str | None] | None = None) -> None:
    """`users` are those whose rows went. Without them, anyone's may have."""
    erasure.users = None if users is None else sorted(map(user_digest, users))
    erasure.finished_at = timezone.now()
    erasure.save()


class ErasedScopes:
    """Says whose rows were erased since a moment, and so may not come in from before it."""

    def __init__(self, base_id: UUID, since: datetime | None) -> None:
        erasures = Erasure.objects.filter(base_id=base_id, **({"created_at__gte": since} if since else {}))
        self._barred = [set(subjects) for subjects in erasures.values_list("subjects", flat=True) if subjects]

    def covers(self, scope: HasScope) -> bool:
        return any(subjects <= subject_digests([scope]) for subjects in self._barred)
