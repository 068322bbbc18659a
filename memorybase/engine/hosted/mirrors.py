"""The bookkeeping of a hosted base: its queue of changes for mem0, its schedule and its status."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Min
from django.utils import timezone

from memorybase.core.errors import NotFound
from memorybase.core.messages import Message
from memorybase.engine.hosted import service
from memorybase.engine.hosted.errors import NoKey, OtherProject, ServiceError
from memorybase.engine.hosted.models import Link, Mirror, Outgoing
from memorybase.engine.hosted.service import ServiceFault
from memorybase.jobs.queue import try_send_task

RECONCILE_EVERY = timedelta(hours=6)
# Long enough for a request that timed out to have been applied, if it ever will be.
SOON = timedelta(minutes=1)
_ROWS_PER_WAIT = 2_000


def get_mirror(base_id: UUID) -> Mirror:
    if mirror := Mirror.objects.filter(base_id=base_id, deleted_at=None).first():
        return mirror
    raise NotFound(Message("The base was deleted."))


def wake_sender() -> None:
    """Has a worker start sending, once the present transaction has committed."""
    transaction.on_commit(lambda: try_send_task("hosted.send"))


def queue_changes(base_id: UUID, rows: Iterable[int]) -> None:
    """Queues the memories to be sent to mem0. Call it in the transaction that changes them."""
    Outgoing.objects.bulk_create(Outgoing(mirror_id=base_id, row=row) for row in sorted(rows))
    wake_sender()


def reconcile_soon(base_id: UUID) -> None:
    """Brings the base's next reconcile forward.

    A large base waits longer, since a flaky service would otherwise have it listed all the time.
    """
    size = Link.objects.filter(mirror_id=base_id).count()
    soon = timezone.now() + SOON * (1 + size // _ROWS_PER_WAIT)
    Mirror.objects.filter(base_id=base_id, due_at__gt=soon).update(due_at=soon)


def record_lost_reply(base_id: UUID) -> None:
    """Notes that the reply to a write was lost. The write may yet be applied, even after later ones."""
    Mirror.objects.filter(base_id=base_id).update(doubted_at=timezone.now())
    reconcile_soon(base_id)


@dataclass(frozen=True)
class HostedStatus:
    """How far some hosted bases are in step with mem0.

    `waiting` and `rejected` count memories. `reconciled_at` is the earliest of the bases' last reconciles.
    """

    base_count: int
    fault: ServiceFault | None
    waiting: int
    rejected: int
    reconciled_at: datetime | None


def get_status(base_ids: Collection[UUID]) -> HostedStatus:
    rows = Outgoing.objects.filter(mirror__in=base_ids).values("row").distinct()
    return HostedStatus(
        base_count=len(base_ids),
        fault=current_fault(base_ids),
        waiting=rows.filter(refusal=None).count(),
        rejected=rows.exclude(refusal=None).count(),
        reconciled_at=Mirror.objects.filter(base_id__in=base_ids).aggregate(at=Min("reconciled_at"))["at"],
    )


def current_fault(base_ids: Collection[UUID]) -> ServiceFault | None:
    """Returns what is known to keep these bases from mem0. It does not call the service."""
    if not service.has_key():
        return ServiceFault.from_error(NoKey())
    if fault := service.recorded_fault():
        return fault
    project = service.get_service().known_project()
    return _project_fault(base_ids, project) if project else None


def ping_for_fault(base_ids: Collection[UUID]) -> ServiceFault | None:
    """Calls the service once, and returns what keeps these bases from it. Nothing is recorded."""
    try:
        return _project_fault(base_ids, service.ping_once())
    except ServiceError as error:
        return ServiceFault.from_error(error)


def _project_fault(base_ids: Collection[UUID], project: str) -> ServiceFault | None:
    """Returns a fault if any of the bases is pinned to another project than the key's."""
    pinned = Mirror.objects.filter(base_id__in=base_ids, project_id__isnull=False)
    other = pinned.exclude(project_id=project).first()
    return ServiceFault.from_error(OtherProject(str(other.project_id), project)) if other else None
