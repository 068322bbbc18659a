"""Searches that involve a session: of its messages alone, or across the three layers of memory.

The layers are long-term memory (persistent), the session's messages (contextual) and its working memory
(ephemeral). A search of long-term memory alone is in `memorybase.search`.
"""

from dataclasses import dataclass
from heapq import nlargest
from itertools import chain

from django.db.models import Q
from pydantic import Field

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.accounts.models import Layer
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input, Label, Proportion, ResultCount, ZoneName
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryBase
from memorybase.memories.writer import embed_texts
from memorybase.privacy.digests import metadata_facet
from memorybase.privacy.user_text import UserTextModel
from memorybase.search.query import Cutoff
from memorybase.search.search import WHOLE_HELP, LayeredSearch, QueryText, RecallResult, recall
from memorybase.search.segment import IndexEntry, Segment
from memorybase.search.text import extract_terms
from memorybase.sessions.index import Score, SessionQuery, find_messages
from memorybase.sessions.lifecycle import get_session_or_404, require_same_scope
from memorybase.sessions.models import Session, SessionMessage
from memorybase.sessions.transcript import Role
from memorybase.sessions.working_memory import as_text, visible_items, working_state_lines

# Working memory changes too fast to be worth indexing, so each search embeds the start of some of its lines.
_MAX_LINES = 40
_LINE_LENGTH = 1_000
_MAX_ITEMS = 1_000


class MessageFilters(Input):
    role: Role | None = None
    min_priority: Proportion | None = None
    topic: Label | None = None
    intent: Label | None = None
    sentiment: Label | None = None
    entity: Label | None = None

    def condition(self, session: Session) -> Q:
        labels = self.model_dump(include={"topic", "intent", "sentiment", "entity"}, exclude_none=True)
        lookups = [("facets__contains", metadata_facet(session.base_id, *label)) for label in labels.items()]
        condition = Q(*lookups)
        if self.role is not None:
            condition &= Q(role=self.role)
        if self.min_priority is not None:
            condition &= Q(priority__gte=self.min_priority)
        return condition


class MessageSearch(Input):
    query: QueryText
    limit: ResultCount | None = None
    threshold: Proportion | None = None
    filters: MessageFilters | None = None
    timezone: ZoneName | None = Field(None, description="The time zone in which days are counted, or UTC.")
    whole: bool = Field(False, description=WHOLE_HELP)


def search_messages(
    caller: Caller, base: MemoryBase, session: Session, request: MessageSearch
) -> list[tuple[SessionMessage, Score]]:
    require_active_base(base)
    among = caller.readable_q & (request.filters.condition(session) if request.filters else Q())
    cutoff = Cutoff.from_config(base, request.limit, request.threshold)
    return find_messages(
        session, SessionQuery.build(base, request.query, cutoff, zone=request.timezone, among=among)
    )


@dataclass(frozen=True)
class WorkingMemoryLine:
    """A line of working memory. `key` is set for an item of the key-value store."""

    field: str
    content: str
    row: UserTextModel
    key: str | None = None


@dataclass(frozen=True)
class LayeredResults:
    """The best results of each layer, up to `limit` of each. The best `limit` of them all are shown."""

    long_term: RecallResult | None
    messages: list[tuple[SessionMessage, Score]]
    notes: list[tuple[WorkingMemoryLine, Score]]
    limit: int


def search_layers(caller: Caller, base: MemoryBase, request: LayeredSearch) -> LayeredResults:
    """Searches each of the layers that the request names.

    Only the search of long-term memory takes the filters, and counts toward the recall rate.
    """
    layers = request.layers or [Layer.PERSISTENT]
    caller.require_layers(*layers)
    require_active_base(base)
    if request.session_id and not request.layers:
        detail = Message("Goes with layers. To narrow by session, use filters.session_id.")
        raise Invalid.field("session_id", detail)
    if request.session_id is None and set(layers) - {Layer.PERSISTENT}:
        detail = Message("Is needed to search the contextual or the ephemeral layer.")
        raise Invalid.field("session_id", detail)

    session = None
    if request.session_id is not None:
        session = get_session_or_404(caller, base, request.session_id)
        require_same_scope(session, request)
        if not request.all_users:
            request = request.model_copy(update={"user_id": session.user_id, "agent_id": session.agent_id})

    cutoff = Cutoff.from_config(base, request.limit, request.threshold)
    long_term = recall(caller, base, request) if Layer.PERSISTENT in layers else None
    if session is None or layers == [Layer.PERSISTENT]:
        return LayeredResults(long_term, [], [], cutoff.limit)
    query = SessionQuery.build(
        base, request.query, cutoff, rerank=request.rerank, zone=request.timezone, among=caller.readable_q
    )
    messages = find_messages(session, query) if Layer.CONTEXTUAL in layers else []
    notes = _search_working_memory(caller, base, session, query) if Layer.EPHEMERAL in layers else []
    return LayeredResults(long_term, messages, notes, cutoff.limit)


def _search_working_memory(
    caller: Caller, base: MemoryBase, session: Session, query: SessionQuery
) -> list[tuple[WorkingMemoryLine, Score]]:
    """Embeds the lines that share the most words with the query, and ranks them in a throwaway index."""
    items = visible_items(session, caller.readable_q).order_by("-id")[:_MAX_ITEMS]
    state = working_state_lines(session, caller)
    state_lines = (WorkingMemoryLine(field, line, session) for field, line in state)
    item_lines = (
        WorkingMemoryLine("storage", f"{item.key}: {as_text(item.value)}", item, item.key)
        for item in items.iterator(chunk_size=_MAX_LINES)
    )
    query_terms = set(extract_terms(query.probe.text))

    def shared_terms(line: WorkingMemoryLine) -> int:
        return len(query_terms.intersection(extract_terms(line.content[:_LINE_LENGTH])))

    lines = nlargest(_MAX_LINES, chain(state_lines, item_lines), key=shared_terms)
    texts = [line.content[:_LINE_LENGTH] for line in lines]
    embedded = embed_texts(base, query.profile.name, texts)
    entries = [
        IndexEntry(row, text, embedded.vectors[text], text not in embedded.unreadable)
        for row, text in enumerate(texts)
    ]
    segment = Segment()
    segment.add(entries)
    scores = query.rank(query.gather(segment), lambda rows: {row: texts[row] for row in rows})
    return [(lines[row], score) for row, score in scores.items()]
