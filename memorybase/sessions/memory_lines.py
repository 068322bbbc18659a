"""Writes memories as lines of a prompt: each with its date, and an outdated one after what outdates it."""

from uuid import UUID

from django.db.models import Q

from memorybase.memories.models import Memory, MemoryBase, State, unexpired_q
from memorybase.privacy.digests import HasScope
from memorybase.sessions.confidential import AskedSecrets
from memorybase.sessions.pieces import Piece, truncate

# A memory that this many others have outdated or replaced, one after the other, is left out.
_MAX_CHAIN = 20


class MemoryLines:
    """The lines of one prompt, for a user and an agent and within what a key may read.

    `own` are the user's live memories. `pieces` are the lines that were added, in the order of the prompt.
    """

    def __init__(self, base: MemoryBase, scope: HasScope, readable_q: Q, secrets: AskedSecrets) -> None:
        self.base, self.user_id, self.secrets = base, scope.user_id, secrets
        readable = Memory.objects.filter(readable_q, base=base)
        self.own = readable.live().filter(user_id=scope.user_id).seen_by_agent(scope.agent_id)
        self.pieces: list[Piece] = []
        self.redacted: set[Memory] = set()
        self._visible = readable.filter(unexpired_q()).seen_by(scope.user_id, scope.agent_id, all_users=False)
        self._by_id: dict[UUID, Memory | None] = {}
        self._added: dict[Memory, Piece] = {}
        self._is_whole: dict[Memory, bool] = {}

    @property
    def memories(self) -> list[Memory]:
        """The memories that were added, in the order of the prompt."""
        return list(self._added)

    def later(self, memory: Memory) -> Memory | None:
        """Returns the active memory that outdates this one, or whatever has replaced that since.

        There is none if it is gone or out of the caller's sight.
        """
        later_id = memory.outdated_by if memory.state == State.ACTIVE else None
        for _ in range(_MAX_CHAIN):
            if later_id is None or later_id == memory.id:
                break
            if later_id not in self._by_id:
                self._by_id[later_id] = next(iter(self._visible.filter(id=later_id)), None)
            later = self._by_id[later_id]
            if later is None or later.state == State.ACTIVE:
                return later
            later_id = later.superseded_by
        return None

    def with_later(self, memory: Memory) -> list[Memory]:
        """Returns the memories that outdate this one, the latest first, and then itself. See `_MAX_CHAIN`."""
        chain = [memory]
        while (later := self.later(chain[0])) and later not in chain:
            if len(chain) == _MAX_CHAIN:
                return []
            chain.insert(0, later)
        return chain

    def line(self, memory: Memory, excerpt: str | None = None, length: int | None = None) -> str:
        """Returns a memory's line. `excerpt` stands in for its content, which is cut at `length`."""
        text = self.secrets.redact(memory, excerpt or memory.content)
        if text != (excerpt or memory.content):
            self.redacted.add(memory)
        note = ""
        if memory.state == State.SUPERSEDED:
            note = ", no longer true"
        elif later := self.later(memory):
            note = f", may be outdated by the line of {_date(later)} above"
        elif memory.outdated_by:
            note = ", may be outdated"
        return f"({_date(memory)}{note}) {truncate(text, length) if length else text}"

    def add(
        self, section: str, memory: Memory, usefulness: float, short_lines: dict[Memory, str] | None = None
    ) -> None:
        """Adds a memory's line after those of the memories that outdate it. None is added twice.

        `short_lines` are lines to use in place of whole ones. A memory that was shortened in one section may
        be added whole to another.
        """
        needs = None
        for each in self.with_later(memory):
            piece = self._added.get(each)
            if piece is None or (each == memory and not (short_lines or self._is_whole[each])):
                whole = self.line(each)
                text = short_lines[each] if short_lines else whole
                piece = Piece.in_section(section, text, usefulness, each)
                piece.needs = needs
                self.pieces.append(piece)
                self._added[each] = piece
                self._is_whole[each] = text == whole
            piece.usefulness = max(piece.usefulness, usefulness)
            needs = piece


def _date(memory: Memory) -> str:
    return memory.stated_at.astimezone(memory.zone).date().isoformat()
