"""The import job. It reads the whole file before it writes, and resumes from its last batch."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from django.db import transaction
from django.db.models import Max

from memorybase import limits
from memorybase.access.caller import Caller
from memorybase.bases.models import Memory, MemoryBase
from memorybase.errors import Forbidden, Invalid, Problem
from memorybase.inputs import parse
from memorybase.jobs.models import Job
from memorybase.jobs.queue import enqueue
from memorybase.jobs.run import Run, handler
from memorybase.memories.bases import BaseRequest, create_base
from memorybase.memories.writer import writing
from memorybase.transfer import uploads
from memorybase.transfer.json_array import Unreadable, read_items
from memorybase.transfer.novelty import Arrival, Novelty
from memorybase.transfer.records import Record, to_memory

KIND = "import"
_BATCH = 100
_ERRORS_LISTED = 100
_REPORT_EVERY = 10_000


def start_import(
    caller: Caller,
    base: MemoryBase | None,
    chunks: Iterable[bytes],
    *,
    filename: str = "",
    name: str | None = None,
    dry_run: bool = False,
) -> Job:
    """With no `base`, the job makes one, called `name` or after the file."""
    if base is None:
        caller.require_whole_account()
        stem = "".join(filter(str.isprintable, PurePath(filename).stem)).strip()[: limits.LABEL]
        name = parse(BaseRequest, {"name": name or stem or "Imported memories"}).name
    payload = {"upload": uploads.keep(chunks), "name": name, "dry_run": dry_run}
    return enqueue(
        KIND, account_id=caller.account_id, base_id=base.id if base else None, payload=payload, **caller.scope
    )


@dataclass
class _Tally:
    """How far the import is. It is the job's checkpoint."""

    total: int
    older: int
    done: int = 0
    imported: int = 0
    duplicates: int = 0
    differing: int = 0
    rejected: int = 0
    errors: list[dict[str, Any]] = field(default_factory=list)

    def reject(self, problem: Problem) -> None:
        self.rejected += 1
        if len(self.errors) < _ERRORS_LISTED:
            self.errors.append({"row": self.done, **problem.body()})

    def warnings(self) -> Iterator[str]:
        if self.differing:
            yield f"{self.differing} rows differ from the memory with their id or key, which was kept."
        if self.rejected > len(self.errors):
            yield f"{self.rejected} rows were rejected. The first {len(self.errors)} are listed."


def _record(job: Job, item: object) -> Record:
    if not isinstance(item, dict):
        raise Invalid.field("row", "Must be a JSON object with a content field.")
    return Caller(job.account_id, user_id=job.user_id, agent_id=job.agent_id).held(parse(Record, item))


def _survey(run: Run, path: Path) -> _Tally:
    """Reads the file to its end, so that one that is cut off or holds no memories changes nothing."""
    total, usable, first_fault = 0, False, ""
    for total, item in enumerate(read_items(path), start=1):
        if total % _REPORT_EVERY == 0:
            run.progress(0, total)
        if not usable:
            try:
                usable = bool(_record(run.job, item))
            except (Invalid, Forbidden) as problem:
                first_fault = first_fault or f" Row {total}: {problem.detail}"
    if not usable:
        raise Unreadable(f"The file holds no memories.{first_fault}", code="no_memories")
    return _Tally(total, older=Memory.objects.aggregate(row=Max("row"))["row"] or 0)


def _begin(run: Run, path: Path) -> tuple[MemoryBase, _Tally]:
    job = run.job
    if job.checkpoint and job.base:
        return job.base, _Tally(**job.checkpoint)
    tally = _survey(run, path)
    if job.base or job.payload["dry_run"]:
        return job.base or MemoryBase(), tally
    with transaction.atomic():
        base = create_base(job.account_id, BaseRequest(name=job.payload["name"]))
        run.update(base=base, checkpoint=asdict(tally))
    return base, tally


def _arrivals(job: Job, base: MemoryBase, items: list[object], tally: _Tally) -> list[Arrival]:
    strategies = list(base.strategies.all())
    arrivals = []
    for item in items:
        tally.done += 1
        try:
            record = _record(job, item)
        except (Invalid, Forbidden) as problem:
            tally.reject(problem)
        else:
            arrivals.append(Arrival(to_memory(base, record, strategies), has_id=record.id is not None))
    return arrivals


def _take(run: Run, novelty: Novelty, arrivals: list[Arrival], tally: _Tally) -> None:
    def count(new: list[Arrival]) -> None:
        tally.imported += len(new)
        tally.duplicates += len(arrivals) - len(new)

    # Known rows are dropped before the slow embedding, and again under the lock.
    new, differing = novelty.split(arrivals, remember=run.job.payload["dry_run"])
    tally.differing += differing
    if run.job.payload["dry_run"]:
        count(new)
        run.progress(tally.done, tally.total)
        return
    with writing(novelty.base, [arrival.memory.content for arrival in new]) as writer:
        new, _ = novelty.split(new)
        writer.insert([arrival.memory for arrival in new])
        count(new)
        run.progress(tally.done, tally.total, checkpoint=asdict(tally))


@handler(KIND, long=True)
def run_import(run: Run) -> None:
    job = run.job
    path = uploads.path_of(job.payload["upload"])
    if not path.is_file():
        raise Unreadable("The uploaded file is no longer kept. Import it again.", code="upload_gone")
    base, tally = _begin(run, path)
    novelty = Novelty(base, tally.older)
    items = islice(read_items(path), tally.done, None)
    while batch := list(islice(items, _BATCH)):
        _take(run, novelty, _arrivals(job, base, batch, tally), tally)
    run.succeed(
        {
            "base": None if job.payload["dry_run"] and not job.base else str(base.id),
            "format": "json",
            "dry_run": job.payload["dry_run"],
            "imported": tally.imported,
            "duplicates": tally.duplicates,
            "rejected": tally.rejected,
            "errors": tally.errors,
            "warnings": list(tally.warnings()),
        }
    )
    path.unlink()
