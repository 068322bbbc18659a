from celery import shared_task

from memorybase.jobs.models import Job
from memorybase.transfer import importing, uploads


@shared_task(name="transfer.prune_uploads")
def prune_uploads() -> None:
    jobs = Job.objects.filter(kind=importing.KIND, state__in=Job.OPEN)
    uploads.prune(in_use={job.payload["upload"] for job in jobs})
