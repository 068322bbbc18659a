"""Starts a capture: the request is screened, and stored as a job."""

from memorybase import commits
from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.bases.models import MemoryBase
from memorybase.jobs.models import Job
from memorybase.jobs.queue import enqueue
from memorybase.memories.capture.job import KIND
from memorybase.memories.capture.requests import CaptureRequest, TrialRequest
from memorybase.memories.capture.screening import cleaned_request, refuse_blocked


def _start(account_id: int, base: MemoryBase | None, request: CaptureRequest) -> Job:
    if base:
        refuse_blocked(base.sensitive_data, request)
        request = cleaned_request(base.sensitive_data, request)
    with commits.atomic():
        job = _enqueue(account_id, base, request)
        if not request.dry_run:
            audit.record(Action.CAPTURE, base, job_id=job.id, scopes=[request])
    return job


def _enqueue(account_id: int, base: MemoryBase | None, request: CaptureRequest) -> Job:
    return enqueue(
        KIND,
        account_id=account_id,
        base_id=base.id if base else None,
        payload=request.model_dump(mode="json"),
        user_id=request.user_id,
        agent_id=request.agent_id,
    )


def start_capture(base: MemoryBase, request: CaptureRequest) -> Job:
    return _start(base.account_id, base, request)


def start_trial(account_id: int, base: MemoryBase | None, request: TrialRequest) -> Job:
    """With a `base`, the result also shows what would be confirmed and superseded in it."""
    return _start(account_id, base, request.model_copy(update={"dry_run": True}))
