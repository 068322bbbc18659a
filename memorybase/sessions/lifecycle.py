"""Finding, starting, locking and deleting sessions. Ending one is in `transfer.py`.

Every write to a session takes its base's lock, and only then reads the session's row. Two appends, or an
append and the idle task, would otherwise both start from the same counters: messages would get the same
number, or be transferred twice. Slow work, such as embedding, is done before the lock is taken.
"""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic import AfterValidator, Field

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404, require_active_base
from memorybase.accounts.models import Action, Layer
from memorybase.capture.results import drop_skipped_text
from memorybase.core import transactions
from memorybase.core.errors import Conflict, NotFound
from memorybase.core.inputs import Label, ScopedInput
from memorybase.core.messages import Message
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.privacy.policy import require_no_stricter_handling
from memorybase.sessions.agents import PolicyChoice, get_agent_profile
from memorybase.sessions.index import delete_messages
from memorybase.sessions.models import Session
from memorybase.sessions.working_memory import delete_rows_made_in

_URL_SAFE = r"^\.*[A-Za-z0-9_~:@-][A-Za-z0-9._~:@-]*$"


def _validate_url_safe(text: str) -> str:
    if not re.fullmatch(_URL_SAFE, text):
        raise ValueError(Message("Must be URL-safe: letters, digits and . _ ~ : @ -, and not only dots"))
    return text


class SessionRequest(ScopedInput):
    id: (
        Annotated[Label, AfterValidator(_validate_url_safe), Field(json_schema_extra={"pattern": _URL_SAFE})]
        | None
    ) = None
    transfer_policy: PolicyChoice | None = None


def visible_sessions(caller: Caller, base: MemoryBase) -> QuerySet[Session]:
    """A bound key sees only its own user's or agent's sessions. Unlike a memory, none is ever shared."""
    return base.sessions.filter(**caller.scope)


def get_session_or_404(caller: Caller, base: MemoryBase, session_id: str) -> Session:
    return get_or_404(visible_sessions(caller, base), "session", id=session_id)


def require_same_scope(session: Session, request: ScopedInput) -> None:
    """Refuses a request that names another user or agent than the session's. It may leave them out."""
    for name in ScopedInput.model_fields:
        if getattr(request, name) not in (None, getattr(session, name)):
            detail = Message(
                "The session was started with another {field}, or with none. Use another session id.",
                field=name,
            )
            raise Conflict(detail, code="session_scope")


def audit_session(action: Action, base: MemoryBase, session: Session) -> None:
    audit.record(action, base, session_id=session.id, scopes=[session])


@transactions.idempotent_atomic()
def start_session(caller: Caller, base: MemoryBase, request: SessionRequest) -> Session:
    require_active_base(base)
    if changes.lock_base(base).sessions.filter(id=request.id).exists():
        detail = Message("A session has this id already. Append to it, or use another id.")
        raise Conflict(detail, code="session_exists")
    session = _create_session(caller, base, caller.apply_key_scope(request))
    audit_session(Action.SESSION_WRITE, base, session)
    return session


@contextmanager
def lock_for_write(
    caller: Caller, base: MemoryBase, session_id: str, *, or_start: SessionRequest | None = None
) -> Iterator[Session]:
    """Yields the session under its base's lock, and saves it as active afterwards, which reopens an idle one.

    With `or_start`, a session that does not exist is started. One that exists but that the caller may not see
    is still not found.
    """
    require_active_base(base)
    with transactions.idempotent_atomic():
        require_no_stricter_handling(base.sensitive_data, changes.lock_base(base).sensitive_data)
        try:
            session = get_session_or_404(caller, base, session_id)
        except NotFound:
            if or_start is None or base.sessions.filter(id=session_id).exists():
                raise
            session = _create_session(caller, base, caller.apply_key_scope(or_start))
        if or_start:
            require_same_scope(session, caller.apply_key_scope(or_start))
        if session.state == Session.State.ENDED:
            raise Conflict(Message("The session has been ended. Start another."), code="session_ended")
        yield session
        _save_activity(caller, session)
        audit_session(Action.SESSION_WRITE, base, session)


@contextmanager
def lock_for_clear(caller: Caller, base: MemoryBase, session_id: str) -> Iterator[Session]:
    """Yields the session under its base's lock for a deletion from it, and saves it afterwards.

    Unlike a write, this does not count as activity, and is allowed after the session has ended.
    """
    with transaction.atomic():
        changes.lock_base(base)
        session = get_session_or_404(caller, base, session_id)
        yield session
        session.save()
        audit_session(Action.SESSION_CLEAR, base, session)


def _create_session(caller: Caller, base: MemoryBase, request: SessionRequest) -> Session:
    fields = request.model_dump() | {"id": request.id or uuid.uuid4().hex}
    profile = get_agent_profile(base.id, request.agent_id)
    session = Session(base=base, system_prompt=profile.system_prompt, **fields)
    _save_activity(caller, session)
    return session


def _save_activity(caller: Caller, session: Session) -> None:
    """Saves the session as active now, and restarts its idle timeout."""
    timeout = get_agent_profile(session.base_id, session.agent_id).idle_timeout
    session.state, session.last_activity_at = Session.State.ACTIVE, timezone.now()
    session.idle_at = session.last_activity_at + timedelta(seconds=timeout) if timeout else None
    # A key that may write messages but not long-term memory must not reach it by letting the session go idle.
    if Layer.CONTEXTUAL in caller.layers:
        session.may_transfer &= Layer.PERSISTENT in caller.layers
    session.save()


@transaction.atomic
def delete_session(base: MemoryBase, session: Session) -> None:
    """Deletes a session without transferring it. What it has left in long-term memory stays."""
    changes.lock_base(base)
    audit_session(Action.SESSION_DELETE, base, session)
    if session.transfer_job:
        drop_skipped_text(session.transfer_job)
    delete_messages(session)
    delete_rows_made_in(session)
    session.delete()
