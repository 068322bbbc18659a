"""Builds a user's profile: the few memories that open each of their prompts, whatever the request.

They are the pinned memories, and those that tell one of the `topics`. The room is shared between the topics,
so that however much a user says on one, it cannot push out another.
"""

from collections import Counter
from dataclasses import dataclass, field

from django.db.models import Q
from django.db.models.functions import Coalesce

from memorybase.memories.models import Memory, MemoryBase
from memorybase.privacy.digests import HasScope
from memorybase.sessions.confidential import AskedSecrets
from memorybase.sessions.memory_lines import MemoryLines
from memorybase.sessions.pieces import PROFILE_SECTION, TIE_BREAK, format_entry, format_section
from memorybase.sessions.topics import TOPIC_ORDER, UserTopics, topical_sentences
from strategies.reader import Topic
from strategies.sentences import joined

# In characters, dates included.
PROFILE_ROOM = 1_500
MAX_LINE_LENGTH = 300
# How many lines a group gets for each line of any other, when not all fit. None stands for the pinned.
_SHARES = {Topic.ALLERGY: 12, Topic.MEDICATION: 4, Topic.ACCESSIBILITY: 4, None: 4, Topic.DIET: 2}
_GROUP_ORDER = list(dict.fromkeys([*_SHARES, *TOPIC_ORDER]))
# More than the room can hold.
_MAX_CANDIDATES = 80
# Above every piece of a prompt but the user's last message.
_USEFULNESS = 3


@dataclass(frozen=True)
class Entry:
    """A memory in a profile. One with no topic is pinned, or outdates another entry."""

    memory: Memory
    topic: Topic | None


@dataclass(frozen=True)
class UserProfile:
    """`rows` are those of all the memories that belong in it, whether they fit or not."""

    entries: list[Entry] = field(default_factory=list)
    text: str = ""
    rows: set[int] = field(default_factory=set)
    # How many of the user's memories have yet to be read for a topic.
    unread: int = 0

    @property
    def dropped(self) -> int:
        return len(self.rows - {entry.memory.row for entry in self.entries})


def get_user_profile(base: MemoryBase, scope: HasScope, readable_q: Q) -> UserProfile:
    """Returns the profile as it stands in a prompt that asks for nothing confidential."""
    return build_profile(MemoryLines(base, scope, readable_q, AskedSecrets(base, None)))


def build_profile(lines: MemoryLines) -> UserProfile:
    """Adds the profile to a prompt's lines, of which it must be the first, and returns it."""
    newest_first = lines.own.order_by(Coalesce("confirmed_at", "created_at").desc(), "-row")
    known = UserTopics(lines.base.id, lines.user_id).of(newest_first)
    pinned = newest_first.filter(pinned=True).values_list("row", flat=True)

    # Each group's newest comes first, and then the groups take turns by their shares.
    taken = Counter[Topic | None]()
    turns: dict[int, tuple[float, int]] = {}
    for row, group in [*known.by_row.items(), *dict.fromkeys(pinned).items()]:
        turn = taken[group] / _SHARES.get(group, 1), _GROUP_ORDER.index(group)
        turns[row] = min(turn, turns.get(row, turn))
        taken[group] += 1
    candidates = sorted(turns, key=turns.__getitem__)[:_MAX_CANDIDATES]
    memories = Memory.objects.in_bulk(candidates)

    room = PROFILE_ROOM
    short_lines: dict[Memory, str] = {}
    usefulness: dict[Memory, float] = {}
    for memory in (memories[row] for row in candidates if row in memories):
        chain = lines.with_later(memory)
        new = {each: _short_line(lines, each) for each in chain if each not in short_lines}
        cost = sum(len(format_entry(line)) for line in new.values())
        if chain and cost <= room:
            room -= cost
            short_lines |= new
            usefulness[memory] = _USEFULNESS - len(usefulness) * TIE_BREAK

    for memory in sorted(usefulness, key=lambda memory: turns[memory.row][1]):
        lines.add(PROFILE_SECTION, memory, usefulness[memory], short_lines)
    shown = lines.memories
    text = format_section(PROFILE_SECTION, (piece.entry for piece in lines.pieces)).lstrip() if shown else ""
    entries = [Entry(memory, known.by_row.get(memory.row)) for memory in shown]
    return UserProfile(entries, text, set(turns), known.unread)


def _short_line(lines: MemoryLines, memory: Memory) -> str:
    """Returns a memory's line in a profile. Of a long one that is not pinned, only what tells a topic."""
    is_long = len(memory.content) > MAX_LINE_LENGTH and not memory.pinned
    sentences = topical_sentences(memory) if is_long else []
    return lines.line(memory, joined(sentences) if sentences else None, MAX_LINE_LENGTH)
