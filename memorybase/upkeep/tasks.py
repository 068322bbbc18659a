from celery import shared_task

from memorybase.upkeep import running


@shared_task(name="upkeep.run")
def run() -> None:
    running.run_if_due()
