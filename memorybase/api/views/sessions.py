"""The routes for sessions, their working memory, and agents."""

from typing import Annotated, Any, NotRequired, TypeVar, cast

from django.utils import timezone
from pydantic import Field
from typing_extensions import TypedDict

from memorybase.accounts.caller import require_active_base
from memorybase.accounts.models import Layer
from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.pagination import Page, Paging, paginate
from memorybase.api.schemas import HitBody, serialize_hit
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Content, Input, Label, ScopedInput, parse
from memorybase.core.messages import Message
from memorybase.erasure.erase import clear_long_term
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, MemoryBase, MemoryType
from memorybase.memories.schemas import (
    Draft,
    IdText,
    MemoryBody,
    TimeText,
    TypeChoice,
    format_time,
    serialize_memory,
)
from memorybase.memories.write import remember
from memorybase.privacy.disclosure import mark_shown
from memorybase.privacy.redaction import redact_except_ids
from memorybase.privacy.sensitivity import CONFIDENTIAL_KINDS
from memorybase.sessions import (
    agents,
    lifecycle,
    models,
    schemas,
    search,
    tokens,
    transcript,
    transfer,
    turns,
    working_memory,
)
from memorybase.sessions.lifecycle import lock_for_clear, lock_for_write
from memorybase.sessions.models import Lifetime
from memorybase.sessions.prompt import ContextRequest, build_context
from memorybase.sessions.schemas import AgentBody, ItemBody, MessageBody, SessionBody, WorkingBody
from memorybase.sessions.user_profile import get_user_profile

_BOTH_LAYERS = (Layer.CONTEXTUAL, Layer.EPHEMERAL)

B = TypeVar("B", bound=MemoryBody)


class SessionListing(Paging, ScopedInput):
    state: Annotated[models.Session.State, Field(strict=False)] | None = None


class MessageListing(Paging, search.MessageFilters):
    pass


class AppendedBody(TypedDict):
    results: list[MessageBody]


class MessageHitBody(MessageBody):
    score: float
    passage: NotRequired[str]


class MessageHitsBody(TypedDict):
    results: list[MessageHitBody]


class ContextBody(TypedDict):
    messages: list[dict[str, Any]]
    memories: list[HitBody]
    preferences: list[MemoryBody]
    profile: list[MemoryBody]
    tokens: int
    token_counting: str
    dropped: int


class SessionEndpoint(Endpoint):
    layers: tuple[str, ...] = (Layer.CONTEXTUAL,)

    def get_session(self, base: MemoryBase, session_id: str) -> models.Session:
        return lifecycle.get_session_or_404(self.caller, base, session_id)


class Sessions(SessionEndpoint):
    @Operation("List sessions, newest first", "read")
    def get(self, base: MemoryBase, query: SessionListing) -> Page[SessionBody]:
        scoped = self.caller.apply_key_scope(query)
        filters = scoped.model_dump(exclude=set(Paging.model_fields), exclude_none=True)
        sessions = lifecycle.visible_sessions(self.caller, base).filter(**filters).defer("working")
        return paginate(self.request, query, sessions, schemas.serialize_session, order=["-row"])

    # A key with only working memory needs a session to keep it in.
    @Operation("Start a session", "write", status=201, layers=())
    def post(self, base: MemoryBase, body: lifecycle.SessionRequest) -> SessionBody:
        """The first append starts one too. Start it here to give it a transfer policy of its own."""
        if Layer.EPHEMERAL not in self.caller.layers:
            self.caller.require_layers(Layer.CONTEXTUAL)
        return schemas.serialize_session(lifecycle.start_session(self.caller, base, body))


class Session(SessionEndpoint):
    @Operation("Get a session", "read")
    def get(self, base: MemoryBase, session_id: str) -> SessionBody:
        return schemas.serialize_session(self.get_session(base, session_id))

    @Operation("Delete a session", "write", layers=_BOTH_LAYERS)
    def delete(self, base: MemoryBase, session_id: str) -> None:
        """What it has left in long-term memory stays."""
        lifecycle.delete_session(base, self.get_session(base, session_id))


class Messages(SessionEndpoint):
    @Operation("List a session's messages, in order", "read")
    def get(self, base: MemoryBase, session_id: str, query: MessageListing) -> Page[MessageBody]:
        session = self.get_session(base, session_id)
        messages = transcript.live_messages(session).filter(query.condition(session))
        return paginate(self.request, query, messages, schemas.serialize_message, order=["number"])

    @Operation("Append messages", "write", status=201)
    def post(self, base: MemoryBase, session_id: str, body: transcript.Append) -> AppendedBody:
        """The first append starts the session, and one to an idle session reopens it."""
        messages = transcript.append_messages(self.caller, base, session_id, body)
        return {"results": [schemas.serialize_message(message) for message in messages]}


class MessageSearch(SessionEndpoint):
    @Operation("Search a session's messages", "read")
    def post(self, base: MemoryBase, session_id: str, body: search.MessageSearch) -> MessageHitsBody:
        found = search.search_messages(self.caller, base, self.get_session(base, session_id), body)
        results: list[Any] = [
            {**schemas.serialize_message(hit), **score.passage_fields(whole=body.whole), "score": score.value}
            for hit, score in found
        ]
        return {"results": results}


class Context(SessionEndpoint):
    @Operation("Get the messages for a chat API", "read")
    def post(self, base: MemoryBase, session_id: str, body: ContextRequest) -> ContextBody:
        """The system message comes first, and holds what was recalled."""
        context = build_context(self.caller, base, self.get_session(base, session_id), body)

        def as_in_prompt(memory: Memory, shown: B) -> B:
            if memory not in context.redacted:
                return shown
            return cast(B, redact_except_ids(shown, CONFIDENTIAL_KINDS, secrets=memory.known_secrets()))

        return {
            "messages": context.messages,
            "memories": [as_in_prompt(hit.memory, serialize_hit(hit)) for hit in context.memories],
            "preferences": [as_in_prompt(each, serialize_memory(each)) for each in context.preferences],
            "profile": [as_in_prompt(each, serialize_memory(each)) for each in context.profile],
            "tokens": context.tokens,
            "token_counting": tokens.TOKEN_COUNT_DESCRIPTION,
            "dropped": context.dropped,
        }


class ProfileEntryBody(MemoryBody):
    topic: str | None


class UserProfileBody(TypedDict):
    user_id: str
    text: str
    memories: list[ProfileEntryBody]
    dropped: int
    unread: int


class UserProfile(Endpoint):
    layers = (Layer.PERSISTENT,)

    @Operation("Get the profile that opens each of a user's prompts", "read")
    def get(self, base: MemoryBase, query: ScopedInput) -> UserProfileBody:
        """`user_id` is required, unless the key is bound to a user. `text` is the section of the prompt."""
        scope = self.caller.apply_key_scope(query)
        if scope.user_id is None:
            raise Invalid.field("user_id", Message("This field is required."))
        profile = get_user_profile(base, scope, self.caller.readable_q)
        return {
            "user_id": scope.user_id,
            "text": profile.text,
            "memories": [{**serialize_memory(each.memory), "topic": each.topic} for each in profile.entries],
            "dropped": profile.dropped,
            "unread": profile.unread,
        }


class End(SessionEndpoint):
    @Operation("End a session, and transfer it to long-term memory", "write")
    def post(self, base: MemoryBase, session_id: str, body: Input) -> Job:
        """The job's result is a capture's. Each message is transferred once, however often this is called."""
        return transfer.end_session(self.caller, base, session_id)


class Clearing(Input):
    scope: working_memory.LifetimeChoice | None = Field(
        None, description="Clear only this. By default, all three."
    )


class ItemKey(Input):
    key: Label


class ForTool(Input):
    tool: Label


class ReflectionBody(TypedDict):
    prompt: str


class SuggestionBody(TypedDict):
    params: dict[str, Any] | None


def _serialize_working(session: models.Session) -> WorkingBody:
    mark_shown(session)
    return cast(WorkingBody, working_memory.get_working_state(session))


class WorkingEndpoint(SessionEndpoint):
    tag = "working"
    layers = (Layer.EPHEMERAL,)


class Working(WorkingEndpoint):
    @Operation("Get the working state", "read")
    def get(self, base: MemoryBase, session_id: str) -> WorkingBody:
        return _serialize_working(self.get_session(base, session_id))

    @Operation("Edit the working state", "write")
    def patch(self, base: MemoryBase, session_id: str, body: working_memory.Working) -> WorkingBody:
        with lock_for_write(self.caller, base, session_id) as session:
            working_memory.update_working_state(base, session, body)
        return _serialize_working(session)

    @Operation("Clear the working state, the actions and the items", "write")
    def delete(self, base: MemoryBase, session_id: str, query: Clearing) -> None:
        with lock_for_clear(self.caller, base, session_id) as session:
            working_memory.clear_working_memory(session, *([query.scope] if query.scope else Lifetime))
            session.cleared_at = timezone.now()


class Items(WorkingEndpoint):
    @Operation("List the stored items", "read")
    def get(self, base: MemoryBase, session_id: str, query: Paging) -> Page[ItemBody]:
        items = working_memory.visible_items(self.get_session(base, session_id), self.caller.readable_q)
        return paginate(self.request, query, items, schemas.serialize_item, order=["key"])


class Item(WorkingEndpoint):
    @Operation("Get an item", "read")
    def get(self, base: MemoryBase, session_id: str, key: str) -> ItemBody:
        """HEAD says whether there is one."""
        session = self.get_session(base, session_id)
        return schemas.serialize_item(working_memory.get_item(session, key, self.caller.readable_q))

    @Operation("Store an item", "write")
    def put(self, base: MemoryBase, session_id: str, key: str, body: working_memory.ItemRequest) -> ItemBody:
        with lock_for_write(self.caller, base, session_id) as session:
            key = parse(ItemKey, {"key": key}).key
            return schemas.serialize_item(working_memory.put_item(base, session, key, body))

    @Operation("Delete an item", "write")
    def delete(self, base: MemoryBase, session_id: str, key: str) -> None:
        with lock_for_clear(self.caller, base, session_id) as session:
            working_memory.delete_item(session, key)


class Begin(WorkingEndpoint):
    @Operation("Begin a task with the user's input", "write", layers=_BOTH_LAYERS)
    def post(self, base: MemoryBase, session_id: str, body: turns.Begin) -> WorkingBody:
        """It appends the input, makes it the current task, and clears the plan and the partial results."""
        return _serialize_working(turns.begin_task(self.caller, base, session_id, body))


class Tool(WorkingEndpoint):
    @Operation("Record a tool's use", "write", layers=_BOTH_LAYERS)
    def post(self, base: MemoryBase, session_id: str, body: turns.ToolUse) -> WorkingBody:
        """In the actions, the messages and the partial results."""
        return _serialize_working(turns.record_tool_use(self.caller, base, session_id, body))


class Finish(WorkingEndpoint):
    @Operation("Finish a task with the answer", "write", layers=_BOTH_LAYERS)
    def post(self, base: MemoryBase, session_id: str, body: turns.Finish) -> WorkingBody:
        """It appends the answer, and stores it as the item `last_result`."""
        return _serialize_working(turns.finish_task(self.caller, base, session_id, body))


class Actions(WorkingEndpoint):
    @Operation("List the last 100 actions, oldest first", "read")
    def get(self, base: MemoryBase, session_id: str, query: Paging) -> Page[schemas.ActionBody]:
        actions = self.get_session(base, session_id).actions.all()
        return paginate(self.request, query, actions, schemas.serialize_action, order=["id"])


class Interactions(WorkingEndpoint):
    @Operation("List the last 20 past interactions", "read")
    def get(self, base: MemoryBase, session_id: str, query: Paging) -> Page[schemas.InteractionBody]:
        """Of this session's user and agent, oldest first."""
        interactions = working_memory.visible_interactions(self.get_session(base, session_id))
        return paginate(self.request, query, interactions, schemas.serialize_interaction, order=["id"])


class Reflection(WorkingEndpoint):
    @Operation("Get a prompt to reflect on the task", "read")
    def get(self, base: MemoryBase, session_id: str) -> ReflectionBody:
        return {"prompt": turns.reflection_prompt(self.get_session(base, session_id))}


class Suggestion(WorkingEndpoint):
    @Operation("Suggest a tool's parameters", "read")
    def get(self, base: MemoryBase, session_id: str, query: ForTool) -> SuggestionBody:
        """The current task for a search tool, else the last parameters that worked, else null."""
        return {"params": turns.suggest_params(self.get_session(base, session_id), query.tool)}


class LongTermNote(Input):
    content: Content
    type: TypeChoice = MemoryType.FACT
    shared: bool = Field(False, description="Every user of the agent may see it.")


class LongTermBody(TypedDict):
    id: IdText
    content: str
    type: str
    created_at: TimeText
    warnings: NotRequired[list[str]]


class AgentEndpoint(Endpoint):
    tag = "agents"

    def require_agent(self, agent_id: str) -> None:
        """Refuses a malformed id, and a key that is bound to another agent."""
        self.caller.apply_key_scope(parse(ScopedInput, {"agent_id": agent_id}))


class Agents(AgentEndpoint):
    @Operation("List the agents that have a profile", "read", layers=())
    def get(self, base: MemoryBase, query: Paging) -> Page[AgentBody]:
        own = self.caller.agent_id
        profiles = base.agents.filter(agent_id=own) if own else base.agents.all()
        return paginate(self.request, query, profiles, schemas.serialize_agent, order=["agent_id"])


class Agent(AgentEndpoint):
    def require_agent_and_all_users(self, agent_id: str) -> None:
        """Also refuses a key that is bound to one user, since a profile applies to all of them."""
        self.require_agent(agent_id)
        self.caller.require_whole_agent()

    @Operation("Get an agent's profile, or the defaults", "read", layers=())
    def get(self, base: MemoryBase, agent_id: str) -> AgentBody:
        self.require_agent(agent_id)
        return schemas.serialize_agent(agents.get_agent_profile(base.id, agent_id))

    @Operation("Set an agent's profile", "manage", yaml=agents.read_profile_yaml)
    def put(self, base: MemoryBase, agent_id: str, body: agents.ProfileRequest) -> AgentBody:
        """With the type `application/yaml`, the body is a file with a `memory:` section."""
        self.require_agent_and_all_users(agent_id)
        return schemas.serialize_agent(agents.save_profile(base, agent_id, body))

    @Operation("Delete an agent's profile and its working memory", "manage")
    def delete(self, base: MemoryBase, agent_id: str) -> None:
        self.require_agent_and_all_users(agent_id)
        agents.delete_profile(base, agent_id)


class LongTerm(AgentEndpoint):
    @Operation("Write to an agent's long-term memory", "write", status=201)
    def post(self, agent_id: str, body: LongTermNote) -> LongTermBody:
        """The key must be bound to a base. The memory has the key's user, or none."""
        self.require_agent(agent_id)
        base = self.caller.bound_base()
        require_active_base(base)
        draft = self.caller.apply_key_scope(Draft(agent_id=agent_id, **body.explicit_fields()))
        [stored] = remember(base, [draft])
        memory = stored.memory
        answer: LongTermBody = {
            "id": str(memory.id),
            "content": memory.content,
            "type": memory.type,
            "created_at": format_time(memory.created_at),
        }
        if stored.warnings:
            answer["warnings"] = list(stored.warnings)
        return answer

    @Operation("Clear an agent's long-term memory for good", "write")
    def delete(self, agent_id: str) -> None:
        """For every user, unless the key is bound to one."""
        self.require_agent(agent_id)
        base = self.caller.bound_base()
        self.caller.require_writable(base)
        clear_long_term(base, self.caller.apply_key_scope(ScopedInput(agent_id=agent_id)))
