"""The record of erasures, by which other processes and unfinished work learn of one."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from django.utils import timezone

from memorybase.bases.digests import HasScope, subjects_of, user_mark
from memorybase.bases.models import Erasure


def begin(base_id: UUID, whom: HasScope | None = None) -> Erasure:
    """Under the base's lock. With nobody named, it bars nobody, and only has caches and files cleaned."""
    return Erasure.objects.create(base_id=base_id, subjects=sorted(subjects_of([whom] if whom else [])))


def finish(erasure: Erasure, users: Iterable[str | None] | None = None) -> None:
    """`users` are those whose rows went. Without them, anyone's may have."""
    erasure.users = None if users is None else sorted(map(user_mark, users))
    erasure.finished_at = timezone.now()
    erasure.save()


class Fence:
    """Says whose rows were erased since a moment, and so may not come in from before it."""

    def __init__(self, base_id: UUID, since: datetime | None) -> None:
        erasures = Erasure.objects.filter(base_id=base_id, **({"created_at__gte": since} if since else {}))
        self._barred = [set(subjects) for subjects in erasures.values_list("subjects", flat=True) if subjects]

    def bars(self, scope: HasScope) -> bool:
        return any(subjects <= subjects_of([scope]) for subjects in self._barred)
