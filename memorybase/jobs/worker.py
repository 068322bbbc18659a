"""Claims jobs, runs them under a heartbeat, and picks up after workers that died.

The broker may lose, repeat or reorder messages, and a worker may die at any moment, so only the job's row
decides anything. A worker claims a queued job with one conditional UPDATE, which only one worker can win.
While the job runs, a thread renews its `seen_at`. The periodic `sweep` takes the claim from a job that has
gone silent and queues it again. If its worker was only slow, it can commit nothing more: see `JobRun`.
"""

import logging
import threading
import uuid
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

import stamina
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
from memorybase.jobs.run import ClaimLost, Interrupted, JobRun, current_job, stopping
from memorybase.privacy.policy import HandlingChanged

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
HEARTBEAT = timedelta(seconds=5)
STALE_AFTER = timedelta(seconds=45)
_RESEND_AFTER = timedelta(seconds=8)
WRITE_AGAIN_AFTER = timedelta(seconds=1)
_RESENT_PER_OWNER = 50
# The columns that decide a job's lane and its turn.
_QUEUE_FIELDS = ("account_id", "key_id", "kind", "base_id")


def run_job(job_id: str) -> Lane | None:
    """Runs the job if its lane has a place for it, and returns that lane. Otherwise the job stays queued."""
    job = Job.objects.filter(id=job_id, state=Job.State.QUEUED).only(*_QUEUE_FIELDS).first()
    if job is None or stopping.is_set():
        return None
    if (kind := JOB_KINDS.get(job.kind)) is None:
        # During an upgrade, a newer web process may queue what only a newer worker can do.
        outages.warn_throttled(f"kind {job.kind}", "Jobs of the kind %s wait for a newer worker.", job.kind)
        return None
    lane = kind.lane(job)
    with lane.try_enter(job.owner) as entered:
        if entered and (run := claim(job_id)):
            token = current_job.set(run.job)
            try:
                with suppress(ClaimLost), _heartbeat(run), fairness.track_work(run.job.key_id):
                    _execute(run)
            finally:
                current_job.reset(token)
    return lane if entered else None


def run_job_and_backlog(job_id: str) -> None:
    """Runs the job, and then the queued jobs that found its lane full, taking their owners in turn.

    The broker's order therefore does not matter: a message for a full lane is dropped at once, and the thread
    that leaves a place in that lane fills it from the database.
    """
    if lane := run_job(job_id):
        while not stopping.is_set() and (next_id := _next_job_id(lane)):
            run_job(next_id)


def _next_job_id(lane: Lane) -> str | None:
    """Returns the oldest queued job in this lane of the owner whose turn it is."""
    # A job that met an outage is left for the sweeper, or it would use up its attempts at once.
    has_just_failed = Q(attempts__gt=0, seen_at__gt=timezone.now() - _RESEND_AFTER)
    queued = Job.objects.filter(state=Job.State.QUEUED, kind__in=list(JOB_KINDS)).exclude(has_just_failed)
    # For each owner, the values that select its oldest group of jobs in this lane.
    groups: dict[Hashable, dict[str, Any]] = {}
    for group in queued.values(*_QUEUE_FIELDS).annotate(oldest=Min("created_at")).order_by("oldest"):
        values = {name: group[name] for name in _QUEUE_FIELDS}
        job = Job(**values)
        # Finding a job's lane may read its base, which may have just been deleted.
        with suppress(ObjectDoesNotExist):
            if job.owner not in groups and JOB_KINDS[job.kind].lane(job) is lane:
                groups[job.owner] = values
    for owner in lane.owners_in_turn(groups):
        oldest_first = queued.filter(**groups[owner]).order_by("created_at")
        if job_id := oldest_first.values_list("id", flat=True).first():
            return str(job_id)
    return None


def claim(job_id: str) -> JobRun | None:
    """Marks a queued job as running, for this worker alone. Returns None if another worker got it first."""
    token = uuid.uuid4()
    Job.objects.filter(id=job_id, state=Job.State.QUEUED).update(
        state=Job.State.RUNNING, claim=token, attempts=F("attempts") + 1, seen_at=timezone.now()
    )
    job = Job.objects.filter(id=job_id, claim=token).first()
    return JobRun(job) if job else None


def _execute(run: JobRun) -> None:
    """Calls the job's function. If that raises, the job is failed or queued again, according to the error."""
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
            _requeue_after_outage(run, outage)
            return
        logger.exception("Job %s failed", run.job.id)
        if isinstance(error, OperationalError):
            detail = Message("The database failed, and the server's log says how. Retry the job.")
            _requeue_after_outage(run, Unavailable(detail, code="database_unavailable"))
        else:
            detail = Message(
                "The job stopped on an unexpected {error}. The server's log has the details.",
                error=type(error).__name__,
            )
            run.fail({"code": "internal_error", "detail": detail})


def _requeue_after_outage(run: JobRun, cause: Unavailable) -> None:
    """Puts the job back in the queue, or fails it if it has used up its attempts.

    The outage may keep this from being written too, so it tries until it can, or until the process stops.
    Otherwise the sweeper would take the silence for a worker's death.
    """

    def should_retry(error: BaseException) -> bool:
        return isinstance(error, Error) and bool(outages.as_unavailable(error)) and not stopping.is_set()

    for attempt in stamina.retry_context(
        on=should_retry,
        attempts=None,
        timeout=None,
        wait_initial=WRITE_AGAIN_AFTER,
        wait_max=WRITE_AGAIN_AFTER,
        wait_jitter=0,
    ):
        with attempt:
            connection.close_if_unusable_or_obsolete()
            if run.job.attempts < MAX_ATTEMPTS:
                run.update(state=Job.State.QUEUED, claim=None)
            else:
                run.fail(cause.body())


@contextmanager
def _heartbeat(run: JobRun) -> Iterator[None]:
    """Renews the job's `seen_at` from another thread while the block runs, to show that its worker lives."""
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
    """Takes back those of the jobs whose workers have gone silent. Each is queued again, or else failed."""
    now = timezone.now()
    silent = jobs.filter(state=Job.State.RUNNING, seen_at__lt=now - STALE_AFTER)
    detail = Message(
        "The job's worker died {count} times. Check the server's log and memory, then retry it.",
        count=MAX_ATTEMPTS,
    )
    silent.filter(attempts__gte=MAX_ATTEMPTS).update(
        state=Job.State.FAILED, claim=None, finished_at=now, error={"code": "worker_lost", "detail": detail}
    )
    silent.update(state=Job.State.QUEUED, claim=None)


def sweep() -> None:
    """Takes jobs back from silent workers, and has the jobs that no worker has taken sent again."""
    now = timezone.now()
    reclaim_stale_jobs(Job.objects.all())
    if _untaken_jobs(now).exists():
        # It queues behind the jobs' own messages, so a backlog is not sent a second time.
        try_send_task("jobs.resend", now.isoformat(), priority=JOB_PRIORITY)


def _untaken_jobs(swept_at: datetime) -> QuerySet[Job]:
    return Job.objects.filter(state=Job.State.QUEUED, seen_at__lt=swept_at - _RESEND_AFTER)


def resend(swept_at: datetime) -> None:
    """Sends messages again for the queued jobs that no worker has taken.

    A few of each owner's jobs are enough to fill a lane, since a thread goes on from each job to the next.
    """
    waiting = _untaken_jobs(swept_at)
    sent = Counter[tuple[Lane, Hashable]]()
    due = list(waiting.order_by("seen_at", "created_at").select_related("base").only(*_QUEUE_FIELDS)[:1000])
    waiting.filter(id__in=[job.id for job in due]).update(seen_at=timezone.now())
    for job in due:
        if kind := JOB_KINDS.get(job.kind):
            place = kind.lane(job), job.owner
            sent[place] += 1
            if sent[place] > _RESENT_PER_OWNER:
                continue
        wake_worker(job.id)
