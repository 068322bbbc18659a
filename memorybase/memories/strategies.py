"""Adds, changes and replaces a base's strategies."""

from collections.abc import Sequence
from typing import Annotated, Any

from django.db import transaction
from pydantic import AfterValidator, Field

from memorybase import commits, limits
from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.access.caller import one
from memorybase.bases import changes
from memorybase.bases.models import MemoryBase
from memorybase.errors import Invalid
from memorybase.inputs import Id, Input, ResultCount, Share, storable
from memorybase.memories.retention import OptionalRetention, Retention
from strategies.models import DEFAULT_MAX_MEMORIES, DEFAULT_THRESHOLD, MemoryStrategy, StrategyType

Prompt = Annotated[str, Field(max_length=limits.PROMPT), AfterValidator(storable)]
StrategyChoice = Annotated[StrategyType, Field(strict=False)]


class Config(Input):
    max_memories: ResultCount = DEFAULT_MAX_MEMORIES
    similarity_threshold: Share = DEFAULT_THRESHOLD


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


DEFAULTS = [
    ListedStrategy(type=kind)
    for kind in (StrategyType.FACTS, StrategyType.USER_PREFERENCES, StrategyType.SUMMARIZATION)
]


def _save(strategy: MemoryStrategy, fields: dict[str, Any], *, path: str = "") -> MemoryStrategy:
    if "config" in fields:
        fields = {**fields, **fields["config"].model_dump()}
    if "retention" in fields:
        fields = {**fields, "retention": fields["retention"].stored()}
    for name in fields.keys() - {"id", "config"}:
        setattr(strategy, name, fields[name])
    has_prompt = bool(strategy.prompt and strategy.prompt.strip())
    if strategy.type == StrategyType.CUSTOM_PROMPT:
        if not has_prompt:
            raise Invalid.field(
                f"{path}prompt", "A custom-prompt strategy needs a prompt that says what to keep."
            )
    elif has_prompt and "prompt" in fields:
        raise Invalid.field(f"{path}prompt", "Only a custom-prompt strategy takes a prompt.")
    else:
        strategy.prompt = None
    strategy.save()
    return strategy


@commits.atomic()
def add_strategy(base: MemoryBase, request: StrategyRequest) -> MemoryStrategy:
    strategy = _save(MemoryStrategy(base=changes.lock(base)), dict(request))
    audit.record(Action.STRATEGY_CREATE, base, targets=[strategy.id], detail=strategy.type)
    return strategy


@transaction.atomic
def edit_strategy(base: MemoryBase, strategy: MemoryStrategy, edit: StrategyEdit) -> MemoryStrategy:
    audit.record(Action.STRATEGY_UPDATE, base, targets=[strategy.id], detail=", ".join(sorted(edit.given())))
    return _save(one(changes.lock(base).strategies.all(), "strategy", id=strategy.id), edit.given())


@transaction.atomic
def delete_strategy(base: MemoryBase, strategy: MemoryStrategy) -> None:
    """Its memories stay, and the base's config governs them from now on."""
    changes.lock(base).strategies.filter(id=strategy.id).delete()
    audit.record(Action.STRATEGY_DELETE, base, targets=[strategy.id], detail=strategy.type)


def replace_strategies(locked: MemoryBase, requests: Sequence[ListedStrategy]) -> None:
    """One that names no id takes over a strategy of the same type and prompt, if any is left."""
    left = {strategy.id: strategy for strategy in locked.strategies.all()}
    named = {request.id for request in requests}
    for position, request in enumerate(requests):
        path = f"strategies.{position}."
        if request.id and request.id not in left:
            raise Invalid.field(f"{path}id", "The base has no such strategy, or the list names it twice.")
        wanted = (request.type, request.prompt or None)
        twins = (s.id for s in left.values() if s.id not in named and (s.type, s.prompt) == wanted)
        kept = request.id or next(twins, None)
        _save(left.pop(kept) if kept else MemoryStrategy(base=locked), dict(request), path=path)
    MemoryStrategy.objects.filter(id__in=left).delete()
