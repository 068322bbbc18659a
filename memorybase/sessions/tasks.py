from celery import shared_task

from memorybase.sessions import ending


@shared_task(name="sessions.end_idle")
def end_idle() -> None:
    ending.end_idle()


@shared_task(name="sessions.drop_expired")
def drop_expired() -> None:
    ending.drop_expired()
