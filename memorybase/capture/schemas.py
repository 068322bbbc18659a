"""What a capture takes: chat messages in OpenAI's shape, and the four kinds of request that carry them."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import (
    Input,
    Label,
    LocalTime,
    Metadata,
    ShareableInput,
    Tags,
    Time,
    parse,
    validate_storable,
)
from memorybase.core.messages import Message
from memorybase.memories.strategies import ListedStrategy
from memorybase.privacy.disclosure import References
from strategies.conversation import Utterance
from strategies.models import StrategyType

# The speaker's label at the start of a pasted line.
_TURN = re.compile(r"^[ \t]*([^\W\d_][\w.' -]{0,39})[:：](?!//)[ \t]*", re.MULTILINE)
_ROLES = {"system": "system"} | dict.fromkeys(["user", "human", "customer", "me", "用户"], "user")
_ROLES |= dict.fromkeys(["assistant", "ai", "agent", "bot", "助手"], "assistant")
_MAX_NAME_WORDS = 3
# The key under which a job's payload holds its messages' digests, beside the request's own fields.
DIGESTS = "digests"
TEXT_PARTS = ("text", "input_text", "output_text")


def _content_text(content: Any) -> Any:
    """Returns the text of a content, which may be a part or a list of parts. Media parts have none."""
    if isinstance(content, dict):
        content = [content]
    if not isinstance(content, list):
        return "" if content is None else content
    if not all(isinstance(part, dict) and isinstance(part.get("type"), str) for part in content):
        detail = Message('Each part must be an object with a type, such as {"type": "text", "text": "Hello"}')
        raise ValueError(detail)
    texts = [part.get("text") for part in content if part["type"] in TEXT_PARTS]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(Message("A text part must have a string as its text"))
    return "\n".join(texts)


MessageText = Annotated[
    str,
    Field(max_length=limits.MESSAGE),
    AfterValidator(validate_storable),
    BeforeValidator(_content_text, json_schema_input_type=str | list[dict[str, Any]] | dict[str, Any] | None),
]


class ChatMessage(Input):
    # Providers add fields of their own to a message.
    model_config = ConfigDict(extra="ignore")

    role: Literal["user", "assistant", "system", "developer", "tool", "function"]
    content: MessageText = ""
    name: Label | None = None
    created_at: LocalTime | None = None

    def to_utterance(self, received_at: datetime) -> Utterance:
        """Its time is at most `received_at`, since one in the future would outrank all that follows."""
        role = "tool" if self.role == "function" else self.role
        given = self.created_at or received_at
        return Utterance(role, self.content, min(given, received_at).astimezone(given.tzinfo), self.name)


class CaptureRequest(ShareableInput):
    messages: Annotated[list[ChatMessage], Field(max_length=limits.BATCH)]
    session_id: Label | None = None
    app_id: Label | None = None
    tags: Tags = []
    metadata: Metadata = {}
    dry_run: bool = Field(False, description="Say what would be kept and skipped, and store nothing.")

    @property
    def all_messages(self) -> list[ChatMessage]:
        """Every message that a memory may come from."""
        return self.messages

    @property
    def scope_columns(self) -> dict[str, str | bool | None]:
        """The columns, beside the user and the agent, that a memory must share to be compared with it."""
        return {"app_id": self.app_id, "shared": True} if self.shared else {"app_id": self.app_id}

    @property
    def memory_fields(self) -> dict[str, Any]:
        """The fields that each new memory gets from the request."""
        names = ("user_id", "agent_id", "session_id", "app_id", "tags", "metadata", "shared")
        return {name: getattr(self, name) for name in names}


class Mem0AddRequest(CaptureRequest):
    """An add in mem0's protocol: each session has memories of its own, and `instructions` steer it."""

    instructions: str | None
    expires_at: Time | None = None

    @property
    def scope_columns(self) -> dict[str, str | bool | None]:
        return {**super().scope_columns, "session_id": self.session_id}

    @property
    def memory_fields(self) -> dict[str, Any]:
        return {**super().memory_fields, "expires_at": self.expires_at}


class TransferRequest(CaptureRequest):
    """What a session hands over when it ends. With a `reason`, nothing is to be kept."""

    messages: list[ChatMessage]
    saved: list[ChatMessage] = Field([], description="Kept as they are written.")
    first_new: int = Field(0, description="The messages before this one were transferred before.")
    message_ids: list[int] = Field([], description="Of the messages, in the session's transcript.")
    policy: str
    reason: str | None = None
    quotes: References = Field({}, description="The result shows what was skipped only while these last.")

    @property
    def all_messages(self) -> list[ChatMessage]:
        return [*self.messages, *self.saved]


class TrialRequest(CaptureRequest):
    """A dry run with strategies that need not be saved."""

    strategies: Annotated[list[ListedStrategy], Field(max_length=limits.BATCH)]

    @model_validator(mode="after")
    def _prompts_are_given(self) -> Self:
        for position, strategy in enumerate(self.strategies):
            if strategy.type == StrategyType.CUSTOM_PROMPT and not (strategy.prompt or "").strip():
                detail = Message("Write a prompt before you try it.")
                raise Invalid.field(f"strategies.{position}.prompt", detail)
        return self


def parse_job_payload(payload: dict[str, Any]) -> CaptureRequest:
    """Reads a request back from its job. A field that only one kind of request has tells which it is."""
    payload = {name: value for name, value in payload.items() if name != DIGESTS}
    if "policy" in payload:
        return parse(TransferRequest, payload)
    if "instructions" in payload:
        return parse(Mem0AddRequest, payload)
    return parse(TrialRequest if "strategies" in payload else CaptureRequest, payload)


def parse_pasted_conversation(text: str) -> Any:
    """Reads pasted text as the `messages` of a request. It is JSON, or turns that start "User:" or "Ada:"."""
    with suppress(ValueError, RecursionError):
        data = json.loads(text)
        if isinstance(data, dict):
            return data.get("messages", [data])
        if isinstance(data, list):
            return data
    labels = list(_TURN.finditer(text))
    # Where the turns name roles, any other label, such as "Note:", is part of a message.
    turns = [label for label in labels if label[1].lower() in _ROLES]
    if not turns:
        turns = [label for label in labels if label[1].istitle() and len(label[1].split()) <= _MAX_NAME_WORDS]
    ends = [turn.start() for turn in turns] + [len(text)]
    messages = [{"role": "user", "content": text[: ends[0]].strip()}]
    for turn, end in zip(turns, ends[1:], strict=True):
        role = _ROLES.get(turn[1].lower())
        speaker = {"role": role} if role else {"role": "user", "name": turn[1]}
        messages.append({**speaker, "content": text[turn.end() : end].strip()})
    return [message for message in messages if message["content"]]
