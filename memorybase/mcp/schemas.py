"""JSON schemas in the plain form that every model provider accepts: no references, and no `anyOf` null.

What the tools take and give. A model reads every word, so answers leave out what is empty.
"""

import ast
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, NotRequired, cast

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from memorybase.accounts.keys import Layers
from memorybase.core import limits
from memorybase.core.inputs import (
    Content,
    EndTime,
    Id,
    Input,
    Label,
    Metadata,
    Proportion,
    ResultCount,
    Tags,
    Time,
)
from memorybase.memories.models import MemoryType
from memorybase.memories.schemas import TypeChoice
from memorybase.search.search import QueryText

_NOTHING = ("", "null", "none")
_LONGEST_LITERAL = 64 * limits.KIB


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """A null is never sent, and one that arrives counts as a field that was left out."""
    schema = {name: value for name, value in schema.items() if name not in ("title", "$defs")}
    if schema.get("default", ...) is None:
        del schema["default"]
    if reference := schema.pop("$ref", None):
        return _plain(definitions[reference.rpartition("/")[2]] | schema, definitions)
    choices = [choice for choice in schema.pop("anyOf", []) if choice != {"type": "null"}]
    if len(choices) == 1:
        return _plain(choices[0] | schema, definitions)
    if choices:
        schema["anyOf"] = [_plain(choice, definitions) for choice in choices]
    if "items" in schema:
        schema["items"] = _plain(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {name: _plain(of, definitions) for name, of in schema["properties"].items()}
    return schema


@cache
def json_schema(kind: type) -> dict[str, Any]:
    schema = TypeAdapter(kind).json_schema()
    return _plain(schema, schema.get("$defs", {}))


def arguments_schema(kind: type[Input], *, hidden: Collection[str]) -> dict[str, Any]:
    """The required ones come first."""
    schema = json_schema(kind)
    names = [*schema.get("required", []), *(name for name in schema["properties"] if name not in hidden)]
    return schema | {"properties": {name: schema["properties"][name] for name in names}}


def _as_type(value: object, kind: str | None) -> object:
    """What cannot be read as that type is left as it came, for its field to refuse."""
    if kind == "string":
        return str(value) if type(value) is int else value
    if kind and isinstance(value, str) and len(value) <= _LONGEST_LITERAL:
        text = value.strip()
        if text.lower() in _NOTHING:
            return None
        if kind == "array" and not text.startswith("["):
            return [item.strip() for item in text.split(",") if item.strip()]
        # Some models write a list or an object as Python does.
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = json.loads(json.dumps(read(text.lower() if kind == "boolean" else text)))
                break
    return int(value) if kind == "integer" and isinstance(value, float) and value.is_integer() else value


def coerce_arguments(kind: type[Input], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments in the types of the schema, without the nulls.

    Models often send a number, a boolean, a list or an object as a string, and fill what they have no use
    for with null.
    """
    types = {name: schema.get("type") for name, schema in json_schema(kind)["properties"].items()}
    meant = {name: _as_type(value, types.get(name)) for name, value in arguments.items()}
    return {name: value for name, value in meant.items() if value is not None}


class _OwnerArguments(Input):
    user_id: Label | None = Field(
        None, description="The person whom it is about. Without it: only memories that have no user."
    )
    agent_id: Label | None = Field(None, description="The agent whose memory it is. Usually left out.")


class _DetailArguments(Input):
    category: Label | None = Field(None, description="A short topic, such as 'travel'.")
    tags: Tags | None = Field(None, description="Labels to filter by later.")
    importance: Proportion | None = Field(None, description="From 0 to 1. An ordinary memory has 0.5.")
    metadata: Metadata | None = Field(None, description="Any JSON object to keep beside the text.")
    expires_at: Time | None = Field(None, description="An ISO 8601 time after which it is not recalled.")


class _ContentArguments(Input):
    content: Content = Field(description="One statement that will make sense without this conversation.")
    type: TypeChoice = Field(
        MemoryType.FACT,
        description="Use user-preference for likes and standing wishes: get_context has them.",
    )


class SaveArguments(_OwnerArguments, _DetailArguments, _ContentArguments):
    user_id: Label | None = Field(
        None, description="The person whom it is about. Without it or shared, no user's search finds it."
    )
    shared: bool = Field(
        False, description="Show it to every user. Only for what is about nobody, and never with a user_id."
    )
    session_id: Label | None = Field(
        None, description="The session that it comes from. It takes that session's user and agent."
    )


class MemoryIdArguments(Input):
    memory_id: Id = Field(description="The memory's id, from search_memory or list_memories.")


class UpdateArguments(_DetailArguments, MemoryIdArguments):
    content: Content | None = Field(None, description="The whole new text.")
    type: TypeChoice | None = Field(None, description="The memory's new type.")
    shared: bool | None = Field(None, description="Whether every user sees it. Only if it has no user.")


class FilterArguments(Input):
    type: TypeChoice | None = Field(None, description="Only memories of this type.")
    category: Label | None = Field(None, description="Only memories of this category.")
    tag: Label | None = Field(None, description="Only memories with this tag.")
    since: Time | None = Field(None, description="Only memories made at or after this ISO 8601 time.")
    until: EndTime | None = Field(None, description="Only memories made up to this ISO 8601 time or date.")


class _LookupArguments(FilterArguments, _OwnerArguments):
    all_users: bool = Field(False, description="Look at every user's memories, in place of a user_id.")


class SearchArguments(_LookupArguments):
    query: QueryText = Field(description="A question or a few words, in plain language.")
    limit: ResultCount | None = Field(None, description="The most results. By default, the base's setting.")
    threshold: Proportion | None = Field(None, description="The least score. By default, the base's setting.")
    layers: Layers | None = Field(
        None,
        description="Where to look: persistent (long-term memory, the default), and with a session_id also "
        "contextual (its messages) and ephemeral (its working memory).",
    )
    session_id: Label | None = Field(None, description="The session to look in. It goes with layers.")


class ListArguments(_LookupArguments):
    limit: ResultCount = Field(20, description="The most memories on a page.")
    cursor: Annotated[str, Field(pattern=r"^p[0-9]{1,18}$")] | None = Field(
        None, description="The next_cursor of the page before."
    )


class ContextArguments(_OwnerArguments):
    query: QueryText | None = Field(None, description="The user's request, or the topic at hand.")
    session_id: Label | None = Field(
        None, description="A session kept in Memorybase, to get its messages and working memory too."
    )
    max_tokens: Annotated[int, Field(ge=1)] | None = Field(
        None, description="Drop the least useful lines to fit this many tokens."
    )


class MemoryResult(TypedDict, total=False):
    """A memory. In a search of a session's layers, also a message or a line of working memory."""

    id: str
    content: str | list[dict[str, Any]]
    score: float
    layer: str
    role: str
    type: str
    category: str
    tags: list[str]
    importance: float
    metadata: dict[str, Any]
    user_id: str
    agent_id: str
    shared: bool
    session_id: str
    version: int
    created_at: str
    expires_at: str


class SaveResult(MemoryResult):
    created: bool
    warnings: NotRequired[list[str]]


class SearchResult(TypedDict):
    results: list[MemoryResult]
    retrieval_id: NotRequired[str]
    degraded: NotRequired[bool]
    hint: NotRequired[str]


class ListResult(TypedDict):
    count: int
    results: list[MemoryResult]
    next_cursor: NotRequired[str]
    hint: NotRequired[str]


class ForgetResult(TypedDict):
    id: str
    forgotten: bool


class ContextResult(TypedDict):
    context: str
    messages: NotRequired[list[dict[str, Any]]]
    memory_ids: list[str]
    tokens: int
    dropped: int


def compact_result(body: Mapping[str, Any]) -> MemoryResult:
    """`body` is what REST would answer."""
    wanted = {name: body.get(name) for name in MemoryResult.__annotations__} | {
        "shared": body.get("shared") or None
    }
    return cast(MemoryResult, {name: value for name, value in wanted.items() if value not in (None, [], {})})
