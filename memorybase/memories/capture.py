"""Capture: a conversation goes through the base's strategies, in a job."""

from typing import Annotated

from pydantic import Field

from memorybase import limits
from memorybase.bases.models import MemoryBase
from memorybase.inputs import Label, Metadata, Scoped, Tags
from memorybase.jobs.models import Job
from memorybase.jobs.queue import enqueue
from memorybase.memories.messages import Message

KIND = "capture"


class CaptureRequest(Scoped):
    messages: Annotated[list[Message], Field(max_length=limits.BATCH)]
    session_id: Label | None = None
    tags: Tags = []
    metadata: Metadata = {}
    dry_run: bool = Field(False, description="Say what would be kept and skipped, and store nothing.")


def start_capture(base: MemoryBase, request: CaptureRequest) -> Job:
    return enqueue(
        KIND,
        account_id=base.account_id,
        base_id=base.id,
        payload=request.model_dump(mode="json"),
        user_id=request.user_id,
        agent_id=request.agent_id,
    )
