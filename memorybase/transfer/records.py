"""A memory as an export holds it."""

from typing import Annotated, Any
from uuid import UUID

from pydantic import Field

from memorybase.bases.filters import StateChoice
from memorybase.bases.models import Memory, MemoryBase, State
from memorybase.inputs import Id, Input, Label, Metadata, Time
from memorybase.memories.remember import Draft, build
from strategies.models import MemoryStrategy, StrategyType


class Source(Input):
    kind: Label
    extractor: Label | None = None
    messages: list[Metadata] | None = None
    strategy_type: Label | None = None
    model: Label | None = None


class Record(Draft):
    id: Id | None = None
    strategy: Id | None = None
    source: Source = Source(kind="import")
    sensitivity: Label | None = None
    state: StateChoice = State.ACTIVE
    superseded_by: Id | None = None
    confirmations: Annotated[int, Field(ge=0, le=2**30)] = 0
    confirmed_at: Time | None = None
    version: Annotated[int, Field(ge=1, le=2**30)] = 1
    updated_at: Time | None = None


def _strategy_for(record: Record, strategies: list[MemoryStrategy]) -> UUID | None:
    """The strategy that captured it, or in another base the one of the same built-in type."""
    kind = record.source.strategy_type
    same = [strategy for strategy in strategies if strategy.id == record.strategy]
    alike = [strategy for strategy in strategies if strategy.type == kind != StrategyType.CUSTOM_PROMPT]
    return next((strategy.id for strategy in same + alike if record.strategy), None)


def to_memory(base: MemoryBase, record: Record, strategies: list[MemoryStrategy]) -> Memory:
    given: dict[str, Any] = {"id": record.id, "updated_at": record.updated_at or record.created_at}
    absent = {name for name in ("strategy_type", "model") if getattr(record.source, name) is None}
    return build(
        base,
        record,
        strategy_id=_strategy_for(record, strategies),
        source=record.source.model_dump(exclude=absent),
        state=record.state,
        superseded_by=record.superseded_by,
        confirmations=record.confirmations,
        confirmed_at=record.confirmed_at,
        version=record.version,
        **{name: value for name, value in given.items() if value},
    )
