"""Reads the dumped state of an agent. Its knowledge becomes memories, and the rest becomes one session.

Whatever does not fit a session's messages, actions or working memory goes into its storage, so nothing is
lost.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.portability.readers.base import BadRow, ReadContext, Row, short_hash, too_large_error
from memorybase.portability.readers.fields import (
    Item,
    add_unique,
    as_pairs,
    as_text,
    field_names_in,
    has_text,
    is_absent,
    is_valid,
    memory_row,
    merge_items,
    without,
)
from memorybase.portability.readers.json_stream import BrokenValue, JsonDocument
from memorybase.portability.readers.key_values import named_facts
from memorybase.portability.readers.names import OWNER_ID_NAMES, field_of, normalize_name, warn_of_owner_names
from memorybase.sessions.lifecycle import SessionRequest
from memorybase.sessions.transcript import NewMessage
from memorybase.sessions.turns import ToolUse
from memorybase.sessions.working_memory import Working

# What a session holds, besides its id and scope.
SESSION_CONTENTS = frozenset(("messages", "working", "storage", "actions"))
_ROLES = {"user": "user", "human": "user", "agent": "assistant", "assistant": "assistant", "ai": "assistant"}
_ROLES |= {"system": "system", "bot": "assistant"}
_SPEAKER = re.compile(rf"({'|'.join(_ROLES)}): ?", re.IGNORECASE)
_STATUS = {"completed": "done", "complete": "done", "inprogress": "in_progress", "running": "in_progress"}
_STATUS |= {"error": "failed", "todo": "pending"}
_STATUS |= {name: name for name in ("pending", "done", "failed", "skipped")}
_WORKING_FIELDS = {normalize_name(name): name for name in Working.model_fields} | {"plan": "plan_steps"}
_TIME_NAMES = ("timestamp", "createdat", "at", "time", "date")


# The session


def _pop(item: Item, *names: str, kind: Any = object) -> Any:
    """Removes and returns the first of the named members whose value is of this kind."""
    found = {normalize_name(name): name for name, value in item.items() if isinstance(value, kind)}
    return next((item.pop(found[name]) for name in names if name in found), None)


def _pop_time(item: Item, position: str, context: ReadContext) -> str | None:
    for name in [name for name in item if normalize_name(name) in _TIME_NAMES and item[name]]:
        with suppress(BadRow):
            time = context.read_time(name, item[name], position)
            del item[name]
            return time
    return None


def _read_message(entry: Any, position: str, context: ReadContext) -> tuple[Item | None, Any]:
    """Returns the entry as a message, or None if it is none, and what is left over of it."""
    rest = dict(entry) if isinstance(entry, dict) else {"content": entry}
    time, content = _pop_time(rest, position, context), _pop(rest, "content", "text", "message")
    role = _pop(rest, "role", "speaker", "sender", kind=str)
    if not role and isinstance(content, str) and (speaker := _SPEAKER.match(content)):
        role, content = speaker[1], content[speaker.end() :]
    # "User: Hello" is the user's word. "User asked for news" is the agent's own note.
    role = _ROLES.get(role.lower(), role.lower()) if role else "assistant"
    message = {"role": role, "content": content, **({"created_at": time} if time else {})}
    message |= {name: rest.pop(name) for name in list(rest) if name in NewMessage.model_fields}
    has_content = not is_absent(content) or "tool_calls" in message
    return (message, rest) if has_content and is_valid(NewMessage, message) else (None, entry)


def _read_action(entry: Any, position: str, context: ReadContext) -> tuple[Item | None, Any]:
    """Returns the entry as a tool's use, or None if it is none, and what is left over of it."""
    rest = dict(entry) if isinstance(entry, dict) else {"action": entry}
    if inner := _pop(rest, "action", kind=dict):
        rest = merge_items(inner, rest)
    time, ok = _pop_time(rest, position, context), _pop(rest, "ok", "success", kind=bool)
    action = {
        "tool": _pop(rest, "tool", "toolid", "toolname", "action", "name", "type", kind=str),
        "params": _pop(rest, "params", "parameters", "args", "arguments", "input", kind=dict) or {},
        "result": entry["result"] if isinstance(entry, dict) and "result" in entry else _pop(rest, "output"),
        "ok": not rest.get("error") if ok is None else ok,
    }
    rest.pop("result", None)
    return ({**action, "at": time}, rest) if is_valid(ToolUse, action) else (None, entry)


def _read_plan_step(step: Any, number: int) -> tuple[Any, bool]:
    """Returns a step as working memory holds it, and whether that is all the step said."""
    if not isinstance(step, dict):
        return step, True
    rest = {name: value for name, value in step.items() if (name, value) != ("step", number)}
    status = _STATUS.get(normalize_name(str(rest.get("status", "pending"))))
    if status:
        rest.pop("status", None)
    description = _pop(rest, "description", "action", "task", "text", "step", kind=str) or as_pairs(rest)
    return {"description": description, "status": status or "pending"}, not rest


def _read_working_memory(given: Item, storage: Item) -> Item:
    """Returns the working memory. Other names become variables, or else go into `storage`."""
    working: Item = {}
    unknown: Item = {}
    for name, value in given.items():
        field, fitted = _WORKING_FIELDS.get(normalize_name(name)), value
        if field == "plan_steps" and isinstance(value, list):
            steps = [_read_plan_step(step, number) for number, step in enumerate(value, start=1)]
            fitted = [step for step, _ in steps]
            if not all(is_whole for _, is_whole in steps):
                add_unique(storage, f"working.{name}", value)
        if is_absent(value):
            continue
        if field and field not in working and is_valid(Working, {field: fitted}):
            working[field] = fitted
        else:
            unknown[name] = value
    variables = dict(working.get("variables", {}))
    for name, value in unknown.items():
        add_unique(variables, name, value)
    if unknown and is_valid(Working, {"variables": variables}):
        working["variables"] = variables
    else:
        for name, value in unknown.items():
            add_unique(storage, f"working.{name}", value)
    return working


def _build_session(dump: Item, context: ReadContext) -> Item:
    """Returns the session of a dump. Without an id of its own it is named by a hash of its contents."""
    rest = dict(dump)
    if isinstance(conversation := rest.get("context"), dict):
        del rest["context"]
        inner = dict(conversation)
        listed = _pop(inner, "messages", "conversation", "conversationhistory", "history", kind=list)
        rest = merge_items({**rest, "context": listed}, inner)
    scope = {field: _pop(rest, normalize_name(field), kind=str | int) for field in ("user_id", "agent_id")}
    session: Item = {field: None if is_absent(value) else as_text(value) for field, value in scope.items()}
    storage = dict(_pop(rest, "storage", kind=dict) or {})
    for part, name, read in (("messages", "context", _read_message), ("actions", "history", _read_action)):
        session[part] = []
        for number, entry in enumerate(_pop(rest, name, kind=list) or [], start=1):
            fitted, left = read(entry, f"{name}.{number}", context)
            session[part] += [fitted] if fitted else []
            if not is_absent(left):
                add_unique(storage, f"{name}.{number}", left)
    session["working"] = _read_working_memory(_pop(rest, "working", kind=dict) or {}, storage)
    named = next((value for name, value in rest.items() if normalize_name(name) == "sessionid"), None)
    is_usable = isinstance(named, str) and is_valid(SessionRequest, {"id": named})
    for name, value in rest.items():
        if not is_absent(value) and not (is_usable and value is named):
            add_unique(storage, name, value)
    session["storage"] = storage
    return {"id": named if is_usable else f"import-{short_hash(session)}", **session}


# The knowledge, and the dump as a whole


_STATE_PARTS = ("context", "knowledge", "working", "history", "storage")
_KNOWLEDGE_TYPES = {"userpreferences": "user-preference", "pastinteractions": "summary"}


def _knowledge_groups(state: Item) -> list[str]:
    """Returns the names in the state's knowledge that stand for a type of memory."""
    knowledge = state.get("knowledge")
    names = knowledge if isinstance(knowledge, dict) else ()
    return [name for name in names if normalize_name(name) in _KNOWLEDGE_TYPES]


def find_state_root(document: JsonDocument) -> tuple[str, ...] | None:
    """Returns the path of the agent's state in a document, or None if it has none."""
    for path, state in [((), document.top), *(((name,), part) for name, part in document.top.items())]:
        if not isinstance(state, dict):
            continue
        has_most_parts = sum(part in state for part in _STATE_PARTS) >= 4 and "working" in state
        if has_most_parts or _knowledge_groups(state):
            return path
    return None


def _speakers(item: Item) -> list[str]:
    """Returns the names such as "user" and "agent", which in an interaction hold what the two said."""
    owners = [name for name in item if field_of(name) in OWNER_ID_NAMES.values()]
    return [name for name in owners if normalize_name(name) not in OWNER_ID_NAMES]


def _with_text(item: Item) -> Item:
    """Gives an entry of knowledge a text, made of its fields, if it has none."""
    if has_text(item):
        text_name = normalize_name(field_names_in(item)["content"][0])
        if text_name != "message" or not _speakers(item):
            return item
    kept = [name for name in item if name in ("date", "timestamp") or normalize_name(name) in OWNER_ID_NAMES]
    return {"text": as_pairs(without(item, *kept)), **{name: item[name] for name in kept}}


def _knowledge_rows(
    document: JsonDocument, root: tuple[str, ...], scope: Item, context: ReadContext
) -> Iterator[Row]:
    state = document.top[root[0]] if root else document.top
    groups, is_grouped = _knowledge_groups(state), isinstance(state.get("knowledge"), dict)
    for query in [*((group, ...) for group in groups), (...,) if is_grouped else ()]:
        for path, value in document.find((*root, "knowledge", *query)):
            if len(query) == 1 and path[-1] in groups:
                continue
            steps = [name + 1 if isinstance(name, int) else name for name in path[len(root) :]]
            position = ".".join(str(step)[:60] for step in steps)
            if isinstance(value, BrokenValue):
                yield Row(position, None, error=value.cause)
                continue
            kind = _KNOWLEDGE_TYPES[normalize_name(str(query[0]))] if len(query) == 2 else "knowledge-base"
            if isinstance(path[-1], int) and isinstance(value, dict):
                value = _with_text(value)
            for item in named_facts(path[-1] if query and isinstance(path[-1], str) else "", value):
                own = {OWNER_ID_NAMES.get(normalize_name(name)) for name in item if not is_absent(item[name])}
                known = {"type": kind, **without(scope, *filter(None, own))}
                # What the speakers said goes into the metadata, so that it is not taken for their ids.
                said = {name: item[name] for name in _speakers(item)}
                memory = merge_items(without(item, *said), {"metadata": said})
                yield memory_row(merge_items(known, memory), position, context)


def _state_without_knowledge(document: JsonDocument, root: tuple[str, ...]) -> Item:
    """Reads the rest of the state whole, since a session is one row. Long parts are read in pieces."""
    state = {path[-1]: value for path, value in document.find((*root, ...)) if path[-1] != "knowledge"}
    size = 0
    for name in [name for name, value in state.items() if isinstance(value, BrokenValue)]:
        pieces = {}
        for path, value in document.find((*root, name, ...)):
            size += len(as_text(value)) if not isinstance(value, BrokenValue) else limits.BODY_BYTES + 1
            if size > limits.BODY_BYTES:
                limit = limits.BODY_BYTES // limits.MIB
                detail = Message(
                    "The dump's {name} is over the limit of {limit} MiB.", name=name[:60], limit=limit
                )
                raise too_large_error(detail)
            pieces[path[-1]] = value
        state[name] = list(pieces.values()) if 0 in pieces else pieces
    return merge_items(state, without(document.top, *root)) if root else state


def read_agent_state(document: JsonDocument, context: ReadContext) -> Iterator[Row]:
    root = find_state_root(document) or ()
    session = _build_session(_state_without_knowledge(document, root), context)
    scope = {name: session[name] for name in ("user_id", "agent_id") if session[name]}
    if "user_id" not in scope:
        warn_of_owner_names(context, session["storage"])
    yield from _knowledge_rows(document, root, scope, context)
    if any(session[part] for part in SESSION_CONTENTS):
        yield Row(Message("the session"), session, kind="session", fields=session)
