"""Adds, edits and deletes a base's strategies. The top-level `strategies` package has their model."""

from collections.abc import Sequence
from typing import Annotated, Any

from django.db import transaction
from pydantic import AfterValidator, Field

from memorybase.accounts import audit
from memorybase.accounts.caller import get_or_404
from memorybase.accounts.models import Action
from memorybase.core import limits, transactions
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Id, Input, Proportion, ResultCount, validate_storable
from memorybase.core.messages import Message
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import OptionalRetention, Retention
from strategies.models import DEFAULT_MAX_MEMORIES, DEFAULT_THRESHOLD, MemoryStrategy, StrategyType

Prompt = Annotated[str, Field(max_length=limits.PROMPT), AfterValidator(validate_storable)]
StrategyChoice = Annotated[StrategyType, Field(strict=False)]


class Config(Input):
    max_memories: ResultCount = DEFAULT_MAX_MEMORIES
    similarity_threshold: Proportion = DEFAULT_THRESHOLD


class StrategyRequest(Input):
    type: StrategyChoice
    prompt: Prompt | None = Field(None, description="Required for custom-prompt, and allowed only there.")
    enabled: bool = True
    config: Config = Config()
    retention: OptionalRetention = Field(Retention(), description="For its memories, in place of the base's.")


class StrategyEdit(StrategyRequest):
    """Only the fields that are named change."""

    type: StrategyChoice = StrategyType.FACTS


class ListedStrategy(StrategyRequest):
    id: Id | None = Field(None, description="One of the base's strategies, which then keeps its memories.")


DEFAULT_STRATEGIES = [
    ListedStrategy(type=kind)
    for kind in (StrategyType.FACTS, StrategyType.USER_PREFERENCES, StrategyType.SUMMARIZATION)
]


@transactions.idempotent_atomic()
def add_strategy(base: MemoryBase, request: StrategyRequest) -> MemoryStrategy:
    strategy = _save_strategy(MemoryStrategy(base=changes.lock_base(base)), dict(request))
    audit.record(Action.STRATEGY_CREATE, base, targets=[strategy.id], detail=strategy.type)
    return strategy


@transaction.atomic
def edit_strategy(base: MemoryBase, strategy: MemoryStrategy, edit: StrategyEdit) -> MemoryStrategy:
    fields = edit.explicit_fields()
    audit.record(Action.STRATEGY_UPDATE, base, targets=[strategy.id], detail=", ".join(sorted(fields)))
    current = get_or_404(changes.lock_base(base).strategies.all(), "strategy", id=strategy.id)
    return _save_strategy(current, fields)


@transaction.atomic
def delete_strategy(base: MemoryBase, strategy: MemoryStrategy) -> None:
    """Deletes a strategy. Its memories stay, and the base's config governs them from now on."""
    changes.lock_base(base).strategies.filter(id=strategy.id).delete()
    audit.record(Action.STRATEGY_DELETE, base, targets=[strategy.id], detail=strategy.type)


def replace_strategies(locked: MemoryBase, requests: Sequence[ListedStrategy]) -> None:
    """Makes the base's strategies those of the list, and deletes the others.

    An item that names no id takes over a stored strategy of the same type and prompt, if any is left, so that
    the strategy keeps its memories.
    """
    left = {strategy.id: strategy for strategy in locked.strategies.all()}
    named = {request.id for request in requests}
    for position, request in enumerate(requests):
        path = f"strategies.{position}."
        if request.id and request.id not in left:
            detail = Message("The base has no such strategy, or the list names it twice.")
            raise Invalid.field(f"{path}id", detail)
        wanted = (request.type, request.prompt or None)
        alike = (s.id for s in left.values() if s.id not in named and (s.type, s.prompt) == wanted)
        reused_id = request.id or next(alike, None)
        strategy = left.pop(reused_id) if reused_id else MemoryStrategy(base=locked)
        _save_strategy(strategy, dict(request), path=path)
    MemoryStrategy.objects.filter(id__in=left).delete()


def _save_strategy(strategy: MemoryStrategy, fields: dict[str, Any], *, path: str = "") -> MemoryStrategy:
    """Sets a request's fields on a strategy, checks its prompt, and saves it. Errors start with `path`."""
    if "config" in fields:
        fields = {**fields, **fields["config"].model_dump()}
    if "retention" in fields:
        fields = {**fields, "retention": fields["retention"].as_json()}
    for name in fields.keys() - {"id", "config"}:
        setattr(strategy, name, fields[name])
    has_prompt = bool(strategy.prompt and strategy.prompt.strip())
    if strategy.type == StrategyType.CUSTOM_PROMPT:
        if not has_prompt:
            detail = Message("A custom-prompt strategy needs a prompt that says what to keep.")
            raise Invalid.field(f"{path}prompt", detail)
    elif has_prompt and "prompt" in fields:
        raise Invalid.field(f"{path}prompt", Message("Only a custom-prompt strategy takes a prompt."))
    else:
        strategy.prompt = None
    strategy.save()
    return strategy
