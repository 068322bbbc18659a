"""Working memory's key-value store.

Working memory: the task in hand, its plan, and what has been found so far.
"""

import json
from datetime import timedelta
from itertools import accumulate
from typing import Annotated, Any, Literal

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
from memorybase.sessions.models import Item, Lifetime, Session
from memorybase.sessions.secrets import find_session_secrets, save_secret_digests
from memorybase.sessions.visibility import owner_fields, visible_rows

LifetimeChoice = Annotated[Lifetime, Field(strict=False)]


class ItemRequest(Input):
    value: JsonValue
    ttl: TimeToLive | None = None
    scope: LifetimeChoice = Field(Lifetime.SESSION, description="The item goes when this ends.")


def visible_items(session: Session, among: Q | None = None) -> QuerySet[Item]:
    """An item of the session hides the agent's of the same key."""
    items = visible_rows(Item, session).filter(unexpired_q())
    hidden = items.filter(session=session).values("key")
    return items.exclude(session=None, key__in=hidden).filter(among or Q())


def get_item(session: Session, key: str, among: Q | None = None) -> Item:
    return get_or_404(visible_items(session, among), "item", key=key)


def put_item(base: MemoryBase, session: Session, key: str, request: ItemRequest) -> Item:
    """The session must be locked, by `changing`."""
    for_agent = request.scope == Lifetime.AGENT
    replaced = visible_rows(Item, session).filter(key=key)
    (replaced if for_agent else replaced.filter(session=session)).delete()
    return Item.objects.create(
        session=None if for_agent else session,
        key=key,
        scope=request.scope,
        value=screen_value(base.sensitive_data, request.value, "value", key),
        expires_at=timezone.now() + timedelta(seconds=request.ttl) if request.ttl else None,
        **owner_fields(session),
    )


def delete_item(session: Session, key: str) -> None:
    get_item(session, key)
    visible_rows(Item, session).filter(key=key).delete()


def delete_items(session: Session, *scopes: str) -> None:
    visible_rows(Item, session).filter(scope__in=scopes).delete()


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


_OF_THE_TASK = ("current_task", "plan_steps", "partial_results")
# The state is read and written with every call on its session.
_RESULTS_KEPT, _RESULTS_SIZE = 100, 4 * limits.MESSAGE


def get_working_state(session: Session) -> dict[str, Any]:
    return {**Working().model_dump(), **session.working}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def working_state_lines(session: Session, reader: Caller | None) -> list[tuple[str, str]]:
    """What the working state holds, as the name of a field and a line of it."""
    # Before it becomes lines, in which a value may no longer be known by its name.
    working = reader.redact(get_working_state(session)) if reader else get_working_state(session)
    lines = [
        ("current_task", working["current_task"]),
        *(("plan_steps", f"[{step['status']}] {step['description']}") for step in working["plan_steps"]),
        *(
            (field, f"{name}: {as_text(value)}")
            for field in ("variables", "partial_results")
            for name, value in working[field].items()
        ),
        ("scratchpad", working["scratchpad"]),
        *(("reasoning", step) for step in working["reasoning"]),
    ]
    return [(field, line) for field, line in lines if line and line.strip()]


def update_working_state(base: MemoryBase, session: Session, change: Working) -> None:
    """This and `clear` take a session that `changing` has locked, and will save."""
    given = change.model_dump(include=change.model_fields_set)
    secrets = find_session_secrets(base, session.id, given)
    save_secret_digests(base, session, secrets)
    changed = session.working | {
        name: screen_value(base.sensitive_data, given[name], name, secrets=secrets) for name in given
    }
    session.working = {name: value for name, value in changed.items() if value is not None}


def record_tool_result(session: Session, tool: str, result: object) -> None:
    """The results of the tools that were used longest ago make room."""
    others = [pair for pair in get_working_state(session)["partial_results"].items() if pair[0] != tool]
    newest_first = [(tool, result), *reversed(others)][:_RESULTS_KEPT]
    sizes = accumulate(len(as_text(value)) for _, value in newest_first)
    kept = [pair for pair, size in zip(newest_first, sizes, strict=True) if size <= _RESULTS_SIZE]
    session.working["partial_results"] = dict(reversed(kept))


def clear_working_memory(session: Session, *scopes: str) -> None:
    """A task's things go with its session's."""
    if Lifetime.SESSION in scopes:
        session.working = {}
        session.actions.all().delete()
        scopes = (*scopes, Lifetime.TASK)
    if Lifetime.TASK in scopes:
        session.working = {name: value for name, value in session.working.items() if name not in _OF_THE_TASK}
        session.steps = 0
    delete_items(session, *scopes)
