"""The step of a capture job around extraction: what may be extracted from, and what may be kept of that."""

from collections.abc import Sequence
from dataclasses import replace

from django.db import transaction

from memorybase.capture.extract import Extracted
from memorybase.capture.history import find_history
from memorybase.capture.schemas import DIGESTS, CaptureRequest, TransferRequest
from memorybase.capture.signals import opt_outs_found
from memorybase.capture.statement_index import CaptureScope
from memorybase.core.messages import Message
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import State
from memorybase.privacy.policy import Handling, barred_kinds, blocked_reason
from memorybase.privacy.redaction import kinds_in
from strategies.conversation import Kept, Skipped, Utterance
from strategies.footing import Footing
from strategies.own_words import own_words
from strategies.private import without_private
from strategies.reader import Reader
from strategies.sentences import joined, pieces

_RESENT = Message("An earlier capture had these messages already.")
_NO_FOOTING = Message("Nothing that the speakers said themselves supports it.")
# Resent messages are read from this many of the user's before the new ones.
_CONTEXT_TURNS = 2
_LATEST_MEMORIES = 50


class OwnWordsFilter:
    """`said` is the conversation to extract from: its speakers' own words, at the same positions.

    Of the messages that were captured before, only the last exchange has any text, as context.
    """

    def __init__(self, run: JobRun, scope: CaptureScope, request: CaptureRequest, reader: Reader) -> None:
        job = run.job
        self._run, self._scope, self._reader = run, scope, reader
        self._history = job.base and find_history(job.base, request, job.payload.get(DIGESTS, ()))
        if isinstance(request, TransferRequest):
            self.first_new = request.first_new
        else:
            self.first_new = self._history.first_new if self._history else 0

        said = [message.to_utterance(job.created_at) for message in request.messages]
        old, new = said[: self.first_new], said[self.first_new :]
        turns = [position for position, each in enumerate(old) if each.role == "user" and each.text.strip()]
        start = min(turns[-_CONTEXT_TURNS:], default=0) if new else len(old)
        old = [replace(each, text=each.text * (at >= start), is_context=True) for at, each in enumerate(old)]
        given = [*old, *new]
        private = without_private(given, reader)
        self._words = own_words(private, reader)
        if changed := _changed(given, private):
            # The request read only the likely messages. A job that fails keeps its payload.
            messages = enumerate(job.payload["messages"])
            kept = [{**each, "content": changed.get(at, each["content"])} for at, each in messages]
            run.update(payload={**job.payload, "messages": kept})
        if isinstance(request, TransferRequest) and request.message_ids:
            changed = _changed(given, self._words.storable)
            if texts := {request.message_ids[at]: text for at, text in changed.items()}:
                opt_outs_found.send(type(self), base=job.base, texts=texts)

        self.said = self._words.utterances
        for position in range(self.first_new):
            self.said[position] = self._as_context(self.said[position], position, max(turns, default=0))
        self.has_set_aside = bool(self.first_new or self._words.skipped)

    def _as_context(self, utterance: Utterance, position: int, last_turn: int) -> Utterance:
        """Of the user's old words, only what is still an active memory may be joined to new ones."""
        if position < last_turn or utterance.role not in ("user", "assistant"):
            return replace(utterance, text="")
        if utterance.role == "assistant" or not utterance.text:
            return utterance
        active = self._scope.memories().filter(state=State.ACTIVE).order_by("-row")
        known = "\n".join(active.values_list("content", flat=True)[:_LATEST_MEMORIES])
        still_true = [piece.text for piece in pieces(utterance.text) if piece.text.rstrip(".") in known]
        return replace(utterance, text=joined(still_true) if still_true else "")

    def finish(self, extracted: Extracted, *, by_model: bool) -> None:
        """Drops what rests on old messages alone, or on nothing, and adds what this step found."""
        old = " ".join(" ".join(each.text.split()) for each in self.said[: self.first_new])
        new = " ".join(" ".join(each.text.split()) for each in self.said[self.first_new :])
        skipped = [each for each in extracted.skipped if each.text not in old or each.text in new]
        footing = Footing(self.said, self._words.set_aside, self._reader) if by_model else None
        kept = []
        for strategy, each in extracted.kept:
            if footing and not strategy.verbatim and not footing.supports(each.text):
                # Its text may be that of a memory which the model was shown.
                skipped.append(Skipped("[unsupported]", self._reason_to_drop(each.text)))
            elif self._is_new(each):
                kept.append((strategy, each))
        extracted.kept = kept
        extracted.unkept = list(filter(self._is_new, extracted.unkept))
        extracted.forget = self._words.forget
        extracted.skipped = [*self._words.skipped, *skipped]
        if self.first_new and self._history:
            extracted.skipped.append(Skipped("[resent]", _RESENT))

    def _reason_to_drop(self, unsupported: str) -> str:
        """A model may write in digits a number that was said in words. If that is blocked, it is told so."""
        handling = self._scope.base.sensitive_data
        blocked = kinds_in(unsupported) & barred_kinds(handling) if handling == Handling.BLOCK else None
        return blocked_reason(blocked) if blocked else _NO_FOOTING

    def _is_new(self, kept: Kept) -> bool:
        return max(kept.messages) >= self.first_new

    def succeed(self, result: object) -> None:
        """Ends the job, and in the same transaction notes that its messages were captured."""
        if not self._history or self._run.job.dry_run:
            self._run.succeed(result)
            return
        with transaction.atomic():
            changes.lock_base(self._scope.base)
            self._run.succeed(result)
            self._history.record()


def _changed(before: Sequence[Utterance], after: Sequence[Utterance]) -> dict[int, str]:
    pairs = enumerate(zip(before, after, strict=True))
    return {position: new.text for position, (old, new) in pairs if old.text != new.text}
