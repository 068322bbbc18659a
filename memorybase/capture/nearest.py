"""Finds the stored memories that are nearest to new texts in meaning, through the base's search index."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from django.db.models import Q

from memorybase.capture.statement_index import CaptureScope, refresh_base
from memorybase.core import fairness
from memorybase.core.iterables import batches
from memorybase.engine import embedding_profiles
from memorybase.memories.models import Memory, MemoryBase, MemoryType, State
from memorybase.memories.writer import TextVectors
from memorybase.search.embeddings.encoders import Floats, normalize
from memorybase.search.index import MemoryPart, PartTooLarge, ProfileChanged, index_cache, parts_in_scope
from memorybase.search.large.scopes import find_large_scopes
from memorybase.search.query import Cutoff, Query, run_query
from memorybase.search.segment import Ints

_MAX_QUERY_LENGTH = 2_000
# The index is asked for this many times the memories that are wanted, since some hits are of other scopes.
_OVERFETCH = 3
# A text in a language that the profile cannot read is also paired with this many of the newest memories.
_NEWEST = 4


def nearest_rows(
    scope: CaptureScope,
    embedded: TextVectors,
    texts: Iterable[str],
    among: Q,
    count: int,
    *,
    with_shared: bool = False,
) -> dict[str, list[int]]:
    """Returns for each text the rows of the active memories, of those `among`, that are nearest to it.

    It compares the vectors that the texts are stored with, so it runs no model. A scope that does not fit in
    the index's cache is searched instead, and so is a text that the profile cannot read, by its keywords.
    """
    base = scope.base
    if not base.revision:
        return {}
    vectors = {text: normalize(embedded.vectors[text].mean(axis=0)) for text in texts}
    parts = parts_in_scope(base, scope.user_id, all_users=False)[: 2 if with_shared else 1]
    active = scope.stored(among).filter(state=State.ACTIVE)
    readable = {text: vector for text, vector in vectors.items() if text not in embedded.unreadable}
    found: dict[str, list[int]] = {}
    uncached = [part for part in parts if not index_cache.holds(part)]
    same_profile = embedded.profile == base.active_embedding
    if readable and same_profile and not find_large_scopes(base, uncached, len(vectors[min(readable)])):
        try:
            depth = _OVERFETCH * count
            hits = {text: _scan(scope, parts, vector, depth, None) for text, vector in readable.items()}
            wanted: set[int] = set()
            for batch in batches({row for rows in hits.values() for row in rows}):
                wanted.update(active.filter(row__in=batch).values_list("row", flat=True))
            found = {text: [row for row in rows if row in wanted][:count] for text, rows in hits.items()}
            # A filter reads the whole scope, so it is used only when other memories crowded these out.
            if crowded := [text for text in hits if len(hits[text]) == depth and len(found[text]) < count]:
                allowed = np.fromiter(active.values_list("row", flat=True), np.int64)
                found |= {text: _scan(scope, parts, readable[text], count, allowed) for text in crowded}
        except (PartTooLarge, ProfileChanged):
            found = {}

    newest = []
    if len(readable) < len(vectors):
        newest = list(active.order_by("-row").values_list("row", flat=True)[:_NEWEST])
    for text in vectors.keys() - found.keys():
        vector = vectors[text] if embedded.profile == base.active_embedding else None
        rows = [memory.row for memory in _search_among(scope, text, count, among, vector)]
        found[text] = rows if text in readable else rows + newest
    return found


def _scan(
    scope: CaptureScope, parts: list[MemoryPart], vector: Floats, count: int, allowed: Ints | None
) -> list[int]:
    """Returns the rows with the nearest windows. It holds the index for one text only, as searches wait."""
    fairness.give_way()
    best: list[tuple[float, int]] = []
    with index_cache.open(parts, scope.base.revision) as segments:
        for segment in filter(len, segments):
            rows = segment.rows.values
            mask = segment.visible(time.time(), scope.agent_id) & segment.trusted.values
            if allowed is not None:
                mask &= np.isin(rows, allowed)
            slots = np.flatnonzero(mask)
            cosines = segment.vectors.cosines(vector)[slots]
            top = np.argpartition(-cosines, count)[:count] if len(slots) > count else slice(None)
            best += zip(cosines[top].tolist(), rows[slots[top]].tolist(), strict=True)
    return [row for _, row in sorted(best, reverse=True)[:count]]


def similar_memories(
    scope: CaptureScope, text: str, count: int, *, vector: Floats | None = None
) -> list[Memory]:
    """Returns the memories of exactly this scope that a search for the text finds first, but no turns."""
    among = Q(**scope.columns) & ~Q(type=MemoryType.TURN)
    return _search_among(scope, text, count, among, vector) if scope.base.revision else []


def _search_among(
    scope: CaptureScope, text: str, count: int, among: Q, vector: Floats | None
) -> list[Memory]:
    depth = _OVERFETCH * count
    query = Query(text[:_MAX_QUERY_LENGTH], Cutoff(depth, 0), user_id=scope.user_id, agent_id=scope.agent_id)
    hits = _search(scope.base, query, vector)
    passing = scope.stored(among).filter(row__in=[memory.row for memory in hits])
    rows = set(passing.values_list("row", flat=True))
    wanted = [memory for memory in hits if memory.row in rows]
    if len(hits) == depth and len(wanted) < count:
        wanted = _search(scope.base, replace(query, condition=among), None)
    return wanted[:count]


def _search(base: MemoryBase, query: Query, vector: Floats | None) -> list[Memory]:
    """Runs a query on the local index, and again in the new profile if the base was re-embedded meanwhile."""
    profile = embedding_profiles.get_profile(base.active_embedding)
    if vector is None:
        vector = profile.encoder.query(query.text)
    try:
        found = run_query(base, profile, query, vector)
    except ProfileChanged:
        refresh_base(base)
        if base.active_embedding == profile.name:
            raise
        return _search(base, query, None)
    return [hit.memory for hit in found.hits]
