"""The Celery tasks that weigh direct writes, and that clear the flags which an expiry has ended."""

from celery import shared_task

from memorybase.capture import direct_writes


@shared_task(name="capture.weigh_writes")
def weigh_writes() -> None:
    direct_writes.weigh_pending()


@shared_task(name="capture.unflag_outlived")
def unflag_outlived() -> None:
    direct_writes.unflag_outlived()
