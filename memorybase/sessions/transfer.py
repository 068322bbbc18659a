"""What an agent saves on purpose, with a tool named `save_memory`. Every policy but `none` keeps it.

Ends a session, by a call or when it has gone idle, and hands its messages to capture once.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.accounts.models import Action, AuditEntry, Layer
from memorybase.capture.schemas import ChatMessage, TransferRequest
from memorybase.capture.start import start_capture
from memorybase.core import limits, transactions
from memorybase.core.errors import Conflict, NotFound
from memorybase.core.inputs import ScopedInput, require_no_user_if_shared, validate_not_blank
from memorybase.core.messages import Message
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.memories.quotes import SentenceMatcher, remove_sentences
from memorybase.memories.schemas import Draft
from memorybase.memories.write import WriteResult, remember
from memorybase.privacy.digests import subject_digests
from memorybase.privacy.disclosure import references_to
from memorybase.sessions.agents import effective_policy, explicit_policy, get_agent_profile
from memorybase.sessions.index import delete_messages
from memorybase.sessions.lifecycle import (
    audit_session,
    get_session_or_404,
    require_same_scope,
    visible_sessions,
)
from memorybase.sessions.models import Lifetime, Session, SessionMessage
from memorybase.sessions.transcript import live_messages
from memorybase.sessions.visibility import delete_rows_made_in
from memorybase.sessions.working_memory import clear_working_memory, delete_items
from strategies.conversation import SPOKEN
from strategies.models import Policy

# Clients put a server's name before its tools' names.
_SAVING_TOOL = re.compile(r"(?:.*[_.:/-])?save_memory")
_REVISING_TOOL = re.compile(r"(?:.*[_.:/-])?(?:forget|update)_memory")
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def save_from_agent(caller: Caller, base: MemoryBase, draft: Draft, *, source: str) -> WriteResult:
    """Stores it now. If it names a session, it belongs to that session's user and agent."""
    require_active_base(base)
    draft = caller.apply_key_scope(draft)
    if session := draft.session_id and visible_sessions(caller, base).filter(id=draft.session_id).first():
        require_same_scope(session, draft)
        require_no_user_if_shared(session.user_id, draft.shared)
        if explicit_policy(session, get_agent_profile(base.id, session.agent_id)) == Policy.NONE:
            detail = "This session's transfer policy is none, so nothing from it may be remembered."
            raise Conflict(detail, code="session_keeps_nothing")
        draft = draft.model_copy(update={"user_id": session.user_id, "agent_id": session.agent_id})
    return remember(base, [draft], source=source)[0]


def _changed_during(session: Session) -> set[str]:
    """The ids of the user's memories that were edited or deleted, through any door, since it began."""
    marks = (
        Q(subjects__contains=subject) for subject in subject_digests([ScopedInput(user_id=session.user_id)])
    )
    changes = AuditEntry.objects.filter(
        *marks,
        base_id=session.base_id,
        at__gte=session.created_at,
        action__in=[Action.MEMORY_UPDATE, Action.MEMORY_DELETE],
    )
    return {target for targets in changes.values_list("targets", flat=True) for target in targets}


def _calls(message: SessionMessage) -> Iterator[tuple[str, str, str]]:
    """The id, the tool and the arguments as JSON of each call, in OpenAI's shape or in Anthropic's."""
    for call in message.tool_calls:
        yield call["id"], call["function"]["name"], call["function"]["arguments"]
    for part in message.parts or []:
        if part["type"] == "tool_use":
            yield str(part.get("id")), str(part.get("name")), json.dumps(part.get("input"))


def _results(message: SessionMessage) -> Iterator[tuple[str, bool, str]]:
    """For each result in it, the id of the call, whether the call worked, and the text."""
    if message.tool_call_id:
        yield message.tool_call_id, message.ok, message.content
    for part in message.parts or []:
        if part["type"] == "tool_result":
            yield str(part.get("tool_use_id")), not part.get("is_error"), str(part.get("content"))


def _saved_by_tool_calls(session: Session, messages: Sequence[SessionMessage]) -> Iterator[ChatMessage]:
    """What a transcript's calls saved, newest first, unless one failed or its memory was revised later."""
    if not any(_SAVING_TOOL.fullmatch(tool) for message in messages for _, tool, _ in _calls(message)):
        return
    revised = _changed_during(session)
    # Backwards, since providers reuse ids, and a result answers the nearest call before it.
    results: dict[str, tuple[bool, str]] = {}
    for message in reversed(messages):
        for call_id, worked, result in _results(message):
            if call_id not in results or not worked:
                results[call_id] = worked, result
        for call_id, tool, arguments in reversed(list(_calls(message))):
            worked, result = results.pop(call_id, (True, ""))
            if worked and _REVISING_TOOL.fullmatch(tool):
                revised.update(_ID.findall(arguments.lower()))
            elif worked and _SAVING_TOOL.fullmatch(tool) and revised.isdisjoint(_ID.findall(result)):
                # An LLM wrote the arguments, and they may be anything.
                with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
                    content = validate_not_blank(json.loads(arguments)["content"])
                    yield ChatMessage(
                        role="user", content=content[: limits.CONTENT], created_at=message.created_at
                    )


logger = logging.getLogger(__name__)

# A delete reads the newest of each, under the base's lock.
_MOST_SESSIONS, _MOST_MESSAGES = 20, 200
_NO_USER = Message(
    "The session has no user_id, so its memories would be shown to every other session "
    "that has none. Give it one, or name a transfer_policy in the session or the agent's "
    "profile."
)
_POLICY_NONE = Message("The transfer policy is none. The session's messages and working memory were deleted.")
_NO_LAYER = Message("A key without the persistent layer wrote to this session.")
_NOTHING_NEW = Message("The session has no messages that were not transferred before.")


def _why_not(session: Session, policy: str | None) -> str | None:
    if policy == Policy.NONE:
        return _POLICY_NONE
    if not session.may_transfer:
        return _NO_LAYER
    if session.user_id is None and policy is None:
        return _NO_USER
    return _NOTHING_NEW if session.transferred == session.last_number else None


def _request(session: Session, policy: str, reason: str | None) -> TransferRequest:
    """It carries the messages, so the session can be deleted before the job has run."""
    new = (
        []
        if reason
        else list(live_messages(session).filter(number__gt=session.transferred).order_by("number"))
    )
    said: list[dict[str, Any]] = [
        {
            "role": m.role,
            "content": remove_sentences(m.content, m.forgotten)[: limits.MESSAGE],
            "name": m.name,
            "created_at": m.created_at,
        }
        for m in new
        if m.role in SPOKEN and m.content.strip()
    ]
    # Messages go oldest first, or when they expire, so no other is gone before one of these two.
    expiring = sorted((m for m in new if m.expires_at), key=attrgetter("expires_at"))
    return TransferRequest.model_validate(
        {
            "quotes": references_to([*new[:1], *expiring[:1]]),
            "messages": said,
            "saved": list(_saved_by_tool_calls(session, new))[::-1],
            "policy": policy,
            "reason": reason,
            "user_id": session.user_id,
            "agent_id": session.agent_id,
            "session_id": session.id,
        }
    )


def _empty(session: Session) -> None:
    delete_messages(session)
    clear_working_memory(session, Lifetime.SESSION)
    delete_rows_made_in(session)
    session.cleared_at = timezone.now()
    session.message_count = session.turn_count = session.size = 0


def _transfer(base: MemoryBase, session: Session, policy: str, reason: str | None) -> Job:
    last = session.transfer_job
    if reason == _NOTHING_NEW and last and last.state != Job.State.SUCCEEDED:
        return last if last.is_open else queue.retry(last)
    if reason is None and last and last.state == Job.State.FAILED:
        # It holds the messages from before the session was reopened, and is about to be lost from sight.
        queue.retry(last)
    job = start_capture(base, _request(session, policy, reason))
    if reason is None:
        session.transferred = session.last_number
    # Nobody hears the answer when a session goes idle, so it also points to why nothing was kept.
    if reason is None or (reason != _NOTHING_NEW and not session.transferred):
        session.transfer_job = job
    return job


def _close(base: MemoryBase, session: Session, state: str) -> Job:
    """Under the base's lock, which is what makes each message go into one job only."""
    profile = get_agent_profile(base.id, session.agent_id)
    policy = effective_policy(session, profile)
    job = _transfer(base, session, policy, _why_not(session, explicit_policy(session, profile)))
    if policy == Policy.NONE:
        _empty(session)
    elif state == Session.State.ENDED:
        # An idle session keeps them, since its user may answer tomorrow.
        delete_items(session, Lifetime.TASK, Lifetime.SESSION)
    session.state, session.idle_at = state, None
    session.save()
    audit_session(Action.SESSION_END if state == Session.State.ENDED else Action.SESSION_IDLE, base, session)
    return job


@transactions.idempotent_atomic()
def end_session(caller: Caller, base: MemoryBase, session_id: str) -> Job:
    """Ending it again transfers nothing twice, but does retry a transfer that failed."""
    require_active_base(changes.lock_base(base))
    session = get_session_or_404(caller, base, session_id)
    policy = explicit_policy(session, get_agent_profile(base.id, session.agent_id))
    if policy == Policy.NONE:
        caller.require_layers(Layer.EPHEMERAL)
    elif session.may_transfer:
        caller.require_layers(Layer.PERSISTENT)
    return _close(base, session, Session.State.ENDED)


def exclude_from_transfers(
    base: MemoryBase,
    users: Q,
    statements: Mapping[str | None, Callable[[], SentenceMatcher]],
    asked: bool,
    **_: Any,
) -> None:
    """Keeps a memory that someone deletes from coming back when the session that said it ends."""
    if not asked:
        return
    waiting = base.sessions.filter(users, state=Session.State.ACTIVE).order_by("-last_activity_at")
    for row, user_id, transferred in waiting.values_list("row", "user_id", "transferred")[:_MOST_SESSIONS]:
        messages = SessionMessage.objects.filter(session=row, number__gt=transferred, role__in=SPOKEN)
        for key, text, before in messages.order_by("-number").values_list("id", "content", "forgotten")[
            :_MOST_MESSAGES
        ]:
            if places := statements[user_id]().matching_sentences(text):
                messages.filter(id=key).update(forgotten=sorted({*before, *places}))


def end_idle_sessions() -> None:
    """The sessions of an inactive base wait until it is active again."""
    due = Session.objects.filter(idle_at__lte=timezone.now(), base__status=MemoryBase.Status.ACTIVE)
    for row, base_id in list(due.values_list("row", "base_id")):
        try:
            with suppress(NotFound), transaction.atomic():
                base = changes.lock_base(MemoryBase(id=base_id))
                if session := due.filter(row=row).first():
                    _close(base, session, Session.State.IDLE)
        except Exception:
            # It comes up again at every beat, and must not hold up the sessions behind it for ever.
            logger.exception("Could not end the idle session in row %s.", row)
