"""A base's settings and strategies, as an archive holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import ConfigDict, Field

from memorybase.core import limits
from memorybase.core.inputs import Id, Input, Label, Time, parse
from memorybase.engine import embedding_profiles
from memorybase.memories.bases import BaseEdit, BaseRequest, create_base
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import format_time
from memorybase.memories.strategies import Config, StrategyRequest
from strategies.models import MemoryStrategy, RecallConfig


class _StrategyHistory(Input):
    model_config = ConfigDict(extra="ignore")

    id: Id
    created_at: Time


class _BaseHistory(Input):
    """What a request to make a base cannot say."""

    model_config = ConfigDict(extra="ignore")

    created_at: Time
    updated_at: Time
    last_used_at: Time | None = None
    engine: Label = "local"
    embedding: Label
    active_embedding: Label
    strategies: Annotated[list[_StrategyHistory], Field(max_length=limits.BATCH)]


_TIMES = ("created_at", "updated_at", "last_used_at")


def _as_request(row: RecallConfig, request: type[Input]) -> dict[str, Any]:
    nested = {"config": {name: getattr(row, name) for name in Config.model_fields}, "strategies": []}
    return {name: nested[name] if name in nested else getattr(row, name) for name in request.model_fields}


def serialize_settings(base: MemoryBase) -> dict[str, Any]:
    strategies = [
        {"id": str(row.id), **_as_request(row, StrategyRequest), "created_at": format_time(row.created_at)}
        for row in base.strategies.all()
    ]
    times = {name: format_time(getattr(base, name)) for name in _TIMES}
    return _as_request(base, BaseEdit) | {
        "active_embedding": base.active_embedding,
        "strategies": strategies,
        **times,
    }


def _known_fields(request: type[Input], data: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name in request.model_fields}


@dataclass(frozen=True)
class ArchivedSettings:
    request: BaseRequest
    past: _BaseHistory

    @classmethod
    def read(cls, data: Any) -> Self:
        past = parse(_BaseHistory, data)
        fields = _known_fields(BaseEdit, data)
        fields["strategies"] = [_known_fields(StrategyRequest, strategy) for strategy in data["strategies"]]
        # An archive from before upkeep may hold expired memories, which its base would have kept.
        fields.setdefault("keep_expired", True)
        # A file must not decide that its memories are sent to an outside service.
        fields["engine"] = "local"
        if past.embedding not in [profile.name for profile in embedding_profiles.list_profiles()]:
            del fields["embedding"]
        return cls(parse(BaseRequest, fields), past)

    def create(self, account_id: int, name: str | None) -> MemoryBase:
        """Call it in a transaction."""
        base = create_base(account_id, self.request.model_copy(update={"name": name or self.request.name}))
        made = self.strategies_in(base)
        for strategy in self.past.strategies:
            MemoryStrategy.objects.filter(id=made[strategy.id]).update(created_at=strategy.created_at)
        MemoryBase.objects.filter(id=base.id).update(**self.past.model_dump(include=set(_TIMES)))
        return base

    def unsaved(self) -> tuple[MemoryBase, list[MemoryStrategy]]:
        """The base and the strategies that it would make, as far as retention goes."""
        stored = self.request.model_dump(exclude_none=True)
        by_class = self.request.retention_by_sensitivity
        base = MemoryBase(
            retention=stored.get("retention", {}),
            retention_by_sensitivity=by_class.stored() if by_class else {},
            keep_expired=self.request.keep_expired,
        )
        return base, [
            MemoryStrategy(id=past.id, type=wanted["type"], retention=wanted.get("retention", {}))
            for past, wanted in zip(self.past.strategies, stored["strategies"], strict=True)
        ]

    def strategies_in(self, base: MemoryBase) -> dict[UUID, UUID]:
        """For each strategy of the archive, the base's own or its twin."""
        left, twins = list(base.strategies.all()), {}
        for past, wanted in zip(self.past.strategies, self.request.strategies, strict=True):
            alike = [
                row
                for row in left
                if row.type == wanted.type and (row.prompt or "").strip() == (wanted.prompt or "").strip()
            ]
            for twin in ([row for row in left if row.id == past.id] or alike)[:1]:
                left.remove(twin)
                twins[past.id] = twin.id
        return twins

    def warnings(self, base: MemoryBase | None) -> Iterator[str]:
        """`base` is the one that it is imported into, if that was there before."""
        if base:
            if self._essence(ArchivedSettings.read(serialize_settings(base))) != self._essence(self):
                yield (
                    "The base keeps its own settings and strategies, which differ from the archive's. "
                    "Import the archive as a new base to get those."
                )
            return
        if self.past.engine != self.request.engine:
            yield f"{self.request.name} used the {self.past.engine} engine. Its copy uses the local one."
        if self.past.embedding != self.request.embedding:
            yield (
                f"This server has no embedding profile named {self.past.embedding}, "
                f"so {self.request.name} uses {self.request.embedding}."
            )

    @staticmethod
    def _essence(settings: "ArchivedSettings") -> dict[str, Any]:
        return settings.request.model_dump(exclude={"name", "description", "status"})
