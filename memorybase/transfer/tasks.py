from celery import shared_task

from memorybase.jobs.models import Job
from memorybase.transfer import importing, uploads


@shared_task(name="transfer.prune_uploads")
def prune_uploads() -> None:
    jobs = Job.objects.filter(kind=importing.KIND).exclude(state=Job.State.SUCCEEDED).only("state", "payload")
    uploads.prune(
        in_use={job.payload["upload"] for job in jobs if job.is_open},
        retriable={job.payload["upload"] for job in jobs},
    )
