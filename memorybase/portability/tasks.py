"""The periodic task that deletes what old imports and previews left."""

from datetime import timedelta

from celery import shared_task
from django.utils import timezone

from memorybase.jobs.models import Job
from memorybase.portability import uploads
from memorybase.portability.imports import excerpts, start
from memorybase.portability.models import Excerpt, Rejections


@shared_task(name="transfer.prune_uploads")
def prune_uploads() -> None:
    previews = Job.objects.filter(kind=start.PREVIEW_KIND)
    imports = Job.objects.filter(kind=start.IMPORT_KIND, undone_by=None).exclude(state=Job.State.SUCCEEDED)
    # One query, since a file passes from its preview to its import.
    jobs = (previews | imports).only("state", "payload")
    uploads.prune_upload_files(
        in_use={job.payload["upload"] for job in jobs if job.is_open},
        retriable={job.payload["upload"] for job in jobs},
    )
    for rows in (Rejections.objects.all(), Excerpt.objects.filter(role=Excerpt.Role.ROW)):
        rows.filter(job__finished_at__lt=timezone.now() - excerpts.REJECTIONS_KEPT).delete()
    # A preview quotes its file, and is of no use without it.
    previews.filter(finished_at__lt=timezone.now() - timedelta(seconds=uploads.KEPT_SECONDS)).delete()
