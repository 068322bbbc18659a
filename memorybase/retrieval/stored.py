"""Vectors as the database holds them, and memories as the index takes them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any
from uuid import UUID

import numpy as np
from django.db.models import FilteredRelation, Q, QuerySet
from numpy.typing import NDArray

from memorybase.bases.models import Memory, MemoryType, State
from memorybase.retrieval.segment import Entry
from memorybase.retrieval.transformer import Floats

_STORED = np.dtype("<f2")


class ProfileChanged(Exception):
    """The base finished re-embedding after the search read it. Read the base again, and repeat."""


def pack(vectors: Floats) -> bytes:
    return vectors.astype(_STORED).tobytes()


def unpack(data: bytes | memoryview, windows: int) -> NDArray[np.float16]:
    return np.frombuffer(data, _STORED).reshape(windows, -1)


def entry_rows(memories: QuerySet[Memory], profile: str) -> QuerySet[Memory, tuple[Any, ...]]:
    own = FilteredRelation("embeddings", condition=Q(embeddings__profile=profile))
    return (
        memories.filter(state=State.ACTIVE)
        .annotate(own=own)
        .values_list(
            *("row", "content", "type", "user_id", "agent_id", "session_id", "strategy_id"),
            *("created_at", "expires_at", "own__vectors", "own__windows", "own__trusted"),
        )
    )


def entries(rows: Iterable[tuple[Any, ...]]) -> Iterator[Entry]:
    # One object for each strategy, not one for each memory.
    strategies: dict[UUID | None, UUID | None] = {}
    for row, text, kind, user, agent, session, strategy, created, expires, vectors, windows, trusted in rows:
        if vectors is None:
            raise ProfileChanged
        yield Entry(
            row=row,
            text=text,
            vectors=unpack(vectors, windows),
            trusted=trusted,
            created_at=created.timestamp(),
            expires_at=expires.timestamp() if expires else math.inf,
            agent_id=agent,
            strategy=strategies.setdefault(strategy, strategy),
            thread=(user, session) if session and kind == MemoryType.TURN else None,
        )


def read(memories: QuerySet[Memory], profile: str) -> list[Entry]:
    """The active ones, all at once."""
    return list(entries(entry_rows(memories, profile)))
