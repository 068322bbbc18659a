"""Fits a dump's short-term and working memory into a session. What does not fit goes into its storage."""

import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from memorybase.sessions.lifecycle import SessionRequest
from memorybase.sessions.transcript import NewMessage
from memorybase.sessions.turns import ToolUse
from memorybase.sessions.working import Working
from memorybase.transfer.readers.fields import Item, as_pairs, as_text, is_absent, merged, put
from memorybase.transfer.readers.ledger import digest
from memorybase.transfer.readers.names import bare
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import BadRow

# What a session holds, besides its id and scope.
CONTENTS = frozenset(("messages", "working", "storage", "actions"))
_UNNAMED = "import-"
_ROLES = {"user": "user", "human": "user", "agent": "assistant", "assistant": "assistant", "ai": "assistant"}
_ROLES |= {"system": "system", "bot": "assistant"}
_SPEAKER = re.compile(rf"({'|'.join(_ROLES)}): ?", re.IGNORECASE)
_STATUS = {"completed": "done", "complete": "done", "inprogress": "in_progress", "running": "in_progress"}
_STATUS |= {"error": "failed", "todo": "pending"} | {
    name: name for name in ("pending", "done", "failed", "skipped")
}
_WORKING = {bare(name): name for name in Working.model_fields} | {"plan": "plan_steps"}
_TIME = ("timestamp", "createdat", "at", "time", "date")


def _fits(model: type[BaseModel], value: Item) -> bool:
    try:
        model.model_validate(value)
    except ValidationError:
        return False
    return True


def _take(item: Item, *names: str, kind: Any = object) -> Any:
    """Removes and gives the first of the named members that is of the kind."""
    found = {bare(name): name for name, value in item.items() if isinstance(value, kind)}
    return next((item.pop(found[name]) for name in names if name in found), None)


def _take_time(item: Item, position: str, this: Pass) -> str | None:
    for name in [name for name in item if bare(name) in _TIME and item[name]]:
        with suppress(BadRow):
            time = this.time(name, item[name], position)
            del item[name]
            return time
    return None


def _message(entry: Any, position: str, this: Pass) -> tuple[Item | None, Any]:
    """This and `_action` give what fits, and what is left over."""
    rest = dict(entry) if isinstance(entry, dict) else {"content": entry}
    time, content = _take_time(rest, position, this), _take(rest, "content", "text", "message")
    role = _take(rest, "role", "speaker", "sender", kind=str)
    if not role and isinstance(content, str) and (speaker := _SPEAKER.match(content)):
        role, content = speaker[1], content[speaker.end() :]
    # "User: Hello" is the user's word. "User asked for news" is the agent's own note.
    role = _ROLES.get(role.lower(), role.lower()) if role else "assistant"
    message = {"role": role, "content": content, **({"created_at": time} if time else {})}
    message |= {name: rest.pop(name) for name in list(rest) if name in NewMessage.model_fields}
    is_said = not is_absent(content) or "tool_calls" in message
    return (message, rest) if is_said and _fits(NewMessage, message) else (None, entry)


def _action(entry: Any, position: str, this: Pass) -> tuple[Item | None, Any]:
    rest = dict(entry) if isinstance(entry, dict) else {"action": entry}
    if inner := _take(rest, "action", kind=dict):
        rest = merged(inner, rest)
    time, ok = _take_time(rest, position, this), _take(rest, "ok", "success", kind=bool)
    action = {
        "tool": _take(rest, "tool", "toolid", "toolname", "action", "name", "type", kind=str),
        "params": _take(rest, "params", "parameters", "args", "arguments", "input", kind=dict) or {},
        "result": entry["result"] if isinstance(entry, dict) and "result" in entry else _take(rest, "output"),
        "ok": not rest.get("error") if ok is None else ok,
    }
    rest.pop("result", None)
    return ({**action, "at": time}, rest) if _fits(ToolUse, action) else (None, entry)


def _step(step: Any, number: int) -> tuple[Any, bool]:
    """And whether that is all it said."""
    if not isinstance(step, dict):
        return step, True
    rest = {name: value for name, value in step.items() if (name, value) != ("step", number)}
    status = _STATUS.get(bare(str(rest.get("status", "pending"))))
    if status:
        rest.pop("status", None)
    description = _take(rest, "description", "action", "task", "text", "step", kind=str) or as_pairs(rest)
    return {"description": description, "status": status or "pending"}, not rest


def _working(given: Item, storage: Item) -> Item:
    working: Item = {}
    unknown: Item = {}
    for name, value in given.items():
        field, fitted = _WORKING.get(bare(name)), value
        if field == "plan_steps" and isinstance(value, list):
            steps = [_step(step, number) for number, step in enumerate(value, start=1)]
            fitted = [step for step, _ in steps]
            if not all(is_whole for _, is_whole in steps):
                put(storage, f"working.{name}", value)
        if is_absent(value):
            continue
        if field and field not in working and _fits(Working, {field: fitted}):
            working[field] = fitted
        else:
            unknown[name] = value
    variables = dict(working.get("variables", {}))
    for name, value in unknown.items():
        put(variables, name, value)
    if unknown and _fits(Working, {"variables": variables}):
        working["variables"] = variables
    elif unknown:
        for name, value in unknown.items():
            put(storage, f"working.{name}", value)
    return working


def session_of(dump: Item, this: Pass) -> Item:
    rest = dict(dump)
    if isinstance(context := rest.get("context"), dict):
        del rest["context"]
        inner = dict(context)
        listed = _take(inner, "messages", "conversation", "conversationhistory", "history", kind=list)
        rest = merged({**rest, "context": listed}, inner)
    scope = {field: _take(rest, bare(field), kind=str | int) for field in ("user_id", "agent_id")}
    session: Item = {field: None if is_absent(value) else as_text(value) for field, value in scope.items()}
    storage = dict(_take(rest, "storage", kind=dict) or {})
    for part, name, read in (("messages", "context", _message), ("actions", "history", _action)):
        session[part] = []
        for number, entry in enumerate(_take(rest, name, kind=list) or [], start=1):
            fitted, left = read(entry, f"{name}.{number}", this)
            session[part] += [fitted] if fitted else []
            if not is_absent(left):
                put(storage, f"{name}.{number}", left)
    session["working"] = _working(_take(rest, "working", kind=dict) or {}, storage)
    named = next((value for name, value in rest.items() if bare(name) == "sessionid"), None)
    is_usable = isinstance(named, str) and _fits(SessionRequest, {"id": named})
    for name, value in rest.items():
        if not is_absent(value) and not (is_usable and value is named):
            put(storage, name, value)
    session["storage"] = storage
    return {"id": named if is_usable else _UNNAMED + digest(session), **session}
