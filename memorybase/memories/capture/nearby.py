"""The memories that are near a text, by the base's own search."""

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


def refresh(base: MemoryBase) -> None:
    """A job runs long enough for others to write to its base, or to re-embed it."""
    if base._state.adding:
        return
    now = MemoryBase.objects.filter(id=base.id).values_list("revision", "active_embedding").first()
    if now is None:
        raise NotFound("The base was deleted.")
    base.revision, base.active_embedding = now


def near(
    scope: Scope, text: str, count: int, *, exact: bool = True, vector: Floats | None = None
) -> list[Memory]:
    """Without `exact`, everything that a search in this scope could have recalled."""
    base = scope.base
    if base._state.adding or not base.revision:
        return []
    own = Q(user_id=scope.user_id, agent_id=scope.agent_id) if exact else Q()
    query = Query(
        text[:_LONGEST_QUERY],
        Cutoff(count, 0),
        user_id=scope.user_id,
        agent_id=scope.agent_id,
        condition=own & ~Q(type=MemoryType.TURN),
    )
    profile = catalogue.profile(base.active_embedding)
    try:
        found = find(base, profile, query, profile.encoder.query(query.text) if vector is None else vector)
    except ProfileChanged:
        refresh(base)
        if base.active_embedding == profile.name:
            raise
        return near(scope, text, count, exact=exact)
    return [hit.memory for hit in found.hits]
