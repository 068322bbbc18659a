"""The periodic task that keeps the change log short."""

from celery import shared_task

from memorybase.memories import changes


@shared_task(name="bases.prune_changes")
def prune_changes() -> None:
    changes.prune_log()
