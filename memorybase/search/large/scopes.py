"""Keeps the record of large scopes: which parts of a base are large, and how far each one's index has come.

It also says how terms, threads and vectors are written in that index, for the job and the search to share.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
from django.conf import settings
from django.db import connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from numpy.typing import NDArray

from memorybase.core import deferred
from memorybase.core.errors import NotFound
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.memories import changes
from memorybase.memories.models import Change, Memory, MemoryBase
from memorybase.privacy import keys
from memorybase.privacy.digests import user_digest
from memorybase.search.index import MemoryPart, ProfileChanged
from memorybase.search.models import IndexedWindow, LargeScope
from memorybase.search.segment import Ints, Thread, min_bytes_per_memory

JOB_KIND = "index"
# The marks of the scopes that are no one user's.
EVERYONE, SHARED = "everyone", "shared"
# Fewer changes than this are quicker to read at each search than to start a job for.
MAX_CHANGES_BEHIND = 100
_WAIT_AFTER_FAILURE = timedelta(minutes=10)
WINDOW_TABLE = IndexedWindow._meta.db_table
# pgvector's limit for an HNSW index. Longer vectors are compared one by one.
MAX_HNSW_DIMENSIONS = 4_000


def _digest(scope: LargeScope, text: str) -> int:
    """Returns a keyed 64-bit digest. It differs by scope, so a look-up never reads another's rows."""
    return int.from_bytes(bytes.fromhex(keys.keyed_digest(f"index {scope.id} {text}")), signed=True)


def term_digest(scope: LargeScope, term: str) -> int:
    return _digest(scope, f"term {term}")


def thread_digest(scope: LargeScope, thread: Thread) -> int:
    return _digest(scope, f"thread {thread!r}")


def vector_literal(vector: NDArray[Any]) -> str:
    """Writes a vector as pgvector reads it."""
    # Five digits tell every float16 from the next.
    return f"[{','.join(['%.5g'] * len(vector)) % tuple(vector.tolist())}]"


def ensure_hnsw(dimensions: int) -> None:
    """Makes the HNSW index for vectors of this size, if it is missing.

    The migration has made those of the built-in profiles. An operator's model may need another.
    """
    name = f"window_hnsw_{dimensions}"
    with connection.cursor() as cursor:
        # Asked first, since even CREATE INDEX IF NOT EXISTS would stop writes to the table.
        cursor.execute("SELECT to_regclass(%s) IS NULL", [name])
        if cursor.fetchone()[0] and dimensions <= MAX_HNSW_DIMENSIONS:
            cursor.execute(
                f"CREATE INDEX IF NOT EXISTS {name} ON {WINDOW_TABLE} "
                f"USING hnsw ((vector::halfvec({dimensions})) halfvec_ip_ops) "
                f"WHERE vector_dims(vector) = {dimensions}"
            )


class ScopeRetired(Exception):
    """The scope's index was given up during a search, which may have missed rows and must be repeated."""


def _scope_mark(part: MemoryPart) -> str:
    if part.everyone:
        return EVERYONE
    return SHARED if part.shared else user_digest(part.user_id)


def has_more_than(part: MemoryPart, count: int) -> bool:
    return part.active[count:].exists()


def sorted_rows(memories: QuerySet[Memory]) -> Ints:
    """Returns all the memories' rows in order, at once, since paging would sort again for each page."""
    return np.sort(np.fromiter(memories.values_list("row", flat=True).iterator(50_000), np.int64))


def find_large_scopes(
    base: MemoryBase, parts: Sequence[MemoryPart], dimensions: int
) -> dict[MemoryPart, LargeScope]:
    """Returns the scopes of the parts that are known to be large, or that their count alone shows to be."""
    if not parts or connection.vendor != "postgresql":
        return {}
    marks = {_scope_mark(part): part for part in parts}
    known = LargeScope.objects.filter(
        base=base, profile=base.active_embedding, mark__in=marks, cache_bytes__gte=settings.INDEX_CACHE_BYTES
    )
    large = {marks[str(scope.mark)]: scope for scope in known}
    fitting = settings.INDEX_CACHE_BYTES // min_bytes_per_memory(dimensions)
    for part in parts:
        if part not in large and base.active_count > fitting and has_more_than(part, fitting):
            large[part] = declare_large(base, part, fitting)
    return large


@transaction.atomic
def declare_large(base: MemoryBase, part: MemoryPart, fitting: int) -> LargeScope:
    """Records that a part is large, and that about `fitting` of its memories would fit in the cache.

    It takes the base's lock, so no change of profile can come between the check and the new row, and the
    scope's first revision is exact.
    """
    locked = changes.lock_base(base)
    if locked.active_embedding != part.profile:
        raise ProfileChanged
    size = {"cache_bytes": settings.INDEX_CACHE_BYTES, "fitting": fitting}
    defaults = {**size, "revision": locked.revision}
    scope, _ = LargeScope.objects.get_or_create(
        base=locked, profile=part.profile, mark=_scope_mark(part), defaults=defaults
    )
    LargeScope.objects.filter(id=scope.id, cache_bytes__lt=settings.INDEX_CACHE_BYTES).update(**size)
    return scope


def require_live(scope: LargeScope) -> None:
    """Raises ScopeRetired if the scope was retired or deleted since it was read."""
    if not LargeScope.objects.filter(id=scope.id, mark=scope.mark).exists():
        raise ScopeRetired


def retire_other_profiles(locked: MemoryBase) -> None:
    """Retires the base's scopes of profiles that it no longer searches.

    Their vectors are about to be deleted, and the change log will not say so.
    """
    LargeScope.objects.filter(base=locked).exclude(profile=locked.active_embedding).update(mark=None)


def delete_retired(base: MemoryBase) -> None:
    """Deletes the base's retired scopes, and with them their index."""
    LargeScope.objects.filter(base=base, mark=None).delete()


def is_behind_change_log(scope: LargeScope, revision: int) -> bool:
    """Whether the log may no longer say what changed since the index was brought up to date."""
    return revision - scope.revision > changes.MAX_CHANGES_BEHIND


def changed_rows(scope: LargeScope, revision: int) -> QuerySet[Change, int]:
    return changes.rows_changed_between(scope.base_id, scope.revision, revision)


def unindexed_q(scope: LargeScope, revision: int) -> Q:
    """Matches the rows that the index lacks, or may hold as they no longer are."""
    if is_behind_change_log(scope, revision):
        return Q(row__gt=0)
    unread = Q() if scope.built_to is None else Q(row__gt=scope.built_to)
    if revision > scope.revision:
        return unread | Q(row__in=changed_rows(scope, revision))
    return unread


def start_job_if_behind(base: MemoryBase, part: MemoryPart, scope: LargeScope) -> None:
    """Starts the scope's job if it has enough to do, unless the last one is open or lately failed."""
    if scope.built_to is None and base.revision - scope.revision <= MAX_CHANGES_BEHIND:
        return
    if scope.job_id is not None:
        lately = Q(finished_at__gt=timezone.now() - _WAIT_AFTER_FAILURE)
        failed_lately = lately & ~Q(state=Job.State.SUCCEEDED)
        if Job.objects.filter(Q(state__in=Job.OPEN) | failed_lately, id=scope.job_id).exists():
            return
    # The job learns the user from one of their memories, so that it holds no id for an erasure to miss.
    row = next(iter(part.active.values_list("row", flat=True)[:1]), None)
    deferred.write(partial(_start_job, base, scope, row))


def _start_job(base: MemoryBase, scope: LargeScope, row: int | None) -> None:
    """Enqueues the job, unless another search has done so or the base is gone. An empty scope is deleted.

    Searches race to get here. Under the base's lock, only the first still finds the `job_id` that it read.
    """
    with suppress(NotFound):
        changes.lock_base(base)
    unchanged = LargeScope.objects.filter(id=scope.id, job_id=scope.job_id)
    if not unchanged.exists():
        return
    if row is None:
        unchanged.delete()
        return
    job = queue.enqueue(JOB_KIND, account_id=base.account_id, base_id=base.id, payload={"row": row})
    unchanged.update(job_id=job.id)
