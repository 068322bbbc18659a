"""Starts, awaits, cancels and retries jobs. The row is the job: a Celery message only wakes a worker."""

import time
from typing import Any
from uuid import UUID

from celery import current_app
from django.db import transaction
from django.utils import timezone
from kombu.exceptions import OperationalError

from memorybase.accounts import audit
from memorybase.accounts.caller import require_active_base
from memorybase.accounts.models import Action
from memorybase.core import fairness, outages, transactions
from memorybase.core.errors import Conflict, NotFound
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.jobs.run import stopping

# In Redis 0 goes first, so that the periodic tasks never expire behind a backlog of jobs.
JOB_PRIORITY = 3
# A broker that fails slowly is skipped for a while, or it would cost every request its time-out.
_SLOW_SECONDS = 1
_SKIP_SECONDS = 10
_skip_broker_until = 0.0


@transactions.idempotent_atomic()
def enqueue(
    kind: str,
    *,
    account_id: int,
    base_id: UUID | None,
    payload: dict[str, Any],
    user_id: str | None = None,
    agent_id: str | None = None,
) -> Job:
    """Creates a job, and wakes a worker once the transaction commits. `kind` is a key of `JOB_KINDS`."""
    job = Job.objects.create(
        kind=kind,
        account_id=account_id,
        base_id=base_id,
        key_id=fairness.current_work().key_id,
        payload=payload,
        user_id=user_id,
        agent_id=agent_id,
        dry_run=bool(payload.get("dry_run")),
    )
    transaction.on_commit(lambda: wake_worker(job.id))
    return job


def try_send_task(task: str, *arguments: str, priority: int | None = None) -> None:
    """Sends a Celery task if the broker is up. Use it only for work that a periodic task also picks up."""
    global _skip_broker_until
    if (began := time.monotonic()) < _skip_broker_until:
        return
    try:
        current_app.send_task(task, arguments, retry=False, ignore_result=True, priority=priority)
    except OperationalError as error:
        warning = "The broker is unavailable, so jobs wait until it is back: %s"
        outages.warn_throttled("broker", warning, error)
        if time.monotonic() - began > _SLOW_SECONDS:
            _skip_broker_until = time.monotonic() + _SKIP_SECONDS


def wake_worker(job_id: UUID) -> None:
    try_send_task("jobs.run", str(job_id), priority=JOB_PRIORITY)


def reload(job: Job) -> Job:
    """Reads the job again, without its payload."""
    if found := Job.objects.defer("payload").filter(id=job.id).first():
        return found
    raise NotFound(Message("The job is gone: its base was deleted, or its user erased."))


def wait(job: Job, seconds: float) -> Job:
    """Returns the job once it has ended, or as it stands after `seconds`."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while job.is_open and not stopping.is_set() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.3, 0.25)
        job = reload(job)
    return job


@transactions.idempotent_atomic()
def cancel(job: Job) -> Job:
    """Stops a job. What it has committed stays, and its worker, having lost the claim, can commit no more.

    Cancelling a failed job dismisses it: it stops asking for attention, and can still be retried.
    """
    changes = {"state": Job.State.CANCELLED, "claim": None, "finished_at": timezone.now()}
    if not Job.objects.filter(id=job.id, state__in=[*Job.OPEN, Job.State.FAILED]).update(**changes):
        raise Conflict(Message("The job has ended already."), code="job_ended")
    return reload(job)


@transactions.idempotent_atomic()
def retry(job: Job) -> Job:
    """Queues a failed or cancelled job again. It resumes from its checkpoint, if it has one."""
    if Job.objects.select_for_update().filter(id=job.id).values_list("undone_by", flat=True).first():
        raise Conflict(Message("The job was undone, so it cannot carry on. Start it anew."), code="undone")
    stopped = Job.objects.filter(id=job.id, state__in=[Job.State.FAILED, Job.State.CANCELLED])
    if not stopped.update(
        state=Job.State.QUEUED, attempts=0, error=None, finished_at=None, seen_at=timezone.now()
    ):
        raise Conflict(Message("Only a failed or cancelled job can be retried."), code="job_not_stopped")
    job = reload(job)
    transaction.on_commit(lambda: wake_worker(job.id))
    return job


def _record(action: Action, job: Job) -> None:
    audit.record(
        action, account_id=job.account_id, base_id=job.base_id, job_id=job.id, scopes=[job], detail=job.kind
    )


@transactions.idempotent_atomic()
def retry_job(job: Job) -> Job:
    """`retry`, for a person or a key: it goes into the audit log."""
    # A capture is an agent's call, so an inactive base refuses it the second time too.
    if job.kind == "capture" and job.base:
        require_active_base(job.base)
    _record(Action.JOB_RETRY, job)
    return retry(job)


@transactions.idempotent_atomic()
def cancel_job(job: Job) -> Job:
    """`cancel`, for a person or a key: it goes into the audit log."""
    _record(Action.JOB_CANCEL, job)
    return cancel(job)
