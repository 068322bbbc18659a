from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from memorybase.access.models import Layer
from memorybase.api.endpoint import NO_CONTENT, STARTS_JOB, Endpoint, Operation
from memorybase.api.paging import Page, Paging, page
from memorybase.api.shapes import HitBody, describe_hit
from memorybase.bases.models import MemoryBase
from memorybase.bases.shapes import MemoryBody, describe_memory
from memorybase.inputs import Input, Scoped
from memorybase.jobs.models import Job
from memorybase.sessions import budget, ending, lifecycle, models, transcript
from memorybase.sessions.context import ContextRequest, context
from memorybase.sessions.shapes import MessageBody, SessionBody, describe_message, describe_session


class SessionListing(Paging, Scoped):
    state: Annotated[models.Session.State, Field(strict=False)] | None = None


class MessageListing(Paging, transcript.MessageFilters):
    pass


class AppendedBody(TypedDict):
    results: list[MessageBody]


class MessageHitBody(MessageBody):
    score: float


class MessageHitsBody(TypedDict):
    results: list[MessageHitBody]


class ContextBody(TypedDict):
    messages: list[dict[str, Any]]
    memories: list[HitBody]
    preferences: list[MemoryBody]
    tokens: int
    token_counting: str
    dropped: int


class SessionEndpoint(Endpoint):
    layers: tuple[str, ...] = (Layer.CONTEXTUAL,)

    def session(self, base: MemoryBase, session_id: str) -> models.Session:
        return lifecycle.session_of(self.caller, base, session_id)


class Sessions(SessionEndpoint):
    @Operation("List sessions, newest first", "read", {200: Page[SessionBody]}, query=SessionListing)
    def get(self, base: MemoryBase, query: SessionListing) -> Page[SessionBody]:
        filters = self.caller.held(query).model_dump(exclude=set(Paging.model_fields), exclude_none=True)
        sessions = lifecycle.sessions_of(self.caller, base).filter(**filters).defer("working")
        return page(self.request, query, sessions, describe_session, order=["-row"])

    # A key with only working memory needs a session to keep it in.
    @Operation("Start a session", "write", {201: SessionBody}, body=lifecycle.SessionRequest, layers=())
    def post(self, base: MemoryBase, body: lifecycle.SessionRequest) -> SessionBody:
        """The first append starts one too. Start it here to give it a transfer policy of its own."""
        if Layer.EPHEMERAL not in self.caller.layers:
            self.caller.require_layers(Layer.CONTEXTUAL)
        return describe_session(lifecycle.start(self.caller, base, body))


class Session(SessionEndpoint):
    @Operation("Get a session", "read", {200: SessionBody})
    def get(self, base: MemoryBase, session_id: str) -> SessionBody:
        return describe_session(self.session(base, session_id))

    @Operation("Delete a session", "write", NO_CONTENT, layers=(Layer.CONTEXTUAL, Layer.EPHEMERAL))
    def delete(self, base: MemoryBase, session_id: str) -> None:
        """What it has left in long-term memory stays."""
        lifecycle.delete_session(base, self.session(base, session_id))


class Messages(SessionEndpoint):
    @Operation("List a session's messages, in order", "read", {200: Page[MessageBody]}, query=MessageListing)
    def get(self, base: MemoryBase, session_id: str, query: MessageListing) -> Page[MessageBody]:
        session = self.session(base, session_id)
        messages = transcript.live_messages(session).filter(query.condition(session))
        return page(self.request, query, messages, describe_message, order=["number"])

    @Operation("Append messages", "write", {201: AppendedBody}, body=transcript.Append)
    def post(self, base: MemoryBase, session_id: str, body: transcript.Append) -> AppendedBody:
        """The first append starts the session, and one to an idle session reopens it."""
        return {
            "results": [describe_message(m) for m in transcript.append(self.caller, base, session_id, body)]
        }


class MessageSearch(SessionEndpoint):
    @Operation("Search a session's messages", "read", {200: MessageHitsBody}, body=transcript.MessageSearch)
    def post(self, base: MemoryBase, session_id: str, body: transcript.MessageSearch) -> MessageHitsBody:
        found = transcript.search_messages(self.caller, base, self.session(base, session_id), body)
        return {"results": [{**describe_message(message), "score": score.value} for message, score in found]}


class Context(SessionEndpoint):
    @Operation("Get the messages for a chat API", "read", {200: ContextBody}, body=ContextRequest)
    def post(self, base: MemoryBase, session_id: str, body: ContextRequest) -> ContextBody:
        """The system message comes first, and holds what was recalled."""
        made = context(self.caller, base, self.session(base, session_id), body)
        return {
            "messages": made.messages,
            "memories": [describe_hit(hit) for hit in made.memories],
            "preferences": [describe_memory(memory) for memory in made.preferences],
            "tokens": made.tokens,
            "token_counting": budget.COUNTING,
            "dropped": made.dropped,
        }


class End(SessionEndpoint):
    @Operation("End a session, and transfer it to long-term memory", "write", STARTS_JOB, body=Input)
    def post(self, base: MemoryBase, session_id: str, body: Input) -> Job:
        """The job's result is a capture's. Each message is transferred once, however often this is called."""
        return ending.end(self.caller, base, session_id)
