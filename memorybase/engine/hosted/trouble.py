"""Keeps what is wrong with the service in the database, where every process's dashboard can see it."""

import logging
from datetime import timedelta

from django.utils import timezone

from memorybase.engine.hosted.failures import Failure, QuotaUsed
from memorybase.engine.hosted.models import Trouble

logger = logging.getLogger(__name__)

_FRESH = timedelta(seconds=20)
_STALE = timedelta(minutes=2)


def note(failure: Failure, operation: str) -> None:
    # In an outage every search comes here, and few of them need to write.
    if Trouble.objects.filter(code=failure.code, seen_at__gt=timezone.now() - _FRESH).exists():
        return
    _, began = Trouble.objects.update_or_create(
        code=failure.code, defaults={"detail": failure.detail, "operation": operation}
    )
    if began:
        logger.warning("%s", failure.detail)


def clear(operation: str) -> None:
    """After a call that worked. Quotas differ by kind of call, and adds may fail while reads work."""
    for trouble in Trouble.objects.all():
        particular = trouble.code == QuotaUsed.code or trouble.operation == "add"
        if trouble.operation == operation or not particular or trouble.seen_at < timezone.now() - _STALE:
            trouble.delete()
