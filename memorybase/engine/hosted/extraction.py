"""Runs the strategies of a hosted base on mem0's service: an add for each, and then its event."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress

from memorybase.capture.extract import (
    Extracted,
    ProgressCallback,
    StrategySpec,
    skipped_messages,
    sort_strategies,
)
from memorybase.capture.statement_index import CaptureScope
from memorybase.core.errors import Invalid
from memorybase.core.inputs import parse
from memorybase.core.messages import Message
from memorybase.engine.hosted import mirrors
from memorybase.engine.hosted.copies import MARKER, STEP, Copy, owner_for, scratch_owner
from memorybase.engine.hosted.errors import ServiceError
from memorybase.engine.hosted.models import Mirror
from memorybase.engine.hosted.remote import AddResult, RemoteBase
from memorybase.jobs.models import Job
from memorybase.jobs.run import ClaimLost, JobRun
from memorybase.memories.models import Memory, State
from memorybase.memories.schemas import EditableFields
from strategies import prompts
from strategies.conversation import Utterance
from strategies.pieces import Part, split_conversation, trace_sources

_PIECE_BYTES = 32_000


def _message(utterance: Utterance) -> dict[str, str]:
    """mem0 would take a message's `name` for the id of another user or agent."""
    text = f"{utterance.name}: {utterance.text}" if utterance.name else utterance.text
    return {"role": utterance.role, "content": text}


def _holds_only_what_is_known(mirror: Mirror, scope: CaptureScope, run: JobRun) -> bool:
    """Whether all that mem0 holds of this user counts as known to this capture too.

    mem0 leaves out what it holds. That would lose a fact which only another agent has, or which has expired,
    or which is deleted here but not yet there. It also reads its owner's earlier conversations, and none of
    those may end up in a shared memory.
    """
    if scope.columns.get("shared"):
        return False
    held = Memory.objects.filter(base=scope.base, user_id=scope.user_id, shared=False, state=State.ACTIVE)
    rivals = Job.objects.filter(
        base=scope.base, kind=run.job.kind, user_id=scope.user_id, state=Job.State.RUNNING
    )
    in_doubt = mirror.doubted_at and not (mirror.reconciled_at and mirror.reconciled_at > mirror.doubted_at)
    return not (
        in_doubt
        or rivals.exclude(id=run.job.id).exists()
        or mirror.links.filter(loose=True).exists()
        or mirror.outgoing.exists()
        or held.count() != scope.memories().filter(shared=False, state=State.ACTIVE).count()
    )


class _Adds:
    """Its state is the job's checkpoint: whom mem0 extracts for, and the event of each step that was sent."""

    def __init__(self, run: JobRun, scope: CaptureScope, remote: RemoteBase) -> None:
        self._run, self._remote = run, remote
        if run.job.checkpoint:
            self._state = run.job.checkpoint
            return
        name, base_id = secrets.token_hex(8), scope.base.id
        usual = _holds_only_what_is_known(remote.mirror, scope, run)
        owner = owner_for(base_id, scope.user_id) if usual else scratch_owner(base_id, name)
        self._state = {"name": name, "owner": owner, "events": {}}

    def extract(self, step: str, piece: Sequence[Part], strategy: StrategySpec) -> list[Copy]:
        owner, events = self._state["owner"], self._state["events"]
        marks = {MARKER: str(self._run.job.id), STEP: f"{self._state['name']}:{step};"}
        receipt = AddResult(events[step], "PENDING", []) if events.get(step) else None
        if receipt is None and step in events:
            receipt = self._remote.find_extraction(owner, **marks)
        if receipt is None:
            self._note(step, None)
            receipt = self._remote.start_extracting(
                [_message(part.utterance) for part in piece],
                owner,
                instructions=prompts.hosted_instructions(strategy.type, strategy.prompt),
                at=piece[0].utterance.at,
                **marks,
            )
            self._note(step, receipt.event_id)
        # An event need not list all that it made, such as a row that was merged at once.
        made = [*self._remote.outcome(receipt, owner), *self._remote.marked(owner, **marks)]
        copies = list({copy.id: copy for copy in made}.values())
        for copy in copies:
            self._hold(copy)
        return copies

    def _note(self, step: str, event_id: str | None) -> None:
        self._state["events"][step] = event_id
        self._run.update(checkpoint=self._state)

    def _hold(self, copy: Copy) -> None:
        """The sender ties it to the memory that keeps it, or else deletes it."""
        links = self._remote.mirror.links
        if not links.filter(remote_id=copy.id).exists():
            links.create(marker=self._run.job.id, remote_id=copy.id, loose=True, wording=copy.wording)


def extract_with_mem0(
    strategies: Sequence[StrategySpec],
    said: Sequence[Utterance],
    scope: CaptureScope,
    run: JobRun,
    *,
    advance: ProgressCallback,
    pulse: Callable[[], None],
) -> Extracted:
    mirror, harvest, cut = (
        mirrors.get_mirror(scope.base.id),
        Extracted(by_mem0=True),
        split_conversation(said, _PIECE_BYTES),
    )
    # Whatever this job leaves there, however it ends, is then known to be ours.
    if not mirror.links.filter(marker=run.job.id).exists():
        mirror.links.create(marker=run.job.id)
    adds = _Adds(run, scope, RemoteBase(mirror, pulse))
    try:
        for number, piece in enumerate(cut):
            for done, strategy in enumerate(sort_strategies(strategies), start=number * len(strategies)):
                advance(done, len(cut) * len(strategies))
                for copy in adds.extract(f"{number}:{strategy.id or strategy.type}", piece, strategy):
                    with suppress(Invalid):
                        text = parse(EditableFields, {"content": copy.text.strip()}).content
                        harvest.kept.append((strategy, trace_sources(text, None, piece)))
    except ClaimLost:
        mirrors.record_lost_reply(mirror.base_id)
        raise
    except ServiceError:
        # An event that we gave up on may still make memories there. A retry of the job starts afresh.
        mirrors.record_lost_reply(mirror.base_id)
        run.update(checkpoint=None)
        raise
    harvest.skipped = skipped_messages(said, harvest, Message("mem0 found nothing new to keep in it."))
    return harvest
