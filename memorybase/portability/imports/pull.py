"""Copies the rows of the operator's mem0 project into a file, which an import then reads like any other.

They are all fetched first, because a hosted base sends what it imports to the same project, which would shift
its pages.
"""

import json
from collections.abc import Iterator
from itertools import chain

from django.db.models import Q

from memorybase.core.messages import Message
from memorybase.engine.adapter import list_mem0_project
from memorybase.jobs.run import JobRun
from memorybase.memories.models import Memory
from memorybase.portability import uploads
from memorybase.portability.models import Pulled
from memorybase.portability.readers.base import UnreadableFile
from memorybase.portability.records import id_from_source


def fetch_project(run: JobRun) -> None:
    """Saves the project's rows as the job's upload. It gets that name only once it is whole."""
    lines = _project_lines(run)
    first = next(lines, None)
    if first is None:
        detail = Message(
            "The mem0 project has nothing to pull, besides what belongs to a base or was deleted here."
        )
        raise UnreadableFile(detail, code="no_memories")
    name = uploads.save_upload(chain([first], lines))
    uploads.upload_path(name).rename(uploads.upload_path(run.job.payload["upload"]))


def _project_lines(run: JobRun) -> Iterator[bytes]:
    """Yields the rows as JSON Lines, except those that were pulled before and then deleted here."""
    job = run.job
    assert job.base_id
    Pulled.objects.filter(job=job).delete()
    for rows, done, total in list_mem0_project(run.update):
        by_id = {id_from_source(str(row.get("id"))): row for row in rows}
        earlier = Pulled.objects.filter(
            Q(job=None) | Pulled.JOB_STANDS, base_id=job.base_id, memory_id__in=list(by_id)
        )
        kept = Memory.objects.filter(base_id=job.base_id, id__in=list(by_id)).values("id")
        wanted = by_id.keys() - set(earlier.exclude(memory_id__in=kept).values_list("memory_id", flat=True))
        if not job.payload["dry_run"]:
            Pulled.objects.bulk_create(Pulled(base_id=job.base_id, job=job, memory_id=key) for key in wanted)
        yield from (f"{json.dumps(row)}\n".encode() for key, row in by_id.items() if key in wanted)
        run.progress(done, total)
