"""A mirror's life: its start, the changes queued in it, its schedule and its end.

How hosted bases stand with mem0, for the dashboard and the API.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Min
from django.utils import timezone

from memorybase.core.errors import Invalid, NotFound
from memorybase.core.messages import Message
from memorybase.engine.hosted import is_offered, service
from memorybase.engine.hosted.errors import (
    KEY_REFUSED,
    WRONG_ADDRESS,
    Misconfigured,
    NoKey,
    OtherProject,
    Outage,
    ServiceError,
)
from memorybase.engine.hosted.models import Link, Mirror, Outgoing, Trouble
from memorybase.jobs.queue import try_send_task

RECONCILE_EVERY = timedelta(hours=6)
# Long enough for a request that timed out to have been applied, if it ever will be.
SOON = timedelta(minutes=1)
_ROWS_FOR_EACH_WAIT = 2_000
_CHECK_SECONDS = 2


def check_offered() -> None:
    """Before a hosted base is made. A service that is only down does not stand in the way."""
    if not is_offered():
        raise Invalid.field(
            "engine", Message("The hosted engine needs MEM0_API_KEY, which this server does not have.")
        )
    try:
        service.get_service().ping(service.deadline_after(_CHECK_SECONDS))
    except Misconfigured as failure:
        raise Invalid.field("engine", failure.detail) from None
    except ServiceError:
        return


def create(base_id: UUID) -> None:
    project_id = service.get_service().known_project()
    Mirror.objects.create(base_id=base_id, project_id=project_id, due_at=timezone.now() + RECONCILE_EVERY)


def get_mirror(base_id: UUID) -> Mirror:
    if mirror := Mirror.objects.filter(base_id=base_id, deleted_at=None).first():
        return mirror
    raise NotFound(Message("The base was deleted."))


def wake_sender() -> None:
    transaction.on_commit(lambda: try_send_task("hosted.send"))


def queue_changes(base_id: UUID, rows: Iterable[int]) -> None:
    """Call it in the transaction that changes the memories."""
    Outgoing.objects.bulk_create(Outgoing(mirror_id=base_id, row=row) for row in sorted(rows))
    wake_sender()


def reconcile_soon(base_id: UUID) -> None:
    """A large base waits longer, since a flaky service would otherwise have it listed all the time."""
    size = Link.objects.filter(mirror_id=base_id).count()
    soon = timezone.now() + SOON * (1 + size // _ROWS_FOR_EACH_WAIT)
    Mirror.objects.filter(base_id=base_id, due_at__gt=soon).update(due_at=soon)


def record_lost_reply(base_id: UUID) -> None:
    """A write's reply was lost, and the write may yet be applied, even after later ones."""
    Mirror.objects.filter(base_id=base_id).update(doubted_at=timezone.now())
    reconcile_soon(base_id)


def retire(base_id: UUID) -> None:
    """Call it in the transaction that deletes the base."""
    now = timezone.now()
    Outgoing.objects.filter(mirror_id=base_id).delete()
    Mirror.objects.filter(base_id=base_id).update(deleted_at=now, due_at=now)
    wake_sender()


_PROBE_SECONDS = 2


@dataclass(frozen=True)
class ServiceFault:
    code: str
    detail: str
    since: datetime | None = None

    @property
    def stops_searches(self) -> bool:
        return self.code in (KEY_REFUSED, WRONG_ADDRESS)


@dataclass(frozen=True)
class HostedStatus:
    """`waiting` and `rejected` count memories. `reconciled_at` is the longest ago of the bases."""

    fault: ServiceFault | None
    waiting: int
    rejected: int
    reconciled_at: datetime | None


def current_fault(base_ids: Collection[UUID]) -> ServiceFault | None:
    if not is_offered():
        return ServiceFault(NoKey.code, NoKey().detail)
    # What a person must mend comes before what may pass by itself.
    for trouble in sorted(Trouble.objects.all(), key=lambda trouble: trouble.code == Outage.code):
        return ServiceFault(trouble.code, trouble.detail, trouble.since)
    if found := service.get_service().known_project():
        others = Mirror.objects.filter(base_id__in=base_ids, project_id__isnull=False).exclude(
            project_id=found
        )
        for pinned in others.values_list("project_id", flat=True)[:1]:
            return ServiceFault(OtherProject.code, OtherProject(str(pinned), found).detail)
    return None


def get_status(base_ids: Collection[UUID]) -> HostedStatus:
    rows = Outgoing.objects.filter(mirror__in=base_ids).values("row").distinct()
    return HostedStatus(
        fault=current_fault(base_ids),
        waiting=rows.filter(refusal=None).count(),
        rejected=rows.exclude(refusal=None).count(),
        reconciled_at=Mirror.objects.filter(base_id__in=base_ids).aggregate(at=Min("reconciled_at"))["at"],
    )


def probe_service() -> None:
    """So that a fault shows after a start, and clears after an outage, though no agent is calling."""
    if not (is_offered() and Mirror.objects.exists()):
        return
    if Trouble.objects.exists() or not service.get_service().known_project():
        with suppress(ServiceError):
            service.get_service().ping(service.deadline_after(_PROBE_SECONDS))
