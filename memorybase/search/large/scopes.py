"""Records which parts of a base are large, and keeps their pgvector index up to date with a job.

The job runs beside users' writes, and never takes the base's lock. Each batch locks its embeddings and its
scope, so that neither is deleted while windows that point to it are inserted. It takes those locks with SKIP
LOCKED and starts the batch again if one is held, so no user's write can lose a deadlock to it. A memory that
changes after its batch is in the change log, and searches read it from there until the next run.
"""

import random
import time
from collections.abc import Iterator, Sequence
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

from memorybase.core import deferred, transactions
from memorybase.core.errors import NotFound
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import Embedding, Memory, MemoryBase
from memorybase.privacy import keys
from memorybase.privacy.digests import user_digest
from memorybase.search.embeddings import encoders
from memorybase.search.index import MemoryPart, ProfileChanged, read_entries
from memorybase.search.languages import foreign_terms
from memorybase.search.models import IndexedWindow, LargeScope
from memorybase.search.segment import IndexEntry, Ints, Thread, min_bytes_per_memory
from memorybase.search.text import extract_terms
from memorybase.search.windows import window_texts

JOB_KIND = "index"
# The marks of the scopes that are no one user's.
_EVERYONE, _SHARED = "everyone", "shared"
# Fewer changes than this are quicker to read at each search than to start a job for.
MAX_CHANGES_BEHIND = 100
_WAIT_AFTER_FAILURE = timedelta(minutes=10)
_WINDOW_TABLE = IndexedWindow._meta.db_table
# pgvector's limit for an HNSW index. Longer vectors are compared one by one.
MAX_HNSW_DIMENSIONS = 4_000
# Small, since a delete of one of a batch's memories waits for the whole batch.
BATCH_SIZE = 100
_PAUSE_SECONDS = 0.05
_COPIED_FIELDS = ("created_at", "expires_at", "agent_id", "thread")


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


class ScopeRetired(Exception):
    """The scope's index was given up during a search, which may have missed rows and must be repeated."""


def _scope_mark(part: MemoryPart) -> str:
    if part.everyone:
        return _EVERYONE
    return _SHARED if part.shared else user_digest(part.user_id)


def _has_more_than(part: MemoryPart, count: int) -> bool:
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
        if part not in large and base.active_count > fitting and _has_more_than(part, fitting):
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


def _is_behind_change_log(scope: LargeScope, revision: int) -> bool:
    """Whether the log may no longer say what changed since the index was brought up to date."""
    return revision - scope.revision > changes.MAX_CHANGES_BEHIND


def unindexed_q(scope: LargeScope, revision: int) -> Q:
    """Matches the rows that the index lacks, or may hold as they no longer are."""
    if _is_behind_change_log(scope, revision):
        return Q(row__gt=0)
    unread = Q() if scope.built_to is None else Q(row__gt=scope.built_to)
    if revision > scope.revision:
        return unread | Q(row__in=changes.rows_changed_between(scope.base_id, scope.revision, revision))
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


class _RowsLocked(Exception):
    """Another transaction holds one of the rows that a batch needs."""


def _copied_values(scope: LargeScope, entry: IndexEntry) -> tuple[Any, ...]:
    """Returns the values of `_COPIED_FIELDS`, which each window repeats from its memory."""
    thread = entry.thread and thread_digest(scope, entry.thread)
    return entry.created_at, entry.expires_at, entry.agent_id, thread


def _build_windows(scope: LargeScope, entry: IndexEntry, embedding_id: int) -> Iterator[IndexedWindow]:
    readable = entry.is_readable()
    for number, text in enumerate(window_texts(entry.text, len(entry.vectors))):
        terms = extract_terms(text)
        yield IndexedWindow(
            scope=scope,
            embedding_id=embedding_id,
            row=entry.row,
            lot=random.random(),
            length=len(terms),
            is_first=not number,
            # Sorted, or their order would give away the shape of the sentence.
            terms=sorted({term_digest(scope, term) for term in (*terms, *foreign_terms(text))}),
            vector=vector_literal(entry.vectors[number]) if readable else None,
            **dict(zip(_COPIED_FIELDS, _copied_values(scope, entry), strict=True)),
        )


def _index_batch(scope: LargeScope, part: MemoryPart, rows: Sequence[int]) -> None:
    """Makes the index agree with these rows. Raises _RowsLocked, and does not wait, if a lock is held.

    Only the copied fields are compared: a memory whose text changed has a new embedding, and so no windows.
    """
    with connection.cursor() as cursor:
        # Keeps the scope from being deleted until the transaction ends, but lets it be changed.
        cursor.execute(
            f"SELECT 1 FROM {LargeScope._meta.db_table} WHERE id = %s FOR KEY SHARE SKIP LOCKED", [scope.id]
        )
        has_lock = cursor.fetchone()
    require_live(scope)
    if not has_lock:
        raise _RowsLocked
    embeddings = Embedding.objects.filter(memory__in=rows, profile=part.profile)
    ids = dict(embeddings.select_for_update(no_key=True, skip_locked=True).values_list("memory", "id"))
    if embeddings.exclude(id__in=ids.values()).exists():
        raise _RowsLocked

    entries = list(read_entries(part.memories.filter(row__in=ids), part.profile))
    indexed = IndexedWindow.objects.filter(scope=scope, embedding__in=ids.values())
    before = {row: tuple(rest) for row, *rest in indexed.values_list("row", *_COPIED_FIELDS)}
    same = {entry.row for entry in entries if before.get(entry.row) == _copied_values(scope, entry)}
    if outdated := before.keys() - same:
        indexed.filter(row__in=outdated).delete()
    windows: list[IndexedWindow] = []
    for entry in entries:
        if entry.row not in same:
            windows += _build_windows(scope, entry, ids[entry.row])
    IndexedWindow.objects.bulk_create(windows)


def _save_progress(scope: LargeScope, **progress: int | None) -> None:
    """Stores how far the index has come. Raises ScopeRetired if the scope is no longer this job's."""
    if not LargeScope.objects.filter(id=scope.id, mark=scope.mark, job_id=scope.job_id).update(**progress):
        raise ScopeRetired
    vars(scope).update(progress)


def _index_in_batches(run: JobRun, scope: LargeScope, part: MemoryPart, rows: Ints) -> Iterator[int]:
    """Indexes the rows, and yields the last of each batch once it is committed. A batch is safe to repeat."""
    done = 0
    while batch := rows[done : done + BATCH_SIZE].tolist():
        try:
            with transaction.atomic():
                run.progress(done, len(rows))
                _index_batch(scope, part, batch)
        except _RowsLocked:
            time.sleep(_PAUSE_SECONDS)
            continue
        done += len(batch)
        yield batch[-1]


def _ensure_hnsw(dimensions: int) -> None:
    """Makes the HNSW index for vectors of this size. The migration made those of the built-in profiles."""
    name = f"window_hnsw_{dimensions}"
    with transaction.atomic(), connection.cursor() as cursor:
        transactions.lock_until_commit("hnsw")
        # Asked first, since even CREATE INDEX IF NOT EXISTS would stop writes to the table.
        cursor.execute("SELECT to_regclass(%s) IS NULL", [name])
        if cursor.fetchone()[0] and dimensions <= MAX_HNSW_DIMENSIONS:
            cursor.execute(
                f"CREATE INDEX IF NOT EXISTS {name} ON {_WINDOW_TABLE} "
                f"USING hnsw ((vector::halfvec({dimensions})) halfvec_ip_ops) "
                f"WHERE vector_dims(vector) = {dimensions}"
            )


def _build(run: JobRun, scope: LargeScope, part: MemoryPart) -> int:
    """Indexes the memories after `scope.built_to`, and returns their number.

    Memories that are not active are read too: after a gap in the log, the index may still hold some.
    """
    rows = sorted_rows(part.owned.filter(row__gt=scope.built_to))
    if len(rows):
        for embedding in Embedding.objects.filter(memory=int(rows[0]), profile=part.profile):
            _ensure_hnsw(encoders.unpack_vectors(embedding.vectors, embedding.windows).shape[1])
    for last in _index_in_batches(run, scope, part, rows):
        _save_progress(scope, built_to=last)
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE (SKIP_LOCKED) {_WINDOW_TABLE}")
    _save_progress(scope, built_to=None)
    return len(rows)


def _catch_up(run: JobRun, scope: LargeScope, part: MemoryPart) -> int:
    """Builds the index if it is unfinished, then takes in the logged changes. Returns the memories read."""
    read = 0
    while True:
        # 0 if the base is gone.
        revision = sum(MemoryBase.objects.filter(id=scope.base_id).values_list("revision", flat=True))
        if _is_behind_change_log(scope, revision):
            _save_progress(scope, revision=revision, built_to=0)
        if scope.built_to is None:
            break
        read += _build(run, scope, part)
    changed = changes.rows_changed_between(scope.base_id, scope.revision, revision)
    rows = sorted_rows(part.owned.filter(row__in=changed))
    for _ in _index_in_batches(run, scope, part, rows):
        pass
    _save_progress(scope, revision=revision)
    return read + len(rows)


def run_index_job(run: JobRun) -> None:
    """Brings a large scope's index up to date, or deletes the scope if it has shrunk.

    If the scope is gone, or the memory that tells whose it is, the next search starts another job.
    """
    scope = LargeScope.objects.filter(job_id=run.job.id).exclude(mark=None).first()
    memory = Memory.objects.filter(row=run.job.payload["row"]).only("user_id").first()
    read = 0
    if scope is not None and memory is not None:
        everyone = scope.mark == _EVERYONE
        user_id = None if everyone else memory.user_id
        part = MemoryPart(scope.base_id, scope.profile, user_id, everyone, shared=scope.mark == _SHARED)
        # Half, so that a scope near the limit is not indexed and dropped by turns.
        if _has_more_than(part, scope.fitting // 2):
            with suppress(ScopeRetired):
                read = _catch_up(run, scope, part)
        else:
            scope.delete()
    run.succeed({"memories": read})
