"""Every part of a base, each after those that it points to. A door adds its own when it is loaded."""

from memorybase.transfer.parts import history, sessions
from memorybase.transfer.parts.memories import Memories
from memorybase.transfer.parts.part import Part

MEMORIES = Memories()
_IN_ORDER: list[Part] = [
    MEMORIES,
    history.VERSIONS,
    history.REVIEWS,
    sessions.AGENTS,
    sessions.SESSIONS,
    sessions.MESSAGES,
    sessions.ACTIONS,
    sessions.STORAGE,
    sessions.INTERACTIONS,
    sessions.HABITS,
]
PARTS = {part.name: part for part in _IN_ORDER}
