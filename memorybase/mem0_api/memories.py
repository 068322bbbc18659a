"""The routes under /v1/ that read, change or delete memories by their ids.

mem0's `add`.

mem0's `search` and `get_all`.

mem0's `delete_all`, and its entities: the users, agents, apps and runs that have memories.
"""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework.request import Request
from rest_framework.response import Response

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, require_active_base
from memorybase.accounts.models import Action, Permission
from memorybase.api.endpoint import wait_for_job
from memorybase.capture.results import serialize_result
from memorybase.capture.schemas import Mem0AddRequest
from memorybase.capture.start import start_capture
from memorybase.core import limits, transactions
from memorybase.core.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from memorybase.core.inputs import ScopedInput, ShareableInput, parse
from memorybase.erasure.erase import clear_long_term
from memorybase.jobs.models import Job
from memorybase.mem0_api import events
from memorybase.mem0_api.endpoint import Body, Mem0Endpoint, select_fields, uuid_or_404
from memorybase.mem0_api.fields import ID_FIELDS, WILDCARD, parse_uuid
from memorybase.mem0_api.filters import Filter, compile_condition
from memorybase.mem0_api.models import Event, Feedback, Project
from memorybase.mem0_api.schemas import (
    AddRequest,
    BatchDeleteRequest,
    BatchUpdateRequest,
    DeleteRequest,
    FeedbackRequest,
    FilteredRequest,
    ListRequest,
    LookupRequest,
    Mem0Request,
    Mem0SearchRequest,
    MemoryIdRequest,
    UpdateRequest,
    serialize_history,
    serialize_mem0_memory,
)
from memorybase.memories.edit import Patch, delete_memories, patch_memories
from memorybase.memories.models import Memory, MemoryBase, State, unexpired_q
from memorybase.memories.schemas import Draft, SearchFilters
from memorybase.memories.write import remember
from memorybase.privacy.disclosure import mark_shown
from memorybase.privacy.policy import screen_value
from memorybase.search.search import SearchRequest, recall

# The clients cannot poll, so most callers would otherwise search before their add is stored.
WAIT_SECONDS = 8
_NO_USER = (
    "With no user_id, no user's search finds these memories. Pass a user_id, or shared=True for all users."
)
_NO_TEXT = "Images and files are not read, and the messages have no text."
_INSTRUCTING = ("system", "developer")


def _labels(add: AddRequest) -> dict[str, Any]:
    labels = {"metadata": add.metadata, "tags": add.categories, "expires_at": add.expiration_date}
    return {name: value for name, value in {**labels, "shared": add.shared}.items() if value}


def _store(base: MemoryBase, add: AddRequest, ids: dict[str, Any]) -> tuple[Event, list[str]]:
    """Also gives a warning for each thing that a repeat could not change in the memory that it repeats."""
    drafts = []
    for at, message in enumerate(add.messages):
        if len(message.content) > limits.CONTENT:
            fault = f"With infer=false, it must have at most {limits.CONTENT} characters."
            raise Invalid.field(f"messages.{at}.content", fault)
        if message.role not in _INSTRUCTING and message.content.strip():
            created_at = add.time_of(message)
            drafts.append(Draft(content=message.content, created_at=created_at, **ids, **_labels(add)))
    with transactions.keep_transaction_open(lambda: None):
        stored = remember(base, drafts, by_session=True)
        outcomes = [(str(each.memory.id), events.ADDED if each.created else events.KNOWN) for each in stored]
        warnings = dict.fromkeys(warning for each in stored for warning in each.warnings)
        return events.record_event(base, Event.Kind.ADD, ids, outcomes), list(warnings)


def _instructions(base: MemoryBase, add: AddRequest, ids: dict[str, Any]) -> str | None:
    """A call's instructions replace the project's. Those for agents hold where an add names no user."""
    sources: list[AddRequest | Project] = [add, Project.of(base)]
    choices = [source.custom_instructions for source in sources]
    if ids["agent_id"] and not ids["user_id"]:
        choices = [*(source.agent_custom_instructions for source in sources), *choices]
    parts = [
        next(filter(None, choices), None),
        add.includes and f"Only keep {add.includes}",
        add.excludes and f"Ignore {add.excludes}",
    ]
    return "\n\n".join(filter(None, parts)) or None


def _capture(base: MemoryBase, add: AddRequest, ids: dict[str, Any]) -> Event:
    messages = [m.model_copy(update={"created_at": add.time_of(m)}) for m in add.messages]
    request = Mem0AddRequest(
        messages=messages, instructions=_instructions(base, add, ids), **ids, **_labels(add)
    )
    with transaction.atomic():
        job = start_capture(base, request)
        event = Event.objects.create(id=job.id, base=base, kind=Event.Kind.ADD, job=job, **ids)
    try:
        event.job = wait_for_job(job, limits.WAIT_SECONDS if add.async_mode is False else WAIT_SECONDS)
    except NotFound:
        raise Conflict("Its ids, or the base, were deleted while this add ran.", code="add_deleted") from None
    if cause := events.event_error(event):
        # The clients raise on a status, and never look at an event's.
        raise Unavailable(f"{cause} Nothing was stored. This is job {job.id}.", code="add_failed")
    return event


def _reply(event: Event, caller: Caller) -> Body:
    reply = {"event_id": str(event.id), "status": "SUCCEEDED"}
    if event.job and event.job.is_open:
        return {**reply, "status": "PENDING", "message": f"Still working. Poll /v1/event/{event.id}/."}
    result = (serialize_result(event.job, caller) if event.job else None) or {}
    return {
        **reply,
        "message": "The messages were processed.",
        "results": events.event_results(event, caller),
        **{name: result[name] for name in ("skipped", "warnings") if result.get(name)},
    }


class AddEndpoint(Mem0Endpoint):
    def add(self, add: AddRequest) -> Body:
        require_active_base(self.base)
        ids = {column: getattr(add, name) for name, column in ID_FIELDS.items()}
        named = {"user_id": add.user_id, "agent_id": add.agent_id, "shared": bool(add.shared)}
        whose = self.caller.apply_key_scope(parse(ShareableInput, named))
        ids |= {"user_id": whose.user_id, "agent_id": whose.agent_id}
        if not (any(ids.values()) or whose.shared):
            raise Invalid.field(
                "user_id", f"Say whose memory it is, with one or more of {', '.join(ID_FIELDS)}."
            )
        if add.infer is False:
            event, warnings = _store(self.base, add, ids)
        else:
            event, warnings = _capture(self.base, add, ids), []
        if not (whose.user_id or whose.shared):
            warnings.append(_NO_USER)
        if not any(message.content.strip() for message in add.messages):
            warnings.append(_NO_TEXT)
        reply = _reply(event, self.caller)
        return {**reply, "warnings": [*reply.get("warnings", []), *warnings]} if warnings else reply

    def add_as_v1(self) -> Response:
        """In the older route, each result tells of the event, and one stands in for those to come."""
        reply = self.add(add := self.read(AddRequest))
        event = {name: reply[name] for name in ("event_id", "status", "message")}
        results = [{**result, **event} for result in reply.get("results", [{}])]
        return Response(
            results if add.output_format == "v1.0" else {**reply, "results": results, "relations": []}
        )


class AddV3(AddEndpoint):
    def post(self, request: Request) -> Response:
        return Response(self.add(self.read(AddRequest)))


_PAGE = 100
_NO_ID = f'Say whose memories you mean, with one of {", ".join(ID_FIELDS)}. {{"user_id": "*"}} stands for every user.'


class LookupEndpoint(Mem0Endpoint):
    needs = {"POST": Permission.READ}

    def lookup(self, lookup: LookupRequest, *, needs_id: bool = True) -> Filter:
        """Forgetting an id must not show one customer's memories to another."""
        now = timezone.now()
        select_fields(
            lookup.fields, serialize_mem0_memory(Memory(created_at=now, updated_at=now)), known=["score"]
        )
        found = self.filter(lookup)
        if needs_id and not (found.names_id or self.caller.user_id):
            raise Invalid.field("filters", _NO_ID)
        return found

    def search(self, search: Mem0SearchRequest) -> list[Body]:
        found = self.lookup(search)
        user_id = found.pinned.get("user_id") or self.caller.user_id
        request = SearchRequest(
            query=search.query,
            user_id=user_id,
            all_users=user_id is None,
            filters=SearchFilters.model_validate(dict(found.pinned)),
            limit=search.top_k or search.limit,
            threshold=search.threshold,
            rerank=bool(search.rerank),
        )
        matching = (
            None
            if found.only_pinned
            else compile_condition(found.node, self.caller.memories(self.base).live())
        )
        now = search.local(search.reference_date)
        hits = recall(self.caller, self.base, request, condition=matching, now=now).found.hits
        return [
            select_fields(search.fields, {**serialize_mem0_memory(hit.memory), "score": hit.score})
            for hit in hits
        ]

    def _listed(self, listing: ListRequest) -> QuerySet[Memory]:
        # `mem0 list` with no id is an operator's look at the whole project.
        found = self.lookup(listing, needs_id=listing.source != "CLI")
        states = [State.ACTIVE, State.SUPERSEDED] if listing.latest_only is False else [State.ACTIVE]
        memories = self.caller.memories(self.base).filter(state__in=states)
        memories = memories if listing.show_expired else memories.filter(unexpired_q())
        return memories.filter(compile_condition(found.node, memories)).order_by("-created_at", "-row")

    def listing(self, listing: ListRequest, size: int) -> Body:
        def show(memory: Memory) -> Body:
            return select_fields(listing.fields, serialize_mem0_memory(memory), known=["score"])

        return self.page(self._listed(listing), listing, listing.top_k or listing.limit or size, show)

    def list_as_v2(self) -> Response:
        """The older routes give a bare list if no page is named. One that would be cut short gets pages."""
        listing = self.read(ListRequest)
        is_paged = listing.page or listing.page_size
        page = self.listing(listing, _PAGE if is_paged else limits.PAGE)
        return Response(
            page if is_paged or page["next"] or listing.output_format == "v1.1" else page["results"]
        )


class SearchV3(LookupEndpoint):
    def post(self, request: Request) -> Response:
        return Response({"results": self.search(self.read(Mem0SearchRequest))})


class SearchV2(LookupEndpoint):
    def post(self, request: Request) -> Response:
        results = self.search(search := self.read(Mem0SearchRequest))
        return Response({"results": results} if search.output_format == "v1.1" else results)


class ListV3(LookupEndpoint):
    def post(self, request: Request) -> Response:
        return Response(self.listing(self.read(ListRequest), _PAGE))


class ListV2(LookupEndpoint):
    def post(self, request: Request) -> Response:
        return self.list_as_v2()


class BulkDeleteEndpoint(Mem0Endpoint):
    def _forget(self, found: Filter) -> int:
        if found.only_pinned and found.pinned and found.pinned.keys() <= ScopedInput.model_fields.keys():
            return clear_long_term(self.base, self.caller.apply_key_scope(ScopedInput(**found.pinned)))
        if found.only_ids:
            # An add that is still queued would bring them back, and one that is over holds their text.
            adds = self.base.events.filter(found.node, kind=Event.Kind.ADD, **self.caller.scope)
            Job.objects.filter(event__in=adds).only("id").delete()
            adds.delete()
        # The count of a filter on text would tell a key what the memories hold that it may not read.
        own = self.own_memories() if found.only_ids else self.own_memories().filter(self.caller.readable_q)
        return delete_memories(self.base, own.filter(compile_condition(found.node, own)))

    def clear(self, found: Filter) -> Response:
        """Memories of every state go, but never a shared one by a bound key."""
        self.caller.require_writable(self.base)
        count = self._forget(found)
        event = events.record_event(self.base, Event.Kind.DELETE_ALL, {**found.pinned, **self.caller.scope})
        message = f"Deleted {count} {'memory' if count == 1 else 'memories'}."
        return Response({"message": message, "event_id": str(event.id), "count": count})

    def delete_all(self) -> Response:
        selection = self.read(FilteredRequest)
        found = self.filter(selection)
        if not found.names_id:
            fault = f"Nothing was deleted. Say whose memories to delete, with one or more of {', '.join(ID_FIELDS)}."
            raise Invalid.field("user_id", fault)
        if not (found.confined or self.caller.user_id):
            self.caller.require(Permission.MANAGE)
        # This is how mem0 says "the whole project", though no memory need have all four ids.
        if all(getattr(selection, name) == WILDCARD for name in ID_FIELDS):
            found = self.filter(selection.model_copy(update=dict.fromkeys(ID_FIELDS)))
        return self.clear(found)


def _patch(memory: Memory, update: UpdateRequest) -> Patch:
    return Patch(memory, update.changes(), update.metadata or {}, by_session=True)


def _describe_feedback(feedback: Feedback | None) -> dict[str, str | None]:
    mark_shown(*filter(None, [feedback]))
    return {
        "feedback": feedback.rating if feedback else None,
        "feedback_reason": (feedback.reason if feedback else None) or None,
    }


class MemoriesV1(AddEndpoint, LookupEndpoint, BulkDeleteEndpoint):
    needs = {}

    def get(self, request: Request) -> Response:
        return self.list_as_v2()

    def post(self, request: Request) -> Response:
        return self.add_as_v1()

    def delete(self, request: Request) -> Response:
        return self.delete_all()


class MemoryEndpoint(Mem0Endpoint):
    def memory(self, memory_id: str) -> Memory:
        return self.caller.memory(self.base, uuid_or_404(memory_id, "memory"))

    def own(self, memory_id: str) -> Memory:
        return self.caller.writable_memory(self.base, uuid_or_404(memory_id, "memory"))

    def with_rows(self, rows: Sequence[int]) -> QuerySet[Memory]:
        return self.base.memories.filter(row__in=rows)


class MemoryDetail(MemoryEndpoint):
    def _answer(self, memory: Memory) -> Response:
        return Response(
            {
                **serialize_mem0_memory(memory),
                **_describe_feedback(Feedback.objects.filter(memory=memory).first()),
            }
        )

    def get(self, request: Request, memory_id: str) -> Response:
        self.read(Mem0Request)
        return self._answer(self.memory(memory_id))

    def put(self, request: Request, memory_id: str) -> Response:
        update = self.read(UpdateRequest)
        return self._answer(*patch_memories(self.base, [_patch(self.own(memory_id), update)]))

    def _replaced_by(self, memory: Memory) -> set[int]:
        """The rows of the memories that it superseded, and of those that they did."""
        own = self.own_memories()
        rows, ids = {memory.row}, [memory.id]
        while ids:
            older = dict(own.filter(superseded_by__in=ids).values_list("row", "id"))
            ids = [older[row] for row in older.keys() - rows]
            rows.update(older)
        return rows - {memory.row}

    def delete(self, request: Request, memory_id: str) -> Response:
        deletion, memory = self.read(DeleteRequest), self.own(memory_id)
        linked = self._replaced_by(memory) if deletion.delete_linked else set()
        delete_memories(self.base, self.with_rows([memory.row, *linked]))
        return Response({"message": "Memory deleted successfully!", "cascade_count": len(linked)})


class MemoryHistory(MemoryEndpoint):
    def get(self, request: Request, memory_id: str) -> Response:
        self.read(Mem0Request)
        memory = self.memory(memory_id)
        return Response(serialize_history(memory, self.caller.readable_versions_q(memory)))


class MemoryBatch(MemoryEndpoint):
    """All or none."""

    def _all(self, items: Sequence[MemoryIdRequest]) -> list[Memory]:
        self.caller.require_writable(self.base)
        ids = {known for item in items if (known := parse_uuid(item.memory_id))}
        found = self.own_memories().filter(self.caller.readable_q, id__in=ids)
        by_id: dict[UUID | None, Memory] = {memory.id: memory for memory in found}
        memories = []
        for at, item in enumerate(items):
            try:
                # Looking up one that is missing says why it is.
                memories.append(by_id.get(parse_uuid(item.memory_id)) or self.own(item.memory_id))
            except (NotFound, Forbidden) as error:
                raise type(error)(f"memories.{at}: {error.detail} Nothing was changed.") from None
        return memories

    def put(self, request: Request) -> Response:
        updates = self.read(BatchUpdateRequest).memories
        patch_memories(self.base, list(map(_patch, self._all(updates), updates)))
        return Response({"message": f"Successfully updated {len(updates)} memories"})

    def delete(self, request: Request) -> Response:
        rows = [memory.row for memory in self._all(self.read(BatchDeleteRequest).memories)]
        return Response(
            {"message": f"Successfully deleted {delete_memories(self.base, self.with_rows(rows))} memories"}
        )


class MemoryFeedback(MemoryEndpoint):
    def post(self, request: Request) -> Response:
        """A memory keeps its latest feedback."""
        rating = self.read(FeedbackRequest)
        memory = self.own(rating.memory_id)
        reason = screen_value(self.base.sensitive_data, rating.feedback_reason or "", "feedback_reason")
        with transaction.atomic():
            feedback, _ = Feedback.objects.update_or_create(
                memory=memory, defaults={"rating": rating.feedback, "reason": reason}
            )
            audit.record(Action.FEEDBACK, self.base, targets=[memory.id], scopes=[memory])
        return Response({"id": str(feedback.id), **_describe_feedback(feedback)})
