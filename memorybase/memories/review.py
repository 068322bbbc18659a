"""The Review list: pairs of memories that may not both be true, for a person to decide."""

from typing import Annotated

from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import Field

from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.access.caller import Caller, one
from memorybase.bases.models import MemoryBase, State, cleared_for
from memorybase.errors import Conflict
from memorybase.inputs import Input
from memorybase.memories.models import Decision, Review
from memorybase.memories.writer import writing


class Verdict(Input):
    decision: Annotated[Decision, Field(strict=False)]


def _is_open() -> Q:
    condition = Q(decision=None)
    for side in ("old", "new"):
        unexpired = Q((f"{side}__expires_at", None)) | Q((f"{side}__expires_at__gt", timezone.now()))
        condition &= unexpired & Q((f"{side}__state", State.ACTIVE))
    return condition


def reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    """Open or not. A bound key sees only those of its own user or agent."""
    own = {f"new__{name}": bound for name, bound in caller.scope.items()}
    cleared = [cleared_for(caller.max_sensitivity, f"{side}__") for side in ("old", "new")]
    return Review.objects.filter(*cleared, base=base, **own).select_related("old", "new")


def open_reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    return reviews(caller, base).filter(_is_open())


def decide(base: MemoryBase, review: Review, decision: Decision) -> Review:
    """The memory that is not kept is superseded by the other, so it can be brought back."""
    with writing(base) as writer:
        current = Review.objects.filter(base=base).select_related("old", "new")
        review = one(current, "review", id=review.id)
        if not current.filter(_is_open(), id=review.id).exists():
            raise Conflict("This pair is settled already. Read the list again.", code="review_closed")
        if decision != Decision.KEEP_BOTH:
            kept, other = (
                (review.new, review.old) if decision == Decision.KEEP_NEW else (review.old, review.new)
            )
            writer.amend(other, {"state": State.SUPERSEDED, "superseded_by": kept.id})
        review.decision = decision
        review.save(update_fields=["decision"])
        audit.record(
            Action.REVIEW_DECIDE,
            base,
            targets=[review.old.id, review.new.id],
            scopes=[review.new],
            detail=decision,
        )
    return review
