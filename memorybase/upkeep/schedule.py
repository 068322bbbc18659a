"""When upkeep runs by itself."""

from datetime import datetime, timedelta

from celery.schedules import crontab
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from memorybase.upkeep.models import Report

# Beat's clock may be a little ahead of a worker's.
_EARLY = timedelta(seconds=10)
# A run that has not ended by then was cut off, or is so slow that a second does no harm.
_GIVEN_UP = timedelta(hours=1)


def next_after(moment: datetime) -> datetime | None:
    """None if the schedule is off."""
    if settings.UPKEEP_CRON is None:
        return None
    minute, hour, day, month, weekday = settings.UPKEEP_CRON.split()
    start, step, _ = crontab(minute, hour, weekday, day, month, nowfun=lambda: moment).remaining_delta(moment)
    later: datetime = start + step
    return later


def check() -> None:
    try:
        next_after(timezone.now())
    except RuntimeError:
        raise ImproperlyConfigured(
            "MEMORYBASE_UPKEEP_CRON names a day that never comes. Correct it."
        ) from None


def last_run() -> Report | None:
    return Report.objects.filter(base=None).order_by("-created_at").first()


def is_due() -> bool:
    """Beat also asks when it starts, so a server that is off at the scheduled time catches up."""
    now, last = timezone.now(), last_run()
    if last is None or last.finished_at is None:
        return last is None or last.created_at < now - _GIVEN_UP
    following = next_after(last.created_at + _EARLY)
    return following is not None and following <= now + _EARLY
