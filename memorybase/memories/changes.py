"""A base's lock, and the records that are kept under it: the change log, the counts and the erasures.

Every transaction that writes to a base first locks the base's row, so its writers run one after another. Each
gives the memories that it touched the next revision numbers, in `Change`. Revisions therefore commit in order
and with no gaps, and a process whose index is at some revision can catch up by reading the changes after it.
The same transaction adjusts the base's counts, so they can be shown without counting rows.

An `Erasure` tells other processes to clear their caches, and tells work that began before it, such as a
running import, not to bring the erased person's rows back.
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
from memorybase.privacy.digests import HasScope, is_erased, subject_digests, user_digest

# An index that is further behind than this is loaded afresh.
MAX_CHANGES_BEHIND = 100_000


def lock_base(base: MemoryBase, *, to_delete: bool = False) -> MemoryBase:
    """Locks the base until the transaction ends, and returns its row as it is now.

    Other writers wait. With `to_delete`, so does whoever adds a row that only points to it, such as a job.
    """
    if locked := MemoryBase.objects.select_for_update(no_key=not to_delete).filter(id=base.id).first():
        return locked
    raise NotFound(Message("The base was deleted."))


def record_changes(locked: MemoryBase, rows: Collection[int], count_deltas: Counter[str]) -> None:
    """Logs that these memories changed, and adds `count_deltas` to the base's count of each state."""
    numbered = enumerate(rows, start=locked.revision + 1)
    Change.objects.bulk_create(
        Change(base_id=locked.id, revision=number, row=row) for number, row in numbered
    )
    locked.revision += len(rows)
    for state, column in COUNT_COLUMNS.items():
        setattr(locked, column, getattr(locked, column) + count_deltas[state])
    locked.save(update_fields=["revision", *COUNT_COLUMNS.values()])


def rows_changed_between(base_id: UUID, after: int, up_to: int) -> QuerySet[Change, int]:
    """Returns the rows of the memories that changed between two revisions, once for each change."""
    log = Change.objects.filter(base_id=base_id, revision__range=(after + 1, up_to))
    return log.values_list("row", flat=True)


def prune_log() -> None:
    """Deletes the changes that are too old for any index to catch up from."""
    long_logs = MemoryBase.objects.filter(revision__gt=MAX_CHANGES_BEHIND)
    for base_id, revision in long_logs.values_list("id", "revision"):
        # Twice as many stay as are read, so that a search which is catching up never finds a gap.
        Change.objects.filter(base_id=base_id, revision__lte=revision - 2 * MAX_CHANGES_BEHIND).delete()


def _count_rows(state: str, **lookups: Any) -> Coalesce:
    """Returns a subquery that counts the outer base's memories in this state."""
    memories = Memory.objects.filter(base=OuterRef("id"), state=state, **lookups)
    return Coalesce(Subquery(memories.values("base").annotate(count=Count("*")).values("count")), 0)


def unexpired_count(state: str) -> Any:
    """Returns an expression: the stored count, less the expired memories, which are few and indexed."""
    return F(COUNT_COLUMNS[state]) - _count_rows(state, expires_at__lte=timezone.now())


def count_by_state(base: MemoryBase) -> dict[str, int]:
    """Leaves out the memories that have expired."""
    found = MemoryBase.objects.filter(id=base.id).values_list(*map(unexpired_count, COUNT_COLUMNS)).first()
    return dict(zip(COUNT_COLUMNS, found or [0] * len(COUNT_COLUMNS), strict=True))


def bases_with_wrong_counts() -> QuerySet[MemoryBase]:
    """Returns the bases whose stored counts differ from their rows. It reads an index of every memory."""
    actual = {column: _count_rows(state) for state, column in COUNT_COLUMNS.items()}
    return MemoryBase.objects.exclude(**actual)


@transaction.atomic
def recount(base_id: UUID) -> None:
    lock_base(MemoryBase(id=base_id))
    actual = {column: _count_rows(state) for state, column in COUNT_COLUMNS.items()}
    MemoryBase.objects.filter(id=base_id).update(**actual)


def begin_erasure(base_id: UUID, whom: HasScope | None = None) -> Erasure:
    """Records that the rows of a user or an agent are being erased. Call it under the base's lock.

    Without `whom` it keeps nobody's rows out, and only has caches and the database's files cleaned.
    """
    return Erasure.objects.create(base_id=base_id, subjects=sorted(subject_digests([whom] if whom else [])))


def finish_erasure(erasure: Erasure, users: Iterable[str | None] | None = None) -> None:
    """Records that an erasure is complete. `users` are those whose rows went, or None for anyone."""
    erasure.users = None if users is None else sorted(map(user_digest, users))
    erasure.finished_at = timezone.now()
    erasure.save()


class ErasedScopes:
    """The users and agents that were erased since a moment. Their rows from before it must not be stored."""

    def __init__(self, base_id: UUID, since: datetime | None) -> None:
        erasures = Erasure.objects.filter(base_id=base_id)
        if since:
            erasures = erasures.filter(created_at__gte=since)
        self._erased = list(erasures.values_list("subjects", flat=True))

    def covers(self, scope: HasScope) -> bool:
        """Says whether one of the erasures would have deleted a row with this user and agent."""
        return is_erased(scope, self._erased)
