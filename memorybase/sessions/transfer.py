"""Ending a session, and what passes from it into long-term memory.

A session ends by a call, or goes idle. Either way, the messages that were not transferred before go into one
capture job, which keeps what the transfer policy allows. What the agent saved on purpose, with a tool named
`save_memory`, is kept by every policy but `none`.

Each message is transferred once. An end call, the idle task and an append can all race for the same session,
so each reads it under the base's lock. The job is created, and `Session.transferred` moved on, in that same
transaction. Whoever comes second finds nothing new, or a session that is no longer idle.
"""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_noop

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
from memorybase.memories.schemas import Draft
from memorybase.memories.write import WriteResult, remember
from memorybase.privacy.digests import subject_digests
from memorybase.privacy.disclosure import references_to
from memorybase.sessions import lifecycle
from memorybase.sessions.agents import explicit_policy
from memorybase.sessions.index import delete_messages
from memorybase.sessions.models import Lifetime, Session, SessionMessage
from memorybase.sessions.opt_outs import (
    OptOuts,
    find_opt_outs,
    is_spoken,
    messages_to_transfer,
    remove_opt_outs,
    text_to_transfer,
)
from memorybase.sessions.working_memory import clear_working_memory, delete_items, delete_rows_made_in
from strategies.models import Policy

logger = logging.getLogger(__name__)

# Why nothing was transferred. The job stores the sentence, and a page translates it.
_NO_USER = gettext_noop(
    "The session has no user_id, so its memories would be shown to every other session that has none. "
    "Give it one, or name a transfer_policy in the session or the agent's profile."
)
_POLICY_NONE = gettext_noop(
    "The transfer policy is none. The session's messages and working memory were deleted."
)
_NO_LAYER = gettext_noop("A key without the persistent layer wrote to this session.")
_NOTHING_NEW = gettext_noop("The session has no messages that were not transferred before.")

# Clients put a server's name before its tools' names.
_SAVING_TOOL = re.compile(r"(?:.*[_.:/-])?save_memory")
_REVISING_TOOL = re.compile(r"(?:.*[_.:/-])?(?:forget|update)_memory")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def end_session(caller: Caller, base: MemoryBase, session_id: str) -> Job:
    """Ends a session, and returns its transfer job. Ending it again only retries one that failed."""
    require_active_base(base)
    opt_outs = find_opt_outs(base, lifecycle.get_session_or_404(caller, base, session_id))
    with transactions.idempotent_atomic():
        require_active_base(changes.lock_base(base))
        session = lifecycle.get_session_or_404(caller, base, session_id)
        if explicit_policy(session) == Policy.NONE:
            caller.require_layers(Layer.EPHEMERAL)
        elif session.may_transfer:
            caller.require_layers(Layer.PERSISTENT)
        return _close_session(base, session, Session.State.ENDED, opt_outs)


def end_idle_sessions() -> None:
    """Transfers the sessions whose idle timeout has passed. Those of an inactive base wait for it."""
    due = Session.objects.filter(idle_at__lte=timezone.now(), base__status=MemoryBase.Status.ACTIVE)
    for row in list(due.values_list("row", flat=True)):
        try:
            if not (found := due.filter(row=row).select_related("base").first()):
                continue
            opt_outs = find_opt_outs(found.base, found)
            with suppress(NotFound), transaction.atomic():
                base = changes.lock_base(found.base)
                # A write may have come since the list was read.
                if session := due.filter(row=row).first():
                    _close_session(base, session, Session.State.IDLE, opt_outs)
        except Exception:
            # The session is due again at every run, and must not hold up those behind it for ever.
            logger.exception("Could not end the idle session in row %s.", row)


def _close_session(base: MemoryBase, session: Session, state: str, opt_outs: OptOuts) -> Job:
    """Transfers the session, and marks it as idle or ended. The caller holds the base's lock."""
    named_policy = explicit_policy(session)
    job = _start_transfer(base, session, named_policy, opt_outs)
    remove_opt_outs(session, opt_outs)
    if named_policy == Policy.NONE:
        delete_messages(session)
        clear_working_memory(session, Lifetime.SESSION)
        delete_rows_made_in(session)
        session.cleared_at = timezone.now()
        session.message_count = session.turn_count = session.size = 0
    elif state == Session.State.ENDED:
        # An idle session keeps its items, since its user may answer tomorrow.
        delete_items(session, Lifetime.TASK, Lifetime.SESSION)
    session.state, session.idle_at = state, None
    session.save()
    action = Action.SESSION_END if state == Session.State.ENDED else Action.SESSION_IDLE
    lifecycle.audit_session(action, base, session)
    return job


def _start_transfer(base: MemoryBase, session: Session, named_policy: str | None, opt_outs: OptOuts) -> Job:
    """Starts the capture job for the session's new messages.

    If nothing is to be kept there is still a job, whose result says why. If nothing is new and the last job
    has not succeeded, that job is returned instead, and retried if it is over.
    """
    if named_policy == Policy.NONE:
        skip_reason = _POLICY_NONE
    elif not session.may_transfer:
        skip_reason = _NO_LAYER
    elif session.user_id is None and named_policy is None:
        skip_reason = _NO_USER
    elif session.transferred == session.last_number:
        skip_reason = _NOTHING_NEW
    else:
        skip_reason = None

    last = session.transfer_job
    if skip_reason == _NOTHING_NEW and last and last.state != Job.State.SUCCEEDED:
        return last if last.is_open else queue.retry(last)
    if skip_reason is None and last and last.state == Job.State.FAILED:
        # It holds the messages from before the session was reopened, and the new job will take its place.
        queue.retry(last)
    request = _build_transfer_request(session, named_policy or Policy.FACTS_ONLY, skip_reason, opt_outs)
    job = start_capture(base, request)
    if skip_reason is None:
        session.transferred = session.last_number
        session.transfer_job = job
    elif skip_reason != _NOTHING_NEW and not session.transferred:
        # Nobody gets an answer when a session goes idle, so the session points to the job that says why.
        session.transfer_job = job
    return job


def _build_transfer_request(
    session: Session, policy: str, skip_reason: str | None, opt_outs: OptOuts
) -> TransferRequest:
    """Builds the capture job's request. It copies the messages, so the session can go before the job runs."""
    context, new = ([], []) if skip_reason else messages_to_transfer(session)
    messages = [*context, *filter(is_spoken, new)]
    replies = set(opt_outs.replies(new))
    spoken: list[Any] = [
        {
            "role": message.role,
            "content": opt_outs.for_job.get(message.pk, text_to_transfer(message))[: limits.MESSAGE],
            "name": message.name,
            "created_at": message.said_at,
        }
        for message in messages
    ]
    # The job's copy is withheld once any of its messages is gone. Messages are deleted oldest first, or when
    # they expire, so it is enough to refer to the oldest and to the first that will expire.
    expiring = sorted((message for message in new if message.expires_at), key=attrgetter("expires_at"))
    return TransferRequest(
        quotes=references_to([*new[:1], *expiring[:1]]),
        messages=spoken,
        first_new=len(context),
        message_ids=[message.pk for message in messages],
        saved=list(_saved_by_tool_calls(session, [each for each in new if each not in replies]))[::-1],
        policy=policy,
        reason=skip_reason,
        user_id=session.user_id,
        agent_id=session.agent_id,
        session_id=session.id,
    )


def _saved_by_tool_calls(session: Session, messages: Sequence[SessionMessage]) -> Iterator[ChatMessage]:
    """Yields what the transcript's `save_memory` calls saved, newest first.

    A call is passed over if it failed, or if its memory was edited or deleted later.
    """
    if not any(_SAVING_TOOL.fullmatch(tool) for message in messages for _, tool, _ in _tool_calls(message)):
        return
    revised = _revised_memory_ids(session)
    # Backwards, since providers reuse ids, and a result answers the nearest call before it.
    results: dict[str, tuple[bool, str]] = {}
    for message in reversed(messages):
        for call_id, worked, result in _tool_results(message):
            if call_id not in results or not worked:
                results[call_id] = worked, result
        for call_id, tool, arguments in reversed(list(_tool_calls(message))):
            worked, result = results.pop(call_id, (True, ""))
            if worked and _REVISING_TOOL.fullmatch(tool):
                revised.update(_UUID.findall(arguments.lower()))
            elif worked and _SAVING_TOOL.fullmatch(tool) and revised.isdisjoint(_UUID.findall(result)):
                # An LLM wrote the arguments, and they may be anything.
                with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
                    content = validate_not_blank(json.loads(arguments)["content"])[: limits.CONTENT]
                    yield ChatMessage(role="user", content=content, created_at=message.said_at)


def _revised_memory_ids(session: Session) -> set[str]:
    """Returns the ids of the user's memories that anyone has edited or deleted since the session began."""
    subjects = subject_digests([ScopedInput(user_id=session.user_id)])
    entries = AuditEntry.objects.filter(
        *(Q(subjects__contains=subject) for subject in subjects),
        base_id=session.base_id,
        at__gte=session.created_at,
        action__in=[Action.MEMORY_UPDATE, Action.MEMORY_DELETE],
    )
    return {target for targets in entries.values_list("targets", flat=True) for target in targets}


def _tool_calls(message: SessionMessage) -> Iterator[tuple[str, str, str]]:
    """Yields the id, the tool and the JSON arguments of each call, in OpenAI's shape or in Anthropic's."""
    for call in message.tool_calls:
        yield call["id"], call["function"]["name"], call["function"]["arguments"]
    for part in message.parts_of_type("tool_use"):
        yield str(part.get("id")), str(part.get("name")), json.dumps(part.get("input"))


def _tool_results(message: SessionMessage) -> Iterator[tuple[str, bool, str]]:
    """Yields, for each tool result in the message, the call's id, whether it worked, and the text."""
    if message.tool_call_id:
        yield message.tool_call_id, message.ok, message.content
    for part in message.parts_of_type("tool_result"):
        yield str(part.get("tool_use_id")), not part.get("is_error"), str(part.get("content"))


def save_from_agent(caller: Caller, base: MemoryBase, draft: Draft, *, source: str) -> WriteResult:
    """Stores a memory that an agent saves on purpose, at once.

    If the draft names a session, the memory takes that session's user and agent, and obeys its policy.
    """
    require_active_base(base)
    draft = caller.apply_key_scope(draft)
    sessions = lifecycle.visible_sessions(caller, base)
    session = sessions.filter(id=draft.session_id).first() if draft.session_id else None
    if session:
        lifecycle.require_same_scope(session, draft)
        require_no_user_if_shared(session.user_id, draft.shared)
        if explicit_policy(session) == Policy.NONE:
            detail = Message("This session's transfer policy is none, so nothing from it may be remembered.")
            raise Conflict(detail, code="session_keeps_nothing")
        draft = draft.model_copy(update={"user_id": session.user_id, "agent_id": session.agent_id})
    return remember(base, [draft], source=source)[0]
