"""The six tools. Like REST's routes, each checks access through the caller, calls a verb and formats."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from memorybase.accounts import audit, request_context
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Layer
from memorybase.api.search import answer_search
from memorybase.core.errors import Invalid, Problem
from memorybase.core.inputs import I, Input, ScopedInput, parse
from memorybase.mcp import schemas
from memorybase.memories import edit
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import Draft, ListFilters, serialize_memory
from memorybase.search.search import LayeredSearch
from memorybase.sessions import lifecycle, transfer
from memorybase.sessions.prompt import (
    ContextRequest,
    LongTermContextRequest,
    build_context,
    build_long_term_context,
)

F = TypeVar("F", bound=Callable[..., Mapping[str, Any]])

_NO_USER_HINT = "Without a user_id, only memories with no user are listed. Pass one, or all_users: true."


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    permission: str
    # A key needs one of these. A tool with several checks for itself which of them a call touches.
    layers: tuple[str, ...]
    destructive: bool
    arguments: type[Input]
    answer: type
    run: Callable[[Caller, MemoryBase, Any], Mapping[str, Any]]


_TOOLS: dict[str, Tool] = {}


def _tool(
    title: str, permission: str, *, layers: tuple[str, ...] = (Layer.PERSISTENT,), destructive: bool = False
) -> Callable[[F], F]:
    """The function's name, docstring and types are the tool's."""

    def register(run: F) -> F:
        name, kinds, about = run.__name__, inspect.get_annotations(run), " ".join((run.__doc__ or "").split())
        _TOOLS[name] = Tool(
            name, title, about, permission, layers, destructive, kinds["given"], kinds["return"], run
        )
        return run

    return register


def available_tools(caller: Caller) -> list[Tool]:
    return [
        t
        for t in _TOOLS.values()
        if caller.has_permission(t.permission) and caller.layers.intersection(t.layers)
    ]


def hidden_arguments(caller: Caller) -> set[str]:
    """The arguments that the key has settled already."""
    return {*caller.scope, *(["all_users", "shared"] if caller.user_id else [])}


def call_tool(caller: Caller, name: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Every call of every tool passes through here, with its caller, its base and its outcome."""
    tool = _TOOLS.get(name)
    if tool is None:
        raise Problem(f"There is no such tool. The tools are {', '.join(_TOOLS)}.", code="unknown_tool")
    request_context.get_request_context().route = name
    base = caller.bound_base()
    caller.require(tool.permission)
    if not caller.layers.intersection(tool.layers):
        caller.require_layers(*tool.layers)
    given = parse(tool.arguments, schemas.coerce_arguments(tool.arguments, arguments))
    with audit.log_encrypted_reads():
        answer: Mapping[str, Any] = caller.redact(tool.run(caller, base, given))
    return answer


def _as(kind: type[I], given: Input, **more: object) -> I:
    """The arguments that `kind` has too."""
    return parse(
        kind, {name: v for name, v in given.explicit_fields().items() if name in kind.model_fields} | more
    )


@_tool("Save a memory", "write")
def save_memory(caller: Caller, base: MemoryBase, given: schemas.SaveArguments) -> schemas.SaveResult:
    """Save something to long-term memory, to recall in later conversations: a lasting fact, preference or
    decision, or whatever the user asks you to remember. It is stored exactly as written, so save one
    self-contained statement a call. The same text is never stored twice. To correct a memory, use
    update_memory."""
    stored = transfer.save_from_agent(caller, base, _as(Draft, given), source="mcp")
    saved = cast(
        schemas.SaveResult,
        {**schemas.compact_result(serialize_memory(stored.memory)), "created": stored.created},
    )
    if stored.warnings:
        saved["warnings"] = list(stored.warnings)
    return saved


@_tool("Search memory", "read", layers=tuple(Layer.values))
def search_memory(caller: Caller, base: MemoryBase, given: schemas.SearchArguments) -> schemas.SearchResult:
    """Search long-term memory by meaning and by keywords. Use it before answering anything that may depend on
    earlier conversations, or on the user's facts and preferences. The best match comes first, and each has a
    score from 0 to 1. No results means that nothing relevant is stored."""
    filters = _as(schemas.FilterArguments, given).explicit_fields()
    request = _as(LayeredSearch, given, filters=filters or None)
    body = answer_search(caller, base, request)
    found = {name: value for name, value in body.items() if value}
    return cast(
        schemas.SearchResult, found | {"results": [schemas.compact_result(hit) for hit in body["results"]]}
    )


@_tool("List memories", "read")
def list_memories(caller: Caller, base: MemoryBase, given: schemas.ListArguments) -> schemas.ListResult:
    """List the memories, newest first, a page at a time. Use it to show or tidy what is remembered. To answer
    a question, use search_memory."""
    filters = _as(ListFilters, _as(schemas.FilterArguments, given))
    memories = caller.memories_in_scope(base, _as(ScopedInput, given), all_users=given.all_users)
    memories = memories.filter(filters.condition(base.id))
    rest = memories.filter(row__lt=int(given.cursor[1:])) if given.cursor else memories
    rows = list(rest.order_by("-row")[: given.limit + 1])
    listed: schemas.ListResult = {
        "count": memories.count(),
        "results": [schemas.compact_result(serialize_memory(memory)) for memory in rows[: given.limit]],
    }
    if len(rows) > given.limit:
        listed["next_cursor"] = f"p{rows[-2].row}"
    if not (listed["count"] or given.user_id or caller.user_id or given.all_users):
        listed["hint"] = _NO_USER_HINT
    return listed


@_tool("Update a memory", "write", destructive=True)
def update_memory(caller: Caller, base: MemoryBase, given: schemas.UpdateArguments) -> schemas.MemoryResult:
    """Correct a memory that is wrong or out of date. Each argument that you give replaces the old value, and
    the rest stay. The earlier version remains in the memory's history, but is no longer recalled."""
    change = _as(edit.Edit, given)
    if not change.explicit_fields():
        raise Invalid.field("content", "Give the new content, or another field to change.")
    memory = caller.writable_memory(base, given.memory_id)
    if (memory.key or "").startswith("langgraph:") and change.explicit_fields().keys() & {"metadata", "tags"}:
        raise Invalid.field(
            "metadata", "A LangGraph store keeps this item by its metadata and tags. Leave them."
        )
    return schemas.compact_result(serialize_memory(edit.edit_memory(base, memory, change)))


@_tool("Forget a memory", "write", destructive=True)
def forget_memory(caller: Caller, base: MemoryBase, given: schemas.MemoryIdArguments) -> schemas.ForgetResult:
    """Delete one memory for good, with its history. This cannot be undone. Use it when the user asks you to
    forget something. If the memory has only changed, use update_memory."""
    edit.delete_memory(base, caller.writable_memory(base, given.memory_id))
    return {"id": str(given.memory_id), "forgotten": True}


@_tool("Get context", "read", layers=(Layer.PERSISTENT, Layer.CONTEXTUAL))
def get_context(caller: Caller, base: MemoryBase, given: schemas.ContextArguments) -> schemas.ContextResult:
    """Get what you should know before you answer, as one block of text: the user's preferences, and the
    memories that bear on the query, or the most important ones if there is no query. Call it when a
    conversation or a new topic starts. An empty context means that nothing is remembered yet."""
    if given.session_id:
        return _of_session(caller, base, given.session_id, given)
    caller.require_layers(Layer.PERSISTENT)
    made = build_long_term_context(caller, base, _as(LongTermContextRequest, given))
    ids = [str(memory.id) for memory in made.memories]
    return {"context": made.text, "memory_ids": ids, "tokens": made.tokens, "dropped": made.dropped}


def _of_session(
    caller: Caller, base: MemoryBase, session_id: str, given: schemas.ContextArguments
) -> schemas.ContextResult:
    caller.require_layers(Layer.CONTEXTUAL)
    session = lifecycle.get_session_or_404(caller, base, session_id)
    lifecycle.require_same_scope(session, caller.apply_key_scope(_as(ScopedInput, given)))
    made = build_context(caller, base, session, _as(ContextRequest, given))
    system, *conversation = made.messages
    memories = dict.fromkeys([*made.preferences, *(hit.memory for hit in made.memories)])
    return {
        "context": system["content"],
        "messages": conversation,
        "memory_ids": [str(memory.id) for memory in memories],
        "tokens": made.tokens,
        "dropped": made.dropped,
    }
