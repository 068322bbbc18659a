"""The Celery tasks of upkeep, which beat runs."""

from celery import shared_task

from memorybase.erasure import upkeep
from memorybase.jobs import lanes


@shared_task(name="upkeep.run")
def run() -> None:
    with lanes.SCHEDULED_UPKEEP.try_enter() as entered:
        if entered:
            upkeep.run_if_due()


@shared_task(name="upkeep.sweep")
def sweep() -> None:
    upkeep.sweep()
