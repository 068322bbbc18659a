"""The Celery tasks that look after sessions."""

from celery import shared_task
from django.utils import timezone

from memorybase.sessions import topics, transfer
from memorybase.sessions.models import Item, SessionMessage


@shared_task(name="sessions.end_idle")
def end_idle() -> None:
    transfer.end_idle_sessions()


@shared_task(name=topics.BACKLOG_TASK)
def read_topics(row: str) -> None:
    topics.read_backlog(int(row))


@shared_task(name="sessions.drop_expired")
def drop_expired() -> None:
    """Deletes the items and messages that have expired. They were hidden from the moment that they did."""
    now = timezone.now()
    Item.objects.filter(expires_at__lte=now).delete()
    SessionMessage.objects.filter(expires_at__lte=now).only("id").delete()
