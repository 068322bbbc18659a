"""Moves a base to another embedding profile, in a job.

`base.embedding` is the profile that was chosen, and `base.active_embedding` the one that searches and writes
use. The job adds vectors of the chosen profile beside the old ones, while agents go on writing with the old
one. So it makes pass after pass, and switches only when it sees, under the base's lock, that no memory lacks
a new vector. A write that embedded with the old profile and gets the lock afterwards embeds again: see
`writer.writing`. The old vectors are deleted last.
"""

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.dispatch import Signal

from memorybase.capture.readers import lacks_reader, prepare_readers
from memorybase.core.iterables import batches
from memorybase.engine import embedding_profiles
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import Embedding, Memory, MemoryBase
from memorybase.memories.writer import embed_texts
from memorybase.search.index import index_cache
from memorybase.search.large import scopes

KIND = "reembed"

# Sent after the switch, for whatever else has vectors of the base's profile. Its arguments are `base`, and a
# `heartbeat` function that a slow receiver must call now and then.
base_reembedded = Signal()

_BATCH = 50
_DELETE_BATCH = 2_000


def reembedding_job(base: MemoryBase) -> Job | None:
    """Returns the job that is moving the base to its chosen profile, or that stopped before it had."""
    job = base.jobs.filter(kind=KIND).order_by("-created_at").first()
    return job if job and (job.is_open or base.embedding != base.active_embedding) else None


def start_reembedding(locked: MemoryBase) -> None:
    """Queues the job if one is needed, in place of any for another profile. Save the chosen profile first.

    An empty base switches at once, but gets a job if a model must be downloaded before the first write.
    """
    running = list(locked.jobs.filter(kind=KIND, state__in=Job.OPEN))
    if any(job.payload["profile"] == locked.embedding for job in running):
        return
    for job in running:
        queue.cancel(job)
    if not locked.memories.exists():
        locked.active_embedding = locked.embedding
        locked.save(update_fields=["active_embedding"])
    must_switch = locked.embedding != locked.active_embedding
    is_ready = embedding_profiles.get_profile(locked.embedding).is_ready()
    if running or must_switch or not is_ready or lacks_reader(locked.embedding):
        payload = {"profile": locked.embedding}
        queue.enqueue(KIND, account_id=locked.account_id, base_id=locked.id, payload=payload)


def run_reembed_job(run: JobRun) -> None:
    """Embeds every memory in the chosen profile, switches the base to it, and deletes the old vectors."""
    base = run.job.base
    assert base is not None
    # A retried job serves the profile that is chosen now.
    profile = base.embedding
    run.update(payload={"profile": profile})
    embedding_profiles.get_profile(profile).encoder.query("ready")
    if lacks_reader(profile):
        prepare_readers([profile], lambda: run.progress(0, 1))
    has_vectors = Exists(Embedding.objects.filter(memory=OuterRef("row"), profile=profile))
    pending = Memory.objects.filter(~has_vectors, base=base).only("content").order_by("row")
    total = base.memories.count()
    done = total - pending.count()

    while not _switch_if_complete(run, base, profile, pending):
        after = 0
        while batch := list(pending.filter(row__gt=after)[:_BATCH]):
            done, after = done + len(batch), batch[-1].row
            total = max(total, done)
            embedded = embed_texts(base, profile, [memory.content for memory in batch])
            with transaction.atomic():
                changes.lock_base(base)
                # One that was reworded meanwhile is left for the next pass.
                current = pending.filter(row__in=[memory.row for memory in batch])
                embedded.store([memory for memory in current if memory.content in embedded.vectors])
                run.progress(done, total)

    old_vectors = Embedding.objects.filter(memory__base=base).exclude(profile=profile)
    for ids in batches(list(old_vectors.values_list("id", flat=True)), _DELETE_BATCH):
        with transaction.atomic():
            # This raises if another change of profile cancelled the job: that may need these vectors again.
            run.update()
            Embedding.objects.filter(id__in=ids).delete()
    scopes.delete_retired(base)
    index_cache.drop(base.id)
    base.active_embedding = profile
    base_reembedded.send(MemoryBase, base=base, heartbeat=lambda: run.progress(done, total))
    run.succeed({"embedding": profile, "memories": total})


@transaction.atomic
def _switch_if_complete(run: JobRun, base: MemoryBase, profile: str, pending: QuerySet[Memory]) -> bool:
    """Makes the profile the active one, unless some memory still lacks its vectors."""
    locked = changes.lock_base(base)
    run.update()
    if pending.exists():
        return False
    locked.active_embedding = profile
    locked.save(update_fields=["active_embedding"])
    scopes.retire_other_profiles(locked)
    return True
