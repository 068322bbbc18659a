"""The answer to a search, which may span the layers."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from memorybase.access.models import Layer
from memorybase.api.shapes import HitBody, describe_hit
from memorybase.bases.shapes import IdText
from memorybase.privacy.disclosure import shown
from memorybase.sessions.layers import Findings, LayeredSearch, Note
from memorybase.sessions.lookup import Score
from memorybase.sessions.shapes import MessageBody, describe_message


class SessionHit(TypedDict):
    score: float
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


def _describe_note(note: Note) -> dict[str, Any]:
    shown(note.row)
    return {"field": note.field, "key": note.key, "content": note.content}


def describe_findings(findings: Findings, request: LayeredSearch) -> AnswerBody:
    def scored(layer: str, score: Score) -> dict[str, Any]:
        return {
            "layer": layer,
            "score": score.value,
            **({"explain": score.shares} if request.explain else {}),
        }

    answer = findings.long_term
    results: list[Any] = [describe_hit(hit) for hit in answer.found.hits] if answer else []
    if request.layers:
        results = [
            *({**hit, "layer": Layer.PERSISTENT} for hit in results),
            *(
                {**describe_message(found), **scored(Layer.CONTEXTUAL, score)}
                for found, score in findings.messages
            ),
            *({**_describe_note(found), **scored(Layer.EPHEMERAL, score)} for found, score in findings.notes),
        ]
        results = sorted(results, key=lambda hit: -hit["score"])[: findings.limit]
    body: AnswerBody = {
        "results": results,
        "retrieval_id": str(answer.retrieval_id) if answer else None,
        "degraded": bool(answer and answer.found.degraded),
    }
    if answer and answer.hint and not results:
        body["hint"] = answer.hint
    return body
