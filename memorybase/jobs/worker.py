"""Claims jobs, runs them under a heartbeat, and picks up after workers that died."""

import logging
import threading
import uuid
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import Error, OperationalError, connection
from django.db.models import F, Min, Q, QuerySet
from django.utils import timezone

from memorybase.core import fairness, outages
from memorybase.core.errors import Problem, Unavailable
from memorybase.core.messages import Message
from memorybase.jobs.kinds import JOB_KINDS
from memorybase.jobs.lanes import Lane
from memorybase.jobs.models import Job
from memorybase.jobs.queue import JOB_PRIORITY, try_send_task, wake_worker
from memorybase.jobs.run import HANDLERS, ClaimLost, Interrupted, JobRun, current_job, stopping
from memorybase.privacy.policy import HandlingChanged

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
HEARTBEAT = timedelta(seconds=5)
STALE_AFTER = timedelta(seconds=45)
RESEND_AFTER = timedelta(seconds=8)
WRITE_AGAIN_AFTER = timedelta(seconds=1)
_LOOKED_AT = 50
# All that decides when a job runs.
_QUEUE_FIELDS = ("account_id", "key_id", "kind", "base_id")


def run_job(job_id: str) -> Lane | None:
    """Runs the job if its lane has a place for it, and then returns that lane. Otherwise it stays queued."""
    job = Job.objects.filter(id=job_id, state=Job.State.QUEUED).only(*_QUEUE_FIELDS).first()
    if job is None or stopping.is_set():
        return None
    if (handler := HANDLERS.get(job.kind) or JOB_KINDS.get(job.kind)) is None:
        # During an upgrade, a newer web process may queue what only a newer worker can do.
        outages.warn_throttled(f"kind {job.kind}", "Jobs of the kind %s wait for a newer worker.", job.kind)
        return None
    lane = handler.lane(job)
    with lane.try_enter(job.owner) as entered:
        if entered:
            _attempt(job_id)
    return lane if entered else None


def run_job_and_backlog(job_id: str) -> None:
    """Runs the job, and after it those that found its lane full, each key's in turn.

    The broker's order therefore does not matter: a message for a full lane is dropped at once, and the thread
    that leaves a place in that lane fills it from the database.
    """
    if lane := run_job(job_id):
        while not stopping.is_set() and (next_id := _next_in(lane)):
            run_job(next_id)


def _next_in(lane: Lane) -> str | None:
    # A job that met an outage is left for the sweeper, or it would use up its attempts at once.
    has_just_failed = Q(attempts__gt=0, seen_at__gt=timezone.now() - RESEND_AFTER)
    queued = Job.objects.filter(state=Job.State.QUEUED, kind__in=list(JOB_KINDS)).exclude(has_just_failed)
    groups: dict[Hashable, dict[str, Any]] = {}
    for group in queued.values(*_QUEUE_FIELDS).annotate(oldest=Min("created_at")).order_by("oldest"):
        job = Job(**{name: group[name] for name in _QUEUE_FIELDS})
        with suppress(ObjectDoesNotExist):
            if job.owner not in groups and (HANDLERS.get(job.kind) or JOB_KINDS[job.kind]).lane(job) is lane:
                groups[job.owner] = {name: group[name] for name in _QUEUE_FIELDS}
    for owner in lane.owners_in_turn(groups):
        if (
            job_id := queued.filter(**groups[owner])
            .order_by("created_at")
            .values_list("id", flat=True)
            .first()
        ):
            return str(job_id)
    return None


def claim(job_id: str) -> JobRun | None:
    """A job may be sent twice; only one worker wins this."""
    token = uuid.uuid4()
    Job.objects.filter(id=job_id, state=Job.State.QUEUED).update(
        state=Job.State.RUNNING, claim=token, attempts=F("attempts") + 1, seen_at=timezone.now()
    )
    job = Job.objects.filter(id=job_id, claim=token).first()
    return JobRun(job) if job else None


def _attempt(job_id: str) -> None:
    if run := claim(job_id):
        token = current_job.set(run.job)
        try:
            with suppress(ClaimLost), _heartbeat(run), fairness.track_work(run.job.key_id):
                _execute(run)
        finally:
            current_job.reset(token)


def _execute(run: JobRun) -> None:
    try:
        JOB_KINDS[run.job.kind].run(run)
    except ClaimLost:
        raise
    except Interrupted:
        run.update(state=Job.State.QUEUED, claim=None, attempts=F("attempts") - 1)
    except HandlingChanged:
        run.update(state=Job.State.QUEUED, claim=None, attempts=F("attempts") - 1)
        wake_worker(run.job.id)
    except Problem as problem:
        run.fail(problem.body())
    except Exception as error:
        if outage := outages.as_unavailable(error):
            _try_later(run, outage)
            return
        logger.exception("Job %s failed", run.job.id)
        if isinstance(error, OperationalError):
            detail = Message("The database failed, and the server's log says how. Retry the job.")
            _try_later(run, Unavailable(detail, code="database_unavailable"))
        else:
            name = type(error).__name__
            detail = Message(
                "The job stopped on an unexpected {name}. The server's log has the details.", name=name
            )
            run.fail({"code": "internal_error", "detail": detail})


def _try_later(run: JobRun, cause: Unavailable) -> None:
    """Waits until this can be written. The sweeper would take the silence for a worker's death."""
    while True:
        connection.close_if_unusable_or_obsolete()
        try:
            if run.job.attempts < MAX_ATTEMPTS:
                run.update(state=Job.State.QUEUED, claim=None)
            else:
                run.fail(cause.body())
            return
        except Error as error:
            if not outages.as_unavailable(error) or stopping.wait(WRITE_AGAIN_AFTER.total_seconds()):
                raise


@contextmanager
def _heartbeat(run: JobRun) -> Iterator[None]:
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


def reclaim_stale_jobs(jobs: QuerySet[Job]) -> None:
    """From workers that have gone silent."""
    now = timezone.now()
    silent = jobs.filter(state=Job.State.RUNNING, seen_at__lt=now - STALE_AFTER)
    detail = Message(
        "The job's worker died {max_attempts} times. Check the server's log and memory, then retry it.",
        max_attempts=MAX_ATTEMPTS,
    )
    silent.filter(attempts__gte=MAX_ATTEMPTS).update(
        state=Job.State.FAILED, claim=None, finished_at=now, error={"code": "worker_lost", "detail": detail}
    )
    silent.update(state=Job.State.QUEUED, claim=None)


def sweep() -> None:
    """Takes jobs back from silent workers, and has those sent again that no worker has taken."""
    now = timezone.now()
    reclaim_stale_jobs(Job.objects.all())
    if _waiting(now).exists():
        # It queues behind the jobs' own messages, so a backlog is not sent a second time.
        try_send_task("jobs.resend", now.isoformat(), priority=JOB_PRIORITY)


def _waiting(swept_at: datetime) -> QuerySet[Job]:
    return Job.objects.filter(state=Job.State.QUEUED, seen_at__lt=swept_at - RESEND_AFTER)


def resend(swept_at: datetime) -> None:
    """A few of each owner's jobs are enough to fill a lane, since each is followed by the next."""
    waiting, sent = _waiting(swept_at), Counter[tuple[Lane, Hashable]]()
    due = list(waiting.order_by("seen_at", "created_at").select_related("base").only(*_QUEUE_FIELDS)[:1000])
    waiting.filter(id__in=[job.id for job in due]).update(seen_at=timezone.now())
    for job in due:
        if handler := HANDLERS.get(job.kind) or JOB_KINDS.get(job.kind):
            place = handler.lane(job), job.owner
            sent[place] += 1
            if sent[place] > _LOOKED_AT:
                continue
        wake_worker(job.id)
