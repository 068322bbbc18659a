"""The views of mem0's API for memories: add, search, list, get, update, delete and feedback.

The clients of different ages call the same operations by different routes, and expect slightly different
answers. So each operation is a method of a base view, and the views with a version in their name adapt it.
"""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from rest_framework.request import Request
from rest_framework.response import Response

from memorybase.accounts import audit
from memorybase.accounts.caller import require_active_base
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
from memorybase.mem0_api import events, schemas
from memorybase.mem0_api.endpoint import PAGE_SIZE, Body, Mem0Endpoint, select_fields, uuid_or_404
from memorybase.mem0_api.filters import Filter, compile_condition
from memorybase.mem0_api.models import Event, Feedback, Project
from memorybase.mem0_api.schemas import ID_FIELDS, WILDCARD, parse_uuid, serialize_mem0_memory
from memorybase.memories.edit import Patch, delete_memories, patch_memories
from memorybase.memories.models import Memory, State, unexpired_q
from memorybase.memories.schemas import Draft, SearchFilters
from memorybase.memories.write import remember
from memorybase.privacy.disclosure import mark_shown
from memorybase.privacy.policy import screen_value
from memorybase.search.search import SearchRequest, recall

# How long an add waits for its job. The clients cannot poll, so most would otherwise search too early.
WAIT_SECONDS = 8
_ID_NAMES = ", ".join(ID_FIELDS)
_NO_ID = f'Say whose memories you mean, with one of {_ID_NAMES}. {{"user_id": "*"}} stands for every user.'
_NO_USER = (
    "With no user_id, no user's search finds these memories. Pass a user_id, or shared=True for all users."
)
_NO_TEXT = "Images and files are not read, and the messages have no text."


class AddEndpoint(Mem0Endpoint):
    """mem0's `add`: captures memories from the messages, or with `infer=false` stores each as it is."""

    def add(self, add: schemas.AddRequest) -> Body:
        require_active_base(self.base)
        named = {"user_id": add.user_id, "agent_id": add.agent_id, "shared": bool(add.shared)}
        owner = self.caller.apply_key_scope(parse(ShareableInput, named))
        ids = {column: getattr(add, name) for name, column in ID_FIELDS.items()}
        ids |= {"user_id": owner.user_id, "agent_id": owner.agent_id}
        if not (any(ids.values()) or owner.shared):
            raise Invalid.field("user_id", f"Say whose memory it is, with one or more of {_ID_NAMES}.")

        if add.infer is False:
            event, warnings = self._store_verbatim(add, ids)
        else:
            event, warnings = self._capture(add, ids), []
        if not (owner.user_id or owner.shared):
            warnings.append(_NO_USER)
        if not any(message.content.strip() for message in add.messages):
            warnings.append(_NO_TEXT)

        reply: Body = {"event_id": str(event.id)}
        if event.job and event.job.is_open:
            reply |= {"status": "PENDING", "message": f"Still working. Poll /v1/event/{event.id}/."}
        else:
            result = (serialize_result(event.job, self.caller) if event.job else None) or {}
            reply |= {"status": "SUCCEEDED", "message": "The messages were processed."}
            reply["results"] = events.event_results(event, self.caller)
            if result.get("skipped"):
                reply["skipped"] = result["skipped"]
            warnings = [*(result.get("warnings") or []), *warnings]
        if warnings:
            reply["warnings"] = warnings
        return reply

    def _store_verbatim(self, add: schemas.AddRequest, ids: dict[str, Any]) -> tuple[Event, list[str]]:
        """Stores each message as a memory. The warnings say what a duplicate could not change."""
        drafts = []
        for position, message in enumerate(add.messages):
            if len(message.content) > limits.CONTENT:
                detail = f"With infer=false, it must have at most {limits.CONTENT} characters."
                raise Invalid.field(f"messages.{position}.content", detail)
            if message.role not in ("system", "developer") and message.content.strip():
                fields = ids | add.memory_fields()
                drafts.append(Draft(content=message.content, created_at=add.message_time(message), **fields))
        # The event commits together with the memories.
        with transactions.keep_transaction_open(lambda: None):
            stored = remember(self.base, drafts, by_session=True)
            outcomes = [
                (str(each.memory.id), events.ADDED if each.created else events.KNOWN) for each in stored
            ]
            warnings = dict.fromkeys(warning for each in stored for warning in each.warnings)
            return events.record_event(self.base, Event.Kind.ADD, ids, outcomes), list(warnings)

    def _capture(self, add: schemas.AddRequest, ids: dict[str, Any]) -> Event:
        """Starts a capture job, and waits a while for it."""
        messages = [each.model_copy(update={"created_at": add.message_time(each)}) for each in add.messages]
        instructions = self._instructions(add, for_agent=bool(ids["agent_id"] and not ids["user_id"]))
        request = Mem0AddRequest(messages=messages, instructions=instructions, **ids, **add.memory_fields())
        # The event commits together with the job.
        with transactions.keep_transaction_open(lambda: None):
            job = start_capture(self.base, request)
            event = Event.objects.create(id=job.id, base=self.base, kind=Event.Kind.ADD, job=job, **ids)
        try:
            event.job = wait_for_job(job, limits.WAIT_SECONDS if add.async_mode is False else WAIT_SECONDS)
        except NotFound:
            detail = "Its ids, or the base, were deleted while this add ran."
            raise Conflict(detail, code="add_deleted") from None
        if cause := events.event_error(event):
            # The clients raise an error for an HTTP status, and never look at an event's.
            raise Unavailable(f"{cause} Nothing was stored. This is job {job.id}.", code="add_failed")
        return event

    def _instructions(self, add: schemas.AddRequest, *, for_agent: bool) -> str | None:
        """Returns what to tell the LLM. The call's instructions replace the project's.

        In an add that names an agent and no user, those for agents come before either.
        """
        project = Project.for_base(self.base)
        instructions = add.custom_instructions or project.custom_instructions
        if for_agent:
            instructions = add.agent_custom_instructions or project.agent_custom_instructions or instructions
        parts = [instructions] if instructions else []
        if add.includes:
            parts.append(f"Only keep {add.includes}")
        if add.excludes:
            parts.append(f"Ignore {add.excludes}")
        return "\n\n".join(parts) or None


class AddV3(AddEndpoint):
    def post(self, request: Request) -> Response:
        return Response(self.add(self.parse_request(schemas.AddRequest)))


class LookupEndpoint(Mem0Endpoint):
    """mem0's `search` and `get_all`. They only read, though most of their routes are POSTs."""

    required_permissions = {"POST": Permission.READ}

    def _checked_filter(self, lookup: schemas.LookupRequest, *, needs_id: bool = True) -> Filter:
        """Parses the filter. It must name an id, or forgetting one would show every user's memories."""
        # Check `fields` against a blank memory, so that a wrong name is refused even if nothing is found.
        now = timezone.now()
        blank = serialize_mem0_memory(Memory(created_at=now, updated_at=now))
        select_fields(lookup.fields, blank, known=["score"])
        parsed = self.parse_filter(lookup)
        if needs_id and not (parsed.names_id or self.caller.user_id):
            raise Invalid.field("filters", _NO_ID)
        return parsed

    def search(self, search: schemas.Mem0SearchRequest) -> list[Body]:
        parsed = self._checked_filter(search)
        user_id = parsed.pinned.get("user_id") or self.caller.user_id
        current_or_not = [State.ACTIVE, State.SUPERSEDED]
        states = {None: None, True: [State.ACTIVE], False: current_or_not}[search.latest_only]
        request = SearchRequest(
            query=search.query,
            user_id=user_id,
            all_users=user_id is None,
            filters=SearchFilters.model_validate({**parsed.pinned, "state": states}),
            limit=search.top_k or search.limit,
            threshold=search.threshold,
            rerank=bool(search.rerank),
        )
        condition = None
        if not parsed.only_pinned:
            findable = self.caller.memories(self.base).filter(unexpired_q(), state__in=current_or_not)
            condition = compile_condition(parsed.node, findable)
        now = search.localize(search.reference_date)
        hits = recall(self.caller, self.base, request, condition=condition, now=now).found.hits
        results = []
        for hit in hits:
            found = {"memory": hit.passage_of_turn or hit.memory.content, "score": hit.score}
            results.append(select_fields(search.fields, serialize_mem0_memory(hit.memory) | found))
        return results

    def list_page(self, request: schemas.ListRequest, default_size: int) -> Body:
        def serialize(memory: Memory) -> Body:
            return select_fields(request.fields, serialize_mem0_memory(memory), known=["score"])

        # `mem0 list` with no id is an operator's look at the whole project.
        parsed = self._checked_filter(request, needs_id=request.source != "CLI")
        states = [State.ACTIVE, State.SUPERSEDED] if request.latest_only is False else [State.ACTIVE]
        memories = self.caller.memories(self.base).filter(state__in=states)
        if not request.show_expired:
            memories = memories.filter(unexpired_q())
        memories = memories.filter(compile_condition(parsed.node, memories)).order_by("-created_at", "-row")
        return self.paginate(memories, request, request.top_k or request.limit or default_size, serialize)

    def list_as_v2(self) -> Response:
        """Lists as the older routes do: a bare list, unless a page is named or it would be cut short."""
        request = self.parse_request(schemas.ListRequest)
        is_paged = request.page or request.page_size
        page = self.list_page(request, PAGE_SIZE if is_paged else limits.PAGE)
        if is_paged or page["next"] or request.output_format == "v1.1":
            return Response(page)
        return Response(page["results"])


class SearchV3(LookupEndpoint):
    def post(self, request: Request) -> Response:
        return Response({"results": self.search(self.parse_request(schemas.Mem0SearchRequest))})


class SearchV2(LookupEndpoint):
    def post(self, request: Request) -> Response:
        search = self.parse_request(schemas.Mem0SearchRequest)
        results = self.search(search)
        return Response({"results": results} if search.output_format == "v1.1" else results)


class ListV3(LookupEndpoint):
    def post(self, request: Request) -> Response:
        return Response(self.list_page(self.parse_request(schemas.ListRequest), PAGE_SIZE))


class ListV2(LookupEndpoint):
    def post(self, request: Request) -> Response:
        return self.list_as_v2()


class BulkDeleteEndpoint(Mem0Endpoint):
    """What mem0's `delete_all` and the deletion of an entity share."""

    def delete_matching(self, parsed: Filter) -> Response:
        """Deletes the memories that match, in any state. A bound key never deletes a shared one."""
        self.caller.require_writable(self.base)
        pinned = parsed.pinned
        if parsed.only_pinned and pinned and pinned.keys() <= ScopedInput.model_fields.keys():
            # All of a user's or an agent's memories go, and with them whatever else quotes them.
            count = clear_long_term(self.base, self.caller.apply_key_scope(ScopedInput(**pinned)))
        else:
            memories = self.own_memories()
            if parsed.only_ids:
                # A queued add would bring the memories back, and a finished one holds their text.
                adds = self.base.events.filter(parsed.node, kind=Event.Kind.ADD, **self.caller.scope)
                Job.objects.filter(event__in=adds).only("id").delete()
                adds.delete()
                self.base.seen_messages.filter(parsed.node, **self.caller.scope).delete()
            else:
                # With a filter on text, the count would tell a key about memories that it may not read.
                memories = memories.filter(self.caller.readable_q)
            count = delete_memories(self.base, memories.filter(compile_condition(parsed.node, memories)))
        event = events.record_event(self.base, Event.Kind.DELETE_ALL, {**pinned, **self.caller.scope})
        message = f"Deleted {count} {'memory' if count == 1 else 'memories'}."
        return Response({"message": message, "event_id": str(event.id), "count": count})


class MemoriesV1(AddEndpoint, LookupEndpoint, BulkDeleteEndpoint):
    """`/v1/memories/`, which lists, adds and deletes in bulk."""

    # Here a POST is an add, and so needs the write permission.
    required_permissions = {}

    def get(self, request: Request) -> Response:
        return self.list_as_v2()

    def post(self, request: Request) -> Response:
        """Adds. Each result repeats the event's status, and an add that is pending has one with only that."""
        add = self.parse_request(schemas.AddRequest)
        reply = self.add(add)
        event = {name: reply[name] for name in ("event_id", "status", "message")}
        results = [{**result, **event} for result in reply.get("results", [{}])]
        if add.output_format == "v1.0":
            return Response(results)
        return Response({**reply, "results": results, "relations": []})

    def delete(self, request: Request) -> Response:
        """mem0's `delete_all`. A filter that can reach ids which it does not spell out needs a manage key."""
        selection = self.parse_request(schemas.FilteredRequest)
        parsed = self.parse_filter(selection)
        if not parsed.names_id:
            detail = f"Nothing was deleted. Say whose memories to delete, with one or more of {_ID_NAMES}."
            raise Invalid.field("user_id", detail)
        if not (parsed.confined or self.caller.user_id):
            self.caller.require(Permission.MANAGE)
        # Four wildcards are how mem0 says "the whole project", including memories that lack some of the ids.
        if all(getattr(selection, name) == WILDCARD for name in ID_FIELDS):
            parsed = self.parse_filter(selection.model_copy(update=dict.fromkeys(ID_FIELDS)))
        return self.delete_matching(parsed)


class MemoryEndpoint(Mem0Endpoint):
    """A view that finds memories by their ids."""

    def get_memory(self, memory_id: str) -> Memory:
        return self.caller.memory(self.base, uuid_or_404(memory_id, "memory"))

    def get_writable_memory(self, memory_id: str) -> Memory:
        return self.caller.writable_memory(self.base, uuid_or_404(memory_id, "memory"))


class MemoryDetail(MemoryEndpoint):
    def _respond(self, memory: Memory) -> Response:
        feedback = Feedback.objects.filter(memory=memory).first()
        return Response({**serialize_mem0_memory(memory), **_serialize_feedback(feedback)})

    def get(self, request: Request, memory_id: str) -> Response:
        self.parse_request(schemas.Mem0Request)
        return self._respond(self.get_memory(memory_id))

    def put(self, request: Request, memory_id: str) -> Response:
        update = self.parse_request(schemas.UpdateRequest)
        [memory] = patch_memories(self.base, [_to_patch(self.get_writable_memory(memory_id), update)])
        return self._respond(memory)

    def _superseded_rows(self, memory: Memory) -> set[int]:
        """Returns the rows of the memories that this one superseded, directly or through others."""
        own = self.own_memories()
        rows, ids = {memory.row}, [memory.id]
        while ids:
            older = dict(own.filter(superseded_by__in=ids).values_list("row", "id"))
            ids = [older[row] for row in older.keys() - rows]
            rows.update(older)
        return rows - {memory.row}

    def delete(self, request: Request, memory_id: str) -> Response:
        deletion = self.parse_request(schemas.DeleteRequest)
        memory = self.get_writable_memory(memory_id)
        linked = self._superseded_rows(memory) if deletion.delete_linked else set()
        delete_memories(self.base, self.base.memories.filter(row__in=[memory.row, *linked]))
        return Response({"message": "Memory deleted successfully!", "cascade_count": len(linked)})


class MemoryHistory(MemoryEndpoint):
    def get(self, request: Request, memory_id: str) -> Response:
        self.parse_request(schemas.Mem0Request)
        memory = self.get_memory(memory_id)
        return Response(schemas.serialize_history(memory, self.caller.readable_versions_q(memory)))


class MemoryBatch(MemoryEndpoint):
    """Updates or deletes several memories. If any of them cannot be changed, none is."""

    def _get_all(self, items: Sequence[schemas.MemoryIdRequest]) -> list[Memory]:
        self.caller.require_writable(self.base)
        ids = {known for item in items if (known := parse_uuid(item.memory_id))}
        found = self.own_memories().filter(self.caller.readable_q, id__in=ids)
        by_id: dict[UUID | None, Memory] = {memory.id: memory for memory in found}
        memories = []
        for position, item in enumerate(items):
            memory = by_id.get(parse_uuid(item.memory_id))
            try:
                # Looking up a missing one by itself raises the error that says why it is missing.
                memories.append(memory or self.get_writable_memory(item.memory_id))
            except (NotFound, Forbidden) as error:
                raise type(error)(f"memories.{position}: {error.detail} Nothing was changed.") from None
        return memories

    def put(self, request: Request) -> Response:
        updates = self.parse_request(schemas.BatchUpdateRequest).memories
        patch_memories(self.base, list(map(_to_patch, self._get_all(updates), updates)))
        return Response({"message": f"Successfully updated {len(updates)} memories"})

    def delete(self, request: Request) -> Response:
        memories = self._get_all(self.parse_request(schemas.BatchDeleteRequest).memories)
        rows = [memory.row for memory in memories]
        count = delete_memories(self.base, self.base.memories.filter(row__in=rows))
        return Response({"message": f"Successfully deleted {count} memories"})


class MemoryFeedback(MemoryEndpoint):
    def post(self, request: Request) -> Response:
        """Stores a rating of a memory, in place of any earlier one."""
        rating = self.parse_request(schemas.FeedbackRequest)
        memory = self.get_writable_memory(rating.memory_id)
        reason = screen_value(self.base.sensitive_data, rating.feedback_reason or "", "feedback_reason")
        with transaction.atomic():
            feedback, _ = Feedback.objects.update_or_create(
                memory=memory, defaults={"rating": rating.feedback, "reason": reason}
            )
            audit.record(Action.FEEDBACK, self.base, targets=[memory.id], scopes=[memory])
        return Response({"id": str(feedback.id), **_serialize_feedback(feedback)})


def _to_patch(memory: Memory, update: schemas.UpdateRequest) -> Patch:
    # A client may send back the metadata that it read, with the marks that are no part of it.
    marks = schemas.change_marks(memory).items()
    metadata = dict(item for item in (update.metadata or {}).items() if item not in marks)
    return Patch(memory, update.changes(), metadata, by_session=True)


def _serialize_feedback(feedback: Feedback | None) -> dict[str, str | None]:
    if feedback is None:
        return {"feedback": None, "feedback_reason": None}
    mark_shown(feedback)
    return {"feedback": feedback.rating, "feedback_reason": feedback.reason or None}
