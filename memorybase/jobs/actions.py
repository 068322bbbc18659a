"""Retries or cancels a job on behalf of a person or a key, and records that in the audit log."""

from memorybase.accounts import audit
from memorybase.accounts.caller import require_active_base
from memorybase.accounts.models import Action
from memorybase.core import transactions
from memorybase.jobs import queue
from memorybase.jobs.models import Job


def _record(action: Action, job: Job) -> None:
    audit.record(
        action, account_id=job.account_id, base_id=job.base_id, job_id=job.id, scopes=[job], detail=job.kind
    )


@transactions.idempotent_atomic()
def retry_job(job: Job) -> Job:
    # A capture is an agent's call, so an inactive base refuses it the second time too.
    if job.kind == "capture" and job.base:
        require_active_base(job.base)
    _record(Action.JOB_RETRY, job)
    return queue.retry(job)


@transactions.idempotent_atomic()
def cancel_job(job: Job) -> Job:
    _record(Action.JOB_CANCEL, job)
    return queue.cancel(job)
