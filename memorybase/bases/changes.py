"""The base's row lock, and the log of changes that is numbered under it."""

from collections.abc import Collection
from uuid import UUID

from django.db.models import QuerySet

from memorybase.bases.models import COUNTS, Change, MemoryBase
from memorybase.errors import NotFound

# An index that is further behind than this is loaded afresh.
KEPT = 100_000


def lock(base: MemoryBase, *, to_delete: bool = False) -> MemoryBase:
    """The base as it is now. Other writers to it wait until the transaction ends.

    With `to_delete`, so does whoever adds a row that only points to it, such as a job.
    """
    if locked := MemoryBase.objects.select_for_update(no_key=not to_delete).filter(id=base.id).first():
        return locked
    raise NotFound("The base was deleted.")


def record(locked: MemoryBase, rows: Collection[int]) -> None:
    numbered = enumerate(rows, start=locked.revision + 1)
    Change.objects.bulk_create(
        Change(base_id=locked.id, revision=number, row=row) for number, row in numbered
    )
    locked.revision += len(rows)
    locked.save(update_fields=["revision", *COUNTS.values()])


def rows_between(base_id: UUID, after: int, up_to: int) -> QuerySet[Change, int]:
    """The rows that changed between two revisions, once for each change."""
    log = Change.objects.filter(base_id=base_id, revision__range=(after + 1, up_to))
    return log.values_list("row", flat=True)


def prune() -> None:
    for base_id, revision in MemoryBase.objects.filter(revision__gt=KEPT).values_list("id", "revision"):
        # Twice as many stay as are read, so that a search which is catching up never finds a gap.
        Change.objects.filter(base_id=base_id, revision__lte=revision - 2 * KEPT).delete()
