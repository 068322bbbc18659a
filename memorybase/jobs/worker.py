"""Claims jobs, runs them under a heartbeat, and picks up after workers that died."""

import logging
import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from django.db import Error, OperationalError, connection
from django.db.models import F, QuerySet
from django.utils import timezone

from memorybase import outages
from memorybase.errors import Problem, Unavailable
from memorybase.jobs.lanes import Lane
from memorybase.jobs.models import Job
from memorybase.jobs.queue import JOB_PRIORITY, nudge, wake
from memorybase.jobs.run import HANDLERS, ClaimLost, Interrupted, Run, current_job, stopping
from memorybase.privacy.policy import HandlingChanged

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 5
HEARTBEAT = timedelta(seconds=5)
STALE_AFTER = timedelta(seconds=45)
RESEND_AFTER = timedelta(seconds=8)
WRITE_AGAIN_AFTER = timedelta(seconds=1)
_LOOKED_AT = 50


def work_on(job_id: str) -> None:
    job = Job.objects.filter(id=job_id, state=Job.State.QUEUED).only("kind", "base").first()
    if job is None or stopping.is_set():
        return
    if (handler := HANDLERS.get(job.kind)) is None:
        # During an upgrade, a newer web process may queue what only a newer worker can do.
        outages.warn(f"kind {job.kind}", "Jobs of the kind %s wait for a newer worker.", job.kind)
        return
    if not handler.is_long(job):
        _attempt(job_id)
        return
    with handler.lane.entering() as entered:
        if not entered:
            return
        _attempt(job_id)
    _wake_next(handler.lane)


def _wake_next(lane: Lane) -> None:
    kinds = [kind for kind, handler in HANDLERS.items() if handler.long and handler.lane is lane]
    waiting = Job.objects.filter(state=Job.State.QUEUED, kind__in=kinds).order_by("created_at")
    for job in waiting.only("kind", "base")[:_LOOKED_AT]:
        if HANDLERS[job.kind].is_long(job):
            wake(job.id)
            return


def claim(job_id: str) -> Run | None:
    """A job may be sent twice; only one worker wins this."""
    token = uuid.uuid4()
    Job.objects.filter(id=job_id, state=Job.State.QUEUED).update(
        state=Job.State.RUNNING, claim=token, attempts=F("attempts") + 1, seen_at=timezone.now()
    )
    job = Job.objects.filter(id=job_id, claim=token).first()
    return Run(job) if job else None


def _attempt(job_id: str) -> None:
    if run := claim(job_id):
        token = current_job.set(run.job)
        try:
            with suppress(ClaimLost), _heartbeat(run):
                _execute(run)
        finally:
            current_job.reset(token)


def _execute(run: Run) -> None:
    try:
        HANDLERS[run.job.kind].work(run)
    except ClaimLost:
        raise
    except Interrupted:
        run.update(state=Job.State.QUEUED, claim=None, attempts=F("attempts") - 1)
    except HandlingChanged:
        run.update(state=Job.State.QUEUED, claim=None, attempts=F("attempts") - 1)
        wake(run.job.id)
    except Problem as problem:
        run.fail(problem.body())
    except Exception as error:
        if outage := outages.explain(error):
            _try_later(run, outage)
            return
        logger.exception("Job %s failed", run.job.id)
        if isinstance(error, OperationalError):
            detail = "The database failed, and the server's log says how. Retry the job."
            _try_later(run, Unavailable(detail, code="database_unavailable"))
        else:
            name = type(error).__name__
            detail = f"The job stopped on an unexpected {name}. The server's log has the details."
            run.fail({"code": "internal_error", "detail": detail})


def _try_later(run: Run, cause: Unavailable) -> None:
    """Waits until this can be written. The sweeper would take the silence for a worker's death."""
    while True:
        connection.close_if_unusable_or_obsolete()
        try:
            if run.job.attempts < MOST_ATTEMPTS:
                run.update(state=Job.State.QUEUED, claim=None)
            else:
                run.fail(cause.body())
            return
        except Error as error:
            if not outages.explain(error) or stopping.wait(WRITE_AGAIN_AFTER.total_seconds()):
                raise


@contextmanager
def _heartbeat(run: Run) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT.total_seconds()):
            with suppress(Error):
                run.claimed.update(seen_at=timezone.now())
            connection.close()

    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def take_back(jobs: QuerySet[Job]) -> None:
    """From workers that have gone silent."""
    now = timezone.now()
    silent = jobs.filter(state=Job.State.RUNNING, seen_at__lt=now - STALE_AFTER)
    detail = f"The job's worker died {MOST_ATTEMPTS} times. Check the server's log and memory, then retry it."
    silent.filter(attempts__gte=MOST_ATTEMPTS).update(
        state=Job.State.FAILED, claim=None, finished_at=now, error={"code": "worker_lost", "detail": detail}
    )
    silent.update(state=Job.State.QUEUED, claim=None)


def sweep() -> None:
    """Takes jobs back from silent workers, and has those sent again that no worker has taken."""
    now = timezone.now()
    take_back(Job.objects.all())
    if _waiting(now).exists():
        # It queues behind the jobs' own messages, so a backlog is not sent a second time.
        nudge("jobs.resend", now.isoformat(), priority=JOB_PRIORITY)


def _waiting(swept_at: datetime) -> QuerySet[Job]:
    return Job.objects.filter(state=Job.State.QUEUED, seen_at__lt=swept_at - RESEND_AFTER)


def resend(swept_at: datetime) -> None:
    """A few long jobs are enough to fill a lane, since each wakes the next."""
    waiting, sent = _waiting(swept_at), Counter[Lane]()
    due = list(waiting.order_by("seen_at", "created_at").select_related("base").only("kind", "base")[:1000])
    waiting.filter(id__in=[job.id for job in due]).update(seen_at=timezone.now())
    for job in due:
        if (handler := HANDLERS.get(job.kind)) and handler.is_long(job):
            sent[handler.lane] += 1
            if sent[handler.lane] > _LOOKED_AT:
                continue
        wake(job.id)
