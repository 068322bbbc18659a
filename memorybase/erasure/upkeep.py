"""Runs upkeep, which applies retention, prunes the logs and compacts the database.

It runs for one base in a job, or for the whole server on the schedule in MEMORYBASE_UPKEEP_CRON.
"""

import logging
from collections import Counter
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
from memorybase.capture import history
from memorybase.capture.models import SeenMessage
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

logger = logging.getLogger(__name__)

KIND = "upkeep"
# The share of the file that must be free. Free pages are used again, so fewer are not worth pausing writes.
_FREE_SHARE = 0.2
_SECONDS_BETWEEN_SWEEP_REWRITES = 14 * 60
# How long the key that asked for its own user's erasure is kept, so that it can read the receipt.
_ERASED_KEY_LIFETIME = timedelta(days=1)
# Beat's clock may be a little ahead of a worker's.
_CLOCK_SKEW = timedelta(seconds=10)
# A run that has not ended by then was cut off, or is so slow that a second does no harm.
_ABANDONED_AFTER = timedelta(hours=1)


def next_run_after(moment: datetime) -> datetime | None:
    """Returns the first scheduled time after `moment`, or None if the schedule is off."""
    if settings.UPKEEP_CRON is None:
        return None
    minute, hour, day, month, weekday = settings.UPKEEP_CRON.split()
    start, step, _ = crontab(minute, hour, weekday, day, month, nowfun=lambda: moment).remaining_delta(moment)
    later: datetime = start + step
    return later


def check_schedule() -> None:
    """Raises `ImproperlyConfigured` if the schedule can never fire."""
    try:
        next_run_after(timezone.now())
    except RuntimeError:
        detail = Message("MEMORYBASE_UPKEEP_CRON names a day that never comes. Correct it.")
        raise ImproperlyConfigured(detail) from None


def last_run() -> Report | None:
    """Returns the report of the latest run for the whole server, which may not have ended."""
    return Report.objects.filter(base=None).order_by("-created_at").first()


def run_if_due() -> None:
    """Runs upkeep for the whole server if a scheduled time has passed since the last run.

    Beat also calls it when it starts, so a server that was off at the scheduled time catches up.
    """
    now, last = timezone.now(), last_run()
    if last is None:
        is_due = True
    elif last.finished_at is None:
        is_due = last.created_at < now - _ABANDONED_AFTER
    else:
        following = next_run_after(last.created_at + _CLOCK_SKEW)
        is_due = following is not None and following <= now + _CLOCK_SKEW
    if is_due:
        with suppress(Interrupted):
            run_server_upkeep(scheduled=True)


@transactions.idempotent_atomic()
def start_upkeep(base: MemoryBase) -> Job:
    """Queues a job that runs upkeep on the base, or returns the one that is waiting already."""
    waiting = changes.lock_base(base).jobs.filter(kind=KIND, state=Job.State.QUEUED).first()
    job = waiting or queue.enqueue(KIND, account_id=base.account_id, base_id=base.id, payload={})
    audit.record(Action.UPKEEP_START, base, job_id=job.id)
    return job


def run_upkeep_job(run: JobRun) -> None:
    base, began, figures = run.job.base, timezone.now(), retention.empty_figures()
    assert base is not None
    run.progress(0, retention.STEP_COUNT)
    retention.apply_retention(base, figures, lambda step: run.progress(step, retention.STEP_COUNT))
    may_compact = vacuum.acquire_job_slot()
    figures["file_bytes_saved"] = _compact_database(vacuum.MAX_BYTES_IN_JOB) if may_compact else 0
    _save_report(base, began, figures, scheduled=False)
    run.succeed(dict(figures))


def run_server_upkeep(*, scheduled: bool) -> Report:
    """Runs upkeep on every base and on the server's own tables, and returns the report."""
    report, figures = Report.objects.create(scheduled=scheduled), retention.empty_figures()
    try:
        for base in list(MemoryBase.objects.all()):
            figures.update(_run_for_base(base, scheduled=scheduled))
        # The old rows that belong to no base's retention.
        audit_cutoff = report.created_at - timedelta(days=settings.AUDIT_DAYS)
        figures["jobs_deleted"] += _prune(retention.expired_jobs(report.created_at).filter(base=None))
        figures["audit_entries_deleted"] = _prune(AuditEntry.objects.filter(at__lte=audit_cutoff))
        _prune(SeenMessage.objects.filter(seen_at__lte=report.created_at - history.RETENTION))
        _prune(Erasure.objects.filter(created_at__lte=audit_cutoff))
        _prune(Report.objects.filter(created_at__lte=report.created_at - timedelta(days=settings.JOB_DAYS)))
    except Interrupted:
        # Without it, the next start finds the run due again.
        report.delete()
        raise
    snapshots.delete_expired_snapshots()
    figures["file_bytes_saved"] = _compact_database(None)
    report.finished_at, report.figures = timezone.now(), dict(figures)
    report.save()
    return report


def _run_for_base(base: MemoryBase, *, scheduled: bool) -> Counter[str]:
    """Applies one base's retention, and returns the figures. A base that was deleted meanwhile is skipped."""
    began, figures = timezone.now(), retention.empty_figures()
    try:
        with suppress(NotFound):
            retention.apply_retention(base, figures, lambda step: _check_stopping())
            if figures.total():
                _save_report(base, began, figures, scheduled=scheduled)
    except Interrupted:
        raise
    except Exception:
        # One base's error must not keep the others' memories past their time.
        logger.exception("Upkeep of the base %s failed.", base.id)
        figures["bases_failed"] = 1
    return figures


def _prune(rows: QuerySet[Any]) -> int:
    ids = list(rows.values_list("pk", flat=True))
    for batch in batches(ids):
        _check_stopping()
        rows.filter(pk__in=batch).only("pk").delete()
    return len(ids)


def _check_stopping() -> None:
    if stopping.is_set():
        raise Interrupted


def _save_report(base: MemoryBase, began: datetime, figures: Counter[str], *, scheduled: bool) -> None:
    with transaction.atomic():
        changes.lock_base(base).upkeep_reports.create(
            scheduled=scheduled, created_at=began, finished_at=timezone.now(), figures=dict(figures)
        )
        done = ", ".join(f"{name}={count}" for name, count in figures.items() if count)
        audit.record(Action.UPKEEP, base, detail=done)


def _compact_database(max_bytes: int | None) -> int:
    """Vacuums the database, and returns by how many bytes it shrank.

    SQLite's vacuum holds up every writer. So a file that is not small is rewritten only if an erasure left
    stale text in it or much of it is free, and never if it is larger than `max_bytes`.
    """
    before = database.database_bytes()
    if vacuum.is_supported():
        is_due = vacuum.unscrubbed_erasures().exists() or database.free_bytes() > _FREE_SHARE * before
        vacuum.scrub(max_bytes if is_due else vacuum.SMALL_DATABASE_BYTES)
    else:
        with connection.cursor() as cursor:
            cursor.execute(f"VACUUM (ANALYZE) {', '.join(connection.introspection.django_table_names())}")
    return max(before - database.database_bytes(), 0)


def sweep() -> None:
    """Deletes expired snapshots and erased users' keys, and clears erased text out of SQLite's files.

    Beat runs it every minute, whatever the schedule.
    """
    snapshots.delete_expired_snapshots()
    erased_keys = ApiKey.objects.filter(erased_at__lte=timezone.now() - _ERASED_KEY_LIFETIME)
    if erased_keys.exists():
        erased_keys.delete()
    needs_scrub = vacuum.is_supported() and vacuum.unscrubbed_erasures().exists()
    if (
        needs_scrub
        and database.database_bytes() <= vacuum.SMALL_DATABASE_BYTES
        and cache.add("swept", True, _SECONDS_BETWEEN_SWEEP_REWRITES)
    ):
        vacuum.scrub()
    else:
        vacuum.truncate_wal()
