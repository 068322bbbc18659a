"""The six MCP tools.

Like a REST view, each checks access through the caller, calls the feature's function and formats the answer.
A tool's docstring is the description that models read.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from memorybase.accounts import audit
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


TOOLS: dict[str, Tool] = {}


def _tool(
    title: str, permission: str, *, layers: tuple[str, ...] = (Layer.PERSISTENT,), destructive: bool = False
) -> Callable[[F], F]:
    """Makes a function a tool, with the function's name, its docstring and the types in its signature."""

    def register(run: F) -> F:
        annotations = inspect.get_annotations(run)
        TOOLS[run.__name__] = Tool(
            name=run.__name__,
            title=title,
            description=" ".join((run.__doc__ or "").split()),
            permission=permission,
            layers=layers,
            destructive=destructive,
            arguments=annotations["arguments"],
            answer=annotations["return"],
            run=run,
        )
        return run

    return register


def call_tool(caller: Caller, name: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Checks the caller's access, parses the arguments, runs the tool and redacts its answer for the key."""
    tool = TOOLS.get(name)
    if tool is None:
        raise Problem(f"There is no such tool. The tools are {', '.join(TOOLS)}.", code="unknown_tool")
    audit.get_request_context().route = name
    base = caller.bound_base()
    caller.require(tool.permission)
    if not caller.layers.intersection(tool.layers):
        caller.require_layers(*tool.layers)
    parsed = parse(tool.arguments, schemas.coerce_arguments(tool.arguments, arguments))
    with audit.log_encrypted_reads():
        answer: Mapping[str, Any] = caller.redact(tool.run(caller, base, parsed))
    return answer


def _parse_as(kind: type[I], arguments: Input, **more: object) -> I:
    """Makes a request of another class from those of the given arguments that it has fields for."""
    shared = {name: value for name, value in arguments.explicit_fields().items() if name in kind.model_fields}
    return parse(kind, shared | more)


@_tool("Save a memory", "write")
def save_memory(caller: Caller, base: MemoryBase, arguments: schemas.SaveArguments) -> schemas.SaveResult:
    """Save something to long-term memory, to recall in later conversations: a lasting fact, preference or
    decision, or whatever the user asks you to remember. It is stored exactly as written, so save one
    self-contained statement a call. The same text is never stored twice. To correct a memory, use
    update_memory."""
    stored = transfer.save_from_agent(caller, base, _parse_as(Draft, arguments), source="mcp")
    memory = schemas.compact_result(serialize_memory(stored.memory))
    saved = cast(schemas.SaveResult, {**memory, "created": stored.created})
    if stored.warnings:
        saved["warnings"] = list(stored.warnings)
    return saved


@_tool("Search memory", "read", layers=tuple(Layer.values))
def search_memory(
    caller: Caller, base: MemoryBase, arguments: schemas.SearchArguments
) -> schemas.SearchResult:
    """Search long-term memory by meaning and by keywords. Use it before answering anything that may depend on
    earlier conversations, or on the user's facts and preferences. The best match comes first, and each has a
    score from 0 to 1. No results means that nothing relevant is stored. A result with superseded_by is no
    longer true, and one with outdated_by may not be: trust the later memory."""
    filters = _parse_as(schemas.FilterArguments, arguments).explicit_fields()
    if arguments.state:
        filters["state"] = arguments.state
    request = _parse_as(LayeredSearch, arguments, filters=filters or None)
    body = answer_search(caller, base, request)
    found = {name: value for name, value in body.items() if value}
    found["results"] = [schemas.compact_result(hit) for hit in body["results"]]
    return cast(schemas.SearchResult, found)


@_tool("List memories", "read")
def list_memories(caller: Caller, base: MemoryBase, arguments: schemas.ListArguments) -> schemas.ListResult:
    """List the memories, newest first, a page at a time. Use it to show or tidy what is remembered. To answer
    a question, use search_memory."""
    filters = _parse_as(ListFilters, _parse_as(schemas.FilterArguments, arguments))
    scope = _parse_as(ScopedInput, arguments)
    memories = caller.memories_in_scope(base, scope, all_users=arguments.all_users)
    memories = memories.filter(filters.condition(base.id))
    # A cursor is "p" and the row number of the last memory on the page before.
    rest = memories.filter(row__lt=int(arguments.cursor[1:])) if arguments.cursor else memories
    rows = list(rest.order_by("-row")[: arguments.limit + 1])
    listed: schemas.ListResult = {
        "count": memories.count(),
        "results": [schemas.compact_result(serialize_memory(memory)) for memory in rows[: arguments.limit]],
    }
    if len(rows) > arguments.limit:
        listed["next_cursor"] = f"p{rows[-2].row}"
    if not (listed["count"] or arguments.user_id or caller.user_id or arguments.all_users):
        listed["hint"] = _NO_USER_HINT
    return listed


@_tool("Update a memory", "write", destructive=True)
def update_memory(
    caller: Caller, base: MemoryBase, arguments: schemas.UpdateArguments
) -> schemas.MemoryResult:
    """Correct a memory that is wrong or out of date. Each argument that you give replaces the old value, and
    the rest stay. The earlier version remains in the memory's history, but is no longer recalled."""
    change = _parse_as(edit.Edit, arguments)
    if not change.explicit_fields():
        raise Invalid.field("content", "Give the new content, or another field to change.")
    memory = caller.writable_memory(base, arguments.memory_id)
    if (memory.key or "").startswith("langgraph:") and change.explicit_fields().keys() & {"metadata", "tags"}:
        detail = "A LangGraph store keeps this item by its metadata and tags. Leave them."
        raise Invalid.field("metadata", detail)
    return schemas.compact_result(serialize_memory(edit.edit_memory(base, memory, change)))


@_tool("Forget a memory", "write", destructive=True)
def forget_memory(
    caller: Caller, base: MemoryBase, arguments: schemas.MemoryIdArguments
) -> schemas.ForgetResult:
    """Delete one memory for good, with its history. This cannot be undone. Use it when the user asks you to
    forget something. If the memory has only changed, use update_memory."""
    edit.delete_memory(base, caller.writable_memory(base, arguments.memory_id))
    return {"id": str(arguments.memory_id), "forgotten": True}


@_tool("Get context", "read", layers=(Layer.PERSISTENT, Layer.CONTEXTUAL))
def get_context(
    caller: Caller, base: MemoryBase, arguments: schemas.ContextArguments
) -> schemas.ContextResult:
    """Get what you should know before you answer, as one block of text: the user's profile and
    preferences, and the memories that bear on the query, or the most important ones if there is no query.
    Call it when a conversation or a new topic starts. A card number, password or the like is left out unless
    the query asks for it. An empty context means that nothing is remembered yet."""
    if arguments.session_id:
        return _session_context(caller, base, arguments.session_id, arguments)
    caller.require_layers(Layer.PERSISTENT)
    context = build_long_term_context(caller, base, _parse_as(LongTermContextRequest, arguments))
    ids = [str(memory.id) for memory in context.memories]
    return {"context": context.text, "memory_ids": ids, "tokens": context.tokens, "dropped": context.dropped}


def _session_context(
    caller: Caller, base: MemoryBase, session_id: str, arguments: schemas.ContextArguments
) -> schemas.ContextResult:
    """The answer of `get_context` when it names a session."""
    caller.require_layers(Layer.CONTEXTUAL)
    session = lifecycle.get_session_or_404(caller, base, session_id)
    lifecycle.require_same_scope(session, caller.apply_key_scope(_parse_as(ScopedInput, arguments)))
    context = build_context(caller, base, session, _parse_as(ContextRequest, arguments))
    system, *conversation = context.messages
    memories = dict.fromkeys(
        [*context.profile, *context.preferences, *(hit.memory for hit in context.memories)]
    )
    return {
        "context": system["content"],
        "messages": conversation,
        "memory_ids": [str(memory.id) for memory in memories],
        "tokens": context.tokens,
        "dropped": context.dropped,
    }
