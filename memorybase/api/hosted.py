from pydantic import Field
from typing_extensions import TypedDict

from memorybase.access.accounts import require_administrator
from memorybase.api.endpoint import STARTS_JOB, Endpoint, Operation
from memorybase.bases.models import MemoryBase
from memorybase.bases.shapes import TimeText, iso
from memorybase.engine.hosted.status import standing
from memorybase.inputs import Input
from memorybase.jobs.models import Job
from memorybase.memories.reconcile import require_hosted, start_reconciling
from memorybase.transfer.importing import Options, start_pull


class FaultBody(TypedDict):
    code: str
    detail: str
    since: TimeText | None


class StandingBody(TypedDict):
    fault: FaultBody | None
    waiting: int
    rejected: int
    reconciled_at: TimeText | None


class ReconcileRequest(Input):
    move: bool = Field(
        False, description="Send the base to the project of the present key. For administrators."
    )


class Standing(Endpoint):
    @Operation("How a hosted base stands with mem0's service", "read", {200: StandingBody})
    def get(self, base: MemoryBase) -> StandingBody:
        require_hosted(base)
        found = standing([base.id])
        fault = found.fault
        return {
            "fault": {"code": fault.code, "detail": fault.detail, "since": iso(fault.since)}
            if fault
            else None,
            "waiting": found.waiting,
            "rejected": found.rejected,
            "reconciled_at": iso(found.reconciled_at),
        }


class Reconcile(Endpoint):
    @Operation(
        "Compare a hosted base with mem0's copy, and mend both", "manage", STARTS_JOB, body=ReconcileRequest
    )
    def post(self, base: MemoryBase, body: ReconcileRequest) -> Job:
        self.caller.require_whole_base()
        if body.move:
            require_administrator(self.caller.account_id, "move a base to another mem0 project")
        return start_reconciling(base, move=body.move)


class Pull(Endpoint):
    @Operation("Import the operator's mem0 project into a base", "manage", STARTS_JOB, body=Options)
    def post(self, base: MemoryBase, body: Options) -> Job:
        """For administrators. Rows that belong to any base are skipped."""
        return start_pull(self.caller, base, body)
