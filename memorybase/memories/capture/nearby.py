"""The memories that are near a text, by the base's own search."""

from dataclasses import replace

from django.db.models import Q

from memorybase.bases.models import Memory, MemoryBase, MemoryType
from memorybase.engine import catalogue
from memorybase.errors import NotFound
from memorybase.memories.capture.marks import Scope
from memorybase.retrieval.finder import find
from memorybase.retrieval.query import Cutoff, Query
from memorybase.retrieval.stored import ProfileChanged
from memorybase.retrieval.transformer import Floats

_LONGEST_QUERY = 2_000
_SURPLUS = 3


def refresh(base: MemoryBase) -> None:
    """A job runs long enough for others to write to its base, or to re-embed it."""
    if base._state.adding:
        return
    now = MemoryBase.objects.filter(id=base.id).values_list("revision", "active_embedding").first()
    if now is None:
        raise NotFound("The base was deleted.")
    base.revision, base.active_embedding = now


def _hits(base: MemoryBase, query: Query, vector: Floats | None) -> list[Memory]:
    profile = catalogue.profile(base.active_embedding)
    try:
        found = find(base, profile, query, profile.encoder.query(query.text) if vector is None else vector)
    except ProfileChanged:
        refresh(base)
        if base.active_embedding == profile.name:
            raise
        return _hits(base, query, None)
    return [hit.memory for hit in found.hits]


def near(
    scope: Scope, text: str, count: int, *, exact: bool = True, vector: Floats | None = None
) -> list[Memory]:
    """Without `exact`, everything that a search in this scope could have recalled. Never a turn."""
    base, depth = scope.base, _SURPLUS * count
    if not base.revision:
        return []
    query = Query(text[:_LONGEST_QUERY], Cutoff(depth, 0), user_id=scope.user_id, agent_id=scope.agent_id)
    own = scope.columns if exact else {}
    hits = _hits(base, query, vector)
    wanted = [m for m in hits if m.type != MemoryType.TURN and all(getattr(m, k) == own[k] for k in own)]
    # A filter reads the whole scope, so it is used only when other memories crowded these out.
    if len(hits) == depth and len(wanted) < count:
        wanted = _hits(base, replace(query, condition=Q(**own) & ~Q(type=MemoryType.TURN)), None)
    return wanted[:count]
