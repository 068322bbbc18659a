"""Writes the audit log. An entry holds ids, names of fields and counts, and never users' text."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from django.db import DatabaseError

from memorybase import limits
from memorybase.access import rate, visits
from memorybase.access.actions import Action
from memorybase.access.models import AuditEntry
from memorybase.bases.digests import HasScope, subjects_of
from memorybase.bases.models import MemoryBase
from memorybase.errors import Problem
from memorybase.prepared import fetch, insert, unsynced_transaction
from memorybase.privacy import disclosure
from memorybase.privacy.guarded import Guarded

logger = logging.getLogger(__name__)

_REFUSALS = (401, 403, 422, 429)
# Whoever is refused can ask again as often as they like, and must not fill the disk.
_REFUSALS_A_MINUTE = 20


def concerns(scopes: Iterable[HasScope]) -> set[str]:
    """Notes whom the request is about, whether or not it changes anything."""
    subjects = subjects_of(scopes)
    visits.current().subjects |= subjects
    return subjects


def record(
    action: Action,
    base: MemoryBase | None = None,
    *,
    account_id: int | None = None,
    targets: Collection[object] = (),
    scopes: Iterable[HasScope] = (),
    detail: str = "",
    **columns: Any,
) -> None:
    """Call it in the transaction that does the deed. `targets` are ids, and `scopes` whose they are."""
    visit = visits.current()
    given = {"base_id": base.id if base else None, "count": len(targets), "job_id": visit.job_id} | columns
    entry = AuditEntry(
        action=action,
        account_id=base.account_id if base else account_id or visit.account_id,
        door=visit.door,
        actor=visit.actor,
        key_id=visit.key_id,
        address=visit.address,
        targets=[str(target) for target in targets],
        subjects="".join(sorted(concerns(scopes))),
        detail=detail[: limits.DESCRIPTION],
        **given,
    )
    insert(entry)


def record_reads(rows: Sequence[Guarded]) -> None:
    """Before the answer leaves: if this fails, the text is not shown."""
    places: defaultdict[tuple[UUID | None, str | None], list[Guarded]] = defaultdict(list)
    for row in rows:
        places[row.holder.base_id, row.in_session].append(row)
    if not places:
        return
    with unsynced_transaction():
        for (base_id, session_id), seen in places.items():
            holders = [row.holder for row in seen]
            record(
                Action.SEALED_READ,
                base_id=base_id,
                session_id=session_id,
                targets=dict.fromkeys(holder.id for holder in holders if isinstance(holder.id, UUID)),
                count=len({(type(row), row.pk) for row in seen}),
                scopes=holders,
                detail=", ".join(sorted({str(row._meta.verbose_name) for row in seen})),
            )


def _is_flood(visit: visits.Visit, problem: Problem) -> bool:
    counter = f"refused:{visit.key_id or visit.account_id or visit.address}:{problem.code}"
    return rate.count(counter, 60) > _REFUSALS_A_MINUTE


def record_refusal(problem: Problem) -> None:
    """Any other problem is passed over. An unknown key goes into the log of the base that it asked for."""
    visit = visits.current()
    if not (problem.status in _REFUSALS or problem.hides) or _is_flood(visit, problem):
        return
    try:
        asked = fetch(MemoryBase, "id", visit.base_id) if visit.base_id and not visit.account_id else []
        with unsynced_transaction():
            detail = f"{problem.status} {problem.code}: {visit.route}"
            record(Action.REFUSED, *asked, base_id=visit.base_id, detail=detail)
    except DatabaseError as error:
        logger.error("A refusal could not be logged: %s", error)


@contextmanager
def disclosing() -> Iterator[None]:
    """Around a door's work: logs the sealed text that goes into its answer."""
    with disclosure.watching() as shown:
        yield
    record_reads(shown)
