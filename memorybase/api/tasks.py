"""The API's scheduled task."""

from celery import shared_task
from django.utils import timezone

from memorybase.api.idempotency import RETENTION
from memorybase.api.models import Reply


@shared_task(name="api.prune_replies")
def prune_replies() -> None:
    Reply.objects.filter(created_at__lt=timezone.now() - RETENTION).delete()
