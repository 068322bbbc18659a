"""Undoes an import: removes what it added, except what has been changed or used since."""

from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

from django.db import transaction

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.models import Action, ApiKey
from memorybase.core import transactions
from memorybase.core.errors import Conflict
from memorybase.core.messages import Message, listed
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories import changes, reembed
from memorybase.memories.bases import delete_base
from memorybase.memories.models import MemoryBase
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.writer import writing
from memorybase.portability.archive.parts import PART_NAMES, PARTS
from memorybase.portability.imports import start
from memorybase.portability.imports.rows import MEMORIES_PART
from memorybase.portability.records import ExportFilters, Selection

UNDO_KIND = "undo"
_MAX_LISTED_REASONS = 100


def undo_refusal(job: Job) -> Conflict | None:
    """Returns the reason why the job cannot be undone, or None if it can."""
    if job.kind != start.IMPORT_KIND:
        return Conflict(Message("Only an import can be undone."), code="not_undoable")
    if job.is_open:
        detail = Message("The import is still going. Cancel it first, or wait for its end.")
        return Conflict(detail, code="job_open")
    if job.undone_by_id:
        detail = Message("The import was undone already, by job {job_id}.", job_id=job.undone_by_id)
        return Conflict(detail, code="undone")
    if not (job.payload.get("made") or job.receipts.exists()):
        return Conflict(Message("The import added nothing that can be undone."), code="not_undoable")
    return None


@transactions.idempotent_atomic()
def start_undo(caller: Caller, job: Job) -> Job:
    """Queues the undo of an import. Asking again for an undo that was stopped carries it on."""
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
    """An undo's checkpoint, which becomes its result.

    `removed` counts memories, and `others` the rows of each other part. `reasons` lists the first kept.
    """

    removed: int = 0
    others: dict[str, int] = field(default_factory=dict)
    removed_bases: list[str] = field(default_factory=list)
    kept: int = 0
    reasons: list[dict[str, Any]] = field(default_factory=list)

    def keep(self, part: str, reason: str, **which: object) -> None:
        """Counts something that stays. `which` is the primary key of the `row`, or a base's `id`.

        A row's name may be a user's text, so it is looked up only when the job is shown.
        """
        self.kept += 1
        if len(self.reasons) < _MAX_LISTED_REASONS:
            self.reasons.append({"part": part, **which, "reason": reason})


def _why_base_stays(base: MemoryBase) -> str | None:
    everything = Selection(Caller(base.account_id), base, ExportFilters())
    if names := [name for name, part in PARTS.items() if part.selected(everything).exists()]:
        parts = listed(PART_NAMES.get(name, name) for name in names)
        return Message("It is not empty: it has {parts}.", parts=parts)
    if ApiKey.objects.filter(base=base).exists():
        return Message("A key is bound to it.")
    if base.jobs.filter(state__in=Job.OPEN).exclude(kind__in=[UNDO_KIND, reembed.KIND]).exists():
        return Message("A job is at work on it.")
    return None


def _remove_bases(imported: Job, undo: Job, report: _UndoReport) -> None:
    """Deletes the bases that the import created, unless they have been put to use."""
    for base in MemoryBase.objects.filter(id__in=imported.payload.get("made", [])):
        if reason := _why_base_stays(changes.lock_base(base)):
            report.keep("bases", reason, id=str(base.id))
            continue
        # The two jobs must outlive the base. Its encryption key goes too, so saving encrypts their text anew.
        for job in Job.objects.filter(id__in=[imported.id, undo.id], base=base):
            job.base = None
            job.save()
            for row in chain(job.rejections.iterator(1), job.excerpts.all()):
                row.save()
        report.removed_bases.append(str(base.id))
        delete_base(base)


def run_undo(run: JobRun) -> None:
    imported = get_or_404(Job.objects.all(), "import", id=run.job.payload["import"])
    report = _UndoReport(**(run.job.checkpoint or {}))

    # The receipts are undone newest first, each in one transaction with the checkpoint.
    receipts = imported.receipts.order_by("-id")
    done, throttle = run.job.done, JobThrottle()
    total = done + sum(len(receipt.rows) for receipt in receipts.iterator(20))
    while receipt := receipts.first():
        with writing(receipt.base) as writer:
            removed, kept = PARTS[receipt.part].undo(writer, dict(receipt.rows), imported.created_at)
            if receipt.part == MEMORIES_PART:
                report.removed += removed
            elif removed:
                report.others[receipt.part] = report.others.get(receipt.part, 0) + removed
            for key, reason in kept.items():
                report.keep(receipt.part, reason, row=key)
            receipt.delete()
            done += len(receipt.rows)
            run.progress(done, total, checkpoint=asdict(report))
        throttle.rest()

    with transaction.atomic():
        _remove_bases(imported, run.job, report)
        run.succeed({"import": str(imported.id), **asdict(report)})
