"""Writes the audit log. An entry holds ids, names of fields and counts, and never users' text.

Reads the audit log.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any
from uuid import UUID

from django.db import DatabaseError
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from pydantic import Field

from memorybase.accounts import rate_limit, request_context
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
from memorybase.core.bulk import bulk_insert, fetch
from memorybase.core.errors import Problem, Unavailable
from memorybase.core.inputs import EndTime, Id, Label, ScopedInput, Time
from memorybase.core.messages import Message
from memorybase.memories.changes import ErasedScopes
from memorybase.memories.models import MemoryBase
from memorybase.privacy import disclosure
from memorybase.privacy.digests import HasScope, subject_digests
from memorybase.privacy.user_text import UserTextModel

logger = logging.getLogger(__name__)

_REFUSALS = (401, 403, 422, 429)
# Whoever is refused can ask again as often as they like, and must not fill the disk.
_REFUSALS_A_MINUTE = 20


def note_subjects(scopes: Iterable[HasScope]) -> set[str]:
    """Notes whom the request is about, whether or not it changes anything."""
    subjects = subject_digests(scopes)
    request_context.get_request_context().subjects |= subjects
    return subjects


def record(action: Action, base: MemoryBase | None = None, **facts: Any) -> None:
    """Call it in the transaction that does the deed. `facts` are the arguments of `_entry`."""
    bulk_insert(_entry(action, base, **facts))


def _entry(
    action: Action,
    base: MemoryBase | None = None,
    *,
    account_id: int | None = None,
    targets: Collection[object] = (),
    scopes: Iterable[HasScope] = (),
    detail: str = "",
    **columns: Any,
) -> AuditEntry:
    """`targets` are ids, and `scopes` whose they are."""
    visit = request_context.get_request_context()
    given = {"base_id": base.id if base else None, "count": len(targets), "job_id": visit.job_id} | columns
    return AuditEntry(
        action=action,
        account_id=base.account_id if base else account_id or visit.account_id,
        door=visit.door,
        actor=visit.actor,
        key_id=visit.key_id,
        address=visit.address,
        targets=[str(target) for target in targets],
        subjects="".join(sorted(note_subjects(scopes))),
        detail=detail[: limits.DESCRIPTION],
        **given,
    )


def _insert_read(entry: AuditEntry, scope: HasScope) -> None:
    """An erasure since the entry was made would have taken its session's id out."""
    if entry.session_id and entry.base_id and ErasedScopes(entry.base_id, since=entry.at).covers(scope):
        entry.session_id = None
    bulk_insert(entry)


def record_reads(rows: Sequence[UserTextModel]) -> None:
    """Before the answer leaves. Text whose reading can be logged neither now nor later is not shown."""
    places: defaultdict[tuple[UUID | None, str | None], list[UserTextModel]] = defaultdict(list)
    for row in rows:
        places[row.scope_row.base_id, row.parent_session_id].append(row)
    for (base_id, session_id), seen in places.items():
        holders = [row.scope_row for row in seen]
        entry = _entry(
            Action.SEALED_READ,
            base_id=base_id,
            session_id=session_id,
            targets=dict.fromkeys(holder.id for holder in holders if isinstance(holder.id, UUID)),
            count=len({(type(row), row.pk) for row in seen}),
            scopes=holders,
            detail=", ".join(sorted({str(row._meta.verbose_name) for row in seen})),
        )
        # The rows of one session are all of one scope.
        scope = ScopedInput.model_construct(user_id=holders[0].user_id, agent_id=holders[0].agent_id)
        size = len(entry.subjects) + 100 * len(entry.targets)
        if not deferred.write(partial(_insert_read, entry, scope), size=size, essential=True):
            detail = Message(
                "The audit log cannot be written, so encrypted text is not shown. Try again later."
            )
            raise Unavailable(detail, code="audit_unavailable", retry_after=30)


def _is_flood(visit: request_context.RequestContext, problem: Problem) -> bool:
    counter = f"refused:{visit.key_id or visit.account_id or visit.address}:{problem.code}"
    return rate_limit.increment_counter(counter, 60) > _REFUSALS_A_MINUTE


def record_refusal(problem: Problem) -> None:
    """Any other problem is passed over. An unknown key goes into the log of the base that it asked for."""
    visit = request_context.get_request_context()
    if not (problem.status in _REFUSALS or problem.hides) or _is_flood(visit, problem):
        return
    try:
        asked = fetch(MemoryBase, "id", visit.base_id) if visit.base_id and not visit.account_id else []
        detail = f"{problem.status} {problem.code}: {visit.route}"
        deferred.write(
            partial(bulk_insert, _entry(Action.REFUSED, *asked, base_id=visit.base_id, detail=detail))
        )
    except DatabaseError as error:
        logger.error("A refusal could not be logged: %s", error)


@contextmanager
def log_encrypted_reads() -> Iterator[None]:
    """Around a door's work: logs the sealed text that goes into its answer."""
    with disclosure.track_encrypted_reads() as shown:
        yield
    record_reads(shown)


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


def _visible(caller: Caller) -> Q:
    if caller.base_id:
        return Q(account_id=caller.account_id, base_id=caller.base_id)
    # What is no account's, such as an unknown key, is for administrators.
    is_administrator = Account.objects.filter(id=caller.account_id, is_superuser=True).exists()
    return Q(account_id=caller.account_id) | (Q(account=None) if is_administrator else Q())


def list_entries(caller: Caller, filters: AuditFilters) -> QuerySet[AuditEntry]:
    caller.require(Permission.MANAGE)
    caller.require_whole_base()
    deferred.flush()
    lookups = {
        "base_id": filters.base,
        "action": filters.action,
        "door": filters.door,
        "actor": filters.actor,
        "key_id": filters.key,
        "at__gte": filters.since,
        "at__lte": filters.until,
    }
    found = AuditEntry.objects.filter(
        _visible(caller),
        *(Q(subjects__contains=subject) for subject in subject_digests([filters])),
        **{lookup: value for lookup, value in lookups.items() if value is not None},
    )
    if filters.category:
        found = found.filter(
            action__in=[one for one, of in ACTION_CATEGORIES.items() if of == filters.category]
        )
    if filters.target:
        named = Q(listed__contains=str(filters.target)) | Q(job_id=filters.target)
        found = found.alias(listed=Cast("targets", TextField())).filter(named)
    return found
