"""What a search asks of an engine, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from uuid import UUID

from django.db.models import Q

from memorybase.bases.models import Memory
from strategies.models import RecallConfig


@dataclass(frozen=True)
class Cutoff:
    """How many memories may come back, and the least score."""

    limit: int
    threshold: float

    @classmethod
    def of(cls, config: RecallConfig, limit: int | None, threshold: float | None) -> "Cutoff":
        """A request's own limit and threshold override the base's and a strategy's."""
        return cls(
            limit or config.max_memories, config.similarity_threshold if threshold is None else threshold
        )


@dataclass(frozen=True)
class Query:
    """`cutoff` caps the total, and governs each memory whose strategy is not in `strategy_cutoffs`."""

    text: str
    cutoff: Cutoff
    strategy_cutoffs: Mapping[UUID | None, Cutoff] = field(default_factory=dict)
    user_id: str | None = None
    agent_id: str | None = None
    all_users: bool = False
    condition: Q | None = None
    rerank: bool = False
    explain: bool = False


@dataclass(frozen=True)
class Hit:
    memory: Memory
    score: float
    shares: dict[str, float] | None = None


@dataclass(frozen=True)
class Found:
    """`searched` is the number of memories that the scope and the filters left to search."""

    hits: list[Hit]
    searched: int
    degraded: bool = False
