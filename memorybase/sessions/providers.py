"""Tool calls and reasoning, as the different model providers write them.

Tool calls are stored in OpenAI's shape, which every chat API takes. A model's reasoning and its signatures
are stored as they came, because providers want them back unchanged with the next call.
"""

import json
import re
import uuid
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from memorybase.core import limits
from memorybase.core.inputs import Input, JsonValue, Label, validate_json_value, validate_storable

# A message in the form that a chat API takes.
PromptMessage = dict[str, Any]

# The key that marks a signed block whose text was redacted. Its provider would refuse it, so prompts omit it.
_ALTERED = "altered"
_INVALID_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
# LiteLLM joins Gemini's signature to a call's id with this, which makes the id kilobytes long.
_SIGNATURE_SEPARATOR = "__thought__"

# Some providers write "" where they have no id or name.
OptionalLabel = Annotated[
    Label | None,
    BeforeValidator(
        lambda value: None if value == "" else value, json_schema_input_type=Label | Literal[""] | None
    ),
]
CallId = Annotated[
    OptionalLabel,
    BeforeValidator(
        lambda value: value.partition(_SIGNATURE_SEPARATOR)[0] if isinstance(value, str) else value,
        json_schema_input_type=str | None,
    ),
]


class Reasoning(TypedDict, total=False):
    """The fields of an assistant's message. Other unknown fields are dropped: a strict API refuses them."""

    reasoning_content: JsonValue  # DeepSeek, Kimi, Qwen
    reasoning: JsonValue  # OpenRouter, vLLM
    reasoning_details: JsonValue  # OpenRouter, MiniMax
    thinking: JsonValue  # Ollama
    thinking_blocks: JsonValue  # Anthropic, through LiteLLM
    extra_content: JsonValue  # Gemini
    provider_specific_fields: JsonValue  # LiteLLM


class Signature(TypedDict, total=False):
    """Where Gemini's thought signature can stand on a tool call."""

    extra_content: JsonValue
    provider_specific_fields: JsonValue
    thought_signature: JsonValue


def pick_fields(kind: type, data: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a message or a tool call that `kind` (`Reasoning` or `Signature`) declares.

    Nulls are left out. An empty string is kept, since DeepSeek wants it back.
    """
    return {name: data[name] for name in kind.__annotations__ if data.get(name) is not None}


def mark_altered(original: Any, redacted: Any) -> Any:
    """Returns `redacted`, with a mark on each signed block that differs from its `original`."""
    if original == redacted:
        return redacted
    if isinstance(original, list):
        return list(map(mark_altered, original, redacted))
    if not isinstance(original, dict):
        return redacted
    if original.get("signature") and "type" in original:
        return {**redacted, _ALTERED: True}
    return dict(zip(redacted, map(mark_altered, original.values(), redacted.values()), strict=True))


def without_altered(message: dict[str, Any]) -> dict[str, Any]:
    """Returns a chat message without the blocks that `mark_altered` marked."""

    def is_altered(block: object) -> bool:
        return isinstance(block, dict) and _ALTERED in block and "signature" in block

    return {
        name: [block for block in value if not is_altered(block)] if isinstance(value, list) else value
        for name, value in message.items()
    }


def _arguments_as_json(arguments: object) -> object:
    if arguments is None or isinstance(arguments, dict):
        return json.dumps(validate_json_value(arguments or {}), ensure_ascii=False)
    return arguments


class FromProvider(Input):
    """An input that may be passed on straight from a provider, so unknown fields are ignored."""

    model_config = ConfigDict(extra="ignore")


class Function(FromProvider):
    name: Label
    arguments: Annotated[
        str,
        Field(max_length=limits.MESSAGE),
        AfterValidator(validate_storable),
        BeforeValidator(_arguments_as_json, json_schema_input_type=str | dict[str, Any] | None),
    ] = "{}"


class ToolCall(FromProvider):
    id: CallId = None
    type: Literal["function"] | None = "function"
    function: Function
    signature: SkipJsonSchema[Signature] = {}

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, data: Any) -> Any:
        """Collects the call's signature, and turns a call of a `custom` tool into that of a function."""
        if not isinstance(data, dict):
            return data
        signature = pick_fields(Signature, data)
        if joined := str(data.get("id")).partition(_SIGNATURE_SEPARATOR)[2]:
            signature.setdefault("provider_specific_fields", {"thought_signature": joined})
        if isinstance(custom := data.get("custom"), dict):
            function = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
            data = {"id": data.get("id"), "function": function}
        return {**data, "signature": signature}


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:24]}"


def build_tool_call(call_id: str, tool: str, params: dict[str, Any]) -> dict[str, Any]:
    """Builds a tool call that no provider made, without the characters that an API refuses in a name."""
    name = _INVALID_NAME_CHARACTER.sub("_", tool)[:_LONGEST_NAME]
    function = {"name": name, "arguments": _arguments_as_json(params)}
    return {"id": call_id, "type": "function", "function": function}


def serialize_tool_calls(calls: list[ToolCall]) -> list[dict[str, Any]]:
    """Returns a message's tool calls as they are stored. A missing or repeated id gets a new one."""
    by_id: dict[str, ToolCall] = {}
    for call in calls:
        call_id = call.id if call.id and call.id not in by_id else new_call_id()
        by_id[call_id] = call
    return [
        {"id": call_id, "type": "function", "function": call.function.model_dump(), **call.signature}
        for call_id, call in by_id.items()
    ]
