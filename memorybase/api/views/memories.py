"""The routes for long-term memory: write, capture, search, edit, review and the recall rate."""

from typing import Literal, NotRequired, cast
from uuid import UUID

from django.db.models import QuerySet
from rest_framework.response import Response
from typing_extensions import TypedDict

from memorybase.accounts.caller import get_or_404, require_active_base
from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.pagination import Page, Paging, paginate, paginate_list
from memorybase.api.search import AnswerBody, answer_search
from memorybase.capture import models as capture_models
from memorybase.capture.review import Verdict, decide_review, open_reviews, readable_reviews
from memorybase.capture.schemas import CaptureRequest
from memorybase.capture.start import start_capture
from memorybase.core.inputs import Input, ScopedInput
from memorybase.engine import embedding_profiles
from memorybase.insight.trends import PeriodRequest
from memorybase.jobs.models import Job
from memorybase.memories import bases, bulk, edit, history, models
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import (
    Batch,
    Draft,
    IdText,
    ListFilters,
    MemoryBody,
    TimeText,
    VersionBody,
    format_time,
    serialize_memory,
    serialize_version,
)
from memorybase.memories.write import WriteResult, expiry_warnings, remember
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.search import LayeredSearch
from metrics.recall import RecallBody, recall_over, serialize_recall


class Listing(ListFilters, Paging):
    order: Literal["newest", "oldest"] = "newest"


class WrittenBody(MemoryBody):
    warnings: NotRequired[list[str]]


class BatchBody(TypedDict):
    results: list[WrittenBody]


def _serialize_written(stored: WriteResult) -> WrittenBody:
    body = cast(WrittenBody, serialize_memory(stored.memory))
    if stored.warnings:
        body["warnings"] = list(stored.warnings)
    return body


def _serialize_edited(memory: models.Memory) -> WrittenBody:
    return _serialize_written(WriteResult(memory, created=False, warnings=expiry_warnings(memory)))


def _draft_or_batch(data: object) -> type[Input]:
    return Batch if isinstance(data, dict) and "memories" in data else Draft


class Memories(Endpoint):
    @Operation("List memories", "read")
    def get(self, base: MemoryBase, query: Listing) -> Page[MemoryBody]:
        """Without filters, the active and unexpired memories of every user that the key may see."""
        # A bound key may not name another id. Its own is not filled in, which would hide the shared memories.
        self.caller.apply_key_scope(query)
        memories = self.caller.memories(base).filter(query.condition(base.id))
        order = ["-row" if query.order == "newest" else "row"]
        return paginate(self.request, query, memories, serialize_memory, order=order)

    @Operation(
        "Store one memory, or a batch",
        "write",
        answers={201: WrittenBody | BatchBody, 200: WrittenBody},
        choose=_draft_or_batch,
    )
    def post(self, base: MemoryBase, body: Draft | Batch) -> Response:
        """Content or a `key` that the scope has answers 200. A batch is stored whole or not at all."""
        require_active_base(base)
        if isinstance(body, Draft):
            [stored] = remember(base, [self.caller.apply_key_scope(body)])
            return Response(_serialize_written(stored), 201 if stored.created else 200)
        batch = remember(base, [self.caller.apply_key_scope(draft) for draft in body.memories])
        return Response({"results": [_serialize_written(stored) for stored in batch]}, 201)


class Memory(Endpoint):
    @Operation("Get a memory", "read")
    def get(self, base: MemoryBase, memory_id: UUID) -> MemoryBody:
        return serialize_memory(self.caller.memory(base, memory_id))

    @Operation("Edit a memory, as a new version", "write")
    def patch(self, base: MemoryBase, memory_id: UUID, body: edit.Edit) -> WrittenBody:
        return _serialize_edited(edit.edit_memory(base, self.caller.writable_memory(base, memory_id), body))

    @Operation("Delete a memory and its versions", "write")
    def delete(self, base: MemoryBase, memory_id: UUID) -> None:
        edit.delete_memory(base, self.caller.writable_memory(base, memory_id))


class History(Endpoint):
    @Operation("List a memory's versions, oldest first", "read")
    def get(self, base: MemoryBase, memory_id: UUID, query: Paging) -> Page[VersionBody]:
        memory = self.caller.memory(base, memory_id)
        versions = history.list_versions(memory, self.caller.readable_versions_q(memory))
        return paginate_list(self.request, query, versions, serialize_version, key="version")


class Restore(Endpoint):
    @Operation("Bring back a version, as a new one", "write")
    def post(self, base: MemoryBase, memory_id: UUID, body: edit.Restore) -> WrittenBody:
        memory = self.caller.writable_memory(base, memory_id)
        return _serialize_edited(edit.restore_version(base, memory, body.version, self.caller.readable_q))


class Capture(Endpoint):
    @Operation("Run the base's strategies on a conversation", "write")
    def post(self, base: MemoryBase, body: CaptureRequest) -> Job:
        """The job's result lists the `memories` that were kept, and what was `skipped` and why."""
        require_active_base(base)
        return start_capture(base, self.caller.apply_key_scope(body))


class ScopeListing(Paging):
    by: bases.GroupBy = "user"


class ScopeBody(TypedDict):
    id: str | None
    shared: bool
    memory_count: int
    set_aside: int
    recalls: int
    last_written_at: TimeText


def _serialize_scope(scope: bases.ScopeSummary) -> ScopeBody:
    return {
        "id": scope.name or None,
        "shared": scope.is_shared,
        "memory_count": scope.memory_count,
        "set_aside": scope.set_aside,
        "recalls": scope.recalls,
        "last_written_at": format_time(scope.last_written_at),
    }


class Bulk(Endpoint):
    tag = "managing"

    @Operation("Tag, share, move, archive, restore or delete many memories", "manage")
    def post(self, base: MemoryBase, body: bulk.BulkRequest) -> Job:
        """The job's result counts those that were `changed`, `unchanged` and `skipped`, with the reasons."""
        return bulk.start_bulk(self.caller, base, body)


class Diff(Endpoint):
    tag = "managing"

    @Operation("Say what changed between two versions", "read")
    def get(self, base: MemoryBase, memory_id: UUID, query: history.VersionQuery) -> history.Difference:
        memory = self.caller.memory(base, memory_id)
        old, new = history.get_version_pair(memory, query, self.caller.readable_versions_q(memory))
        return history.serialize_difference(old, new)


class Scopes(Endpoint):
    tag = "managing"

    @Operation("List the users or the agents that have memories", "read")
    def get(self, base: MemoryBase, query: ScopeListing) -> Page[ScopeBody]:
        """In the order of their ids. The memories with no user have two rows: `shared`, and not."""
        scopes = bases.summarize_scopes(self.caller, base, query.by)
        return paginate(self.request, query, scopes, _serialize_scope, order=["name", "is_shared"])


class ReviewListing(ScopedInput, Paging):
    pass


class ReviewBody(TypedDict):
    id: IdText
    old: MemoryBody
    new: MemoryBody
    reason: str
    decision: str | None
    created_at: TimeText


def _serialize_review(review: capture_models.Review) -> ReviewBody:
    return {
        "id": str(review.id),
        "old": serialize_memory(review.old),
        "new": serialize_memory(review.new),
        "reason": review.reason,
        "decision": review.decision,
        "created_at": format_time(review.created_at),
    }


class Reviews(Endpoint):
    tag = "review"

    @Operation("List the pairs of memories that wait for a decision", "read")
    def get(self, base: MemoryBase, query: ReviewListing) -> Page[ReviewBody]:
        """Both memories of a pair stay in search until it is decided."""
        scoped = self.caller.apply_key_scope(query)
        ids = scoped.scope_ids()
        waiting = open_reviews(self.caller, base).filter(**{f"new__{name}": ids[name] for name in ids})
        return paginate(self.request, query, waiting, _serialize_review)


class Review(Endpoint):
    tag = "review"

    @Operation("Decide a pair: keep both, the new or the old", "write")
    def post(self, base: MemoryBase, review_id: UUID, body: Verdict) -> ReviewBody:
        """The memory that is not kept is superseded, and `restore` brings it back."""
        review = get_or_404(readable_reviews(self.caller, base), "review", id=review_id)
        return _serialize_review(decide_review(base, review, body.decision))


class RateBody(RecallBody):
    calibrated: bool
    judged: bool
    mem0_scores: bool


class ProfileBody(TypedDict):
    name: str
    description: str
    calibrated: bool


def _serialize_profile(profile: Profile) -> ProfileBody:
    return {"name": profile.name, "description": profile.description, "calibrated": profile.calibrated}


def _recall_rate(bases: QuerySet[MemoryBase], query: PeriodRequest) -> RateBody:
    """Returns the recall rate of these bases, and what its scores can be trusted for."""
    in_use = bases.values_list("active_embedding", flat=True).distinct()
    profiles = [embedding_profiles.get_profile(name) for name in in_use]
    rate = serialize_recall(recall_over(bases, query.period()))
    return {
        **rate,
        "calibrated": all(profile.calibrated for profile in profiles),
        "judged": all(profile.judged for profile in profiles),
        "mem0_scores": bases.filter(engine="hosted").exists(),
    }


class Search(Endpoint):
    tag = "search"

    @Operation("Search a base", "read", layers=())
    def post(self, base: MemoryBase, body: LayeredSearch) -> AnswerBody:
        """With a `user_id`: that user's memories and the shared ones. Without: those with no user."""
        return answer_search(self.caller, base, body)


class Recall(Endpoint):
    tag = "search"

    @Operation("The recall rate over all bases", "read")
    def get(self, query: PeriodRequest) -> RateBody:
        return _recall_rate(self.caller.bases(), query)


class BaseRecall(Endpoint):
    tag = "search"

    @Operation("The recall rate of a base", "read")
    def get(self, base: MemoryBase, query: PeriodRequest) -> RateBody:
        return _recall_rate(self.caller.select_bases(base), query)


class Profiles(Endpoint):
    tag = "search"
    layers = ()

    @Operation("List the embedding profiles", "read")
    def get(self, query: Paging) -> Page[ProfileBody]:
        profiles = embedding_profiles.list_profiles()
        return paginate_list(self.request, query, profiles, _serialize_profile, key="name")
