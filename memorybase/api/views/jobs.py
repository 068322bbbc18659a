"""The routes that list, retry, cancel and undo jobs."""

from functools import partial
from typing import Annotated
from uuid import UUID

from pydantic import Field

from memorybase.accounts.caller import Caller
from memorybase.api.endpoint import Endpoint, Operation, Wait, wait_for_job
from memorybase.api.pagination import Page, Paging, paginate
from memorybase.api.schemas import JobBody, serialize_job
from memorybase.capture import start
from memorybase.core.inputs import Id, Input, Label
from memorybase.jobs import models, queue
from memorybase.portability.imports.undo import start_undo


class JobListing(Paging):
    base: Id | None = None
    kind: Label | None = None
    state: Annotated[models.Job.State, Field(strict=False)] | None = None


def _get_job_to_change(caller: Caller, job_id: UUID) -> models.Job:
    """Returns a job to cancel or retry, which takes the same permission as starting it did."""
    job = caller.job(job_id)
    caller.require("write" if job.kind == start.KIND else "manage")
    if job.base:
        caller.require_writable(job.base)
    return job


class Jobs(Endpoint):
    @Operation("List jobs, newest first", "read")
    def get(self, query: JobListing) -> Page[JobBody]:
        filters = query.model_dump(include={"base", "kind", "state"}, exclude_none=True)
        jobs = self.caller.jobs().filter(**filters)
        return paginate(self.request, query, jobs, partial(serialize_job, self.caller))


class Job(Endpoint):
    @Operation("Get a job", "read")
    def get(self, job_id: UUID, query: Wait) -> JobBody:
        return serialize_job(self.caller, wait_for_job(self.caller.job(job_id), query.wait))


class Retry(Endpoint):
    @Operation("Run a failed or cancelled job again", "write")
    def post(self, job_id: UUID, body: Input) -> models.Job:
        return queue.retry_job(_get_job_to_change(self.caller, job_id))


class Cancel(Endpoint):
    @Operation("Cancel a job", "write")
    def post(self, job_id: UUID, body: Input) -> JobBody:
        """What it has stored so far stays."""
        return serialize_job(self.caller, queue.cancel_job(_get_job_to_change(self.caller, job_id)))


class Undo(Endpoint):
    @Operation("Take back what an import added", "manage")
    def post(self, job_id: UUID, body: Input) -> models.Job:
        """The answer is a job of its own, whose result says what was kept, and why."""
        return start_undo(self.caller, self.caller.job(job_id))
