"""A memory as exports write it and imports read it, and the selection of the rows that an export takes."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Q, QuerySet
from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, WithJsonSchema, model_serializer

from memorybase.accounts.caller import Caller
from memorybase.core import limits
from memorybase.core.inputs import Id, Input, Label, Metadata, Time
from memorybase.engine.adapter import engine_for
from memorybase.memories.models import Memory, MemoryBase, State, unexpired_q
from memorybase.memories.schemas import Draft, Filters, StateChoice, serialize_memory
from memorybase.memories.write import build_memory
from strategies.models import MemoryStrategy, StrategyType

json_line = json.JSONEncoder(ensure_ascii=False).encode


class RecordSource(Input):
    """Where an exported memory came from."""

    kind: Label
    extractor: Label | None = None
    messages: list[Metadata] | None = None
    strategy_type: Label | None = None
    model: Label | None = None

    @model_serializer(mode="wrap")
    def _as_stored(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        optional = ("strategy_type", "model")
        return {name: value for name, value in dump(self).items() if value or name not in optional}


class MemoryRecord(Draft):
    """A memory as an export holds it: a draft, and what only the server sets otherwise."""

    id: Id | None = None
    strategy: Id | None = None
    source: RecordSource = RecordSource(kind="import")
    secrets: Metadata | None = None
    sensitivity: Label | None = None
    state: StateChoice = State.ACTIVE
    superseded_by: Id | None = None
    outdated_by: Id | None = None
    confirmations: Annotated[int, Field(ge=0, le=2**30)] = 0
    confirmed_at: Time | None = None
    recall_count: Annotated[int, Field(ge=0, le=2**62)] = 0
    last_recalled_at: Time | None = None
    version: Annotated[int, Field(ge=1, le=2**30)] = 1
    updated_at: Time | None = None


def serialize_record(memory: Memory) -> dict[str, Any]:
    """Returns the memory as the API shows it, with the secrets that keep it confidential, if any."""
    return {**serialize_memory(memory), **({"secrets": memory.secrets} if memory.secrets else {})}


def _strategy_for(
    record: MemoryRecord, strategies: list[MemoryStrategy], strategy_map: dict[UUID, UUID]
) -> UUID | None:
    """Finds the strategy that captured the record: itself, its match in this base, or one of its type."""
    if record.strategy is None:
        return None
    wanted = strategy_map.get(record.strategy, record.strategy)
    if any(strategy.id == wanted for strategy in strategies):
        return wanted
    # Two custom prompts have nothing in common but their type.
    if record.source.strategy_type == StrategyType.CUSTOM_PROMPT:
        return None
    return next((each.id for each in strategies if each.type == record.source.strategy_type), None)


def build_memory_from_record(
    base: MemoryBase, record: MemoryRecord, strategies: list[MemoryStrategy], strategy_map: dict[UUID, UUID]
) -> Memory:
    """Builds the unsaved memory. `strategy_map` maps an archive's strategies to the base's."""
    given: dict[str, Any] = {"id": record.id, "updated_at": record.updated_at or record.created_at}
    return build_memory(
        base,
        record,
        strategy_id=_strategy_for(record, strategies, strategy_map),
        source=record.source.model_dump(),
        secrets=record.secrets,
        state=record.state,
        superseded_by=record.superseded_by,
        outdated_by=record.outdated_by,
        confirmations=record.confirmations,
        confirmed_at=record.confirmed_at,
        recall_count=record.recall_count,
        last_recalled_at=record.last_recalled_at,
        version=record.version,
        **{name: value for name, value in given.items() if value},
    )


_Ids = Annotated[
    list[Id],
    Field(max_length=limits.BATCH),
    BeforeValidator(lambda ids: ids.split(",") if isinstance(ids, str) else ids),
    WithJsonSchema({"type": "string"}),
]


class ExportFilters(Filters):
    """The filters of the list of memories. With none set, an export takes every memory."""

    state: StateChoice | None = None
    expired: bool | None = Field(None, description="Only the memories that have expired, or only the others.")
    ids: _Ids | None = Field(None, description="Only these memories. Commas separate the ids.")

    def condition(self, base_id: UUID) -> Q:
        state = Q(state=self.state) if self.state else Q()
        expiry = {None: Q(), True: ~unexpired_q(), False: unexpired_q()}[self.expired]
        return super().condition(base_id) & state & expiry & (Q() if self.ids is None else Q(id__in=self.ids))


@dataclass(frozen=True)
class Selection:
    """What one export takes of one base."""

    caller: Caller
    base: MemoryBase
    filters: ExportFilters

    @property
    def memories(self) -> QuerySet[Memory]:
        return self.caller.memories(self.base).filter(self.filters.condition(self.base.id))

    def in_order(self) -> Iterator[Memory]:
        return engine_for(self.base).export(self.memories)

    def owned(self, path: str = "", names: tuple[str, ...] = ("user_id", "agent_id")) -> Q:
        """Returns the condition for rows that are not memories, and whose scope is at `path`.

        Only the filters by user and agent can match such rows, so any other filter selects none.
        """
        given = self.filters.model_dump(exclude_none=True)
        if given.keys() - {"user_id", "agent_id"}:
            return Q(pk__in=[])
        bounds = [*self.caller.scope.items(), *given.items()]
        return Q(*((path + name, value) for name, value in bounds if name in names))


def derive_id(*parts: object) -> UUID:
    """Returns a UUID that depends on nothing but `parts`, so that each import of a row gives the same."""
    digest = hashlib.blake2b(json.dumps(parts, default=str).encode(), digest_size=16).digest()
    return UUID(bytes=digest, version=4)


def id_from_source(source_id: str) -> UUID:
    """Turns another product's id into ours. A UUID is kept, so that whatever knew it still does."""
    if len(source_id) == 36:
        with suppress(ValueError):
            return UUID(source_id)
    return derive_id(source_id)
