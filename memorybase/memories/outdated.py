"""Keeps `outdated_by` true when the later memory that it names is superseded, changed or gone."""

from collections.abc import Collection
from uuid import UUID

from django.db.models import Q

from memorybase.capture.models import Review
from memorybase.core.iterables import batches
from memorybase.memories.models import Memory, MemoryBase, State, unexpired_q


def new_flags(base: MemoryBase, withdrawn: Collection[UUID]) -> dict[int, UUID | None]:
    """Returns, by row, the `outdated_by` that is due to each memory which names one of the `withdrawn`.

    It is that memory's successor, to which the open review passes too. Failing that it is the later memory of
    another open review, or None. Call it under the base's lock.
    """
    flags: dict[int, UUID | None] = {}
    for ids in batches(withdrawn):
        # With no other condition, the database has no index to choose but that of `outdated_by`.
        flagged = Memory.objects.filter(outdated_by__in=ids).values_list("row", "base_id", "outdated_by")
        for row, base_id, later_id in flagged:
            if base_id != base.id or later_id is None:
                continue
            later = base.memories.filter(id=later_id, state=State.SUPERSEDED)
            successors = base.memories.live().filter(id__in=later.values("superseded_by")).exclude(row=row)
            successor = successors.values_list("row", flat=True).first()
            is_paired = Q(old=row, new=successor) | Q(old=successor, new=row)
            if successor and not Review.objects.filter(is_paired).exists():
                Review.objects.filter(old=row, new__id=later_id, decision=None).update(new=successor)
            flags[row] = flag_of_open_reviews(row)
    return flags


def flag_of_open_reviews(row: int) -> UUID | None:
    """Returns the id of the latest memory that an open review sets against the one in this row."""
    reviews = Review.objects.filter(
        unexpired_q(prefix="new__"), old=row, decision=None, new__state=State.ACTIVE
    )
    return reviews.order_by("new_id").values_list("new__id", flat=True).last()
