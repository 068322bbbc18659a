"""The hosted engine's Celery tasks, which beat runs every few seconds."""

from contextlib import suppress

from celery import shared_task
from django.utils import timezone

from memorybase.engine.hosted import mirrors, sender, service
from memorybase.engine.hosted.engine import HostedEngine
from memorybase.engine.hosted.errors import ServiceError
from memorybase.engine.hosted.models import Mirror, Trouble
from memorybase.memories.models import MemoryBase


@shared_task(name="hosted.send")
def send() -> None:
    sender.send()


@shared_task(name="hosted.probe")
def probe() -> None:
    """Pings the service, so that a fault shows after a start and clears after an outage, with no traffic."""
    if not (service.has_key() and Mirror.objects.exists()):
        return
    if Trouble.objects.exists() or not service.get_service().known_project():
        with suppress(ServiceError):
            service.get_service().ping(service.deadline_after(service.PING_SECONDS))


@shared_task(name="hosted.reconcile_due")
def reconcile_due() -> None:
    """Starts a reconcile job for each base whose time has come."""
    now = timezone.now()
    due = Mirror.objects.filter(due_at__lte=now, deleted_at=None)
    for base in MemoryBase.objects.filter(id__in=due.values("base_id")):
        # It stays due until the fault has passed, and makes no row of failed jobs meanwhile.
        if not mirrors.current_fault([base.id]):
            due.filter(base_id=base.id).update(due_at=now + mirrors.RECONCILE_EVERY)
            HostedEngine(base).start_reconcile()
