"""The job that builds a large scope's index, and later takes the base's changes into it.

It runs beside users' writes, and never takes the base's lock. Each batch locks its embeddings and its scope,
so that neither is deleted while windows that point to it are inserted. It takes those locks with SKIP LOCKED
and starts the batch again if one is held, so no user's write can lose a deadlock to it. A memory that changes
after its batch is in the change log, and searches read it from there until the next run.
"""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.db import connection, transaction

from memorybase.core import transactions
from memorybase.jobs.run import JobRun
from memorybase.memories.models import Embedding, Memory, MemoryBase
from memorybase.search import index
from memorybase.search.embeddings import encoders
from memorybase.search.index import MemoryPart
from memorybase.search.large import scopes
from memorybase.search.models import IndexedWindow, LargeScope
from memorybase.search.segment import IndexEntry, Ints
from memorybase.search.text import extract_terms, window_texts

# Small, since a delete of one of a batch's memories waits for the whole batch.
BATCH_SIZE = 100
_PAUSE_SECONDS = 0.05
_COPIED_FIELDS = ("created_at", "expires_at", "agent_id", "thread")


class _RowsLocked(Exception):
    """Another transaction holds one of the rows that a batch needs."""


def _copied_values(scope: LargeScope, entry: IndexEntry) -> tuple[Any, ...]:
    """Returns the values of `_COPIED_FIELDS`, which each window repeats from its memory."""
    thread = entry.thread and scopes.thread_digest(scope, entry.thread)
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
            terms=sorted({scopes.term_digest(scope, term) for term in terms}),
            vector=scopes.vector_literal(entry.vectors[number]) if readable else None,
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
    scopes.require_live(scope)
    if not has_lock:
        raise _RowsLocked
    embeddings = Embedding.objects.filter(memory__in=rows, profile=part.profile)
    ids = dict(embeddings.select_for_update(no_key=True, skip_locked=True).values_list("memory", "id"))
    if embeddings.exclude(id__in=ids.values()).exists():
        raise _RowsLocked

    entries = list(index.read_entries(part.memories.filter(row__in=ids), part.profile))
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
        raise scopes.ScopeRetired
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


def _build(run: JobRun, scope: LargeScope, part: MemoryPart) -> int:
    """Indexes the memories after `scope.built_to`, and returns their number.

    Memories that are not active are read too: after a gap in the log, the index may still hold some.
    """
    rows = scopes.sorted_rows(part.owned.filter(row__gt=scope.built_to))
    if len(rows):
        for embedding in Embedding.objects.filter(memory=int(rows[0]), profile=part.profile):
            dimensions = encoders.unpack_vectors(embedding.vectors, embedding.windows).shape[1]
            with transaction.atomic():
                transactions.lock_until_commit("hnsw")
                scopes.ensure_hnsw(dimensions)
    for last in _index_in_batches(run, scope, part, rows):
        _save_progress(scope, built_to=last)
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE (SKIP_LOCKED) {scopes.WINDOW_TABLE}")
    _save_progress(scope, built_to=None)
    return len(rows)


def _catch_up(run: JobRun, scope: LargeScope, part: MemoryPart) -> int:
    """Builds the index if it is unfinished, then takes in the logged changes. Returns the memories read."""
    read = 0
    while True:
        # 0 if the base is gone.
        revision = sum(MemoryBase.objects.filter(id=scope.base_id).values_list("revision", flat=True))
        if scopes.is_behind_change_log(scope, revision):
            _save_progress(scope, revision=revision, built_to=0)
        if scope.built_to is None:
            break
        read += _build(run, scope, part)
    rows = scopes.sorted_rows(part.owned.filter(row__in=scopes.changed_rows(scope, revision)))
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
        everyone = scope.mark == scopes.EVERYONE
        user_id = None if everyone else memory.user_id
        part = MemoryPart(scope.base_id, scope.profile, user_id, everyone, shared=scope.mark == scopes.SHARED)
        # Half, so that a scope near the limit is not indexed and dropped by turns.
        if scopes.has_more_than(part, scope.fitting // 2):
            with suppress(scopes.ScopeRetired):
                read = _catch_up(run, scope, part)
        else:
            scope.delete()
    run.succeed({"memories": read})
