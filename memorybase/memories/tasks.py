from celery import shared_task
from django.utils import timezone

from memorybase.bases.models import MemoryBase
from memorybase.engine.hosted import mirrors, status
from memorybase.engine.hosted.models import Mirror
from memorybase.memories.reconcile import start_reconciling


@shared_task(name="hosted.reconcile_due")
def reconcile_due() -> None:
    now = timezone.now()
    due = Mirror.objects.filter(due_at__lte=now, deleted_at=None)
    for base in MemoryBase.objects.filter(id__in=due.values("base_id")):
        # It stays due until the fault has passed, and makes no row of failed jobs meanwhile.
        if not status.fault_of([base.id]):
            due.filter(base_id=base.id).update(due_at=now + mirrors.RECONCILE_EVERY)
            start_reconciling(base)
