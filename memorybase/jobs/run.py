"""`JobRun`, through which a job's function reports its progress and its outcome."""

import threading
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db.models import F, QuerySet
from django.utils import timezone

from memorybase.core.errors import ErrorBody
from memorybase.jobs.models import Job
from memorybase.privacy.redaction import redact
from memorybase.privacy.sensitivity import ALL_KINDS, SensitiveKind

# An IP address in an error is kept: it is that of the operator's own service, and tells them what to mend.
_REDACTED_IN_ERRORS = ALL_KINDS - {SensitiveKind.IP_ADDRESS}
# Set when this process is shutting down.
stopping = threading.Event()
current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)


class ClaimLost(Exception):
    """The job was cancelled, deleted or given to another worker."""


class Interrupted(Exception):
    """The process is stopping, and the job should go back in the queue."""


@dataclass(frozen=True)
class JobRun:
    """One worker's attempt at one job.

    A job can be cancelled, or handed to another worker, while its function is still running. Either one
    changes the `claim` in its row, and every write here is conditional on the claim that this attempt was
    given. So call `progress` or `succeed` inside each transaction that writes. If the claim is gone, that
    raises `ClaimLost`, and the transaction rolls back. If not, the job's row stays locked until the commit,
    so nobody can take the claim in between.
    """

    job: Job

    @property
    def claimed(self) -> QuerySet[Job]:
        """The job's row, for as long as this attempt holds its claim."""
        return Job.objects.filter(id=self.job.id, claim=self.job.claim, state=Job.State.RUNNING)

    def progress(self, done: int, total: int, *, checkpoint: Any = None) -> None:
        """Records progress, and where to resume. Raises `Interrupted` if the process is stopping."""
        if stopping.is_set():
            raise Interrupted
        changes = {} if checkpoint is None else {"checkpoint": checkpoint}
        if changes and done > self.job.done:
            # Only attempts that get no further count toward giving up, or restarts would fail a long import.
            changes["attempts"] = self.job.attempts = 1
        self.update(done=done, total=total, **changes)

    def succeed(self, result: object, *, keep: dict[str, Any] | None = None) -> None:
        """Ends the job with a result. Its payload is replaced by `keep`, or else emptied."""
        self._end(Job.State.SUCCEEDED, result=result, payload=keep or {}, checkpoint=None, done=F("total"))

    def fail(self, error: ErrorBody) -> None:
        """Ends the job with an error, whose detail is redacted.

        It may quote a file or an LLM's complaint, and is shown in places that show nothing else of the job.
        """
        self._end(Job.State.FAILED, error=error | {"detail": redact(error["detail"], _REDACTED_IN_ERRORS)})

    def update(self, **changes: Any) -> None:
        """Changes the job's row, or raises `ClaimLost`."""
        if not self.claimed.update(seen_at=timezone.now(), **changes):
            raise ClaimLost

    def _end(self, state: str, **changes: Any) -> None:
        self.update(state=state, claim=None, finished_at=timezone.now(), **changes)
