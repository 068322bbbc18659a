"""Runs a stopped job again."""

from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.memories import capture
from memorybase.memories.remember import require_active


def retry(job: Job) -> Job:
    """A capture is an agent's call, so an inactive base refuses it the second time too."""
    if job.kind == capture.KIND and job.base:
        require_active(job.base)
    return queue.retry(job)
