"""The Review list: pairs of memories that may not both be true, for a person to decide."""

from dataclasses import replace
from typing import Annotated

from django.db.models import Q, QuerySet
from pydantic import Field

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.models import Action
from memorybase.capture.models import Decision, Review
from memorybase.capture.readers import new_reader
from memorybase.capture.statement_reader import MAX_WEIGHED, StatementReader
from memorybase.capture.working_set import copy_with_statements
from memorybase.core.errors import Conflict, Unavailable
from memorybase.core.inputs import Input
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryBase, State, unexpired_q
from memorybase.memories.outdated import flag_of_open_reviews
from memorybase.memories.write import upsert_memories
from memorybase.memories.writer import writing
from memorybase.privacy.sensitivity import max_sensitivity_q
from strategies import verdicts
from strategies.statements import Statement, conjuncts, text_of

_DISPUTED_FROM = 0.5


class Verdict(Input):
    decision: Annotated[Decision, Field(strict=False)]


def readable_reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    """Returns the reviews that the caller may read, open or not. A bound key sees only its own scope's."""
    own = {f"{side}__{name}": bound for side in ("old", "new") for name, bound in caller.scope.items()}
    readable = [max_sensitivity_q(caller.max_sensitivity, f"{side}__") for side in ("old", "new")]
    return Review.objects.filter(*readable, base=base, **own).select_related("old", "new")


def open_reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    return readable_reviews(caller, base).filter(_open_q())


def _open_q() -> Q:
    """Matches the undecided reviews whose memories are both still active and unexpired."""
    condition = Q(decision=None)
    for side in ("old", "new"):
        condition &= unexpired_q(prefix=f"{side}__") & Q((f"{side}__state", State.ACTIVE))
    return condition


def decide_review(base: MemoryBase, review: Review, decision: Decision) -> Review:
    """Records a decision. The memory that is not kept is superseded by the other, so it can be brought back.

    Whatever it says beside the disputed matter goes on as a memory of its own.
    """
    keep_new = decision == Decision.KEEP_NEW
    rest = [] if decision == Decision.KEEP_BOTH else _undisputed_statements(review, keep_new)
    with writing(base, [text_of(rest)] if rest else []) as writer:
        current = Review.objects.filter(base=base).select_related("old", "new")
        # Rewording either memory deletes the review, so if it is still here, `rest` is of the present words.
        review = get_or_404(current, "review", id=review.id)
        if not current.filter(_open_q(), id=review.id).exists():
            detail = Message("This pair is settled already. Read the list again.")
            raise Conflict(detail, code="review_closed")
        if decision != Decision.KEEP_BOTH:
            kept, other = (review.new, review.old) if keep_new else (review.old, review.new)
            if rest:
                upsert_memories(writer, [copy_with_statements(other, rest)])
            writer.update(other, {"state": State.SUPERSEDED, "superseded_by": kept.id})
        review.decision = decision
        review.save(update_fields=["decision"])
        if review.old.state == State.ACTIVE:
            review.old.outdated_by = flag_of_open_reviews(review.old.row)
            writer.set_outdated_by(review.old.row, review.old.outdated_by)
        targets = [review.old.id, review.new.id]
        audit.record(Action.REVIEW_DECIDE, base, targets=targets, scopes=[review.new], detail=decision)
    return review


def _undisputed_statements(review: Review, keep_new: bool) -> list[Statement]:
    """Returns what the memory that is not kept says beside the disputed matter."""
    kept, other = (review.new, review.old) if keep_new else (review.old, review.new)
    missing: list[bool] = []
    reader = new_reader(wait=False, on_missing=lambda: missing.append(True))
    rivals, parts = map(StatementReader(reader).split, (kept.content, other.content))
    # For each statement, its chance of a conflict with each of the kept memory's.
    conflicts = {
        part: {
            rival.text: reader.compare(
                *((part.text, rival.text) if keep_new else (rival.text, part.text))
            ).conflict
            for rival in rivals[:MAX_WEIGHED]
            if rival.speaker == part.speaker
        }
        for part in parts
    }
    if missing and (len(parts) > 1 or len(conjuncts(parts[0].text)) > 1):
        # A guess at the disputed statement might keep the wrong one.
        raise Unavailable(Message("The models are not downloaded yet."), code="model_unavailable")
    # An LLM may have seen a conflict that the reader does not. It was about the likeliest statement.
    least = min(_DISPUTED_FROM, max((each for own in conflicts.values() for each in own.values()), default=0))
    undisputed: list[Statement] = []
    for part, own in conflicts.items():
        spared = [verdicts.spared(reader, part.text, rival) for rival in own if own[rival] >= least]
        if not spared and (own or len(parts) > 1):
            undisputed.append(part)
        left = [text for text in spared[0] if all(text in each for each in spared)] if spared else []
        undisputed += [replace(part, text=text[0].upper() + text[1:] + "." * text.isascii()) for text in left]
    return undisputed
