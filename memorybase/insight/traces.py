"""Where a text may have been seen in a base, and what became of it there."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from django.db import models
from django.db.models import Q, QuerySet

from memorybase.accounts.caller import Caller
from memorybase.capture import start
from memorybase.capture.results import resolve_result
from memorybase.core import limits
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, MemoryBase, MemoryVersion, State, unexpired_q
from memorybase.privacy.user_text import UserTextModel
from memorybase.search.search import SearchRequest
from memorybase.sessions.models import Session, SessionMessage
from strategies.models import Policy

# Nothing indexes what is out of search, so the newest of each kind are read: so many rows, and so much text.
_ROWS, _JOBS, _CHARACTERS = 5_000, 500, 2 * limits.MIB


class Stage(models.TextChoices):
    """Of two traces that fit equally well, the one that is earlier here is the answer."""

    RECALLED = "recalled", "Recalled"
    OUTRANKED = "outranked", "Outranked"
    UNDER_THRESHOLD = "under_threshold", "Under the threshold"
    FILTERED = "filtered", "Filtered out"
    BASE_INACTIVE = "base_inactive", "The base is inactive"
    EXPIRED = "expired", "Expired"
    ARCHIVED = "archived", "Archived"
    SUPERSEDED = "superseded", "Superseded"
    DELETED = "deleted", "Deleted"
    BLOCKED = "blocked", "Blocked"
    NEVER_CAPTURED = "never_captured", "Never captured"
    NOT_FOUND = "not_found", "Never captured, or deleted"
    OTHER_SCOPE = "other_scope", "In another scope"


@dataclass(frozen=True)
class Trace:
    """`text` is from `row`. A memory that a search can find has the stage RECALLED until one is tried.

    `stage` is what became of it in its own scope. If that is not the search's, `elsewhere` says why.
    """

    text: str
    row: UserTextModel
    stage: Stage
    detail: str = ""
    memory: Memory | None = None
    elsewhere: str = ""


def _memory_elsewhere(memory: Memory, request: SearchRequest) -> str:
    if memory.user_id not in (None, request.user_id) and not request.all_users:
        if request.user_id:
            return Message(
                "It belongs to another user than the search names. Check the id, which must match exactly."
            )
        return Message("It belongs to a user, and the search names none. Pass the user_id, or all_users.")
    if request.user_id and memory.user_id is None and not memory.shared:
        return Message(
            "It has no user and is not shared, so a search that names a user does not see it. If "
            "it is this user's, move it to them. If it is for everyone, edit it and share it."
        )
    if request.agent_id and memory.agent_id not in (None, request.agent_id):
        return Message(
            "It belongs to another agent than the search names. Leave the agent_id out to search them all."
        )
    return ""


def _conversation_elsewhere(conversation: Job | Session, request: SearchRequest) -> str:
    if conversation.user_id != request.user_id and not request.all_users:
        if request.user_id:
            return Message("The conversation has no user, and the search names one.")
        return Message("The conversation is a user's, and the search names none.")
    if request.agent_id and conversation.agent_id not in (None, request.agent_id):
        return Message("The conversation was with another agent than the search names.")
    return ""


def trace_memory(memory: Memory, request: SearchRequest) -> Trace:
    stage, detail = Stage.RECALLED, ""
    if memory.state == State.SUPERSEDED:
        stage, detail = (
            Stage.SUPERSEDED,
            Message("A newer memory replaced it. Bring it back if both are true."),
        )
    elif memory.state == State.ARCHIVED:
        stage, detail = Stage.ARCHIVED, Message("It was archived, by hand or by retention. Restore it.")
    elif memory.is_expired:
        stage, detail = (
            Stage.EXPIRED,
            Message("Its expires_at has passed. Edit the memory to give it a later one."),
        )
    return Trace(memory.content, memory, stage, detail, memory, _memory_elsewhere(memory, request))


def _own_first(rows: QuerySet[Any], request: SearchRequest, path: str = "") -> list[QuerySet[Any]]:
    """The rows of the search's user or of no user, then the rest. Other users' must not crowd them out."""
    if request.all_users:
        return [rows]
    own = Q((f"{path}user_id", request.user_id)) | Q((f"{path}user_id", None))
    return [rows.filter(own), rows.exclude(own)]


def _newest(rows: QuerySet[Any], most: int = _ROWS, by: str = "-pk") -> Iterator[Any]:
    # A job or a message can be megabytes long, and a cursor that is left open would hold a snapshot.
    ids = list(rows.order_by(by).values_list("pk", flat=True)[:most])
    for batch in batches(ids, 50):
        yield from rows.filter(pk__in=batch).order_by(by)


def _out_of_search(memories: QuerySet[Memory], request: SearchRequest) -> Iterator[Trace]:
    return (trace_memory(memory, request) for memory in _newest(memories))


def _earlier_versions(versions: QuerySet[MemoryVersion], request: SearchRequest) -> Iterator[Trace]:
    for version in _newest(versions.select_related("memory")):
        if version.content != (memory := version.memory).content:
            detail = Message(
                "Version {version} of this memory said it, and was rewritten. See its history.",
                version=version.version,
            )
            elsewhere = _memory_elsewhere(memory, request)
            yield Trace(version.content, version, Stage.SUPERSEDED, detail, memory, elsewhere)


def _captures(jobs: QuerySet[Job], request: SearchRequest) -> Iterator[Trace]:
    """What a capture stored is found as a memory, or not at all: the text of a deleted one is gone."""
    for job in _newest(jobs, _JOBS, "-created_at"):
        if job.state == Job.State.SUCCEEDED:
            skipped = job.result["skipped"] and resolve_result(job, Caller(job.account_id)).result["skipped"]
            texts = [
                (each["content"], Message("Capture skipped it. {reason}", reason=each["reason"]))
                for each in skipped
                if each["content"]
            ]
        else:
            fate = (
                Message("has not run yet")
                if job.is_open
                else "failed"
                if job.error
                else Message("was cancelled")
            )
            detail = f"It is in a capture that {fate}.{'' if job.is_open else ' Retry that capture.'}"
            texts = [(message["content"], detail) for message in job.payload.get("messages", [])]
        elsewhere = "" if job.payload.get("shared") else _conversation_elsewhere(job, request)
        for text, detail in texts:
            yield Trace(text, job, Stage.NEVER_CAPTURED, detail, elsewhere=elsewhere)


def _why_not_transferred(message: SessionMessage) -> str:
    session = message.session
    if message.number <= session.transferred:
        return Message(
            "It was said in a session, whose transfer did not keep it, or whose memory of it was "
            "deleted since. See the session's transfer policy."
        )
    if session.state == Session.State.ACTIVE and session.transfer_policy != Policy.NONE:
        return Message(
            "It was said in a session that is still active. Memories are made when it ends or goes idle."
        )
    return Message(
        "It was said in a session that was not transferred to long-term memory. See its transfer policy."
    )


def _messages(messages: QuerySet[SessionMessage], request: SearchRequest) -> Iterator[Trace]:
    for message in _newest(messages.select_related("session")):
        detail, elsewhere = _why_not_transferred(message), _conversation_elsewhere(message.session, request)
        yield Trace(message.content, message, Stage.NEVER_CAPTURED, detail, elsewhere=elsewhere)


def _bounded(traces: Iterable[Trace]) -> Iterator[Trace]:
    size = 0
    for trace in traces:
        yield trace
        if (size := size + len(trace.text)) > _CHARACTERS:
            return


def unsearchable_traces(base: MemoryBase, request: SearchRequest) -> Iterator[Trace]:
    """Memories that no search can find, and what never became one.

    If the search names a user, other users' conversations are not read.
    """
    memories = base.memories.filter(~Q(state=State.ACTIVE) | ~unexpired_q())
    versions = MemoryVersion.objects.filter(memory__base=base)
    jobs = base.jobs.filter(kind=start.KIND, dry_run=False)
    messages = SessionMessage.objects.filter(unexpired_q(), session__base=base)
    spoken = slice(1 if request.user_id else None)
    sources = [
        *(_out_of_search(rows, request) for rows in _own_first(memories, request)),
        *(_earlier_versions(rows, request) for rows in _own_first(versions, request, "memory__")),
        *(_captures(rows, request) for rows in _own_first(jobs, request)[spoken]),
        *(_messages(rows, request) for rows in _own_first(messages, request, "session__")[spoken]),
    ]
    return chain.from_iterable(map(_bounded, sources))
