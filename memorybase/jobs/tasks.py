"""The Celery tasks that wake a worker for a job, and that pick up the jobs which were left behind."""

from datetime import datetime

from celery import shared_task

from memorybase.jobs import worker


@shared_task(name="jobs.run")
def run(job_id: str) -> None:
    worker.run_job_and_backlog(job_id)


@shared_task(name="jobs.sweep")
def sweep() -> None:
    worker.sweep()


@shared_task(name="jobs.resend")
def resend(swept_at: str) -> None:
    worker.resend(datetime.fromisoformat(swept_at))
