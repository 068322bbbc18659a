"""Lists the places where a base may have seen a text, and what became of it there, for `diagnosis`.

The places are memories in any state, their earlier versions, captures, and the messages of sessions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db import models
from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _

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

# Nothing indexes what is out of search, so only the newest of each kind are read, up to these limits.
_MAX_ROWS, _MAX_JOBS, _MAX_CHARACTERS = 5_000, 500, 2 * limits.MIB


# The stage at which a text was lost. Its docstring is a description in the OpenAPI schema.
class Stage(models.TextChoices):
    """Of two traces that fit equally well, the one that is earlier here is the answer."""

    RECALLED = "recalled", _("Recalled")
    OUTRANKED = "outranked", _("Outranked")
    UNDER_THRESHOLD = "under_threshold", _("Under the threshold")
    FILTERED = "filtered", _("Filtered out")
    BASE_INACTIVE = "base_inactive", _("The base is inactive")
    EXPIRED = "expired", _("Expired")
    ARCHIVED = "archived", _("Archived")
    SUPERSEDED = "superseded", _("Superseded")
    DELETED = "deleted", _("Deleted")
    BLOCKED = "blocked", _("Blocked")
    NEVER_CAPTURED = "never_captured", _("Never captured")
    NOT_FOUND = "not_found", _("Never captured, or deleted")
    OTHER_SCOPE = "other_scope", _("In another scope")


@dataclass(frozen=True)
class Trace:
    """A text that the base has in `row`, and what became of it.

    `stage` and `detail` say what became of it in its own scope. If that is not the search's scope,
    `elsewhere` says why. A memory that a search could find has the stage RECALLED until the search is tried.
    """

    text: str
    row: UserTextModel
    stage: Stage
    detail: str = ""
    memory: Memory | None = None
    elsewhere: str = ""


def trace_memory(memory: Memory, request: SearchRequest) -> Trace:
    """Returns a memory's trace: whether it is in search, and whether it is in the request's scope."""
    stage, detail = Stage.RECALLED, ""
    if memory.state == State.SUPERSEDED:
        stage = Stage.SUPERSEDED
        detail = Message("A newer memory replaced it. Bring it back if both are true.")
    elif memory.state == State.ARCHIVED:
        stage = Stage.ARCHIVED
        detail = Message("It was archived, by hand or by retention. Restore it.")
    elif memory.is_expired:
        stage = Stage.EXPIRED
        detail = Message("Its expires_at has passed. Edit the memory to give it a later one.")
    return Trace(memory.content, memory, stage, detail, memory, _memory_scope_mismatch(memory, request))


def unsearchable_traces(base: MemoryBase, request: SearchRequest) -> Iterator[Trace]:
    """Yields the traces of memories that no search can find, and of texts that never became one.

    If the search names a user, other users' conversations are not read.
    """
    memories = base.memories.filter(~Q(state=State.ACTIVE) | ~unexpired_q())
    versions = MemoryVersion.objects.filter(memory__base=base)
    jobs = base.jobs.filter(kind=start.KIND, dry_run=False)
    messages = SessionMessage.objects.filter(unexpired_q(), session__base=base)
    spoken = slice(1 if request.user_id else None)
    sources = [
        *(_memory_traces(rows, request) for rows in _own_first(memories, request)),
        *(_version_traces(rows, request) for rows in _own_first(versions, request, "memory__")),
        *(_capture_traces(rows, request) for rows in _own_first(jobs, request)[spoken]),
        *(_message_traces(rows, request) for rows in _own_first(messages, request, "session__")[spoken]),
    ]
    for source in sources:
        size = 0
        for trace in source:
            yield trace
            size += len(trace.text)
            if size > _MAX_CHARACTERS:
                break


def _memory_scope_mismatch(memory: Memory, request: SearchRequest) -> str:
    """Says why the memory is outside the search's scope, or returns "" if it is inside."""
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


def _conversation_scope_mismatch(conversation: Job | Session, request: SearchRequest) -> str:
    """Says why the capture or session is outside the search's scope, or returns "" if it is inside."""
    if conversation.user_id != request.user_id and not request.all_users:
        if request.user_id:
            return Message("The conversation has no user, and the search names one.")
        return Message("The conversation is a user's, and the search names none.")
    if request.agent_id and conversation.agent_id not in (None, request.agent_id):
        return Message("The conversation was with another agent than the search names.")
    return ""


def _own_first(rows: QuerySet[Any], request: SearchRequest, path: str = "") -> list[QuerySet[Any]]:
    """Splits rows into those of the search's user or of no user, and the rest.

    Each half is read up to the limits, so other users' rows cannot crowd out the user's own.
    """
    if request.all_users:
        return [rows]
    own = Q((f"{path}user_id", request.user_id)) | Q((f"{path}user_id", None))
    return [rows.filter(own), rows.exclude(own)]


def _newest(rows: QuerySet[Any], most: int = _MAX_ROWS, by: str = "-pk") -> Iterator[Any]:
    # A job or a message can be megabytes long, and a cursor that is left open would hold a snapshot.
    ids = list(rows.order_by(by).values_list("pk", flat=True)[:most])
    for batch in batches(ids, 50):
        yield from rows.filter(pk__in=batch).order_by(by)


def _memory_traces(memories: QuerySet[Memory], request: SearchRequest) -> Iterator[Trace]:
    return (trace_memory(memory, request) for memory in _newest(memories))


def _version_traces(versions: QuerySet[MemoryVersion], request: SearchRequest) -> Iterator[Trace]:
    for version in _newest(versions.select_related("memory")):
        memory = version.memory
        if version.content != memory.content:
            detail = Message(
                "Version {version} of this memory said it, and was rewritten. See its history.",
                version=version.version,
            )
            elsewhere = _memory_scope_mismatch(memory, request)
            yield Trace(version.content, version, Stage.SUPERSEDED, detail, memory, elsewhere)


def _capture_traces(jobs: QuerySet[Job], request: SearchRequest) -> Iterator[Trace]:
    """Yields what captures skipped, and the messages of those that did not succeed.

    What a capture stored is found as a memory, or not at all: the text of a deleted one is gone.
    """
    for job in _newest(jobs, _MAX_JOBS, "-created_at"):
        if job.state == Job.State.SUCCEEDED:
            skipped = job.result["skipped"] and resolve_result(job, Caller(job.account_id)).result["skipped"]
            texts = [(each["content"], _why_skipped(each["reason"])) for each in skipped if each["content"]]
        else:
            if job.is_open:
                detail = Message("It is in a capture that has not run yet.")
            elif job.error:
                detail = Message("It is in a capture that failed. Retry that capture.")
            else:
                detail = Message("It is in a capture that was cancelled. Retry that capture.")
            texts = [(message["content"], detail) for message in job.payload.get("messages", [])]
        elsewhere = "" if job.payload.get("shared") else _conversation_scope_mismatch(job, request)
        for text, why in texts:
            yield Trace(text, job, Stage.NEVER_CAPTURED, why, elsewhere=elsewhere)


def _why_skipped(reason: str) -> Message:
    # A strategy's reason is a plain sentence that the catalogue has. As a parameter it would stay English.
    if not isinstance(reason, Message):
        reason = Message(reason)
    return Message("Capture skipped it. {reason}", reason=reason)


def _message_traces(messages: QuerySet[SessionMessage], request: SearchRequest) -> Iterator[Trace]:
    for message in _newest(messages.select_related("session")):
        session = message.session
        if message.number <= session.transferred:
            detail = Message(
                "It was said in a session, whose transfer did not keep it, or whose memory of it was "
                "deleted since. See the session's transfer policy."
            )
        elif session.state == Session.State.ACTIVE and session.transfer_policy != Policy.NONE:
            detail = Message(
                "It was said in a session that is still active. Memories are made when it ends or goes idle."
            )
        else:
            detail = Message(
                "It was said in a session that was not transferred to long-term memory. "
                "See its transfer policy."
            )
        elsewhere = _conversation_scope_mismatch(session, request)
        yield Trace(message.content, message, Stage.NEVER_CAPTURED, detail, elsewhere=elsewhere)
