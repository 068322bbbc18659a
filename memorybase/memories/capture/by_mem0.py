"""Runs the strategies of a hosted base on mem0's service: an add for each, and then its event."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from memorybase.engine.hosted import mirrors
from memorybase.engine.hosted.copies import MARKER, STEP, Copy, owner_of
from memorybase.engine.hosted.failures import Failure, Rejected
from memorybase.engine.hosted.models import Link
from memorybase.engine.hosted.remote import EventFailed, Receipt, Remote
from memorybase.errors import Invalid
from memorybase.inputs import parse
from memorybase.jobs.run import Run
from memorybase.memories.capture.extracting import Advance, Harvest, Strategy, in_order, passed_over
from memorybase.memories.capture.marks import Scope
from memorybase.memories.remember import Editable
from strategies import prompts
from strategies.conversation import Utterance
from strategies.pieces import Part, pieces, traced

_PIECE_BYTES = 32_000


def _message(utterance: Utterance) -> dict[str, str]:
    """mem0 would take a message's `name` for the id of another user or agent."""
    text = f"{utterance.name}: {utterance.text}" if utterance.name else utterance.text
    return {"role": utterance.role, "content": text}


@dataclass
class _Adds:
    """`started` has the event of each step that was sent. It is the job's checkpoint."""

    run: Run
    remote: Remote
    owner: str
    started: dict[str, Any] = field(default_factory=dict)

    def extract(self, step: str, piece: Sequence[Part], strategy: Strategy) -> list[Copy]:
        try:
            receipt = self._earlier(step) or self._start(step, piece, strategy)
            return self.remote.outcome(receipt, self.owner)
        except (EventFailed, Rejected):
            # A retry of the job should send it anew.
            self.started.pop(step, None)
            self.run.update(checkpoint=self.started)
            raise

    def _marks(self, step: str) -> dict[str, str]:
        return {MARKER: str(self.run.job.id), STEP: step}

    def _earlier(self, step: str) -> Receipt | None:
        if event_id := self.started.get(step):
            return Receipt(event_id, "PENDING", [])
        return self.remote.find_extraction(self.owner, **self._marks(step)) if step in self.started else None

    def _start(self, step: str, piece: Sequence[Part], strategy: Strategy) -> Receipt:
        self._note(step, None)
        receipt = self.remote.start_extracting(
            [_message(part.utterance) for part in piece],
            self.owner,
            instructions=prompts.hosted_instructions(strategy.type, strategy.prompt),
            at=piece[0].utterance.at,
            **self._marks(step),
        )
        self._note(step, receipt.event_id)
        return receipt

    def _note(self, step: str, event_id: str | None) -> None:
        self.started[step] = event_id
        self.run.update(checkpoint=self.started)

    def hold(self, copy: Copy) -> None:
        """The sender ties it to the memory that keeps it, or else deletes it."""
        links = self.remote.mirror.links
        if not links.filter(remote_id=copy.id).exists():
            links.create(marker=self.run.job.id, remote_id=copy.id, loose=True, wording=copy.wording)


def by_mem0(
    strategies: Sequence[Strategy],
    said: Sequence[Utterance],
    scope: Scope,
    run: Run,
    *,
    advance: Advance,
    pulse: Callable[[], None],
) -> Harvest:
    mirror, harvest, cut = mirrors.mirror_of(scope.base.id), Harvest(), pieces(said, _PIECE_BYTES)
    # Whatever this job leaves there, however it ends, is then known to be ours.
    if not Link.objects.filter(mirror=mirror, marker=run.job.id).exists():
        Link.objects.create(mirror=mirror, marker=run.job.id)
    adds = _Adds(run, Remote(mirror, pulse), owner_of(scope.base.id, scope.user_id), run.job.checkpoint or {})
    try:
        for number, piece in enumerate(cut):
            for done, strategy in enumerate(in_order(strategies), start=number * len(strategies)):
                advance(done, len(cut) * len(strategies))
                for copy in adds.extract(f"{number}:{strategy.id or strategy.type};", piece, strategy):
                    adds.hold(copy)
                    with suppress(Invalid):
                        text = parse(Editable, {"content": copy.text.strip()}).content
                        harvest.kept.append((strategy, traced(text, None, piece)))
    except Failure:
        mirrors.reconcile_soon(mirror.base_id)
        raise
    harvest.skipped = passed_over(said, harvest, "mem0 found nothing new to keep in it.")
    return harvest
