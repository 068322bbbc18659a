"""Short-term memory: appending to a session's transcript, and reading its last messages back for a prompt.

The transcript is the complete, ordered record of what was sent. The window is its end, rearranged into the
shape and order that a chat API insists on.

Tool use has two shapes. In OpenAI's, calls are `tool_calls` and each result is a `tool` message. In
Anthropic's, calls are `tool_use` parts, and results are `tool_result` parts that open the next user message.
The window gives a result in the shape of its call, whichever way it was recorded.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, timedelta
from typing import Annotated, Any, Literal

from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.capture.schemas import TEXT_PARTS, MessageText
from memorybase.core import limits
from memorybase.core.days import offset_minutes
from memorybase.core.inputs import (
    Input,
    Label,
    LocalTime,
    Proportion,
    ScopedInput,
    Tags,
    TimeToLive,
    parse,
    validate_json_value,
)
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryBase, unexpired_q
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets
from memorybase.privacy.digests import metadata_facet
from memorybase.privacy.policy import screen_fields
from memorybase.sessions import providers
from memorybase.sessions.index import build_message_embeddings, embed_messages
from memorybase.sessions.lifecycle import SessionRequest, lock_for_write
from memorybase.sessions.models import DEFAULT_PRIORITY, MessageEmbedding, Session, SessionMessage
from memorybase.sessions.providers import FromProvider, Function, PromptMessage, ToolCall
from memorybase.sessions.secrets import find_session_secrets, save_secret_digests

Role = Literal["user", "assistant", "system", "developer", "tool", "reasoning"]
Part = dict[str, Any]

_SCREENED_FIELDS = ("content", "parts", "tool_calls", "reasoning", "context")
_INVALID_NAME_CHARACTER = re.compile(r"[^\w-]")
_TOOL_FAILED = "The tool failed."
_THINKING_PARTS = ("thinking", "redacted_thinking")
# What Gemini takes in place of a signature, for a call that it did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# How many messages before the window, not counting `tool` ones, are searched for a result's call. Reading
# further back would make a long session's prompt slower to build.
_LOOK_BACK = 10


class MessageContext(Input):
    topic: Label | None = None
    intent: Label | None = None
    sentiment: Label | None = None
    entities: Tags | None = None


class NewMessage(FromProvider):
    """OpenAI's chat shape or Anthropic's, and what a session adds.

    A `reasoning` message is a step of the agent's own. A model's reasoning, in fields such as
    `reasoning_content`, is kept with its message and comes back in the context.
    """

    role: Role | Literal["function"]
    content: MessageText = ""
    refusal: MessageText = Field("", description="Recorded as the content, if there is none.")
    name: providers.OptionalLabel = None
    function_call: Function | None = Field(None, description="The older form of one tool call.")
    tool_calls: Annotated[list[ToolCall], Field(max_length=limits.BATCH)] | None = None
    tool_call_id: providers.CallId = None
    created_at: LocalTime | None = None
    priority: Proportion | None = Field(
        DEFAULT_PRIORITY, description="A higher one stays longer in a context that must be cut."
    )
    ttl: TimeToLive | None = None
    context: MessageContext | None = None
    _parts: list[Any] | None = PrivateAttr(None)
    _reasoning: dict[str, Any] = PrivateAttr({})

    @model_validator(mode="wrap")
    @classmethod
    def _keep_parts(cls, data: Any, check: ModelWrapValidatorHandler["NewMessage"]) -> "NewMessage":
        """Keeps what the fields lose: the parts of a content that is more than text, and the reasoning."""
        message = check(data)
        if message.calls and message.role != "assistant":
            raise ValueError(Message("Only an assistant's message can have tool_calls"))
        if not isinstance(data, dict):
            return message
        content = data.get("content")
        parts = [content] if isinstance(content, dict) else content
        if isinstance(parts, list) and any(part["type"] not in TEXT_PARTS for part in parts):
            message._parts = validate_json_value(parts)
        message._reasoning = validate_json_value(providers.pick_fields(providers.Reasoning, data))
        return message

    @property
    def calls(self) -> list[ToolCall]:
        """The message's tool calls, whichever of the two fields they came in."""
        if self.tool_calls:
            return self.tool_calls
        return [ToolCall(function=self.function_call)] if self.function_call else []

    def to_model(self) -> SessionMessage:
        """Returns an unsaved row, which has no session or number yet."""
        now = timezone.now()
        return SessionMessage(
            role="tool" if self.role == "function" else self.role,
            content=self.content or self.refusal,
            parts=self._parts,
            name=self.name,
            tool_calls=providers.serialize_tool_calls(self.calls),
            reasoning=self._reasoning or None,
            tool_call_id=self.tool_call_id,
            priority=DEFAULT_PRIORITY if self.priority is None else self.priority,
            context=self.context.model_dump(exclude_defaults=True) if self.context else {},
            created_at=(self.created_at or now).astimezone(UTC),
            utc_offset=offset_minutes(self.created_at or now),
            expires_at=now + timedelta(seconds=self.ttl) if self.ttl else None,
        )


class Append(ScopedInput):
    messages: Annotated[list[NewMessage], Field(min_length=1, max_length=limits.BATCH)]


def live_messages(session: Session) -> QuerySet[SessionMessage]:
    return session.messages.filter(unexpired_q())


def message_size(message: SessionMessage) -> int:
    """Returns the bytes that a message adds to its session's size."""
    structured = (message.parts, message.tool_calls, message.reasoning)
    texts = [json.dumps(value, ensure_ascii=False) for value in structured if value]
    # The parts hold the text too.
    if not message.parts:
        texts.append(message.content)
    return sum(len(text.encode()) for text in texts)


def context_facets(base: MemoryBase, context: dict[str, Any]) -> str:
    """Returns the digests by which a message's topic, intent, sentiment and entities are filtered."""
    labels = [(name, value) for name, value in context.items() if name != "entities"]
    labels += [("entity", entity) for entity in context.get("entities", [])]
    return "".join(metadata_facet(base.id, *label) for label in labels)


def append_messages(
    caller: Caller, base: MemoryBase, session_id: str, request: Append
) -> list[SessionMessage]:
    messages = [message.to_model() for message in request.messages]
    with append_and_lock(caller, base, session_id, request, messages):
        return messages


@contextmanager
def append_and_lock(
    caller: Caller,
    base: MemoryBase,
    session_id: str,
    scope: ScopedInput,
    messages: Sequence[SessionMessage],
    secrets: Secrets = NO_SECRETS,
) -> Iterator[Session]:
    """Appends the messages, and yields the locked session for more writes in the same transaction.

    All of the messages are stored or none, and the first append starts the session. They are screened and
    embedded before the lock is taken. `secrets` are those of a request that was screened before it became
    these messages.
    """
    require_active_base(base)
    start = parse(SessionRequest, {"id": session_id, "user_id": scope.user_id, "agent_id": scope.agent_id})
    values = [getattr(message, name) for message in messages for name in _SCREENED_FIELDS]
    secrets |= find_session_secrets(base, session_id, values)
    for position, message in enumerate(messages):
        path = f"messages.{position}."
        changed = screen_fields(base.sensitive_data, message, _SCREENED_FIELDS, path, secrets)
        for name, clean in changed.items():
            setattr(message, name, providers.mark_altered(getattr(message, name), clean))
        message.note_secrets(secrets)
        message.facets = context_facets(base, message.context)
    embedded = embed_messages(base, messages)

    with lock_for_write(caller, base, session_id, or_start=start) as session:
        for number, message in enumerate(messages, start=session.last_number + 1):
            message.session, message.number = session, number
        SessionMessage.objects.bulk_create(messages)
        MessageEmbedding.objects.bulk_create(build_message_embeddings(messages, embedded))
        session.last_number += len(messages)
        session.message_count += len(messages)
        session.turn_count += sum(message.is_users_turn for message in messages)
        session.size += sum(map(message_size, messages))
        save_secret_digests(base, session, secrets)
        yield session


@dataclass(frozen=True)
class ToolResult:
    """A tool's result: either a `tool` message, or one `part` of a user message."""

    message: SessionMessage
    part: Part | None = None

    @property
    def content(self) -> Any:
        if self.part:
            return self.part.get("content") or (_TOOL_FAILED if self.part.get("is_error") else "")
        return self.message.content or ("" if self.message.ok else _TOOL_FAILED)

    def as_part(self, call_id: str) -> Part:
        """Returns the result in Anthropic's shape."""
        if self.part:
            return self.part
        part = {"type": "tool_result", "tool_use_id": call_id, "content": self.content}
        return part if self.message.ok else part | {"is_error": True}


@dataclass
class Exchange:
    """A message, the `head`, with the results of its tool calls by their ids.

    A prompt holds all of an exchange or none of it, since a chat API refuses a call or a result that stands
    alone.
    """

    head: SessionMessage
    results: dict[str, ToolResult] = field(default_factory=dict)
    # What the user said in the same message as a result.
    user_parts: list[Part] = field(default_factory=list)

    @property
    def messages(self) -> list[SessionMessage]:
        others = {result.message.number: result.message for result in self.results.values()}
        return [self.head, *others.values()]

    @property
    def last_number(self) -> int:
        return max(message.number for message in self.messages)

    @property
    def calls(self) -> dict[str, str]:
        """The head's tool calls, in either shape, as the tool's name for each call's id."""
        calls = {call["id"]: call["function"]["name"] for call in self.head.tool_calls}
        uses = self.head.parts_of_type("tool_use")
        return calls | {str(part.get("id")): str(part.get("name")) for part in uses}

    def to_prompt(self, *, latest: bool) -> list[PromptMessage]:
        """Returns the exchange as messages for a chat API: the head, and then the results.

        Calls that have no result are left out, since the API would refuse them. The exception is the `latest`
        exchange while none of its calls is answered. Any other that is left with nothing to say is omitted.
        """
        head = self.head
        kept_ids = self.calls if latest and not self.results else self.results
        parts = [
            part for part in head.parts or [] if part["type"] != "tool_use" or str(part.get("id")) in kept_ids
        ]
        message: PromptMessage = {"role": head.role, "content": parts if head.parts else head.content}
        if head.name:
            message["name"] = _INVALID_NAME_CHARACTER.sub("_", head.name)[:64]
        if head.role == "assistant":
            message = providers.without_altered(message | (head.reasoning or {}))
        is_only_thinking = head.parts and all(part["type"] in _THINKING_PARTS for part in parts)
        if calls := [call for call in head.tool_calls if call["id"] in kept_ids]:
            # Gemini signs only the first of several calls, and wants the first that it gets back signed.
            calls[0] = providers.pick_fields(providers.Signature, head.tool_calls[0]) | calls[0]
            message |= {"content": message["content"] or None, "tool_calls": calls}
        elif (is_only_thinking or not message["content"]) and not latest:
            return []

        prompt = [message]
        openai_ids = {call["id"] for call in calls}
        result_parts = []
        for call_id, result in self.results.items():
            if call_id in openai_ids:
                prompt.append({"role": "tool", "tool_call_id": call_id, "content": result.content})
            else:
                result_parts.append(result.as_part(call_id))
        if result_parts or self.user_parts:
            prompt.append({"role": "user", "content": [*result_parts, *self.user_parts]})
        return prompt


def load_window(session: Session, size: int) -> list[Exchange]:
    """Returns the last `size` messages as exchanges, oldest first. A result brings its older call along."""
    newest_first = live_messages(session).exclude(role="reasoning").order_by("-number")
    messages = list(newest_first.filter(number__lte=session.last_number)[:size])[::-1]
    if not messages:
        return []
    start = messages[0].number
    exchanges, has_orphans = _group_exchanges(messages)
    if has_orphans:
        earlier = newest_first.filter(number__lt=start, number__gte=start - limits.BATCH)
        heads = list(earlier.exclude(role="tool").values_list("number", flat=True)[:_LOOK_BACK])
        before = list(earlier.filter(number__gte=min(heads, default=start)))[::-1]
        exchanges, _ = _group_exchanges([*before, *messages])
    _fill_in_reasoning([exchange.head for exchange in exchanges])
    exchanges = [exchange for exchange in exchanges if exchange.last_number >= start]
    # A result that came late moves its call to the end, so that the latest message stays last.
    return sorted(exchanges, key=lambda exchange: exchange.last_number)


def _group_exchanges(messages: list[SessionMessage]) -> tuple[list[Exchange], bool]:
    """Groups messages into exchanges, and says whether the call of any result had to be invented.

    Providers reuse call ids, so a result answers the nearest call before it that has its id.
    """
    exchanges: list[Exchange] = []
    open_calls: dict[str, Exchange] = {}
    has_orphans = False
    for message in messages:
        results = _tool_results(message, exchanges[-1] if exchanges else None)
        if not results:
            exchange = Exchange(message)
            exchanges.append(exchange)
            open_calls |= dict.fromkeys(exchange.calls, exchange)
            continue
        answered, orphans = [], {}
        for call_id, result in results.items():
            if call_id in open_calls:
                exchange = open_calls.pop(call_id)
                exchange.results[call_id] = result
                answered.append(exchange)
            else:
                orphans[call_id] = result
        if orphans:
            exchange = _invent_call(orphans)
            exchanges.append(exchange)
            answered.append(exchange)
            has_orphans = True
        if message.role == "user":
            last = max(answered, key=lambda exchange: exchange.head.number)
            last.user_parts += [part for part in message.parts if part["type"] != "tool_result"]
    return exchanges, has_orphans


def _tool_results(message: SessionMessage, last: Exchange | None) -> dict[str, ToolResult]:
    """Returns the tool results in a message, by the ids of their calls.

    A `tool` message with no id answers the first open call of the `last` exchange: the first of its own tool,
    if it names one.
    """
    if message.role == "user":
        parts = message.parts_of_type("tool_result")
        return {str(part.get("tool_use_id")): ToolResult(message, part) for part in parts}
    if message.role != "tool":
        return {}
    if message.tool_call_id:
        return {message.tool_call_id: ToolResult(message)}
    if last:
        for call_id, tool in last.calls.items():
            if call_id not in last.results and message.name in (None, tool):
                return {call_id: ToolResult(message)}
    return {f"call_{message.number}": ToolResult(message)}


def _invent_call(results: dict[str, ToolResult]) -> Exchange:
    """Makes up the call for one message's results, when the real one was never recorded or has expired."""
    call_id, first = next(iter(results.items()))
    head = SessionMessage(role="assistant", content="", number=first.message.number)
    if first.part:
        head.parts = [{"type": "tool_use", "id": each, "name": "tool", "input": {}} for each in results]
    else:
        head.tool_calls = [providers.build_tool_call(call_id, first.message.name or "tool", {})]
    return Exchange(head, results)


def _fill_in_reasoning(heads: list[SessionMessage]) -> None:
    """Adds placeholders for a signature or for reasoning to the tool calls that lack them.

    Gemini and DeepSeek demand these of every call, including one that no model made. The other messages show
    which provider the session uses.
    """
    calling = [head for head in heads if head.tool_calls]
    is_signed = any("extra_content" in head.tool_calls[0] for head in calling)
    has_reasoned = any("reasoning_content" in (head.reasoning or {}) for head in heads)
    for head in calling:
        if is_signed:
            head.tool_calls[0].setdefault("extra_content", _NO_SIGNATURE)
        if has_reasoned:
            head.reasoning = {"reasoning_content": "", **(head.reasoning or {})}
