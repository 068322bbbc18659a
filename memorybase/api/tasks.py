"""The API's scheduled task."""

from celery import shared_task

from memorybase.api import idempotency


@shared_task(name="api.prune_replies")
def prune_replies() -> None:
    idempotency.delete_old_replies()
