"""Builds the prompt for an agent's next model call, which the API calls its context.

A prompt is a system message followed by the window of the transcript. The system message holds the system
prompt and then sections of recalled text: those of `long_term`, older messages, past interactions and working
memory.

The system prompt and the latest message are always there. Everything else is a `Piece` with a usefulness, and
under `max_tokens` the least useful pieces are dropped.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Annotated

import numpy as np
from django.core.cache import cache
from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import Field

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.accounts.models import Layer
from memorybase.core import deferred
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input, ScopedInput, ZoneName
from memorybase.core.messages import Message
from memorybase.engine.adapter import shared_search_deadline
from memorybase.memories.models import Memory, MemoryBase, MemoryType
from memorybase.privacy import disclosure
from memorybase.privacy.user_text import UserTextModel
from memorybase.search.query import Cutoff, Hit
from memorybase.search.search import (
    TIMEZONE_HELP,
    QueryText,
    SearchRequest,
    count_recalled,
    recall,
    search_memories,
)
from memorybase.sessions.agents import get_agent_profile
from memorybase.sessions.confidential import AskedSecrets
from memorybase.sessions.index import SessionQuery, find_messages, query_text, searchable_text
from memorybase.sessions.long_term import LongTermSections, build_sections, by_importance, load_in_order
from memorybase.sessions.models import DEFAULT_PRIORITY, DEFAULT_SYSTEM_PROMPT, Session, SessionMessage
from memorybase.sessions.pieces import TIE_BREAK, Piece, assemble, select_pieces, truncate
from memorybase.sessions.providers import PromptMessage, mark_altered
from memorybase.sessions.tokens import count_prompt_tokens
from memorybase.sessions.transcript import Exchange, live_messages, load_window
from memorybase.sessions.working_memory import visible_interactions, working_state_lines
from metrics.recall import SUCCESS_ABOVE

_MAX_INTERACTIONS = 5
_MAX_REASONING_STEPS = 20
_MAX_ENTRY_LENGTH = 2_000
# A message from before the window must be more than loosely related to the query to earn a place.
_MESSAGE_CUTOFF = Cutoff(limit=5, threshold=SUCCESS_ABOVE / 2)
# Above anything recalled: in a run of tool calls, it is all that says what the agent is to do.
_LAST_SAID_USEFULNESS = 5
_USEFULNESS_BY_FIELD = {"current_task": 0.95, "plan_steps": 0.85, "variables": 0.7, "scratchpad": 0.6}


class ContextRequest(Input):
    query: QueryText | None = Field(None, description="What to recall for, in place of the latest message.")
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    timezone: ZoneName | None = Field(None, description=TIMEZONE_HELP)


class LongTermContextRequest(ContextRequest, ScopedInput):
    """A request for a context from an agent that has no session here, and so names the user itself."""


@dataclass(frozen=True)
class Context:
    """A session's prompt, the memories that went into it, and the number of things that were cut."""

    messages: list[PromptMessage]
    memories: list[Hit]
    preferences: list[Memory]
    profile: list[Memory]
    # The memories whose confidential values it leaves out.
    redacted: set[Memory]
    tokens: int
    dropped: int
    # The rows whose text it quotes. The session's own row is among them only for its working state.
    rows: list[UserTextModel]


@dataclass(frozen=True)
class LongTermContext:
    text: str
    memories: list[Memory]
    tokens: int
    dropped: int


def build_context(caller: Caller, base: MemoryBase, session: Session, request: ContextRequest) -> Context:
    """Builds a session's prompt from the layers that the caller's key has.

    The session's first search of long-term memory counts toward the recall rate, as does an explicit query.
    """
    require_active_base(base)
    return _ContextBuilder(base, session, caller).build(request)


def preview_context(base: MemoryBase, session: Session, request: ContextRequest) -> Context:
    """Builds the prompt that a key with every layer would get, without logging or counting any search."""
    return _ContextBuilder(base, session, caller=None).build(request)


def build_long_term_context(
    caller: Caller, base: MemoryBase, request: LongTermContextRequest
) -> LongTermContext:
    """Builds the long-term sections of a prompt, for an agent that has no session here.

    They hold the user's profile and preferences, and what the query finds, or with no query the most
    important memories.
    """
    require_active_base(base)
    request = caller.apply_key_scope(request)
    user_id, agent_id = request.user_id, request.agent_id
    limit = get_agent_profile(base.id, agent_id).ltm_max_results
    counted: set[int] = set()
    others: list[int] = []
    with shared_search_deadline():
        if request.query and limit:
            search = SearchRequest(
                query=request.query,
                limit=limit,
                user_id=user_id,
                agent_id=agent_id,
                timezone=request.timezone,
            )
            counted = {hit.memory.row for hit in recall(caller, base, search).found.hits}
        elif limit:
            own = caller.memories(base).live().filter(user_id=user_id).seen_by_agent(agent_id)
            others = by_importance(own.exclude(type__in=[MemoryType.USER_PREFERENCE, MemoryType.TURN]))
        sections = build_sections(
            base,
            request,
            caller.readable_q,
            AskedSecrets(base, request.query),
            query=request.query,
            zone=request.timezone,
            limit=limit,
            other_hits=[Hit(memory, memory.importance) for memory in load_in_order(others[:limit])],
        )
    sections.wanted.update(others)
    if request.max_tokens:
        kept = select_pieces(sections.pieces, request.max_tokens - count_prompt_tokens(assemble("", [], [])))
    else:
        kept = sections.in_default_room()
    messages = assemble("", kept, [])
    _record_use(kept, counted)
    return LongTermContext(
        text=messages[0]["content"].lstrip(),
        memories=list(dict.fromkeys(row for piece in kept for row in piece.rows if isinstance(row, Memory))),
        tokens=count_prompt_tokens(messages) if kept else 0,
        dropped=sections.count_dropped(kept),
    )


class _ContextBuilder:
    """Builds one session's prompt. With no `caller` it is a preview, which has every layer."""

    def __init__(self, base: MemoryBase, session: Session, caller: Caller | None) -> None:
        self.base = base
        self.session = session
        self.caller = caller
        self.readable_q = caller.readable_q if caller else Q()
        # The rows of the memories that a logged search has already counted as recalled.
        self.counted: set[int] = set()
        # How many messages, past interactions and reasoning steps their limits left out.
        self.over_limits = 0
        # The time zone in which its searches count days, if one is known.
        self.zone: str | None = None

    def build(self, request: ContextRequest) -> Context:
        session, caller = self.session, self.caller
        layers = caller.layers if caller else Layer.values
        profile = get_agent_profile(session.base_id, session.agent_id)
        system_prompt, opening = self.system_prompt()
        first_number = 2 if opening else 1
        window = self.window(profile.stm_window, first_number)
        latest = window[-1].to_prompt(latest=True) if window else []
        minimum = count_prompt_tokens(assemble(system_prompt, [], latest))
        if request.max_tokens and request.max_tokens < minimum:
            detail = Message(
                "The system prompt and the latest message alone take {count} tokens.", count=minimum
            )
            raise Invalid.field("max_tokens", detail)

        query, self.zone = request.query, request.timezone
        if last_message := self.user_messages().last():
            query = query or query_text(last_message)
            if last_message.utc_offset and not self.zone:
                self.zone = f"{last_message.said_at:%z}"
        secrets = AskedSecrets(self.base, query)
        sections = LongTermSections()
        if Layer.PERSISTENT in layers:
            limit = profile.ltm_max_results
            with shared_search_deadline():
                first_hits = self.recall_memories(query, limit, explicit=bool(request.query)) if limit else []
                sections = build_sections(
                    self.base,
                    session,
                    self.readable_q,
                    secrets,
                    query=query,
                    zone=self.zone,
                    limit=limit,
                    other_hits=first_hits,
                    # Other sessions with no user may be other people's.
                    is_personal=session.user_id is not None,
                )
        may_drop = bool(request.max_tokens)
        own = list(self.transcript_pieces(query, secrets, window, first_number, may_drop=may_drop))
        if Layer.EPHEMERAL in layers:
            own += self.working_memory_pieces(secrets)

        if request.max_tokens:
            kept = select_pieces([*sections.pieces, *own], request.max_tokens - minimum)
        else:
            kept = [*sections.in_default_room(), *own]
        messages = assemble(system_prompt, kept, latest)
        # An invented tool call has a row that was never saved.
        quoted = {row for piece in kept for row in piece.rows if row.pk}
        latest_rows = window[-1].messages if window else []
        disclosure.mark_shown(*latest_rows)
        if caller:
            _record_use(kept, self.counted)
        return Context(
            messages=messages,
            memories=[hit for hit in sections.hits if hit.memory in quoted],
            preferences=[memory for memory in sections.preferences if memory in quoted],
            profile=[memory for memory in sections.profile if memory in quoted],
            redacted=sections.redacted,
            tokens=count_prompt_tokens(messages),
            dropped=sections.count_dropped(kept) + len(set(own).difference(kept)) + self.over_limits,
            rows=[*quoted, *latest_rows, *filter(None, [opening])],
        )

    def system_prompt(self) -> tuple[str, SessionMessage | None]:
        """Returns the system prompt, and the session's first message if that is part of it.

        An agent that opens with a system message of its own must not lose it to the window or the budget.
        """
        stored = self.session.system_prompt
        opening = live_messages(self.session).filter(number=1, role__in=("system", "developer")).first()
        if stored != DEFAULT_SYSTEM_PROMPT:
            disclosure.mark_shown(self.session)
        if opening is None:
            return stored, None
        disclosure.mark_shown(opening)
        if stored in (DEFAULT_SYSTEM_PROMPT, opening.content):
            return opening.content, opening
        return "\n\n".join(filter(None, [stored, opening.content])), opening

    def window(self, size: int, first_number: int) -> list[Exchange]:
        window = [each for each in load_window(self.session, size) if each.head.number >= first_number]
        if self.caller:
            # The answer is redacted for the key later on. That breaks the signature of any thinking block
            # that it changes, so such blocks are marked now, and left out.
            for head in (exchange.head for exchange in window if exchange.head.role == "assistant"):
                head.parts = mark_altered(head.parts, self.caller.redact(head.parts))
                head.reasoning = mark_altered(head.reasoning, self.caller.redact(head.reasoning))
        return window

    def user_messages(self) -> QuerySet[SessionMessage]:
        """Returns the user's messages that have text to search with, in order."""
        return live_messages(self.session).filter(role="user", embedding__isnull=False).order_by("number")

    def recall_memories(self, query: str | None, limit: int, *, explicit: bool) -> list[Hit]:
        """Runs the searches that count toward the recall rate, and returns the first message's own hits.

        What the first message finds is never kept from an earlier prompt, so a deleted memory cannot linger.
        """
        first = self.user_messages().first()
        first_query = query_text(first) if first else None
        is_first_search = bool(first_query and self.caller and _claim_first_search(self.session))

        def search(text: str, *, logged: bool) -> list[Hit]:
            user_id, agent_id = self.session.user_id, self.session.agent_id
            request = SearchRequest(
                query=text, limit=limit, user_id=user_id, agent_id=agent_id, timezone=self.zone
            )
            if not (logged and self.caller):
                return search_memories(self.base, request, condition=self.readable_q).hits
            message_id = first.pk if first and text == first_query else None
            hits = recall(self.caller, self.base, request, message_id=message_id).found.hits
            self.counted.update(hit.memory.row for hit in hits)
            return hits

        hits = search(first_query, logged=is_first_search) if first_query and first_query != query else []
        if query and self.caller and (explicit or (is_first_search and first_query == query)):
            search(query, logged=True)
        return hits

    def transcript_pieces(
        self,
        query: str | None,
        secrets: AskedSecrets,
        window: Sequence[Exchange],
        first_number: int,
        *,
        may_drop: bool,
    ) -> Iterator[Piece]:
        """Yields the messages from before the window that match the query, and then the window's exchanges.

        If pieces may be dropped, the window is searched too, so that the exchanges that match stay longer.
        """
        in_window = [message.number for exchange in window for message in exchange.messages]
        window_start = window[0].last_number if window else first_number
        older = np.setdiff1d(np.arange(first_number, window_start), in_window)
        self.over_limits += older.size
        at_risk = window[:-1] if may_drop else []
        droppable = [message.number for exchange in at_risk for message in exchange.messages]
        scores: dict[int, float] = {}
        if query and (older.size or droppable):
            session_query = SessionQuery.build(
                self.base, query, _MESSAGE_CUTOFF, zone=self.zone, among=self.readable_q
            )
            # A prompt wants whatever is related, and shows no scores.
            session_query = replace(session_query, judge=False)
            if older.size:
                found = find_messages(self.session, session_query, numbers=older)
                self.over_limits -= len(found)
                secrets = secrets.among({message: score.value for message, score in found})
                for message, score in sorted(found, key=lambda pair: pair[0].number):
                    said = secrets.redact(message, whole := searchable_text(message))
                    # A passage might part a secret from the words by which it is known.
                    if score.passage and said == whole and len(said) > _MAX_ENTRY_LENGTH:
                        said = score.passage
                    text = f"{message.name or message.role}: {truncate(said, _MAX_ENTRY_LENGTH)}"
                    usefulness = 0.7 * score.value + message.priority - DEFAULT_PRIORITY
                    yield Piece.in_section("earlier_in_this_session", text, usefulness, message)
            if droppable:
                found = find_messages(self.session, session_query, numbers=np.array(sorted(droppable), int))
                scores = {message.number: score.value for message, score in found}
        yield from _window_pieces(window, scores)

    def working_memory_pieces(self, secrets: AskedSecrets) -> Iterator[Piece]:
        session = self.session
        interactions = visible_interactions(session).order_by("-id")
        newest = list(interactions[:_MAX_INTERACTIONS])
        if len(newest) == _MAX_INTERACTIONS:
            self.over_limits += interactions[_MAX_INTERACTIONS:].count()
        for position, interaction in enumerate(reversed(newest)):
            text = secrets.redact(interaction, interaction.summary)
            yield Piece.in_section("past_interactions", text, 0.2 + position * TIE_BREAK, interaction)
        for field, group in groupby(working_state_lines(session, self.caller), key=lambda pair: pair[0]):
            lines = [f"{field}: {truncate(line, _MAX_ENTRY_LENGTH)}" for _, line in group]
            if field == "reasoning":
                self.over_limits += len(lines[:-_MAX_REASONING_STEPS])
                lines = lines[-_MAX_REASONING_STEPS:]
            for position, line in enumerate(lines):
                usefulness = _USEFULNESS_BY_FIELD.get(field, 0.4 + position * TIE_BREAK)
                yield Piece.in_section("working_memory", line, usefulness, session)


def _claim_first_search(session: Session) -> bool:
    """Returns True once for each session: for the search that counts toward the recall rate.

    `Session.primed` records that, but it is written later, since building a prompt never waits for the write
    lock. Until then, a second prompt would see it unset. `cache.add` succeeds for only one of them.
    """
    if session.primed or not cache.add(f"primed:{session.row}:{session.created_at.timestamp()}", 1, 3600):
        return False
    deferred.write(partial(Session.objects.filter(row=session.row).update, primed=True))
    return True


def _window_pieces(window: Sequence[Exchange], scores: dict[int, float]) -> Iterator[Piece]:
    """Yields every exchange but the latest, valued by its recency or its match, and by its priority.

    `scores` says how well a message matches the query. What the user said last outranks anything recalled.
    """
    last_said = next((each for each in reversed(window) if each.head.role == "user" or each.user_parts), None)
    for position, exchange in enumerate(window[:-1]):
        recency = _LAST_SAID_USEFULNESS if exchange is last_said else 0.85 ** (len(window) - 2 - position)
        match = max(scores.get(message.number, 0) for message in exchange.messages)
        priorities = {message.priority for message in exchange.messages} - {DEFAULT_PRIORITY}
        priority = max(priorities, default=DEFAULT_PRIORITY)
        usefulness = 0.2 + 0.8 * max(recency, match) + 2 * (priority - DEFAULT_PRIORITY)
        yield Piece(usefulness, messages=exchange.to_prompt(latest=False), rows=exchange.messages)


def _record_use(pieces: Sequence[Piece], counted: set[int]) -> None:
    """Notes that an agent was given these pieces: for the audit log, and in each memory's recall count.

    `counted` are the rows of the memories that a logged search has counted already.
    """
    rows = [row for piece in pieces for row in piece.rows]
    disclosure.mark_shown(*rows)
    if memories := {row for row in rows if isinstance(row, Memory) and row.row not in counted}:
        count_recalled(list(memories), timezone.now())
