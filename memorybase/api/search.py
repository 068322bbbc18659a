"""Runs a search for the REST API or for MCP, and builds the answer that both send."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Layer
from memorybase.api.schemas import HitBody, serialize_hit
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import IdText
from memorybase.privacy.disclosure import mark_shown
from memorybase.search.search import LayeredSearch, RecallResult, search_long_term
from memorybase.sessions.index import Score
from memorybase.sessions.schemas import MessageBody, serialize_message
from memorybase.sessions.search import LayeredResults, search_layers


class SessionHit(TypedDict):
    score: float
    passage: NotRequired[str]
    explain: NotRequired[dict[str, float]]


class ContextualHit(SessionHit, MessageBody):
    layer: Literal["contextual"]


class EphemeralHit(SessionHit):
    layer: Literal["ephemeral"]
    field: str
    key: str | None
    content: str


class AnswerBody(TypedDict):
    results: list[HitBody | ContextualHit | EphemeralHit]
    retrieval_id: IdText | None
    degraded: bool
    hint: NotRequired[str]


def answer_search(caller: Caller, base: MemoryBase, request: LayeredSearch) -> AnswerBody:
    """Searches the layers that the request names, or long-term memory if it names none."""
    long_term: RecallResult | None
    if request.is_long_term_only:
        long_term = search_long_term(caller, base, request)
        session_hits, limit = [], request.limit or base.max_memories
    else:
        layered = search_layers(caller, base, request)
        long_term, limit = layered.long_term, layered.limit
        session_hits = _serialize_session_hits(layered, request)

    hits = long_term.found.hits if long_term else []
    results: list[Any] = [serialize_hit(hit, whole=request.whole) for hit in hits]
    if request.layers:
        results = [{**hit, "layer": Layer.PERSISTENT} for hit in results] + session_hits
        results = sorted(results, key=lambda hit: -hit["score"])[:limit]
    body: AnswerBody = {
        "results": results,
        "retrieval_id": str(long_term.retrieval_id) if long_term else None,
        "degraded": bool(long_term and long_term.found.degraded),
    }
    if long_term and long_term.hint and not results:
        body["hint"] = long_term.hint
    return body


def _serialize_session_hits(layered: LayeredResults, request: LayeredSearch) -> list[dict[str, Any]]:
    """Returns the messages and the lines of working memory that were found, each with its layer and score."""

    def scored(layer: str, score: Score) -> dict[str, Any]:
        fields = {"layer": layer, "score": score.value}
        return fields | {"explain": score.shares} if request.explain else fields

    hits = [
        {
            **serialize_message(message),
            **score.passage_fields(whole=request.whole),
            **scored(Layer.CONTEXTUAL, score),
        }
        for message, score in layered.messages
    ]
    for line, score in layered.notes:
        mark_shown(line.row)
        text = {"field": line.field, "key": line.key, "content": line.content}
        hits.append(text | scored(Layer.EPHEMERAL, score))
    return hits
