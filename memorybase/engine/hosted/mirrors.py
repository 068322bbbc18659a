"""A mirror's life: its start, the changes queued in it, its schedule and its end."""

from collections.abc import Iterable
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from memorybase.engine.hosted import is_offered, service
from memorybase.engine.hosted.failures import Failure, Misconfigured
from memorybase.engine.hosted.models import Link, Mirror, Outgoing
from memorybase.errors import Invalid, NotFound
from memorybase.jobs.queue import nudge

RECONCILE_EVERY = timedelta(hours=6)
# Long enough for a request that timed out to have been applied, if it ever will be.
SOON = timedelta(minutes=1)
_ROWS_FOR_EACH_WAIT = 2_000
_CHECK_SECONDS = 2


def check_offered() -> None:
    """Before a hosted base is made. A service that is only down does not stand in the way."""
    if not is_offered():
        raise Invalid.field(
            "engine", "The hosted engine needs MEM0_API_KEY, which this server does not have."
        )
    try:
        service.service().ping(service.deadline(_CHECK_SECONDS))
    except Misconfigured as failure:
        raise Invalid.field("engine", failure.detail) from None
    except Failure:
        return


def create(base_id: UUID) -> None:
    project_id = service.service().known_project()
    Mirror.objects.create(base_id=base_id, project_id=project_id, due_at=timezone.now() + RECONCILE_EVERY)


def mirror_of(base_id: UUID) -> Mirror:
    if mirror := Mirror.objects.filter(base_id=base_id, deleted_at=None).first():
        return mirror
    raise NotFound("The base was deleted.")


def wake_sender() -> None:
    transaction.on_commit(lambda: nudge("hosted.send"))


def queue(base_id: UUID, rows: Iterable[int]) -> None:
    """Call it in the transaction that changes the memories."""
    Outgoing.objects.bulk_create(Outgoing(mirror_id=base_id, row=row) for row in sorted(rows))
    wake_sender()


def reconcile_soon(base_id: UUID) -> None:
    """A large base waits longer, since a flaky service would otherwise have it listed all the time."""
    size = Link.objects.filter(mirror_id=base_id).count()
    soon = timezone.now() + SOON * (1 + size // _ROWS_FOR_EACH_WAIT)
    Mirror.objects.filter(base_id=base_id, due_at__gt=soon).update(due_at=soon)


def doubt(base_id: UUID) -> None:
    """A write's reply was lost, and the write may yet be applied, even after later ones."""
    Mirror.objects.filter(base_id=base_id).update(doubted_at=timezone.now())
    reconcile_soon(base_id)


def retire(base_id: UUID) -> None:
    """Call it in the transaction that deletes the base."""
    now = timezone.now()
    Outgoing.objects.filter(mirror_id=base_id).delete()
    Mirror.objects.filter(base_id=base_id).update(deleted_at=now, due_at=now)
    wake_sender()
