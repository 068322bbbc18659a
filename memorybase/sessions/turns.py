"""An agent's turn: it begins a task, uses tools, and finishes.

Each step appends to the transcript and updates working memory in one transaction. From what they record, the
agent can later get a prompt to reflect with, or a suggestion for a tool's parameters.
"""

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
from memorybase.sessions import working_memory
from memorybase.sessions.agents import explicit_policy, get_agent_profile
from memorybase.sessions.models import Interaction, Lifetime, Session, SessionMessage, ToolHabit
from memorybase.sessions.pieces import format_entry, format_section, truncate
from memorybase.sessions.providers import CallId, build_tool_call, new_call_id
from memorybase.sessions.secrets import find_session_secrets
from memorybase.sessions.transcript import append_and_lock
from memorybase.sessions.working_memory import ItemRequest, as_text, get_working_state
from strategies.models import Policy

_MAX_ACTIONS = 100
_MAX_INTERACTIONS = 20
_REFLECTED_ACTIONS = 10
# In a session with more actions than this, even a task of one step is recorded as an interaction.
_FEW_ACTIONS = 3
# These transfer policies let us keep what the agent did not ask to save. None stands for the default.
_KEEPING_POLICIES = (Policy.CARRY_ALL, Policy.FACTS_ONLY, None)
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


def begin_task(caller: Caller, base: MemoryBase, session_id: str, request: Begin) -> Session:
    """Records the user's input, and makes it the current task in place of the last one."""
    secrets = find_session_secrets(base, session_id, request.input)
    request = screen_request(base.sensitive_data, request, "input", secrets=secrets)
    message = _new_message("user", request.input)
    with append_and_lock(caller, base, session_id, request, [message], secrets) as session:
        working_memory.clear_working_memory(session, Lifetime.TASK)
        session.working["current_task"] = request.input
    return session


def record_tool_use(caller: Caller, base: MemoryBase, session_id: str, use: ToolUse) -> Session:
    """Records a tool's use as messages, an action, a partial result and, if it worked, a habit."""
    secrets = find_session_secrets(base, session_id, [use.params, use.result])
    use = screen_request(base.sensitive_data, use, "params", "result", secrets=secrets)
    params = use.params or {}
    call_id = use.tool_call_id or new_call_id()
    content = "" if use.result is None else as_text(use.result)
    result = _new_message("tool", content, name=use.tool, tool_call_id=call_id, ok=use.ok)
    call = _new_message("assistant", tool_calls=[build_tool_call(call_id, use.tool, params)])
    messages = [result] if use.tool_call_id else [call, result]

    with append_and_lock(caller, base, session_id, use, messages, secrets) as session:
        session.actions.create(tool=use.tool, params=params, result=use.result, ok=use.ok)
        _keep_newest(session.actions.all(), _MAX_ACTIONS)
        working_memory.record_tool_result(session, use.tool, use.result)
        session.steps += 1
        if use.ok:
            where = {"session": _confining_session(session), "tool": use.tool, **session.owner_fields}
            ToolHabit.objects.filter(**where).delete()
            ToolHabit.objects.create(params=params, made_in=session.id, **where)
    return session


def finish_task(caller: Caller, base: MemoryBase, session_id: str, request: Finish) -> Session:
    """Records the agent's answer. The task and its plan stay until the next begins, to reflect on."""
    secrets = find_session_secrets(base, session_id, request.result)
    request = screen_request(base.sensitive_data, request, "result", secrets=secrets)
    answer = _new_message("assistant", as_text(request.result))
    with append_and_lock(caller, base, session_id, request, [answer], secrets) as session:
        working_memory.put_item(base, session, "last_result", ItemRequest(value=request.result))
        _record_interaction(session, request.result)
        working_memory.delete_items(session, Lifetime.TASK)
        session.steps = 0
    return session


def _record_interaction(session: Session, result: object) -> None:
    """Keeps a summary of the finished task, if it took some work and the transfer policy allows it."""
    working = get_working_state(session)
    took_work = max(session.steps, len(working["plan_steps"])) > 1 or session.actions.count() > _FEW_ACTIONS
    if not took_work or explicit_policy(session) not in _KEEPING_POLICIES:
        return
    task = _one_line(working["current_task"] or "A task", 120)
    summary = f"{timezone.now():%Y-%m-%d}: {task} → {_one_line(result, 160)}"
    where = {"session": _confining_session(session), **session.owner_fields}
    Interaction.objects.create(summary=summary, made_in=session.id, **where)
    _keep_newest(Interaction.objects.filter(**where), _MAX_INTERACTIONS)


def _confining_session(session: Session) -> Session | None:
    """Returns the `session` column for a row learned in this session: None if the row may outlive it."""
    policy = explicit_policy(session)
    # A session with no user may be anyone's, so it passes nothing on unless a policy was named.
    return None if policy in _KEEPING_POLICIES and (session.user_id or policy) else session


def reflection_prompt(session: Session) -> str:
    """Returns the agent's reflection prompt, followed by the current task and the latest actions."""
    actions = list(session.actions.order_by("-id")[:_REFLECTED_ACTIONS])[::-1]
    task = get_working_state(session)["current_task"]
    profile = get_agent_profile(session.base_id, session.agent_id)
    mark_shown(session, profile, *actions)
    entries = []
    for action in actions:
        outcome = "gave" if action.ok else "failed with"
        params, result = _one_line(action.params, 500), _one_line(action.result, 1000)
        entries.append(format_entry(f"{action.tool} {params} {outcome} {result}"))
    task_section = format_section("task", [format_entry(task)] if task else [])
    return f"{profile.reflection_prompt}{task_section}{format_section('actions', entries)}"


def suggest_params(session: Session, tool: str) -> dict[str, Any] | None:
    """Suggests a tool's parameters: the current task for a search tool, or else those that last worked."""
    if (task := get_working_state(session)["current_task"]) and _SEARCH_TOOL.search(tool):
        mark_shown(session)
        return {"query": task}
    habit = working_memory.visible_rows(ToolHabit, session).filter(tool=tool).order_by("id").last()
    if habit is None:
        return None
    mark_shown(habit)
    return dict(habit.params)


def _new_message(role: str, content: str = "", **fields: Any) -> SessionMessage:
    return SessionMessage(role=role, content=content, created_at=timezone.now(), **fields)


def _keep_newest(rows: QuerySet[Any], count: int) -> None:
    for oldest_kept in rows.order_by("-id").values_list("id", flat=True)[count - 1 : count]:
        rows.filter(id__lt=oldest_kept).delete()


def _one_line(value: object, length: int) -> str:
    return truncate(" ".join(as_text(value).split()), length)
