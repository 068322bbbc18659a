from uuid import UUID

from typing_extensions import TypedDict

from memorybase.access.caller import one
from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.paging import Page, Paging, page
from memorybase.bases.models import MemoryBase
from memorybase.bases.shapes import IdText, MemoryBody, TimeText, describe_memory, iso
from memorybase.inputs import Scoped
from memorybase.memories import models
from memorybase.memories.review import Verdict, decide, open_reviews, reviews


class ReviewListing(Scoped, Paging):
    pass


class ReviewBody(TypedDict):
    id: IdText
    old: MemoryBody
    new: MemoryBody
    reason: str
    decision: str | None
    created_at: TimeText


def _describe(review: models.Review) -> ReviewBody:
    return {
        "id": str(review.id),
        "old": describe_memory(review.old),
        "new": describe_memory(review.new),
        "reason": review.reason,
        "decision": review.decision,
        "created_at": iso(review.created_at),
    }


class Reviews(Endpoint):
    @Operation(
        "List the pairs of memories that wait for a decision",
        "read",
        {200: Page[ReviewBody]},
        query=ReviewListing,
    )
    def get(self, base: MemoryBase, query: ReviewListing) -> Page[ReviewBody]:
        """Both memories of a pair stay in search until it is decided."""
        scope = self.caller.held(query).model_dump(include=set(Scoped.model_fields), exclude_none=True)
        waiting = open_reviews(self.caller, base).filter(
            **{f"new__{name}": id_ for name, id_ in scope.items()}
        )
        return page(self.request, query, waiting, _describe)


class Review(Endpoint):
    @Operation("Decide a pair: keep both, the new or the old", "write", {200: ReviewBody}, body=Verdict)
    def post(self, base: MemoryBase, review_id: UUID, body: Verdict) -> ReviewBody:
        """The memory that is not kept is superseded, and `restore` brings it back."""
        review = one(reviews(self.caller, base), "review", id=review_id)
        return _describe(decide(base, review, body.decision))
