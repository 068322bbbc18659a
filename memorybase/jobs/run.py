"""One worker's attempt at one job."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db.models import F, QuerySet
from django.utils import timezone

from memorybase.core.errors import ErrorBody
from memorybase.jobs import lanes
from memorybase.jobs.models import Job
from memorybase.privacy.redaction import redact
from memorybase.privacy.sensitivity import ALL_KINDS, SensitiveKind

# The address of a service that failed is the operator's own, and tells them what to mend.
_PERSONAL = ALL_KINDS - {SensitiveKind.IP_ADDRESS}
# Set when this process is shutting down.
stopping = threading.Event()
current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)


class ClaimLost(Exception):
    """The job was cancelled, deleted or given to another worker."""


class Interrupted(Exception):
    """The process is stopping, and the job should go back in the queue."""


@dataclass(frozen=True)
class JobRun:
    """Call `progress` or `succeed` inside each transaction that writes: a lost claim then undoes it."""

    job: Job

    @property
    def claimed(self) -> QuerySet[Job]:
        return Job.objects.filter(id=self.job.id, claim=self.job.claim, state=Job.State.RUNNING)

    def progress(self, done: int, total: int, *, checkpoint: Any = None) -> None:
        if stopping.is_set():
            raise Interrupted
        changes = {} if checkpoint is None else {"checkpoint": checkpoint}
        if changes and done > self.job.done:
            # Only attempts that get no further count toward giving up, or restarts would fail a long import.
            changes["attempts"] = self.job.attempts = 1
        self.update(done=done, total=total, **changes)

    def succeed(self, result: object, *, keep: dict[str, Any] | None = None) -> None:
        """The payload is emptied, but for `keep`."""
        self._end(Job.State.SUCCEEDED, result=result, payload=keep or {}, checkpoint=None, done=F("total"))

    def fail(self, error: ErrorBody) -> None:
        # It may quote a file or an LLM's complaint, and is shown where nothing else of the job is.
        self._end(Job.State.FAILED, error=error | {"detail": redact(error["detail"], _PERSONAL)})

    def update(self, **changes: Any) -> None:
        if not self.claimed.update(seen_at=timezone.now(), **changes):
            raise ClaimLost

    def _end(self, state: str, **changes: Any) -> None:
        self.update(state=state, claim=None, finished_at=timezone.now(), **changes)


JobFunction = Callable[[JobRun], None]


@dataclass(frozen=True)
class Handler:
    work: JobFunction
    long: bool | Callable[[Job], bool]

    def lane(self, job: Job) -> lanes.Lane:
        if callable(self.long):
            return lanes.REMOTE if self.long(job) else lanes.QUICK
        return lanes.BULK if self.long else lanes.QUICK


HANDLERS: dict[str, Handler] = {}


def handler(kind: str, *, long: bool | Callable[[Job], bool] = False) -> Callable[[JobFunction], JobFunction]:
    """Registers the work for a kind of job. It ends by calling `Run.succeed`, or by raising a `Problem`.

    `long` is True for bulk work, or a function that tells whether a job waits for an outside service.
    """

    def register(work: JobFunction) -> JobFunction:
        HANDLERS[kind] = Handler(work, long)
        return work

    return register
