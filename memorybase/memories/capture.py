"""Capture: a conversation goes through the base's strategies, in a job."""

from functools import cache
from typing import Annotated

from pydantic import Field

from memorybase import limits
from memorybase.bases.models import MemoryBase, MemoryType
from memorybase.bases.shapes import describe_memory, iso
from memorybase.inputs import Label, Metadata, Scoped, Tags, parse
from memorybase.jobs.models import Job
from memorybase.jobs.queue import enqueue
from memorybase.jobs.run import Run, handler
from memorybase.memories.messages import Message
from memorybase.memories.remember import Draft, build, put
from memorybase.memories.writer import writing
from memorybase.retrieval import profiles
from strategies.conversation import Brief, Kept
from strategies.extractors import extract

KIND = "capture"
_TYPES = {
    "custom-prompt": MemoryType.CUSTOM,
    "user-preferences": MemoryType.USER_PREFERENCE,
    "facts": MemoryType.FACT,
    "summarization": MemoryType.SUMMARY,
}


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


@handler(KIND)
def capture(run: Run) -> None:
    base, request = run.job.base, parse(CaptureRequest, run.job.payload)
    assert base is not None
    said = [message.utterance(run.job.created_at) for message in request.messages]
    shared = request.model_dump(exclude={"messages", "dry_run"})
    embed = cache(profiles.FAST.encoder.passage)
    taken: list[Kept] = []
    memories, skipped = [], {}
    for strategy in sorted(base.strategies.filter(enabled=True), key=lambda s: list(_TYPES).index(s.type)):
        found = extract(strategy.type, Brief(said, embed, strategy.prompt, tuple(taken)))
        taken += found.kept
        skipped.update({item.text: item.reason for item in found.skipped})
        for kept in found.kept:
            quoted = [said[position] for position in kept.messages]
            source = {
                "kind": KIND,
                "extractor": "built-in",
                "messages": [
                    {"role": u.role, "content": u.text[:1000], "created_at": iso(u.at)} for u in quoted
                ],
                "strategy_type": strategy.type,
            }
            draft = Draft(content=kept.text, type=_TYPES[strategy.type], created_at=quoted[-1].at, **shared)
            memories.append(build(base, draft, source=source, strategy_id=strategy.id))
    left = [
        {"content": text, "reason": reason}
        for text, reason in skipped.items()
        if not any(text in kept.text for kept in taken)
    ]
    with writing(base, [memory.content for memory in memories]) as writer:
        if not request.dry_run:
            memories = [stored.memory for stored in put(writer, memories) if stored.created]
        run.succeed({"memories": [describe_memory(memory) for memory in memories], "skipped": left})
