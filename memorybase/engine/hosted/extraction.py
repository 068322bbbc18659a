"""Runs a capture's strategies on mem0's service: an add for each strategy and piece of the conversation.

What mem0 extracts is stored there at once, before the capture has decided what to keep. So each row that it
makes gets a loose `Link`. The sender later ties that to the memory that kept the text, or deletes the row.
"""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from memorybase.core.errors import Invalid
from memorybase.core.inputs import parse
from memorybase.engine.hosted import mirrors
from memorybase.engine.hosted.copies import MARKER, STEP, Copy, owner_for, scratch_owner
from memorybase.engine.hosted.errors import ServiceError
from memorybase.engine.hosted.models import Mirror
from memorybase.engine.hosted.remote import AddResult, RemoteBase
from memorybase.engine.local import CaptureInput, Strategy, StrategyT
from memorybase.jobs.models import Job
from memorybase.jobs.run import ClaimLost, JobRun
from memorybase.memories.models import Memory, State
from memorybase.memories.schemas import EditableFields
from strategies import prompts
from strategies.conversation import Kept, Utterance
from strategies.pieces import Part, split_conversation, trace_sources

_PIECE_BYTES = 32_000


def extract_on_service(
    base_id: UUID, strategies: Sequence[StrategyT], capture: CaptureInput
) -> list[tuple[StrategyT, Kept]]:
    """Returns what mem0 keeps of the conversation for each strategy.

    The job's checkpoint holds whom mem0 extracts for, and the event of each step that was sent. So a job that
    is taken up again after a crash waits for those events, and sends no step twice.
    """
    run = capture.run
    mirror = mirrors.get_mirror(base_id)
    remote = RemoteBase(mirror, capture.heartbeat)
    pieces = split_conversation(capture.utterances, _PIECE_BYTES)
    # With this tombstone, whatever the job leaves there is known to be ours, however the job ends.
    if not mirror.links.filter(marker=run.job.id).exists():
        mirror.links.create(marker=run.job.id)
    checkpoint = run.job.checkpoint
    if not checkpoint:
        name = secrets.token_hex(8)
        as_user = _can_extract_as_user(mirror, capture)
        owner = owner_for(base_id, capture.user_id) if as_user else scratch_owner(base_id, name)
        checkpoint = {"name": name, "owner": owner, "events": {}}

    kept = []
    try:
        for number, piece in enumerate(pieces):
            for done, strategy in enumerate(strategies, start=number * len(strategies)):
                capture.on_progress(done, len(pieces) * len(strategies))
                step = f"{number}:{strategy.id or strategy.type}"
                for copy in _run_step(remote, run, checkpoint, step, piece, strategy):
                    with suppress(Invalid):
                        text = parse(EditableFields, {"content": copy.text.strip()}).content
                        kept.append((strategy, trace_sources(text, None, piece)))
    except ClaimLost:
        mirrors.record_lost_reply(base_id)
        raise
    except ServiceError:
        # An event that we gave up on may still make memories there. A retry of the job starts afresh.
        mirrors.record_lost_reply(base_id)
        run.update(checkpoint=None)
        raise
    return kept


def _can_extract_as_user(mirror: Mirror, capture: CaptureInput) -> bool:
    """Returns whether mem0 may extract for the user's own owner, and not for a scratch owner.

    mem0 leaves out what it holds of the owner already, which is right only if the capture counts all of that
    as known too. Otherwise it would lose a fact which only another agent has, or which has expired, or which
    is deleted here but not yet there. mem0 also reads its owner's earlier conversations, and none of those
    may end up in a shared memory.
    """
    if capture.shared:
        return False
    job = capture.run.job
    of_user = {"base_id": mirror.base_id, "user_id": capture.user_id}
    active = {"shared": False, "state": State.ACTIVE}
    other_captures = Job.objects.filter(kind=job.kind, state=Job.State.RUNNING, **of_user).exclude(id=job.id)
    in_doubt = mirror.doubted_at and not (mirror.reconciled_at and mirror.reconciled_at > mirror.doubted_at)
    return not (
        in_doubt
        or other_captures.exists()
        or mirror.links.filter(loose=True).exists()
        or mirror.outgoing.exists()
        or Memory.objects.filter(**of_user, **active).count() != capture.known.filter(**active).count()
    )


def _run_step(
    remote: RemoteBase,
    run: JobRun,
    checkpoint: dict[str, Any],
    step: str,
    piece: Sequence[Part],
    strategy: Strategy,
) -> list[Copy]:
    """Has mem0 run one strategy on one piece, unless it has already, and returns the rows that it made."""
    owner, events = checkpoint["owner"], checkpoint["events"]
    metadata = {MARKER: str(run.job.id), STEP: f"{checkpoint['name']}:{step};"}
    result = None
    if events.get(step):
        result = AddResult(events[step], "PENDING", [])
    elif step in events:
        # An earlier attempt was about to send it, and may have done so.
        result = remote.find_extraction(owner, **metadata)
    if result is None:
        events[step] = None
        run.update(checkpoint=checkpoint)
        messages = [_to_message(part.utterance) for part in piece]
        instructions = prompts.hosted_instructions(strategy.type, strategy.prompt)
        result = remote.start_extraction(messages, owner, instructions, piece[0].utterance.at, **metadata)
        events[step] = result.event_id
        run.update(checkpoint=checkpoint)

    # An event need not list all that it made, such as a row that was merged at once.
    made = [*remote.wait_for_add(result, owner), *remote.list_by_metadata(owner, **metadata)]
    copies = list({copy.id: copy for copy in made}.values())
    links = remote.mirror.links
    for copy in copies:
        if not links.filter(remote_id=copy.id).exists():
            links.create(marker=run.job.id, remote_id=copy.id, loose=True, wording=copy.wording)
    return copies


def _to_message(utterance: Utterance) -> dict[str, str]:
    """Returns a message for mem0, with the speaker's name in its text. mem0 takes a `name` for an id."""
    text = f"{utterance.name}: {utterance.text}" if utterance.name else utterance.text
    return {"role": utterance.role, "content": text}
