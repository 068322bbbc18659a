"""Builds a prompt's sections of long-term memory: the user's profile, their preferences, and what matches.

A request such as "book me dinner" seldom matches anything surely, and yet needs several memories. So where
there is room, a prompt also takes the user's nearest memories from below the default threshold of a search.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from django.db.models import Q, QuerySet

from memorybase.memories.models import Memory, MemoryBase, MemoryType
from memorybase.privacy.digests import HasScope
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.search.query import Hit
from memorybase.search.search import SearchRequest, build_query, search_memories
from memorybase.sessions.confidential import AskedSecrets
from memorybase.sessions.memory_lines import MemoryLines
from memorybase.sessions.models import DEFAULT_LTM_MAX_RESULTS
from memorybase.sessions.pieces import TIE_BREAK, Piece, select_pieces
from memorybase.sessions.user_profile import UserProfile, build_profile
from strategies.models import DEFAULT_THRESHOLD

# The characters that these sections may take in a prompt with no `max_tokens`, with their tags and preamble.
ROOM = 3_800
# What each memory adds to that room, if an agent's `ltm_max_results` is above the default.
_ROOM_PER_RESULT = 150
# The best match is not left out for its length. It takes no more of the room than this, however long it is.
_MAX_BEST_MATCH_COST = 1_200
MAX_PREFERENCES = 20
# This many preferences go before any weak match, whether or not they bear on the request.
_SURE_PREFERENCES = 5
_SURE_PREFERENCE_USEFULNESS = 0.25
# With no request, preferences give way only to memories that are more important than most.
_UNASKED_PREFERENCE_USEFULNESS = 0.5
# How many memories are ranked against the request.
_RANKED = 100
# A summary or a turn takes the room of several facts, and its score counts for this much.
_WORDY_WEIGHT = 0.5
_WORDY = (MemoryType.SUMMARY, MemoryType.TURN)
# Below 1, so that a match for a session's first message gives way to an equal match for its latest.
_OTHER_HIT_WEIGHT = 0.6


@dataclass(frozen=True)
class _Ranking:
    """The nearest memories to a query. The `strong` pass their threshold, and the `weak` fill spare room."""

    hits: list[Hit] = field(default_factory=list)
    strong: list[Hit] = field(default_factory=list)
    weak: list[Hit] = field(default_factory=list)


@dataclass(frozen=True)
class LongTermSections:
    """The pieces of the sections, and the memories in them.

    `wanted` are the rows of all the memories that a prompt with no limits would hold.
    """

    pieces: list[Piece] = field(default_factory=list)
    profile: list[Memory] = field(default_factory=list)
    preferences: list[Memory] = field(default_factory=list)
    hits: list[Hit] = field(default_factory=list)
    redacted: set[Memory] = field(default_factory=set)
    wanted: set[int] = field(default_factory=set)
    room: int = ROOM

    def in_default_room(self) -> list[Piece]:
        """Returns the pieces for a prompt with no `max_tokens`."""
        return select_pieces(self.pieces, self.room, len)

    def count_dropped(self, kept: Sequence[Piece]) -> int:
        return len(self.wanted - {row.row for piece in kept for row in piece.rows if isinstance(row, Memory)})


def build_sections(
    base: MemoryBase,
    scope: HasScope,
    readable_q: Q,
    secrets: AskedSecrets,
    *,
    query: str | None,
    zone: str | None,
    limit: int,
    other_hits: Sequence[Hit] = (),
    is_personal: bool = True,
) -> LongTermSections:
    """Builds the sections for a query, with at most `limit` matches. Its search is not logged.

    `other_hits` are also matches, but count for less than the query's. Without `is_personal`, there is
    neither a profile nor preferences.
    """
    ranking = _Ranking()
    if query and limit:
        request = SearchRequest(query=query, user_id=scope.user_id, agent_id=scope.agent_id, timezone=zone)
        ranking = _rank(base, request, readable_q, limit)
    scores = {hit.memory: hit.score for hit in ranking.hits}
    lines = MemoryLines(base, scope, readable_q, secrets.among(dict(scores.items())))
    profile = build_profile(lines) if is_personal else UserProfile()
    in_profile = [entry.memory for entry in profile.entries]

    # For each memory that matches, its best hit and how much that counts.
    best = ranking.strong[0] if ranking.strong else None
    weighted = [(hit.score * (1 if hit is best else _weight(hit.memory)), hit) for hit in ranking.strong]
    weighted += [
        (hit.score * _weight(hit.memory) * _OTHER_HIT_WEIGHT, hit)
        for hit in map(_whole_if_secret, other_hits)
    ]
    matches: dict[Memory, tuple[float, Hit]] = {}
    for score, hit in sorted(weighted, key=lambda pair: -pair[0]):
        matches.setdefault(hit.memory, (0.2 + 0.7 * score, hit))
    wanted = profile.rows | {memory.row for memory in matches}

    own_preferences = by_importance(lines.own.filter(type=MemoryType.USER_PREFERENCE)) if is_personal else []
    preference_rows = set(own_preferences)
    candidates = [memory for memory in (*matches, *scores) if memory.row in preference_rows]
    candidates += load_in_order(own_preferences[: MAX_PREFERENCES + len(in_profile)])
    preferences = [each for each in dict.fromkeys(candidates) if each not in in_profile][:MAX_PREFERENCES]
    for position, memory in enumerate(preferences):
        usefulness = matches[memory][0] if memory in matches else _weak_usefulness(scores.get(memory, 0))
        least = _SURE_PREFERENCE_USEFULNESS if position < _SURE_PREFERENCES else 0
        least = least if query else _UNASKED_PREFERENCE_USEFULNESS
        lines.add("user_preferences", memory, max(usefulness, least) - position * TIE_BREAK)

    for hit in ranking.weak:
        if hit.memory.row not in preference_rows and hit.memory not in in_profile:
            matches.setdefault(hit.memory, (_weak_usefulness(hit.score), hit))
    chosen = list(matches.values())[:limit]
    for usefulness, hit in chosen:
        short_lines = None
        if passage := hit.passage_of_turn:
            short_lines = {each: lines.line(each) for each in lines.with_later(hit.memory)[:-1]}
            short_lines[hit.memory] = lines.line(hit.memory, passage)
        lines.add("long_term_memory", hit.memory, usefulness, short_lines)

    room = ROOM + _ROOM_PER_RESULT * max(limit - DEFAULT_LTM_MAX_RESULTS, 0)
    room += max(len(best.passage_of_turn or best.memory.content) - _MAX_BEST_MATCH_COST, 0) if best else 0
    return LongTermSections(
        pieces=lines.pieces,
        profile=in_profile,
        preferences=[memory for memory in lines.memories if memory.row in preference_rows],
        hits=sorted((hit for _, hit in chosen), key=lambda hit: -hit.score),
        redacted=lines.redacted,
        wanted=wanted | preference_rows | {memory.row for memory in lines.memories},
        room=room,
    )


def by_importance(memories: QuerySet[Memory]) -> list[int]:
    """Returns the memories' rows, the most important and newest first."""
    return list(memories.order_by("-importance", "-created_at", "-row").values_list("row", flat=True))


def load_in_order(rows: Sequence[int]) -> list[Memory]:
    found = Memory.objects.in_bulk(rows)
    return [found[row] for row in rows if row in found]


def _rank(base: MemoryBase, request: SearchRequest, readable_q: Q, limit: int) -> _Ranking:
    """Searches with no threshold, and sorts the hits by the thresholds of the base and its strategies."""
    usual = build_query(base, request)
    deep = request.model_copy(update={"limit": max(limit, _RANKED), "threshold": 0})
    ranking = _Ranking(list(map(_whole_if_secret, search_memories(base, deep, condition=readable_q).hits)))
    for hit in ranking.hits:
        memory = hit.memory
        threshold = usual.strategy_cutoffs.get(memory.strategy_id, usual.cutoff).threshold
        # Whoever raised a threshold does not want what falls below it.
        may_fill = threshold <= DEFAULT_THRESHOLD and not memory.shared and memory.type not in _WORDY
        if hit.score >= threshold:
            ranking.strong.append(hit)
        elif may_fill and hit.score > 0:
            ranking.weak.append(hit)
    return ranking


def _whole_if_secret(hit: Hit) -> Hit:
    """A passage might part a secret from the words by which it is known, and so escape redaction."""
    return replace(hit, passage=None) if hit.memory.sensitivity in (Sensitivity.CONFIDENTIAL, None) else hit


def _weight(memory: Memory) -> float:
    return _WORDY_WEIGHT if memory.type in _WORDY else 1


def _weak_usefulness(score: float) -> float:
    """Is below that of any match, and of any message in the window."""
    return 0.1 + min(score, DEFAULT_THRESHOLD) / 2
