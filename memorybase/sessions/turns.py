"""An agent's turn: it begins a task, uses tools, and finishes. And what it can learn from earlier ones."""

import re
from typing import Annotated, Any

from django.db.models import QuerySet
from django.utils import timezone
from pydantic import AfterValidator, Field

from memorybase.accounts.caller import Caller
from memorybase.core import limits
from memorybase.core.inputs import JsonValue, Label, ScopedInput, validate_json_value, validate_not_blank
from memorybase.memories.models import MemoryBase
from memorybase.privacy.disclosure import mark_shown
from memorybase.privacy.policy import screen_request
from memorybase.sessions import prompt, visibility
from memorybase.sessions.agents import get_agent_profile
from memorybase.sessions.models import Action, Interaction, Lifetime, Session, SessionMessage, ToolHabit
from memorybase.sessions.prompt import format_entry, format_section
from memorybase.sessions.providers import CallId, build_tool_call, new_call_id
from memorybase.sessions.secrets import find_session_secrets
from memorybase.sessions.transcript import append_and_lock
from memorybase.sessions.working_memory import (
    ItemRequest,
    as_text,
    clear_working_memory,
    delete_items,
    get_working_state,
    put_item,
    record_tool_result,
)

ACTIONS_KEPT = 100
INTERACTIONS_KEPT = 20
_ACTIONS_REFLECTED_ON = 10
_FEW_ACTIONS = 3
# "search", "web_search" and "searchDocs", but not "research".
_SEARCH_TOOL = re.compile(r"(?<![A-Za-z])(?:search|SEARCH)|Search|websearch")


class Begin(ScopedInput):
    input: Annotated[str, Field(max_length=limits.MESSAGE), AfterValidator(validate_not_blank)]


class ToolUse(ScopedInput):
    tool: Label
    params: Annotated[dict[str, Any], AfterValidator(validate_json_value)] | None = None
    result: JsonValue = None
    ok: bool = True
    tool_call_id: CallId = Field(None, description="Without it, the assistant's call is written too.")


class Finish(ScopedInput):
    result: JsonValue


def _message(role: str, content: str = "", **fields: Any) -> SessionMessage:
    return SessionMessage(role=role, content=content, created_at=timezone.now(), **fields)


def _keep_newest(rows: QuerySet[Any], count: int) -> None:
    for oldest_kept in rows.order_by("-id").values_list("id", flat=True)[count - 1 : count]:
        rows.filter(id__lt=oldest_kept).delete()


def begin_task(caller: Caller, base: MemoryBase, session_id: str, request: Begin) -> Session:
    secrets = find_session_secrets(base, session_id, request.input)
    request = screen_request(base.sensitive_data, request, "input", secrets=secrets)
    with append_and_lock(
        caller, base, session_id, request, [_message("user", request.input)], secrets
    ) as session:
        clear_working_memory(session, Lifetime.TASK)
        session.working["current_task"] = request.input
    return session


def _tool_messages(use: ToolUse) -> list[SessionMessage]:
    call_id = use.tool_call_id or new_call_id()
    content = "" if use.result is None else as_text(use.result)
    result = _message("tool", content, name=use.tool, tool_call_id=call_id, ok=use.ok)
    call = _message("assistant", tool_calls=[build_tool_call(call_id, use.tool, use.params or {})])
    return [result] if use.tool_call_id else [call, result]


def record_tool_use(caller: Caller, base: MemoryBase, session_id: str, use: ToolUse) -> Session:
    secrets = find_session_secrets(base, session_id, [use.params, use.result])
    use = screen_request(base.sensitive_data, use, "params", "result", secrets=secrets)
    with append_and_lock(caller, base, session_id, use, _tool_messages(use), secrets) as session:
        session.actions.create(tool=use.tool, params=use.params or {}, result=use.result, ok=use.ok)
        _keep_newest(session.actions.all(), ACTIONS_KEPT)
        record_tool_result(session, use.tool, use.result)
        session.steps += 1
        if use.ok:
            where = {
                "session": visibility.confining_session(session),
                "tool": use.tool,
                **visibility.owner_fields(session),
            }
            ToolHabit.objects.filter(**where).delete()
            ToolHabit.objects.create(params=use.params or {}, made_in=session.id, **where)
    return session


def _one_line(value: object, most: int) -> str:
    return prompt.truncate(" ".join(as_text(value).split()), most)


def _record_interaction(session: Session, result: object) -> None:
    working = get_working_state(session)
    took_work = max(session.steps, len(working["plan_steps"])) > 1 or session.actions.count() > _FEW_ACTIONS
    if not (took_work and visibility.policy_keeps_data(session)):
        return
    task = _one_line(working["current_task"] or "A task", 120)
    summary = f"{timezone.now():%Y-%m-%d}: {task} → {_one_line(result, 160)}"
    where = {"session": visibility.confining_session(session), **visibility.owner_fields(session)}
    Interaction.objects.create(summary=summary, made_in=session.id, **where)
    _keep_newest(Interaction.objects.filter(**where), INTERACTIONS_KEPT)


def finish_task(caller: Caller, base: MemoryBase, session_id: str, request: Finish) -> Session:
    """The task and its plan stay until the next `begin`, so that the agent can reflect on them."""
    secrets = find_session_secrets(base, session_id, request.result)
    request = screen_request(base.sensitive_data, request, "result", secrets=secrets)
    answer = _message("assistant", as_text(request.result))
    with append_and_lock(caller, base, session_id, request, [answer], secrets) as session:
        put_item(base, session, "last_result", ItemRequest(value=request.result))
        _record_interaction(session, request.result)
        delete_items(session, Lifetime.TASK)
        session.steps = 0
    return session


def _describe(action: Action) -> str:
    outcome = "gave" if action.ok else "failed with"
    return f"{action.tool} {_one_line(action.params, 500)} {outcome} {_one_line(action.result, 1000)}"


def reflection_prompt(session: Session) -> str:
    actions = list(session.actions.order_by("-id")[:_ACTIONS_REFLECTED_ON])[::-1]
    task, profile = (
        get_working_state(session)["current_task"],
        get_agent_profile(session.base_id, session.agent_id),
    )
    mark_shown(session, profile, *actions)
    prompt: str = profile.reflection_prompt
    return (
        prompt
        + format_section("task", [format_entry(task)] if task else [])
        + format_section("actions", (format_entry(_describe(action)) for action in actions))
    )


def suggest_params(session: Session, tool: str) -> dict[str, Any] | None:
    if (task := get_working_state(session)["current_task"]) and _SEARCH_TOOL.search(tool):
        mark_shown(session)
        return {"query": task}
    habit = visibility.visible_rows(ToolHabit, session).filter(tool=tool).order_by("id").last()
    if habit is None:
        return None
    mark_shown(habit)
    return dict(habit.params)
