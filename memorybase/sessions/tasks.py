"""The periodic Celery tasks that look after sessions."""

from celery import shared_task

from memorybase.sessions import lifecycle, transfer


@shared_task(name="sessions.end_idle")
def end_idle() -> None:
    transfer.end_idle_sessions()


@shared_task(name="sessions.drop_expired")
def drop_expired() -> None:
    lifecycle.delete_expired()
