"""The JSON forms of sessions and what they hold.

Each `serialize_` function marks its row as shown, so that the audit log records a read of encrypted text.
"""

from typing import Any, cast

from typing_extensions import TypedDict

from memorybase.memories.schemas import IdText, TimeText, format_time
from memorybase.privacy.disclosure import mark_shown
from memorybase.sessions import models
from memorybase.sessions.models import Action, AgentProfile, Interaction, Item, Session, SessionMessage
from memorybase.sessions.providers import Reasoning
from strategies.models import Policy


class AgentBody(TypedDict):
    agent_id: str
    system_prompt: str
    reflection_prompt: str
    transfer_policy: str
    policy_is_default: bool
    ltm_max_results: int
    stm_window: int
    idle_timeout: int | None


class SessionBody(TypedDict):
    id: str
    user_id: str | None
    agent_id: str | None
    state: str
    transfer_policy: str | None
    transfer_job: IdText | None
    system_prompt: str
    message_count: int
    turn_count: int
    size: int
    created_at: TimeText
    last_activity_at: TimeText


class MessageBody(Reasoning):
    number: int
    role: str
    content: str | list[dict[str, Any]]
    name: str | None
    tool_calls: list[dict[str, Any]] | None
    tool_call_id: str | None
    priority: float
    sensitivity: str | None
    context: dict[str, Any]
    expires_at: TimeText | None
    created_at: TimeText


class WorkingBody(TypedDict):
    current_task: str | None
    plan_steps: list[dict[str, str]]
    partial_results: dict[str, Any]
    variables: dict[str, Any]
    scratchpad: str
    reasoning: list[str]


class ItemBody(TypedDict):
    key: str
    value: Any
    scope: str
    sensitivity: str | None
    expires_at: TimeText | None


class ActionBody(TypedDict):
    tool: str
    params: dict[str, Any]
    result: Any
    ok: bool
    created_at: TimeText


class InteractionBody(TypedDict):
    summary: str
    created_at: TimeText


def serialize_agent(profile: AgentProfile) -> AgentBody:
    mark_shown(profile)
    return {
        "agent_id": profile.agent_id,
        "system_prompt": profile.system_prompt,
        "reflection_prompt": profile.reflection_prompt,
        "transfer_policy": profile.transfer_policy or Policy.FACTS_ONLY,
        "policy_is_default": profile.transfer_policy is None,
        "ltm_max_results": profile.ltm_max_results,
        "stm_window": profile.stm_window,
        "idle_timeout": profile.idle_timeout,
    }


def serialize_session(session: Session) -> SessionBody:
    # A session is usually encrypted for its working memory, which this answer leaves out. Only a system
    # prompt of its own counts as a read of its text.
    if session.system_prompt != models.DEFAULT_SYSTEM_PROMPT:
        mark_shown(session)
    return {
        "id": session.id,
        "user_id": session.user_id,
        "agent_id": session.agent_id,
        "state": session.state,
        "transfer_policy": session.transfer_policy,
        "transfer_job": str(session.transfer_job_id) if session.transfer_job_id else None,
        "system_prompt": session.system_prompt,
        "message_count": session.message_count,
        "turn_count": session.turn_count,
        "size": session.size,
        "created_at": format_time(session.created_at),
        "last_activity_at": format_time(session.last_activity_at),
    }


def serialize_message(message: SessionMessage) -> MessageBody:
    mark_shown(message)
    return {
        **cast(Reasoning, message.reasoning or {}),
        "number": message.number,
        "role": message.role,
        "content": message.parts or message.content,
        "name": message.name,
        "tool_calls": message.tool_calls or None,
        "tool_call_id": message.tool_call_id,
        "priority": message.priority,
        "sensitivity": message.sensitivity,
        "context": message.context,
        "expires_at": format_time(message.expires_at),
        "created_at": format_time(message.created_at),
    }


def serialize_item(item: Item) -> ItemBody:
    mark_shown(item)
    return {
        "key": item.key,
        "value": item.value,
        "scope": item.scope,
        "sensitivity": item.sensitivity,
        "expires_at": format_time(item.expires_at),
    }


def serialize_action(action: Action) -> ActionBody:
    mark_shown(action)
    return {
        "tool": action.tool,
        "params": action.params,
        "result": action.result,
        "ok": action.ok,
        "created_at": format_time(action.created_at),
    }


def serialize_interaction(interaction: Interaction) -> InteractionBody:
    mark_shown(interaction)
    return {"summary": interaction.summary, "created_at": format_time(interaction.created_at)}
