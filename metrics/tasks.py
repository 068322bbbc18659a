"""The periodic tasks that fold the log of searches into the totals, and that prune it."""

from celery import shared_task
from django.utils import timezone

from metrics import recall


@shared_task(name="metrics.fold")
def fold() -> None:
    recall.fold(timezone.now())


@shared_task(name="metrics.prune")
def prune() -> None:
    recall.prune(timezone.now())
