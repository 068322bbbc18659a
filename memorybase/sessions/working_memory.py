"""Working memory: a session's working state, and the rows that may outlive the session.

The working state is the task in hand, its plan and what has been found so far, in one JSON column of the
session. The rows are the items of the key-value store, past interactions and tool habits. Every session of
the same user with the same agent sees them, and no other. Some are confined to the session that made them.

The functions that write take a session from `lifecycle.lock_for_write` or `lock_for_clear`, which holds the
base's lock and saves the session afterwards.
"""

import json
from datetime import timedelta
from itertools import accumulate
from typing import Annotated, Any, Literal, TypeVar

from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import AfterValidator, BeforeValidator, Field

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.core import limits
from memorybase.core.inputs import (
    Content,
    Input,
    JsonValue,
    Label,
    TimeToLive,
    validate_json_value,
    validate_storable,
)
from memorybase.memories.models import MemoryBase, unexpired_q
from memorybase.privacy.policy import screen_value
from memorybase.sessions.models import CrossSessionRow, Interaction, Item, Lifetime, Session, ToolHabit
from memorybase.sessions.secrets import find_session_secrets, save_secret_digests

_TASK_FIELDS = ("current_task", "plan_steps", "partial_results")
# Tools' results are limited, since the whole state is read and written by every call on its session.
_MAX_RESULTS = 100
_MAX_RESULTS_SIZE = 4 * limits.MESSAGE

Row = TypeVar("Row", bound=CrossSessionRow)
LifetimeChoice = Annotated[Lifetime, Field(strict=False)]
Text = Annotated[str, Field(max_length=limits.MESSAGE), AfterValidator(validate_storable)]


class Step(Input):
    description: Content
    status: Literal["pending", "in_progress", "done", "failed", "skipped"] = "pending"


PlanStep = Annotated[
    Step,
    BeforeValidator(
        lambda step: {"description": step} if isinstance(step, str) else step,
        json_schema_input_type=Step | Content,
    ),
]


class Working(Input):
    """In a PATCH, only the fields that are named change, and null empties one."""

    current_task: Text | None = None
    plan_steps: Annotated[list[PlanStep], Field(max_length=limits.BATCH)] | None = []
    partial_results: Annotated[dict[Label, Any], AfterValidator(validate_json_value)] | None = {}
    variables: Annotated[dict[Label, Any], AfterValidator(validate_json_value)] | None = {}
    scratchpad: Text | None = ""
    reasoning: Annotated[list[Content], Field(max_length=limits.BATCH)] | None = []


class ItemRequest(Input):
    value: JsonValue
    ttl: TimeToLive | None = None
    scope: LifetimeChoice = Field(Lifetime.SESSION, description="The item goes when this ends.")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def get_working_state(session: Session) -> dict[str, Any]:
    """Returns the working state, with the default for each field that is not set."""
    return {**Working().model_dump(), **session.working}


def working_state_lines(session: Session, reader: Caller | None) -> list[tuple[str, str]]:
    """Returns the working state as lines of text, each with the name of the field that it comes from."""
    working = get_working_state(session)
    if reader:
        # Redact first: a secret is recognised by the name that it is stored under, which a line may lose.
        working = reader.redact(working)
    lines = [("current_task", working["current_task"])]
    lines += [("plan_steps", f"[{step['status']}] {step['description']}") for step in working["plan_steps"]]
    for field in ("variables", "partial_results"):
        lines += [(field, f"{name}: {as_text(value)}") for name, value in working[field].items()]
    lines.append(("scratchpad", working["scratchpad"]))
    lines += [("reasoning", step) for step in working["reasoning"]]
    return [(field, line) for field, line in lines if line and line.strip()]


def update_working_state(base: MemoryBase, session: Session, change: Working) -> None:
    """Sets the fields that `change` names. A null empties its field."""
    given = change.model_dump(include=change.model_fields_set)
    secrets = find_session_secrets(base, session.id, given)
    save_secret_digests(base, session, secrets)
    screened = {name: screen_value(base.sensitive_data, given[name], name, secrets=secrets) for name in given}
    changed = session.working | screened
    session.working = {name: value for name, value in changed.items() if value is not None}


def record_tool_result(session: Session, tool: str, result: object) -> None:
    """Keeps a tool's latest result. Those of the tools that were used longest ago make room for it."""
    others = [pair for pair in get_working_state(session)["partial_results"].items() if pair[0] != tool]
    newest_first = [(tool, result), *reversed(others)][:_MAX_RESULTS]
    sizes = accumulate(len(as_text(value)) for _, value in newest_first)
    kept = [pair for pair, size in zip(newest_first, sizes, strict=True) if size <= _MAX_RESULTS_SIZE]
    session.working["partial_results"] = dict(reversed(kept))


def clear_working_memory(session: Session, *scopes: str) -> None:
    """Clears what has one of these lifetimes. Clearing the session's part clears the task's too."""
    if Lifetime.SESSION in scopes:
        session.working = {}
        session.actions.all().delete()
        scopes = (*scopes, Lifetime.TASK)
    if Lifetime.TASK in scopes:
        session.working = {name: value for name, value in session.working.items() if name not in _TASK_FIELDS}
        session.steps = 0
    delete_items(session, *scopes)


def visible_rows(model: type[Row], session: Session) -> QuerySet[Row]:
    """Returns the rows of the session's user and agent, except those confined to another session."""
    return model.objects.filter(Q(session=None) | Q(session=session), **session.owner_fields)


def delete_rows_made_in(session: Session) -> None:
    """Deletes the past interactions and tool habits that quote the session.

    A row that does not name its session counts as this one's if it was made while this one ran.
    """
    meanwhile = Q(made_in=None, created_at__range=(session.created_at, session.last_activity_at))
    for model in (Interaction, ToolHabit):
        model.objects.filter(Q(made_in=session.id) | meanwhile, **session.owner_fields).delete()


def visible_interactions(session: Session) -> QuerySet[Interaction]:
    return visible_rows(Interaction, session)


def visible_items(session: Session, among: Q | None = None) -> QuerySet[Item]:
    """Returns the unexpired items that match `among`. A session's item hides the agent's of that key."""
    items = visible_rows(Item, session).filter(unexpired_q())
    hidden = items.filter(session=session).values("key")
    return items.exclude(session=None, key__in=hidden).filter(among or Q())


def get_item(session: Session, key: str, among: Q | None = None) -> Item:
    return get_or_404(visible_items(session, among), "item", key=key)


def put_item(base: MemoryBase, session: Session, key: str, request: ItemRequest) -> Item:
    """Stores a value under a key. One with the agent's lifetime also replaces the session's own."""
    for_agent = request.scope == Lifetime.AGENT
    replaced = visible_rows(Item, session).filter(key=key)
    if not for_agent:
        replaced = replaced.filter(session=session)
    replaced.delete()
    return Item.objects.create(
        session=None if for_agent else session,
        key=key,
        scope=request.scope,
        value=screen_value(base.sensitive_data, request.value, "value", key),
        expires_at=timezone.now() + timedelta(seconds=request.ttl) if request.ttl else None,
        **session.owner_fields,
    )


def delete_item(session: Session, key: str) -> None:
    """Deletes the session's and the agent's item of that key. Raises NotFound if there is neither."""
    get_item(session, key)
    visible_rows(Item, session).filter(key=key).delete()


def delete_items(session: Session, *scopes: str) -> None:
    visible_rows(Item, session).filter(scope__in=scopes).delete()
