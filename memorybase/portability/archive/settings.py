"""A base's settings and strategies, as `base.json` of an archive holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import ConfigDict, Field

from memorybase.core import limits
from memorybase.core.inputs import Id, Input, Label, Time, parse
from memorybase.core.messages import Message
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
    """What an archive says of a base that a request to create one cannot say."""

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
    """Returns the fields of the request that would create this base or strategy."""
    nested = {"config": {name: getattr(row, name) for name in Config.model_fields}, "strategies": []}
    return {name: nested[name] if name in nested else getattr(row, name) for name in request.model_fields}


def serialize_settings(base: MemoryBase) -> dict[str, Any]:
    """Returns the contents of `base.json`."""
    strategies = [
        {"id": str(row.id), **_as_request(row, StrategyRequest), "created_at": format_time(row.created_at)}
        for row in base.strategies.all()
    ]
    times = {name: format_time(getattr(base, name)) for name in _TIMES}
    request = _as_request(base, BaseEdit)
    return {**request, "active_embedding": base.active_embedding, "strategies": strategies, **times}


@dataclass(frozen=True)
class ArchivedSettings:
    """A validated `base.json`: the request that creates the base again, and the rest of what it says."""

    request: BaseRequest
    history: _BaseHistory

    @classmethod
    def read(cls, data: Any) -> Self:
        """Validates `base.json`. Fields that this version does not know are ignored."""
        history = parse(_BaseHistory, data)
        fields = {name: value for name, value in data.items() if name in BaseEdit.model_fields}
        fields["strategies"] = [
            {name: value for name, value in strategy.items() if name in StrategyRequest.model_fields}
            for strategy in data["strategies"]
        ]
        # A file must not decide that its memories are sent to an outside service.
        fields["engine"] = "local"
        if history.embedding not in [profile.name for profile in embedding_profiles.list_profiles()]:
            del fields["embedding"]
        return cls(parse(BaseRequest, fields), history)

    def create(self, account_id: int, name: str | None) -> MemoryBase:
        """Creates the base and its strategies, with their original times. Call it in a transaction."""
        base = create_base(account_id, self.request.model_copy(update={"name": name or self.request.name}))
        made = self.match_strategies(base)
        for strategy in self.history.strategies:
            MemoryStrategy.objects.filter(id=made[strategy.id]).update(created_at=strategy.created_at)
        MemoryBase.objects.filter(id=base.id).update(**self.history.model_dump(include=set(_TIMES)))
        return base

    def unsaved(self) -> tuple[MemoryBase, list[MemoryStrategy]]:
        """Returns an unsaved base and strategies that have the archive's retention, for a dry run."""
        stored = self.request.model_dump(exclude_none=True)
        by_class = self.request.retention_by_sensitivity
        base = MemoryBase(
            retention=stored.get("retention", {}),
            retention_by_sensitivity=by_class.as_json() if by_class else {},
            keep_expired=self.request.keep_expired,
        )
        return base, [
            MemoryStrategy(id=history.id, type=wanted["type"], retention=wanted.get("retention", {}))
            for history, wanted in zip(self.history.strategies, stored["strategies"], strict=True)
        ]

    def match_strategies(self, base: MemoryBase) -> dict[UUID, UUID]:
        """Maps the id of each archived strategy to the base's with that id, or else that type and prompt."""
        unmatched, matches = list(base.strategies.all()), {}
        for history, wanted in zip(self.history.strategies, self.request.strategies, strict=True):
            same = [row for row in unmatched if row.id == history.id]
            alike = [
                row
                for row in unmatched
                if row.type == wanted.type and (row.prompt or "").strip() == (wanted.prompt or "").strip()
            ]
            if candidates := same or alike:
                unmatched.remove(candidates[0])
                matches[history.id] = candidates[0].id
        return matches

    def warnings(self, base: MemoryBase | None) -> Iterator[str]:
        """Says which settings the import does not bring. `base` is its target, if that was there before."""
        if base:
            ignored = {"name", "description", "status"}
            own = ArchivedSettings.read(serialize_settings(base)).request
            if own.model_dump(exclude=ignored) != self.request.model_dump(exclude=ignored):
                yield Message(
                    "The base keeps its own settings and strategies, which differ from the archive's. "
                    "Import the archive as a new base to get those."
                )
            return
        if self.history.engine != self.request.engine:
            yield Message(
                "{base} used the {engine} engine. Its copy uses the local one.",
                base=self.request.name,
                engine=self.history.engine,
            )
        if self.history.embedding != self.request.embedding:
            yield Message(
                "This server has no embedding profile named {missing}, so {base} uses {profile}.",
                missing=self.history.embedding,
                base=self.request.name,
                profile=self.request.embedding,
            )
