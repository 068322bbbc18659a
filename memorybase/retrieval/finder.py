"""A search from its vector to its hits: the index, the ranking, the cut, and the rows read back."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from django.utils import timezone

from memorybase.bases.models import Memory, MemoryBase, State
from memorybase.prepared import fetch
from memorybase.retrieval.cache import index
from memorybase.retrieval.candidates import gather
from memorybase.retrieval.profiles import Profile
from memorybase.retrieval.query import Found, Hit, Query
from memorybase.retrieval.ranking import DEPTH, Ranking, rank
from memorybase.retrieval.segment import Ints
from memorybase.retrieval.transformer import Floats


def find(base: MemoryBase, profile: Profile, query: Query, vector: Floats) -> Found:
    probe = profile.probe(query.text, vector, timezone.now())
    probe = replace(probe, agent_id=query.agent_id, rows=_filtered(base, query))
    depth = max(DEPTH, query.cutoff.limit)
    while True:
        with index.open(base, query.user_id, all_users=query.all_users) as segments:
            found = gather(segments, probe, depth)
        if found is None:
            return Found([], searched=0)
        ranking = rank(
            found, probe, profile.calibration, rerank=partial(_texts, base) if query.rerank else None
        )
        chosen, held_back = query.cut(zip(ranking.scores, ranking.strategies, strict=True))
        # A full strategy may have crowded others out of the candidates.
        crowded = len(chosen) < query.cutoff.limit and held_back >= DEPTH // 2
        if not crowded or depth >= found.searched:
            return Found(_hits(base, query, ranking, chosen), found.searched)
        depth *= 10


def _filtered(base: MemoryBase, query: Query) -> Ints | None:
    if not query.condition:
        return None
    rows = Memory.objects.filter(query.condition, base=base, state=State.ACTIVE).values_list("row", flat=True)
    # A query for each, since SQLite would answer "this user or none" by reading the whole base.
    parts = [rows] if query.all_users else [rows.filter(user_id=user) for user in {query.user_id, None}]
    return np.fromiter(chain(*parts), np.int64)


def _read(base: MemoryBase, rows: Sequence[int]) -> dict[int, Memory]:
    """A memory that left the base since the index was brought up to date is missing here."""
    memories = fetch(Memory, "row", *rows)
    return {
        memory.row: memory
        for memory in memories
        if memory.base_id == base.id and memory.state == State.ACTIVE
    }


def _texts(base: MemoryBase, rows: Sequence[int]) -> dict[int, str]:
    return {row: memory.content for row, memory in _read(base, rows).items()}


def _hits(base: MemoryBase, query: Query, ranking: Ranking, chosen: list[int]) -> list[Hit]:
    memories = _read(base, [ranking.rows[position] for position in chosen])
    return [
        Hit(memory, ranking.scores[position], ranking.shares(position) if query.explain else None)
        for position in chosen
        if (memory := memories.get(ranking.rows[position]))
    ]
