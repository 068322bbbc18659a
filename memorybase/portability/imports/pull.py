"""Copies the rows of the operator's mem0 project into a file, which an import then takes like any other.

They are all fetched first: a hosted base sends what it imports to the same project, which moves its pages.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any
from uuid import UUID

from django.db.models import Q

from memorybase.core.messages import Message
from memorybase.engine.hosted import service
from memorybase.engine.hosted.copies import belongs_to_a_base
from memorybase.engine.hosted.remote import list_pages
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories.models import Memory
from memorybase.portability import uploads
from memorybase.portability.models import Pulled
from memorybase.portability.readers.base import UnreadableFile
from memorybase.portability.records import id_from_source

_EVERY_ROW = {"OR": [{name: "*"} for name in ("user_id", "agent_id", "app_id", "run_id")]}


def _deleted_since(job: Job, ids: set[UUID]) -> set[UUID]:
    """Those that an earlier pull brought, and that the base no longer has."""
    standing = Q(job=None) | Pulled.JOB_STANDS
    earlier = Pulled.objects.filter(standing, base_id=job.base_id, memory_id__in=ids)
    kept = Memory.objects.filter(base_id=job.base_id, id__in=ids).values("id")
    return set(earlier.exclude(memory_id__in=kept).values_list("memory_id", flat=True))


def _call(run: JobRun, operation: str, request: Any) -> Any:
    run.update()
    return service.get_service().call(operation, request, until=service.deadline_after())


def _lines(run: JobRun) -> Iterator[bytes]:
    job, done = run.job, 0
    assert job.base_id
    Pulled.objects.filter(job=job).delete()
    for page in list_pages(partial(_call, run), _EVERY_ROW):
        items = {
            id_from_source(str(item.get("id"))): item for item in page.items if not belongs_to_a_base(item)
        }
        wanted = items.keys() - _deleted_since(job, set(items))
        if not job.payload["dry_run"]:
            Pulled.objects.bulk_create(Pulled(base_id=job.base_id, job=job, memory_id=key) for key in wanted)
        yield from (f"{json.dumps(item)}\n".encode() for key, item in items.items() if key in wanted)
        done += len(page.items)
        run.progress(done, max(done, page.total))


def fetch_project(run: JobRun) -> None:
    lines = _lines(run)
    first = next(lines, None)
    if first is None:
        detail = Message(
            "The mem0 project has nothing to pull, besides what belongs to a base or was deleted here."
        )
        raise UnreadableFile(detail, code="no_memories")
    uploads.upload_path(uploads.save_upload(chain([first], lines))).rename(
        uploads.upload_path(run.job.payload["upload"])
    )
