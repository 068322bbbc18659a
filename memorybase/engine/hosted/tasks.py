"""The hosted engine's Celery tasks, which beat runs every few seconds."""

from celery import shared_task
from django.utils import timezone

from memorybase.engine.hosted import mirrors, sender
from memorybase.engine.hosted.engine import HostedEngine
from memorybase.engine.hosted.models import Mirror
from memorybase.memories.models import MemoryBase


@shared_task(name="hosted.send")
def send() -> None:
    sender.send()


@shared_task(name="hosted.probe")
def probe() -> None:
    mirrors.probe_service()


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
