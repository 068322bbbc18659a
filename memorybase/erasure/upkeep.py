"""When upkeep runs by itself.

A run of upkeep: for one base in a job, or for the whole server on its schedule.
"""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from celery.schedules import crontab
from django.conf import settings
from django.core.cache import cache
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from memorybase.accounts import audit
from memorybase.accounts.models import Action, ApiKey, AuditEntry
from memorybase.core import database, transactions
from memorybase.core.errors import NotFound
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.erasure import retention
from memorybase.erasure.models import Report
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import Interrupted, JobRun, stopping
from memorybase.memories import changes
from memorybase.memories.models import Erasure, MemoryBase
from memorybase.portability.backup import snapshots
from memorybase.privacy import vacuum

# Beat's clock may be a little ahead of a worker's.
_EARLY = timedelta(seconds=10)
# A run that has not ended by then was cut off, or is so slow that a second does no harm.
_GIVEN_UP = timedelta(hours=1)


def next_run_after(moment: datetime) -> datetime | None:
    """None if the schedule is off."""
    if settings.UPKEEP_CRON is None:
        return None
    minute, hour, day, month, weekday = settings.UPKEEP_CRON.split()
    start, step, _ = crontab(minute, hour, weekday, day, month, nowfun=lambda: moment).remaining_delta(moment)
    later: datetime = start + step
    return later


def check_schedule() -> None:
    try:
        next_run_after(timezone.now())
    except RuntimeError:
        raise ImproperlyConfigured(
            Message("MEMORYBASE_UPKEEP_CRON names a day that never comes. Correct it.")
        ) from None


def last_run() -> Report | None:
    return Report.objects.filter(base=None).order_by("-created_at").first()


def is_due() -> bool:
    """Beat also asks when it starts, so a server that is off at the scheduled time catches up."""
    now, last = timezone.now(), last_run()
    if last is None or last.finished_at is None:
        return last is None or last.created_at < now - _GIVEN_UP
    following = next_run_after(last.created_at + _EARLY)
    return following is not None and following <= now + _EARLY


logger = logging.getLogger(__name__)

KIND = "upkeep"
# Of the file. Free pages are used again, so fewer are not worth holding up every writer for.
_FREE_SHARE = 0.2
_BETWEEN_REWRITES = 14 * 60
_TO_READ_A_RECEIPT = timedelta(days=1)


def _report(base: MemoryBase, began: datetime, figures: Counter[str], *, scheduled: bool) -> None:
    with transaction.atomic():
        changes.lock_base(base).upkeep_reports.create(
            scheduled=scheduled, created_at=began, finished_at=timezone.now(), figures=dict(figures)
        )
        done = ", ".join(f"{name}={count}" for name, count in figures.items() if count)
        audit.record(Action.UPKEEP, base, detail=done)


def _tidy(most_bytes: int | None) -> int:
    """Rebuilds the tables and their indexes if that is due. Says by how many bytes the file shrank."""
    before = database.database_bytes()
    if vacuum.is_supported():
        is_due = vacuum.unscrubbed_erasures().exists() or database.free_bytes() > _FREE_SHARE * before
        vacuum.scrub(most_bytes if is_due else vacuum.SMALL_DATABASE_BYTES)
    else:
        with connection.cursor() as cursor:
            cursor.execute(f"VACUUM (ANALYZE) {', '.join(connection.introspection.django_table_names())}")
    return max(before - database.database_bytes(), 0)


def sweep() -> None:
    """Every minute, whatever the schedule: removes what was kept for only a while, and empties the log."""
    snapshots.delete_expired_snapshots()
    if (spent := ApiKey.objects.filter(erased_at__lte=timezone.now() - _TO_READ_A_RECEIPT)).exists():
        spent.delete()
    is_owed = vacuum.is_supported() and vacuum.unscrubbed_erasures().exists()
    if (
        is_owed
        and database.database_bytes() <= vacuum.SMALL_DATABASE_BYTES
        and cache.add("swept", True, _BETWEEN_REWRITES)
    ):
        vacuum.scrub()
    else:
        vacuum.truncate_wal()


@transactions.idempotent_atomic()
def start_upkeep(base: MemoryBase) -> Job:
    waiting = changes.lock_base(base).jobs.filter(kind=KIND, state=Job.State.QUEUED).first()
    job = waiting or queue.enqueue(KIND, account_id=base.account_id, base_id=base.id, payload={})
    audit.record(Action.UPKEEP_START, base, job_id=job.id)
    return job


def run_upkeep_job(run: JobRun) -> None:
    base, began, figures = run.job.base, timezone.now(), retention.empty_figures()
    assert base is not None
    run.progress(0, retention.STEP_COUNT)
    retention.apply_retention(base, figures, lambda step: run.progress(step, retention.STEP_COUNT))
    figures["file_bytes_saved"] = _tidy(vacuum.MAX_BYTES_IN_JOB) if vacuum.acquire_job_slot() else 0
    _report(base, began, figures, scheduled=False)
    run.succeed(dict(figures))


def _prune(rows: QuerySet[Any], pulse: Callable[[int], None]) -> int:
    ids = list(rows.values_list("pk", flat=True))
    for batch in batches(ids):
        pulse(0)
        rows.filter(pk__in=batch).only("pk").delete()
    return len(ids)


def _prune_logs(now: datetime, figures: Counter[str], pulse: Callable[[int], None]) -> None:
    oldest = now - timedelta(days=settings.AUDIT_DAYS)
    figures["jobs_deleted"] += _prune(retention.expired_jobs(now).filter(base=None), pulse)
    figures["audit_entries_deleted"] = _prune(AuditEntry.objects.filter(at__lte=oldest), pulse)
    _prune(Erasure.objects.filter(created_at__lte=oldest), pulse)
    _prune(Report.objects.filter(created_at__lte=now - timedelta(days=settings.JOB_DAYS)), pulse)


def _look_after(base: MemoryBase, pulse: Callable[[int], None], *, scheduled: bool) -> Counter[str]:
    began, figures = timezone.now(), retention.empty_figures()
    try:
        with suppress(NotFound):
            retention.apply_retention(base, figures, pulse)
            if figures.total():
                _report(base, began, figures, scheduled=scheduled)
    except Interrupted:
        raise
    except Exception:
        # One base's fault must not keep the others' memories past their time.
        logger.exception("Upkeep of the base %s failed.", base.id)
        figures["bases_failed"] = 1
    return figures


def run_server_upkeep(*, scheduled: bool) -> Report:
    def pulse(step: int) -> None:
        if stopping.is_set():
            raise Interrupted

    report, figures = Report.objects.create(scheduled=scheduled), retention.empty_figures()
    try:
        for base in list(MemoryBase.objects.all()):
            figures.update(_look_after(base, pulse, scheduled=scheduled))
        _prune_logs(report.created_at, figures, pulse)
    except Interrupted:
        # Without it, the next start finds the run due again.
        report.delete()
        raise
    snapshots.delete_expired_snapshots()
    figures["file_bytes_saved"] = _tidy(None)
    report.finished_at, report.figures = timezone.now(), dict(figures)
    report.save()
    return report


def run_if_due() -> None:
    if is_due():
        with suppress(Interrupted):
            run_server_upkeep(scheduled=True)
