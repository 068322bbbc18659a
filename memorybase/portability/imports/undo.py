"""Takes back what an import added, but for what has been changed or used since."""

from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

from django.db import transaction

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.models import Action, ApiKey
from memorybase.core import transactions
from memorybase.core.errors import Conflict
from memorybase.core.messages import Message
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun, handler
from memorybase.memories import changes, reembed
from memorybase.memories.bases import delete_base
from memorybase.memories.models import MemoryBase
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.writer import writing
from memorybase.portability.archive.parts import MEMORIES, PARTS
from memorybase.portability.imports import start
from memorybase.portability.records import ExportFilters, Selection

UNDO_KIND = "undo"
_KEPT_LISTED = 100


def undo_refusal(job: Job) -> Conflict | None:
    if job.kind != start.IMPORT_KIND:
        return Conflict(Message("Only an import can be undone."), code="not_undoable")
    if job.is_open:
        return Conflict(
            Message("The import is still going. Cancel it first, or wait for its end."), code="job_open"
        )
    if job.undone_by_id:
        return Conflict(
            Message("The import was undone already, by job {undone_by_id}.", undone_by_id=job.undone_by_id),
            code="undone",
        )
    if not (job.payload.get("made") or job.receipts.exists()):
        return Conflict(Message("The import added nothing that can be undone."), code="not_undoable")
    return None


@transactions.idempotent_atomic()
def start_undo(caller: Caller, job: Job) -> Job:
    """Asking again for an undo that was stopped carries it on."""
    job = get_or_404(Job.objects.select_for_update(), "job", id=job.id)
    start.require_job_layers(caller, job)
    if job.undone_by and job.undone_by.state in (Job.State.FAILED, Job.State.CANCELLED):
        return queue.retry(job.undone_by)
    if refusal := undo_refusal(job):
        raise refusal
    job.undone_by = queue.enqueue(
        UNDO_KIND,
        account_id=job.account_id,
        base_id=job.base_id,
        payload={"import": str(job.id)},
        user_id=job.user_id,
        agent_id=job.agent_id,
    )
    job.save(update_fields=["undone_by"])
    audit.record(Action.UNDO, job.base, account_id=job.account_id, job_id=job.undone_by.id, targets=[job.id])
    return job.undone_by


@dataclass
class _UndoReport:
    """`removed` counts memories, and `others` the rest. `reasons` has the first of those that were kept."""

    removed: int = 0
    others: dict[str, int] = field(default_factory=dict)
    removed_bases: list[str] = field(default_factory=list)
    kept: int = 0
    reasons: list[dict[str, Any]] = field(default_factory=list)

    def count(self, part: str, removed: int) -> None:
        if part == MEMORIES.name:
            self.removed += removed
        elif removed:
            self.others[part] = self.others.get(part, 0) + removed

    def keep(self, part: str, reason: str, **which: object) -> None:
        """A name may be a user's text, so `which` is the primary key of the `row`, or a base's `id`."""
        self.kept += 1
        if len(self.reasons) < _KEPT_LISTED:
            self.reasons.append({"part": part, **which, "reason": reason})


def _remove_rows(run: JobRun, imported: Job, outcome: _UndoReport) -> None:
    receipts = imported.receipts.order_by("-id")
    done, pace = run.job.done, JobThrottle()
    total = done + sum(len(receipt.rows) for receipt in receipts.iterator(20))
    while receipt := receipts.first():
        with writing(receipt.base) as writer:
            undone = PARTS[receipt.part].undo(writer, dict(receipt.rows), imported.created_at)
            outcome.count(receipt.part, undone.removed)
            for key, reason in undone.kept.items():
                outcome.keep(receipt.part, reason, row=key)
            receipt.delete()
            done += len(receipt.rows)
            run.progress(done, total, checkpoint=asdict(outcome))
        pace.rest()


def _why_base_stays(base: MemoryBase) -> str | None:
    everything = Selection(Caller(base.account_id), base, ExportFilters())
    if holding := [name for name, part in PARTS.items() if part.selected(everything).exists()]:
        return Message("It is not empty: it has {holding}.", holding=", ".join(holding))
    if ApiKey.objects.filter(base=base).exists():
        return Message("A key is bound to it.")
    if base.jobs.filter(state__in=Job.OPEN).exclude(kind__in=[UNDO_KIND, reembed.KIND]).exists():
        return Message("A job is at work on it.")
    return None


def _detach(job: Job) -> None:
    """Otherwise the job would go with its base. Saving seals its text anew, since the base's key does go."""
    job.base = None
    job.save()
    for row in chain(job.rejections.iterator(1), job.excerpts.all()):
        row.save()


def _remove_bases(imported: Job, undo: Job, outcome: _UndoReport) -> None:
    for base in MemoryBase.objects.filter(id__in=imported.payload.get("made", [])):
        if reason := _why_base_stays(changes.lock_base(base)):
            outcome.keep("bases", reason, id=str(base.id))
        else:
            for job in Job.objects.filter(id__in=[imported.id, undo.id], base=base):
                _detach(job)
            outcome.removed_bases.append(str(base.id))
            delete_base(base)


@handler(UNDO_KIND, long=True)
def run_undo(run: JobRun) -> None:
    imported = get_or_404(Job.objects.all(), "import", id=run.job.payload["import"])
    outcome = _UndoReport(**(run.job.checkpoint or {}))
    _remove_rows(run, imported, outcome)
    with transaction.atomic():
        _remove_bases(imported, run.job, outcome)
        run.succeed({"import": str(imported.id), **asdict(outcome)})
