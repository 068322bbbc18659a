"""The list of the kinds of job: which function does each, and which lane it runs in.

To add a kind, write a function that takes a `JobRun`, and list it here. The function ends by calling
`JobRun.succeed`, or by raising a `Problem`. Functions are named by dotted path, since they live in packages
that import this one. A kind's name is stored in each job's row, so it never changes.
"""

from dataclasses import dataclass

from django.utils.module_loading import import_string

from memorybase.jobs import lanes
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun


@dataclass(frozen=True)
class JobKind:
    """One kind of job. It runs in the bulk lane, unless it has `is_remote`.

    `is_remote` names a function that tells whether a given job waits for an outside service. Such a job runs
    in the remote lane, and the others of its kind run in the quick lane.
    """

    function: str
    is_remote: str | None = None

    def run(self, job_run: JobRun) -> None:
        import_string(self.function)(job_run)

    def lane(self, job: Job) -> lanes.Lane:
        if self.is_remote is None:
            return lanes.BULK
        return lanes.REMOTE if import_string(self.is_remote)(job) else lanes.QUICK


JOB_KINDS = {
    "bulk": JobKind("memorybase.memories.bulk.run_bulk_job"),
    "capture": JobKind(
        "memorybase.capture.job.run_capture_job", is_remote="memorybase.capture.job.may_be_slow"
    ),
    "erase": JobKind(
        "memorybase.erasure.erase.run_erase_job", is_remote="memorybase.erasure.erase.may_be_slow"
    ),
    "evaluate": JobKind("memorybase.insight.evaluation.run_evaluation_job"),
    "import": JobKind("memorybase.portability.imports.job.run_import"),
    "index": JobKind("memorybase.search.large.scopes.run_index_job"),
    "preview": JobKind("memorybase.portability.imports.job.run_import"),
    "protect": JobKind("memorybase.erasure.protection.run_protect_job"),
    "reconcile": JobKind("memorybase.engine.hosted.reconcile.run_reconcile_job"),
    "reembed": JobKind("memorybase.memories.reembed.run_reembed_job"),
    "undo": JobKind("memorybase.portability.imports.undo.run_undo"),
    "upkeep": JobKind("memorybase.erasure.upkeep.run_upkeep_job"),
}
