"""One search over long-term memory, a session's messages and its working memory."""

from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import chain

from django.db.models import Q

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.accounts.models import Layer
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input, Label, Proportion, ResultCount
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryBase
from memorybase.memories.writer import embed_texts
from memorybase.privacy.digests import metadata_facet
from memorybase.privacy.user_text import UserTextModel
from memorybase.search.query import Cutoff
from memorybase.search.search import LayeredSearch, QueryText, RecallResult, recall
from memorybase.search.segment import IndexEntry, Segment
from memorybase.search.text import extract_terms
from memorybase.sessions.index import Score, SessionQuery, find_messages
from memorybase.sessions.lifecycle import get_session_or_404, require_same_scope
from memorybase.sessions.models import Session, SessionMessage
from memorybase.sessions.transcript import Role
from memorybase.sessions.working_memory import as_text, visible_items, working_state_lines

# Working memory changes too fast to be worth indexing, so it is embedded for each search.
_NOTES_EMBEDDED, _OF_A_NOTE, _ITEMS_READ = 40, 1_000, 1_000


@dataclass(frozen=True)
class WorkingMemoryLine:
    """A line of working memory. `key` is set for an item of the key-value store."""

    field: str
    content: str
    row: UserTextModel
    key: str | None = None


@dataclass(frozen=True)
class LayeredResults:
    """Each layer's best. Together they hold up to three times `limit`, of which the best are to be shown."""

    long_term: RecallResult | None
    messages: list[tuple[SessionMessage, Score]]
    notes: list[tuple[WorkingMemoryLine, Score]]
    limit: int


def _notes(caller: Caller, session: Session, query: str) -> list[WorkingMemoryLine]:
    """If there are too many, those that share the most words with the query."""
    items = (
        visible_items(session, caller.readable_q)
        .order_by("-id")[:_ITEMS_READ]
        .iterator(chunk_size=_NOTES_EMBEDDED)
    )
    everything = chain(
        (WorkingMemoryLine(field, line, session) for field, line in working_state_lines(session, caller)),
        (
            WorkingMemoryLine("storage", f"{item.key}: {as_text(item.value)}", item, item.key)
            for item in items
        ),
    )
    wanted = set(extract_terms(query))
    return nlargest(
        _NOTES_EMBEDDED,
        everything,
        key=lambda note: len(wanted.intersection(extract_terms(note.content[:_OF_A_NOTE]))),
    )


def _find_notes(
    caller: Caller, base: MemoryBase, session: Session, question: SessionQuery
) -> list[tuple[WorkingMemoryLine, Score]]:
    candidates = _notes(caller, session, question.probe.text)
    texts = [note.content[:_OF_A_NOTE] for note in candidates]
    embedded, segment = embed_texts(base, question.profile.name, texts), Segment()
    segment.add(
        [
            IndexEntry(row, text, embedded.vectors[text], text not in embedded.unreadable)
            for row, text in enumerate(texts)
        ]
    )
    scores = question.best(question.gather(segment), lambda rows: {row: texts[row] for row in rows})
    return [(candidates[row], score) for row, score in scores.items()]


def _session(caller: Caller, base: MemoryBase, request: LayeredSearch) -> Session | None:
    if request.session_id and not request.layers:
        raise Invalid.field(
            "session_id", Message("Goes with layers. To narrow by session, use filters.session_id.")
        )
    if request.session_id is None:
        if set(request.layers or []) - {Layer.PERSISTENT}:
            raise Invalid.field(
                "session_id", Message("Is needed to search the contextual or the ephemeral layer.")
            )
        return None
    session = get_session_or_404(caller, base, request.session_id)
    require_same_scope(session, request)
    return session


def search_layers(caller: Caller, base: MemoryBase, request: LayeredSearch) -> LayeredResults:
    """Only the search of long-term memory takes the filters, and counts toward the recall rate."""
    layers = request.layers or [Layer.PERSISTENT]
    caller.require_layers(*layers)
    require_active_base(base)
    session = _session(caller, base, request)
    if session and not request.all_users:
        request = request.model_copy(update={"user_id": session.user_id, "agent_id": session.agent_id})
    cutoff = Cutoff.from_config(base, request.limit, request.threshold)
    findings = LayeredResults(
        recall(caller, base, request) if Layer.PERSISTENT in layers else None, [], [], cutoff.limit
    )
    if session is None or layers == [Layer.PERSISTENT]:
        return findings
    question = SessionQuery.of(base, request.query, cutoff, rerank=request.rerank, among=caller.readable_q)
    return replace(
        findings,
        messages=find_messages(session, question) if Layer.CONTEXTUAL in layers else [],
        notes=_find_notes(caller, base, session, question) if Layer.EPHEMERAL in layers else [],
    )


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
        others = {"role": self.role, "priority__gte": self.min_priority}
        return Q(*lookups, *((lookup, value) for lookup, value in others.items() if value is not None))


class MessageSearch(Input):
    query: QueryText
    limit: ResultCount | None = None
    threshold: Proportion | None = None
    filters: MessageFilters | None = None


def search_messages(
    caller: Caller, base: MemoryBase, session: Session, request: MessageSearch
) -> list[tuple[SessionMessage, Score]]:
    require_active_base(base)
    among = caller.readable_q & (request.filters.condition(session) if request.filters else Q())
    cutoff = Cutoff.from_config(base, request.limit, request.threshold)
    return find_messages(session, SessionQuery.of(base, request.query, cutoff, among=among))
