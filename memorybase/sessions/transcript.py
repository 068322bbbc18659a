"""Short-term memory: the complete, ordered record of a session's messages.

The live end of a session, in the shape and order that a chat API insists on.

Tool use has two shapes. In OpenAI's, calls are `tool_calls` and each result is a `tool` message. In
Anthropic's, calls are `tool_use` parts, and results are `tool_result` parts that open the next user message.
A result is given in the shape of its call, whichever way it was recorded.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal

from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.capture.schemas import TEXT_PARTS, MessageText
from memorybase.core import limits
from memorybase.core.inputs import (
    Input,
    Label,
    Proportion,
    ScopedInput,
    Tags,
    Time,
    TimeToLive,
    parse,
    validate_json_value,
)
from memorybase.memories.models import MemoryBase, unexpired_q
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets
from memorybase.privacy.digests import metadata_facet
from memorybase.privacy.policy import screen_value
from memorybase.sessions.index import build_message_embeddings, embed_messages
from memorybase.sessions.lifecycle import SessionRequest, lock_for_write
from memorybase.sessions.models import DEFAULT_PRIORITY, MessageEmbedding, Session, SessionMessage
from memorybase.sessions.providers import (
    CallId,
    FromProvider,
    Function,
    OptionalLabel,
    PromptMessage,
    Reasoning,
    Signature,
    ToolCall,
    build_tool_call,
    mark_altered,
    pick_fields,
    serialize_tool_calls,
    without_altered,
)
from memorybase.sessions.secrets import find_session_secrets, save_secret_digests

Role = Literal["user", "assistant", "system", "developer", "tool", "reasoning"]
_SCREENED = ("content", "parts", "tool_calls", "reasoning", "context")


class MessageContext(Input):
    topic: Label | None = None
    intent: Label | None = None
    sentiment: Label | None = None
    entities: Tags | None = None


def context_facets(base: MemoryBase, context: dict[str, Any]) -> str:
    labels = [(name, value) for name, value in context.items() if name != "entities"]
    labels += [("entity", entity) for entity in context.get("entities", [])]
    return "".join(metadata_facet(base.id, *label) for label in labels)


class NewMessage(FromProvider):
    """OpenAI's chat shape or Anthropic's, and what a session adds.

    A `reasoning` message is a step of the agent's own. A model's reasoning, in fields such as
    `reasoning_content`, is kept with its message and comes back in the context.
    """

    role: Role | Literal["function"]
    content: MessageText = ""
    refusal: MessageText = Field("", description="Recorded as the content, if there is none.")
    name: OptionalLabel = None
    function_call: Function | None = Field(None, description="The older form of one tool call.")
    tool_calls: Annotated[list[ToolCall], Field(max_length=limits.BATCH)] | None = None
    tool_call_id: CallId = None
    created_at: Time | None = None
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
        """`content` is reduced to its text, but images and the like belong to the record too."""
        message = check(data)
        if message.calls and message.role != "assistant":
            raise ValueError("Only an assistant's message can have tool_calls")
        if not isinstance(data, dict):
            return message
        content = data.get("content")
        parts = [content] if isinstance(content, dict) else content
        if isinstance(parts, list) and any(part["type"] not in TEXT_PARTS for part in parts):
            message._parts = validate_json_value(parts)
        message._reasoning = validate_json_value(pick_fields(Reasoning, data))
        return message

    @property
    def calls(self) -> list[ToolCall]:
        return self.tool_calls or ([ToolCall(function=self.function_call)] if self.function_call else [])

    def to_model(self) -> SessionMessage:
        now = timezone.now()
        context = self.context.model_dump(exclude_defaults=True) if self.context else {}
        return SessionMessage(
            role="tool" if self.role == "function" else self.role,
            content=self.content or self.refusal,
            parts=self._parts,
            name=self.name,
            tool_calls=serialize_tool_calls(self.calls),
            reasoning=self._reasoning or None,
            tool_call_id=self.tool_call_id,
            priority=DEFAULT_PRIORITY if self.priority is None else self.priority,
            context=context,
            created_at=self.created_at or now,
            expires_at=now + timedelta(seconds=self.ttl) if self.ttl else None,
        )


class Append(ScopedInput):
    messages: Annotated[list[NewMessage], Field(min_length=1, max_length=limits.BATCH)]


def live_messages(session: Session) -> QuerySet[SessionMessage]:
    return session.messages.filter(unexpired_q())


def message_size(message: SessionMessage) -> int:
    held = (message.parts, message.tool_calls, message.reasoning)
    extras = [json.dumps(extra, ensure_ascii=False) for extra in held if extra]
    return sum(len(text.encode()) for text in ["" if message.parts else message.content, *extras])


def _screen(base: MemoryBase, messages: Sequence[SessionMessage], secrets: Secrets) -> None:
    for position, message in enumerate(messages):
        for name in _SCREENED:
            given = getattr(message, name)
            clean = screen_value(base.sensitive_data, given, f"messages.{position}.{name}", secrets=secrets)
            setattr(message, name, mark_altered(given, clean))
        message.note_secrets(secrets)
        message.facets = context_facets(base, message.context)


@contextmanager
def append_and_lock(
    caller: Caller,
    base: MemoryBase,
    session_id: str,
    scope: ScopedInput,
    messages: Sequence[SessionMessage],
    secrets: Secrets = NO_SECRETS,
) -> Iterator[Session]:
    """Appends all of the messages or none, with whatever else the block does. The first append starts it.

    `secrets` are those of a request that was screened before it became these messages.
    """
    require_active_base(base)
    first = parse(SessionRequest, {"id": session_id, "user_id": scope.user_id, "agent_id": scope.agent_id})
    secrets |= find_session_secrets(
        base, session_id, [getattr(m, name) for m in messages for name in _SCREENED]
    )
    _screen(base, messages, secrets)
    embedded = embed_messages(base, messages)
    with lock_for_write(caller, base, session_id, or_start=first) as session:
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


def append_messages(
    caller: Caller, base: MemoryBase, session_id: str, request: Append
) -> list[SessionMessage]:
    messages = [message.to_model() for message in request.messages]
    with append_and_lock(caller, base, session_id, request, messages):
        return messages


Part = dict[str, Any]

_NOT_IN_A_NAME = re.compile(r"[^\w-]")
_FAILED = "The tool failed."
_THINKING = ("thinking", "redacted_thinking")
# What Gemini takes in place of a signature, for a call that it did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# How many messages, `tool` ones aside, may stand between a call and the window that holds its result.
_LOOK_BACK = 10


def _parts(message: SessionMessage, kind: str) -> list[Part]:
    return [part for part in message.parts or [] if part["type"] == kind]


@dataclass(frozen=True)
class ToolResult:
    """A tool's result: a `tool` message, or one `part` of a user's."""

    message: SessionMessage
    part: Part | None = None

    @property
    def content(self) -> Any:
        if self.part:
            return self.part.get("content") or (_FAILED if self.part.get("is_error") else "")
        return self.message.content or ("" if self.message.ok else _FAILED)

    def as_part(self, call_id: str) -> Part:
        part = {"type": "tool_result", "tool_use_id": call_id, "content": self.content}
        return self.part or (part if self.message.ok else part | {"is_error": True})


@dataclass
class Exchange:
    """A message with the results of its tool calls. They are sent together or not at all."""

    head: SessionMessage
    results: dict[str, ToolResult] = field(default_factory=dict)
    # What the user said in the same message as a result.
    remarks: list[Part] = field(default_factory=list)

    @property
    def members(self) -> list[SessionMessage]:
        others = {result.message.number: result.message for result in self.results.values()}
        return [self.head, *others.values()]

    @property
    def last_number(self) -> int:
        return max(message.number for message in self.members)

    @property
    def calls(self) -> dict[str, str]:
        """The tool's name for each call's id."""
        calls = {call["id"]: call["function"]["name"] for call in self.head.tool_calls}
        uses = _parts(self.head, "tool_use")
        return calls | {str(part.get("id")): str(part.get("name")) for part in uses}

    def chat(self, *, latest: bool) -> list[PromptMessage]:
        """A chat API refuses a call that has no result, so only the latest message keeps one."""
        head = self.head
        kept = self.calls if latest and not self.results else self.results
        parts = [
            part for part in head.parts or [] if part["type"] != "tool_use" or str(part.get("id")) in kept
        ]
        message: PromptMessage = {"role": head.role, "content": parts if head.parts else head.content}
        if head.name:
            message["name"] = _NOT_IN_A_NAME.sub("_", head.name)[:64]
        if head.role == "assistant":
            message = without_altered(message | (head.reasoning or {}))
        is_thought_only = head.parts and all(part["type"] in _THINKING for part in parts)
        if calls := [call for call in head.tool_calls if call["id"] in kept]:
            # Gemini signs only the first of several calls, and wants the first that it gets back signed.
            calls[0] = pick_fields(Signature, head.tool_calls[0]) | calls[0]
            message |= {"content": message["content"] or None, "tool_calls": calls}
        elif (is_thought_only or not message["content"]) and not latest:
            return []

        as_messages = {call["id"] for call in calls}
        results: list[PromptMessage] = [
            {"role": "tool", "tool_call_id": call_id, "content": result.content}
            for call_id, result in self.results.items()
            if call_id in as_messages
        ]
        reply = [
            result.as_part(call_id) for call_id, result in self.results.items() if call_id not in as_messages
        ]
        if reply or self.remarks:
            results.append({"role": "user", "content": [*reply, *self.remarks]})
        return [message, *results]


def _stand_in(results: dict[str, ToolResult]) -> Exchange:
    """For one message's results whose calls were never recorded, or have expired."""
    (call_id, first), *_ = results.items()
    head = SessionMessage(role="assistant", content="", number=first.message.number)
    if first.part:
        head.parts = [{"type": "tool_use", "id": each, "name": "tool", "input": {}} for each in results]
    else:
        head.tool_calls = [build_tool_call(call_id, first.message.name or "tool", {})]
    return Exchange(head, results)


def _results_in(message: SessionMessage, last: Exchange | None) -> dict[str, ToolResult]:
    """By their calls' ids. One with no id answers an open call: by its name if it has one, else by place."""
    if message.role != "tool":
        parts = _parts(message, "tool_result") if message.role == "user" else []
        return {str(part.get("tool_use_id")): ToolResult(message, part) for part in parts}
    waiting = (
        call_id
        for call_id, name in (last.calls.items() if last else ())
        if last and call_id not in last.results and message.name in (None, name)
    )
    return {message.tool_call_id or next(waiting, f"call_{message.number}"): ToolResult(message)}


def _exchanges(messages: list[SessionMessage]) -> tuple[list[Exchange], bool]:
    """Also says whether a result's call is missing. Providers reuse ids, so the nearest call is meant."""
    exchanges: list[Exchange] = []
    awaited: dict[str, Exchange] = {}
    any_orphans = False
    for message in messages:
        results = _results_in(message, exchanges[-1] if exchanges else None)
        if not results:
            exchanges.append(Exchange(message))
            awaited |= dict.fromkeys(exchanges[-1].calls, exchanges[-1])
            continue
        orphans = {call_id: result for call_id, result in results.items() if call_id not in awaited}
        answered = [awaited[call_id] for call_id in results if call_id in awaited]
        for call_id in results:
            if call_id in awaited:
                awaited.pop(call_id).results[call_id] = results[call_id]
        if orphans:
            answered.append(_stand_in(orphans))
            exchanges.append(answered[-1])
            any_orphans = True
        if message.role == "user":
            last = max(answered, key=lambda exchange: exchange.head.number)
            last.remarks += [part for part in message.parts if part["type"] != "tool_result"]
    return exchanges, any_orphans


def _before(newest_first: QuerySet[SessionMessage], start: int) -> list[SessionMessage]:
    """Where a missing call may be. Reading further would make a long session's context slower."""
    earlier = newest_first.filter(number__lt=start, number__gte=start - limits.BATCH)
    heads = list(earlier.exclude(role="tool").values_list("number", flat=True)[:_LOOK_BACK])
    return list(earlier.filter(number__gte=min(heads, default=start)))[::-1]


def _fill_in_reasoning(heads: list[SessionMessage]) -> None:
    """Gives the calls that no model made what the session's provider demands of every call."""
    calling = [head for head in heads if head.tool_calls]
    is_signed = any("extra_content" in head.tool_calls[0] for head in calling)
    has_reasoned = any("reasoning_content" in (head.reasoning or {}) for head in heads)
    for head in calling:
        if is_signed:
            head.tool_calls[0].setdefault("extra_content", _NO_SIGNATURE)
        if has_reasoned:
            head.reasoning = {"reasoning_content": "", **(head.reasoning or {})}


def load_window(session: Session, size: int) -> list[Exchange]:
    """The last `size` messages, oldest first, and the call of any result among them."""
    newest_first = live_messages(session).exclude(role="reasoning").order_by("-number")
    messages = list(newest_first.filter(number__lte=session.last_number)[:size])[::-1]
    exchanges, orphans = _exchanges(messages)
    if orphans:
        exchanges, _ = _exchanges([*_before(newest_first, messages[0].number), *messages])
    _fill_in_reasoning([exchange.head for exchange in exchanges])
    exchanges = [exchange for exchange in exchanges if exchange.last_number >= messages[0].number]
    # A result that came late takes its call along, so that the latest message stays last.
    return sorted(exchanges, key=lambda exchange: exchange.last_number)
