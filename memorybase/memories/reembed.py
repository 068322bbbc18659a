"""Moves a base to another embedding profile. Searches use the old vectors until the last new one is made."""

from collections.abc import Callable

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.dispatch import Signal

from memorybase.core.iterables import batches
from memorybase.engine import embedding_profiles
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun, handler
from memorybase.memories import changes
from memorybase.memories.models import Embedding, Memory, MemoryBase
from memorybase.memories.writer import embed_texts
from memorybase.search.index import index_cache
from memorybase.search.large import scopes

KIND = "reembed"
# Whatever else has vectors of a base's profile. Each is given the base, and a function to call now and then.
AFTER_SWITCH: list[Callable[[MemoryBase, Callable[[], None]], None]] = []
base_reembedded = Signal()
_BATCH = 50
_DELETE_BATCH = 2_000


def reembedding_job(base: MemoryBase) -> Job | None:
    """The job that is moving the base to its chosen profile, or that stopped before it had."""
    job = base.jobs.filter(kind=KIND).order_by("-created_at").first()
    return job if job and (job.is_open or base.embedding != base.active_embedding) else None


def start_reembedding(locked: MemoryBase) -> None:
    """Call it once the chosen profile is saved. It also fetches a new model ahead of the first write."""
    running = list(locked.jobs.filter(kind=KIND, state__in=Job.OPEN))
    if any(job.payload["profile"] == locked.embedding for job in running):
        return
    for job in running:
        queue.cancel(job)
    if not locked.memories.exists():
        locked.active_embedding = locked.embedding
        locked.save(update_fields=["active_embedding"])
    if (
        running
        or locked.embedding != locked.active_embedding
        or not embedding_profiles.get_profile(locked.embedding).is_ready()
    ):
        queue.enqueue(
            KIND, account_id=locked.account_id, base_id=locked.id, payload={"profile": locked.embedding}
        )


def _without_vectors(base: MemoryBase, profile: str) -> QuerySet[Memory]:
    embedded = Embedding.objects.filter(memory=OuterRef("row"), profile=profile)
    return Memory.objects.filter(~Exists(embedded), base=base).only("content").order_by("row")


@handler(KIND, long=True)
def reembed(run: JobRun) -> None:
    base = run.job.base
    assert base is not None
    # A retried job serves the profile that is chosen now.
    profile = base.embedding
    run.update(payload={"profile": profile})
    embedding_profiles.get_profile(profile).encoder.query("ready")
    total = base.memories.count()
    done = total - _without_vectors(base, profile).count()
    # Each pass takes what was written or reworded during the one before.
    while not _switch(run, base, profile):
        after = 0
        while batch := list(_without_vectors(base, profile).filter(row__gt=after)[:_BATCH]):
            done, after = done + len(batch), batch[-1].row
            total = max(total, done)
            _embed_batch(run, base, profile, batch, progress=(done, total))
    _drop_other_vectors(run, base, profile)
    scopes.delete_retired(base)
    index_cache.drop(base.id)
    base.active_embedding = profile
    for follow in AFTER_SWITCH:
        follow(base, lambda: run.progress(done, total))
    base_reembedded.send(MemoryBase, base=base, heartbeat=lambda: run.progress(done, total))
    run.succeed({"embedding": profile, "memories": total})


def _embed_batch(
    run: JobRun, base: MemoryBase, profile: str, batch: list[Memory], *, progress: tuple[int, int]
) -> None:
    embedded = embed_texts(base, profile, [memory.content for memory in batch])
    with transaction.atomic():
        changes.lock_base(base)
        current = _without_vectors(base, profile).filter(row__in=[memory.row for memory in batch])
        embedded.store([memory for memory in current if memory.content in embedded.vectors])
        run.progress(*progress)


@transaction.atomic
def _switch(run: JobRun, base: MemoryBase, profile: str) -> bool:
    locked = changes.lock_base(base)
    run.update()
    if _without_vectors(base, profile).exists():
        return False
    locked.active_embedding = profile
    locked.save(update_fields=["active_embedding"])
    scopes.retire_other_profiles(locked)
    return True


def _drop_other_vectors(run: JobRun, base: MemoryBase, profile: str) -> None:
    others = Embedding.objects.filter(memory__base=base).exclude(profile=profile)
    ids = list(others.values_list("id", flat=True))
    for batch in batches(ids, _DELETE_BATCH):
        with transaction.atomic():
            # A change of profile cancels this job, and may need these vectors again.
            run.update()
            Embedding.objects.filter(id__in=batch).delete()
