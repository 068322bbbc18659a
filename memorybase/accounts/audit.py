"""Writes and reads the audit log. An entry holds ids, names of fields and counts, and never users' text.

Who acted, and through which interface, comes from the `RequestContext` that each interface sets.
"""

import ipaddress
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from uuid import UUID

from django.apps import apps
from django.db import DatabaseError
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from pydantic import Field

from memorybase.accounts import rate_limit
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import (
    ACTION_CATEGORIES,
    Account,
    Action,
    ActionCategory,
    AuditEntry,
    Interface,
    Permission,
)
from memorybase.core import deferred, limits
from memorybase.core.errors import NotVisible, Problem, Unavailable
from memorybase.core.inputs import EndTime, Id, Label, ScopedInput, Time
from memorybase.core.messages import Message
from memorybase.jobs.run import current_job
from memorybase.privacy import disclosure
from memorybase.privacy.digests import HasScope, is_erased, subject_digests
from memorybase.privacy.user_text import UserTextModel

if TYPE_CHECKING:
    from memorybase.memories.models import MemoryBase

logger = logging.getLogger(__name__)

_REFUSAL_STATUSES = (401, 403, 422, 429)
# Whoever is refused can ask again as often as they like, and must not fill the disk.
_REFUSALS_A_MINUTE = 20


@dataclass(slots=True)
class RequestContext:
    """What is known of the current request. It is filled in as the request is routed and authenticated.

    `route` is the URL's pattern, never the path. `subjects` are the digests of the users and agents that the
    request has concerned so far.
    """

    interface: str
    address: str | None = None
    route: str = ""
    base_id: UUID | None = None
    account_id: int | None = None
    actor: str = ""
    key_id: UUID | None = None
    job_id: UUID | None = None
    subjects: set[str] = field(default_factory=set)


_current: ContextVar[RequestContext | None] = ContextVar("request_context", default=None)


def clean_ip_address(given: str | None) -> str | None:
    """Returns the address if it is valid. Behind a proxy it comes from a header, which may say anything."""
    try:
        return str(ipaddress.ip_address(given or ""))[:64]
    except ValueError:
        return None


def get_request_context() -> RequestContext:
    """Returns the current request's context. Outside a request, it is a new one for the job or the system."""
    if context := _current.get():
        return context
    if job := current_job.get():
        return RequestContext(Interface.JOB, actor=job.kind, job_id=job.id)
    return RequestContext(Interface.SYSTEM)


@contextmanager
def use_request_context(context: RequestContext) -> Iterator[RequestContext]:
    token = _current.set(context)
    try:
        yield context
    finally:
        _current.reset(token)


def note_subjects(scopes: Iterable[HasScope]) -> set[str]:
    """Notes the users and agents that the request concerns, and returns their digests."""
    subjects = subject_digests(scopes)
    get_request_context().subjects |= subjects
    return subjects


def record(action: Action, base: "MemoryBase | None" = None, **details: Any) -> None:
    """Writes an entry, given as to `_build_entry`. Call it in the transaction that does what it records."""
    _insert(_build_entry(action, base, **details))


def _build_entry(
    action: Action,
    base: "MemoryBase | None" = None,
    *,
    account_id: int | None = None,
    targets: Collection[object] = (),
    scopes: Iterable[HasScope] = (),
    detail: str = "",
    **columns: Any,
) -> AuditEntry:
    """Returns an unsaved entry, with the request's context filled in.

    `targets` are the ids of what was acted on, `scopes` say whose those are, and `columns` set the rest.
    """
    context = get_request_context()
    defaults = {"base_id": base.id if base else None, "count": len(targets), "job_id": context.job_id}
    return AuditEntry(
        action=action,
        account_id=base.account_id if base else account_id or context.account_id,
        door=context.interface,
        actor=context.actor,
        key_id=context.key_id,
        address=context.address,
        targets=[str(target) for target in targets],
        subjects="".join(sorted(note_subjects(scopes))),
        detail=detail[: limits.DESCRIPTION],
        **(defaults | columns),
    )


def _insert(entry: AuditEntry) -> None:
    # A deferred write is made again after a rollback, when the id that it got may be another entry's.
    entry.pk = None
    entry.save(force_insert=True)


def _insert_read(entry: AuditEntry, scope: HasScope) -> None:
    """Inserts the entry of a read, without its session's id if the scope was erased while it waited."""
    if entry.session_id and entry.base_id:
        erasures = apps.get_model("bases", "Erasure").objects
        since = erasures.filter(base_id=entry.base_id, created_at__gte=entry.at)
        if is_erased(scope, since.values_list("subjects", flat=True)):
            entry.session_id = None
    _insert(entry)


@contextmanager
def log_encrypted_reads() -> Iterator[None]:
    """Logs the encrypted rows that the block shows. Each interface wraps its work in this.

    If the read can be logged neither now nor later, it raises `Unavailable`, so that the answer never leaves.
    """
    with disclosure.track_encrypted_reads() as rows:
        yield
    by_session: defaultdict[tuple[UUID | None, str | None], list[UserTextModel]] = defaultdict(list)
    for row in rows:
        by_session[row.scope_row.base_id, row.parent_session_id].append(row)
    for (base_id, session_id), shown in by_session.items():
        scope_rows = [row.scope_row for row in shown]
        entry = _build_entry(
            Action.SEALED_READ,
            base_id=base_id,
            session_id=session_id,
            targets=dict.fromkeys(row.id for row in scope_rows if isinstance(row.id, UUID)),
            count=len({(type(row), row.pk) for row in shown}),
            scopes=scope_rows,
            detail=", ".join(sorted({str(row._meta.verbose_name) for row in shown})),
        )
        # The rows of one session are all of one scope.
        scope = ScopedInput.model_construct(user_id=scope_rows[0].user_id, agent_id=scope_rows[0].agent_id)
        size = len(entry.subjects) + 100 * len(entry.targets)
        if not deferred.write(partial(_insert_read, entry, scope), size=size, essential=True):
            detail = Message(
                "The audit log cannot be written, so encrypted text is not shown. Try again later."
            )
            raise Unavailable(detail, code="audit_unavailable", retry_after=30)


def record_refusal(problem: Problem) -> None:
    """Logs a request that was refused access. Any other kind of problem is ignored."""
    if problem.status not in _REFUSAL_STATUSES and not isinstance(problem, NotVisible):
        return
    context = get_request_context()
    counter = f"refused:{context.key_id or context.account_id or context.address}:{problem.code}"
    if rate_limit.increment_counter(counter, 60) > _REFUSALS_A_MINUTE:
        return
    try:
        base = None
        if context.base_id and not context.account_id:
            # An unknown key goes into the log of the base that it asked for.
            base = apps.get_model("bases", "MemoryBase").objects.filter(id=context.base_id).first()
        detail = f"{problem.status} {problem.code}: {context.route}"
        entry = _build_entry(Action.REFUSED, base, base_id=context.base_id, detail=detail)
        deferred.write(partial(_insert, entry))
    except DatabaseError as error:
        logger.error("A refusal could not be logged: %s", error)


class AuditFilters(ScopedInput):
    base: Id | None = None
    category: Annotated[ActionCategory, Field(strict=False)] | None = None
    action: Annotated[Action, Field(strict=False)] | None = None
    door: Annotated[Interface, Field(strict=False)] | None = None
    actor: Label | None = Field(None, description="A key's name, or a username.")
    key: Id | None = None
    target: Id | None = Field(None, description="The id of a memory, a key, a strategy or a job.")
    since: Time | None = None
    until: EndTime | None = None


def list_entries(caller: Caller, filters: AuditFilters) -> QuerySet[AuditEntry]:
    """Returns the entries that match the filters, of those that the caller may see."""
    caller.require(Permission.MANAGE)
    caller.require_whole_base()
    deferred.flush()
    visible = Q(account_id=caller.account_id)
    if caller.base_id:
        visible &= Q(base_id=caller.base_id)
    elif Account.objects.filter(id=caller.account_id, is_superuser=True).exists():
        # Entries that belong to no account, such as an unknown key's, are for administrators.
        visible |= Q(account=None)
    lookups = {
        "base_id": filters.base,
        "action": filters.action,
        "door": filters.door,
        "actor": filters.actor,
        "key_id": filters.key,
        "at__gte": filters.since,
        "at__lte": filters.until,
    }
    entries = AuditEntry.objects.filter(
        visible,
        *(Q(subjects__contains=subject) for subject in subject_digests([filters])),
        **{lookup: value for lookup, value in lookups.items() if value is not None},
    )
    if filters.category:
        actions = [action for action, category in ACTION_CATEGORIES.items() if category == filters.category]
        entries = entries.filter(action__in=actions)
    if filters.target:
        named = Q(listed__contains=str(filters.target)) | Q(job_id=filters.target)
        entries = entries.alias(listed=Cast("targets", TextField())).filter(named)
    return entries
