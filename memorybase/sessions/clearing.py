"""Clears an agent's long-term memory."""

from memorybase.access.caller import Caller
from memorybase.bases.models import MemoryBase
from memorybase.inputs import Scoped
from memorybase.memories.writer import writing
from memorybase.sessions.models import Interaction

_BATCH = 2_000


def clear_agent(caller: Caller, base: MemoryBase, agent_id: str) -> None:
    """Its memories of every state and its past interactions: for every user, or for the key's own."""
    scope = caller.held(Scoped(agent_id=agent_id)).model_dump(exclude_none=True)
    rows = list(base.memories.filter(**scope).values_list("row", flat=True))
    for start in range(0, len(rows), _BATCH):
        with writing(base) as writer:
            writer.delete(rows[start : start + _BATCH])
    Interaction.objects.filter(base=base, **scope).delete()
