"""Removes all that a user or an agent left in a base, or the base itself, so that no trace can be read."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Self

from django.db import connection, transaction
from pydantic import model_validator

from memorybase import commits
from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.access.caller import ALL_LAYERS, Caller
from memorybase.access.models import AuditEntry
from memorybase.bases import changes, erasures, scrubbing
from memorybase.bases.digests import subjects_of
from memorybase.bases.models import Memory, MemoryBase
from memorybase.batching import batches
from memorybase.engine.hosted import lease, mirrors, sender
from memorybase.engine.hosted.failures import Failure
from memorybase.engine.hosted.models import Link
from memorybase.engine.hosted.status import standing
from memorybase.errors import Invalid
from memorybase.inputs import Scoped, parse
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import Run, handler
from memorybase.memories.bases import delete_base
from memorybase.memories.reconcile import reconcile
from memorybase.memories.writer import writing
from memorybase.retrieval.eviction import evict
from memorybase.sessions.models import Session
from memorybase.transfer import importing, uploads
from memorybase.upkeep.holdings import FIGURES, HOLDINGS, Holding, jobs_naming, scoped
from memorybase.upkeep.leftovers import drop_leftovers

KIND = "erase"
_WAITS_FOR_MEM0 = 60
_NOT_SCRUBBED = {
    "sqlite": "The rows are deleted, but the database file could not be rewritten yet, and may hold stale "
    "copies of some. The next scheduled upkeep rewrites it, and so does `memorybase upkeep`.",
    "postgresql": "The rows are deleted. PostgreSQL's files and its write-ahead log keep their bytes until "
    "that space is used again.",
}
_EARLIER_TRIES = Holding(
    jobs_naming(lambda job: [job.payload], kind=KIND, state__in=[Job.State.FAILED, Job.State.CANCELLED])
)


class Whom(Scoped):
    """With both ids, only what that user left with that agent."""

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.user_id or self.agent_id):
            raise Invalid.field("user_id", "Say whom to erase, with a user_id or an agent_id.")
        return self


def _users(base: MemoryBase, whom: Scoped) -> set[str | None]:
    """Those in whose indexes something of it may be."""
    tables = (scoped(model)(base, whom) for model in (Memory, Session))
    found = {user for rows in tables for user in rows.values_list("user_id", flat=True).distinct()}
    return found | ({whom.user_id} if whom.user_id else set())


def _remove(
    base: MemoryBase,
    whom: Scoped,
    holdings: Iterable[Holding],
    counts: Counter[str],
    pulse: Callable[[], None],
) -> None:
    with transaction.atomic():
        erasure = erasures.begin(changes.lock(base).id, whom)
    users = _users(base, whom)
    try:
        for holding in holdings:
            rows = holding.rows(base, whom)
            for batch in batches(list(rows.values_list("pk", flat=True))):
                with writing(base) as writer:
                    for label, count in holding.remove(writer, rows.filter(pk__in=batch)).items():
                        counts.update({FIGURES[label]: count} if label in FIGURES else {})
                    pulse()
    finally:
        erasures.finish(erasure, users)
        evict(erasure)


def clear_long_term(base: MemoryBase, whom: Scoped) -> int:
    """Says how many memories went. Sessions and working memory stay."""
    counts = Counter[str]()
    _remove(base, whom, (holding for holding in HOLDINGS if holding.long_term), counts, lambda: None)
    audit.record(Action.CLEAR, base, scopes=[whom], count=counts["memories"])
    if counts.total():
        scrubbing.scrub(scrubbing.IN_A_REQUEST)
    return counts["memories"]


def erase_base(base: MemoryBase) -> None:
    uploads.discard(base.jobs.filter(kind__in=[importing.KIND, importing.PREVIEW]))
    delete_base(base)


@commits.atomic()
def start_erasure(caller: Caller, base: MemoryBase, whom: Whom) -> Job:
    """The id is kept sealed in the job, and only until it has succeeded."""
    caller.require_layers(*ALL_LAYERS)
    whom = caller.held(whom)
    job = queue.enqueue(
        KIND, account_id=base.account_id, base_id=base.id, payload=whom.model_dump(), **caller.scope
    )
    audit.record(Action.ERASE, base, job_id=job.id, scopes=[whom])
    return job


def _reach_mem0(run: Run, base: MemoryBase) -> list[str]:
    """Reconciling then finds what no memory here stands behind, such as what mem0 was still extracting."""
    try:
        sender.flush(base.id, wait=_WAITS_FOR_MEM0, pulse=run.update)
        refused = standing([base.id]).rejected
        reconcile(base, wait=_WAITS_FOR_MEM0, pulse=run.update)
    except (Failure, lease.Busy) as failure:
        mirrors.reconcile_soon(base.id)
        return [f"{failure.detail} mem0's copies are deleted as soon as it can be reached."]
    if refused:
        return [f"mem0 has rejected {refused} of the base's changes, and may still hold a copy."]
    return []


def _unname_sessions(base: MemoryBase, whom: Scoped) -> None:
    """A session's id is the caller's own choice, and may spell out whose it was."""
    entries = AuditEntry.objects.filter(base_id=base.id).exclude(session_id=None)
    for subject in subjects_of([whom]):
        entries = entries.filter(subjects__contains=subject)
    for batch in batches(list(entries.values_list("id", flat=True))):
        AuditEntry.objects.filter(id__in=batch).update(session_id=None)


# Unless it must wait for mem0, an erasure does not queue behind imports.
@handler(KIND, long=lambda job: bool(job.base and job.base.is_hosted))
def erase(run: Run) -> None:
    base, whom = run.job.base, parse(Whom, run.job.payload)
    assert base is not None
    copies = Link.objects.filter(row__in=scoped(Memory)(base, whom).values("row")).exclude(remote_id=None)
    nothing = dict.fromkeys(FIGURES.values(), 0) | {"hosted_copies": copies.count()}
    counts = Counter[str](run.job.checkpoint or nothing)
    _remove(
        base, whom, [*HOLDINGS, _EARLIER_TRIES], counts, lambda: run.progress(0, 1, checkpoint=dict(counts))
    )
    counts.update(drop_leftovers(base, whom))
    _unname_sessions(base, whom)
    warnings = _reach_mem0(run, base) if base.is_hosted else []
    scrubbed = scrubbing.scrub(scrubbing.IN_A_JOB)
    receipt: dict[str, Any] = {**counts, "scrubbed": scrubbed}
    run.succeed(receipt | {"warnings": warnings + ([] if scrubbed else [_NOT_SCRUBBED[connection.vendor]])})
