"""Tells the rows of a file that a base lacks from those that it has. An import never overwrites."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from memorybase.bases.models import Memory, MemoryBase, MemoryType
from memorybase.memories.remember import key_in_scope, with_same_keys


@dataclass(frozen=True)
class Arrival:
    memory: Memory
    has_id: bool


def _content(memory: Memory) -> Hashable:
    session = memory.session_id if memory.type == MemoryType.TURN else None
    return memory.fingerprint, memory.type == MemoryType.TURN, session, memory.state, memory.is_expired


@dataclass
class Novelty:
    """`older` is the newest row from before the import. `pending` is what a dry run would have stored."""

    base: MemoryBase
    older: int
    pending: dict[Hashable, str] = field(default_factory=dict)

    def split(self, arrivals: Sequence[Arrival], *, remember: bool = False) -> tuple[list[Arrival], int]:
        """The new arrivals, and how many of the others say something else than the base's memory does."""
        known = self._stored([arrival.memory for arrival in arrivals])
        seen = self.pending if remember else {}
        new, differing = [], 0
        for arrival in arrivals:
            memory = arrival.memory
            names = self._names(arrival)
            fingerprint = next(
                (found for name in names if (found := known.get(name) or seen.get(name))), None
            )
            if fingerprint:
                differing += fingerprint != memory.fingerprint
            else:
                new.append(arrival)
                seen.update(
                    dict.fromkeys([memory.id, self._key(memory), _content(memory)], memory.fingerprint)
                )
        return new, differing

    @staticmethod
    def _key(memory: Memory) -> Hashable:
        return key_in_scope(memory), memory.state

    def _names(self, arrival: Arrival) -> list[Hashable]:
        """What it may be known by. Rows with ids of their own, and turns, may repeat within one file."""
        memory, is_turn = arrival.memory, arrival.memory.type == MemoryType.TURN
        if memory.key:
            return [memory.id, self._key(memory)]
        if arrival.has_id and is_turn:
            return [memory.id]
        return [memory.id, ("older", _content(memory)) if arrival.has_id or is_turn else _content(memory)]

    def _stored(self, memories: Sequence[Memory]) -> dict[Hashable, str]:
        stored = Memory.objects.filter(base_id=self.base.id).defer("content", "source", "metadata", "tags")
        known: dict[Hashable, str] = {}
        for memory in [
            *stored.filter(id__in=[memory.id for memory in memories]),
            *stored.filter(fingerprint__in=[memory.fingerprint for memory in memories]),
            *with_same_keys(self.base, memories),
        ]:
            names = [memory.id, self._key(memory), _content(memory)]
            if memory.row <= self.older:
                names.append(("older", _content(memory)))
            known.update(dict.fromkeys(names, memory.fingerprint))
        return known
