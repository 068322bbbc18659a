"""Which of a base's rows an export takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated
from uuid import UUID

from django.db.models import Q, QuerySet
from pydantic import BeforeValidator, Field, WithJsonSchema

from memorybase import limits
from memorybase.access.caller import Caller
from memorybase.bases.filters import Filters, StateChoice
from memorybase.bases.models import Memory, MemoryBase, unexpired
from memorybase.engine import engine_for
from memorybase.inputs import Id


def _split(ids: object) -> object:
    return ids.split(",") if isinstance(ids, str) else ids


_Ids = Annotated[
    list[Id], Field(max_length=limits.BATCH), BeforeValidator(_split), WithJsonSchema({"type": "string"})
]


class ExportFilters(Filters):
    """Those of the list of memories, but with none an export takes every memory."""

    state: StateChoice | None = None
    expired: bool | None = Field(None, description="Only the memories that have expired, or only the others.")
    ids: _Ids | None = Field(None, description="Only these memories. Commas separate the ids.")

    def condition(self, base_id: UUID) -> Q:
        state = Q(state=self.state) if self.state else Q()
        expiry = {None: Q(), True: ~unexpired(), False: unexpired()}[self.expired]
        return super().condition(base_id) & state & expiry & (Q() if self.ids is None else Q(id__in=self.ids))


@dataclass(frozen=True)
class Selection:
    caller: Caller
    base: MemoryBase
    filters: ExportFilters

    @property
    def memories(self) -> QuerySet[Memory]:
        return self.caller.memories(self.base).filter(self.filters.condition(self.base.id))

    def in_order(self) -> Iterator[Memory]:
        return engine_for(self.base).export(self.memories)

    def owned(self, path: str = "", names: tuple[str, ...] = ("user_id", "agent_id")) -> Q:
        """For rows that are no memories, whose scope is at `path`. No other filter can match them."""
        given = self.filters.model_dump(exclude_none=True)
        if given.keys() - {"user_id", "agent_id"}:
            return Q(pk__in=[])
        bounds = [*self.caller.scope.items(), *given.items()]
        return Q(*((path + name, value) for name, value in bounds if name in names))
