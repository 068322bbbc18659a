"""The arguments and results of the MCP tools, and their JSON schemas.

A model reads every word. The descriptions here, and a docstring on any of these classes, go into the schemas
that clients list. Results leave out what is empty.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, NotRequired, cast

from pydantic import Field, TypeAdapter, model_validator
from typing_extensions import TypedDict

from memorybase.accounts.keys import Layers
from memorybase.api.parsers import LONGEST_LITERAL, parse_literal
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
    ZoneName,
)
from memorybase.memories.models import MemoryType, State
from memorybase.memories.schemas import StateChoice, TypeChoice
from memorybase.search.search import TIMEZONE_HELP, WHOLE_HELP, QueryText, times_in_zone

_NULL_WORDS = ("", "null", "none")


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
    pinned: bool | None = Field(None, description="Whether get_context always has it. For vital facts only.")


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
    as_of: EndTime | None = Field(None, description="Search what was true at this ISO 8601 time or date.")
    state: list[StateChoice] | None = Field(
        None, description="Only memories in these states. Usually left out: archived ones were forgotten."
    )
    layers: Layers | None = Field(
        None,
        description="Where to look: persistent (long-term memory, the default), and with a session_id also "
        "contextual (its messages) and ephemeral (its working memory).",
    )
    session_id: Label | None = Field(None, description="The session to look in. It goes with layers.")
    timezone: ZoneName | None = Field(None, description=TIMEZONE_HELP)
    whole: bool = Field(False, description=WHOLE_HELP)

    @model_validator(mode="before")
    @classmethod
    def _apply_timezone(cls, data: Any) -> Any:
        return times_in_zone(data)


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
    timezone: ZoneName | None = Field(None, description=TIMEZONE_HELP)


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
    pinned: bool
    state: Annotated[str, Field(description="Only if it no longer holds: superseded or archived.")]
    superseded_by: Annotated[str, Field(description="The id of the memory that replaced it.")]
    outdated_by: Annotated[str, Field(description="The id of a later memory. Prefer that one to this.")]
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
    """Cuts REST's form of a memory or a hit down to the fields of `MemoryResult` that are not empty."""
    fields = {name: body.get(name) for name in MemoryResult.__annotations__}
    for name, usual in {"shared": False, "pinned": False, "state": State.ACTIVE}.items():
        if fields[name] == usual:
            del fields[name]
    return cast(MemoryResult, {name: value for name, value in fields.items() if value not in (None, [], {})})


@cache
def json_schema(kind: type) -> dict[str, Any]:
    """Returns the simplified JSON schema of a class of arguments or results."""
    schema = TypeAdapter(kind).json_schema()
    return _simplify(schema, schema.get("$defs", {}))


def _simplify(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Rewrites a schema in the plain form that every model provider accepts.

    That form has no references, and no null among a field's types. We never send a null, and one that arrives
    counts as a field that was left out.
    """
    schema = {name: value for name, value in schema.items() if name not in ("title", "$defs")}
    if "default" in schema and schema["default"] is None:
        del schema["default"]
    if reference := schema.pop("$ref", None):
        return _simplify(definitions[reference.rpartition("/")[2]] | schema, definitions)
    choices = [choice for choice in schema.pop("anyOf", []) if choice != {"type": "null"}]
    if len(choices) == 1:
        return _simplify(choices[0] | schema, definitions)
    if choices:
        schema["anyOf"] = [_simplify(choice, definitions) for choice in choices]
    if "items" in schema:
        schema["items"] = _simplify(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {name: _simplify(of, definitions) for name, of in schema["properties"].items()}
    return schema


def coerce_arguments(kind: type[Input], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Converts a call's arguments to the types that the schema declares, and drops the nulls.

    Models often send a number, a boolean, a list or an object as a string, and fill what they have no use for
    with null.
    """
    types = {name: schema.get("type") for name, schema in json_schema(kind)["properties"].items()}
    coerced = {name: _coerce(value, types.get(name)) for name, value in arguments.items()}
    return {name: value for name, value in coerced.items() if value is not None}


def _coerce(value: object, json_type: str | None) -> object:
    """Converts a value to a JSON type. One that cannot be converted is left for its field to refuse."""
    if json_type == "string":
        return str(value) if type(value) is int else value
    if json_type and isinstance(value, str) and len(value) <= LONGEST_LITERAL:
        text = value.strip()
        if text.lower() in _NULL_WORDS:
            return None
        if json_type == "array" and not text.startswith("["):
            return [item.strip() for item in text.split(",") if item.strip()]
        with suppress(ValueError):
            value = parse_literal(text.lower() if json_type == "boolean" else text)
    if json_type == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    return value
