"""Tells each base's audit log that the base was backed up, or restored."""

from django.db import transaction

from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.bases.models import COUNTS, MemoryBase


@transaction.atomic
def record(action: Action, detail: str) -> None:
    bases = list(MemoryBase.objects.all())
    for base in bases:
        count = sum(getattr(base, column) for column in COUNTS.values())
        audit.record(action, base, count=count, detail=detail)
    if not bases:
        audit.record(action, detail=detail)
