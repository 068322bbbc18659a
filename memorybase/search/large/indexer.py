"""The job that builds a large scope's index, and later takes the base's changes into it."""

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from django.db import connection, transaction

from memorybase.core import transactions
from memorybase.jobs.run import JobRun, handler
from memorybase.memories.models import Embedding, Memory, MemoryBase
from memorybase.search import index
from memorybase.search.embeddings import encoders
from memorybase.search.index import MemoryPart
from memorybase.search.large import scopes
from memorybase.search.models import IndexedWindow, LargeScope
from memorybase.search.segment import IndexEntry, Ints
from memorybase.search.text import extract_keywords, window_texts

# A delete of one of these memories waits for the batch.
BATCH_SIZE = 100
_PAUSE = 0.05
_COPIED = ("created_at", "expires_at", "agent_id", "thread")


class _Busy(Exception):
    """A writer holds one of the batch's rows."""


def _copied(scope: LargeScope, entry: IndexEntry) -> tuple[Any, ...]:
    thread = entry.thread and scopes.thread_digest(scope, entry.thread)
    return entry.created_at, entry.expires_at, entry.agent_id, thread


def _windows(scope: LargeScope, entry: IndexEntry, embedding_id: int) -> Iterator[IndexedWindow]:
    readable = entry.is_readable()
    for number, text in enumerate(window_texts(entry.text, len(entry.vectors))):
        terms = [keyword.term for keyword in extract_keywords(text)]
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
            **dict(zip(_COPIED, _copied(scope, entry), strict=True)),
        )


def _lock_embeddings(part: MemoryPart, rows: Sequence[int]) -> dict[int, int]:
    """Their ids, by row. It never waits, so no user's write can lose a deadlock to this job."""
    embeddings = Embedding.objects.filter(memory__in=rows, profile=part.profile)
    locked = embeddings.select_for_update(no_key=True, skip_locked=True)
    ids = dict(locked.values_list("memory", "id"))
    if embeddings.exclude(id__in=ids.values()).exists():
        raise _Busy
    return ids


def _store(scope: LargeScope, part: MemoryPart, rows: Sequence[int]) -> None:
    """Makes the index agree with these rows. A memory whose words changed has a new embedding."""
    ids = _lock_embeddings(part, rows)
    entries = index.read_entries(part.memories.filter(row__in=ids), part.profile)
    indexed = IndexedWindow.objects.filter(scope=scope, embedding__in=ids.values())
    before = {row: tuple(rest) for row, *rest in indexed.values_list("row", *_COPIED)}
    same = {entry.row for entry in entries if before.get(entry.row) == _copied(scope, entry)}
    if outdated := before.keys() - same:
        indexed.filter(row__in=outdated).delete()
    new = (entry for entry in entries if entry.row not in same)
    IndexedWindow.objects.bulk_create(w for entry in new for w in _windows(scope, entry, ids[entry.row]))


def _advance(scope: LargeScope, **progress: int | None) -> None:
    if not LargeScope.objects.filter(id=scope.id, mark=scope.mark, job_id=scope.job_id).update(**progress):
        raise scopes.ScopeRetired
    vars(scope).update(progress)


def _store_all(run: JobRun, scope: LargeScope, part: MemoryPart, rows: Ints) -> Iterator[int]:
    """Yields the last row of each batch, once it is committed. A batch is safe to repeat."""
    done = 0
    while batch := rows[done : done + BATCH_SIZE].tolist():
        try:
            with transaction.atomic():
                run.progress(done, len(rows))
                _hold(scope)
                _store(scope, part, batch)
        except _Busy:
            time.sleep(_PAUSE)
            continue
        done += len(batch)
        yield batch[-1]


def _hold(scope: LargeScope) -> None:
    """Keeps it from being deleted until the transaction ends, and lets it be changed."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT 1 FROM {LargeScope._meta.db_table} WHERE id = %s FOR KEY SHARE SKIP LOCKED", [scope.id]
        )
        held = cursor.fetchone()
    scopes.require_live(scope)
    if not held:
        raise _Busy


def _revision(scope: LargeScope) -> int:
    return sum(MemoryBase.objects.filter(id=scope.base_id).values_list("revision", flat=True))


def _ensure_hnsw(part: MemoryPart, row: int) -> None:
    for embedding in Embedding.objects.filter(memory=row, profile=part.profile):
        with transaction.atomic():
            transactions.lock_until_commit("hnsw")
            scopes.ensure_hnsw(encoders.unpack_vectors(embedding.vectors, embedding.windows).shape[1])


def _build(run: JobRun, scope: LargeScope, part: MemoryPart) -> int:
    """Memories that are not active are read too: after a gap in the log, the index may still hold some."""
    rows = scopes.sorted_rows(part.owned.filter(row__gt=scope.built_to))
    if len(rows):
        _ensure_hnsw(part, int(rows[0]))
    for last in _store_all(run, scope, part, rows):
        _advance(scope, built_to=last)
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE (SKIP_LOCKED) {scopes.WINDOW_TABLE}")
    _advance(scope, built_to=None)
    return len(rows)


def _follow(run: JobRun, scope: LargeScope, part: MemoryPart, revision: int) -> int:
    rows = scopes.sorted_rows(part.owned.filter(row__in=scopes.changed_rows(scope, revision)))
    for _ in _store_all(run, scope, part, rows):
        pass
    _advance(scope, revision=revision)
    return len(rows)


def _catch_up(run: JobRun, scope: LargeScope, part: MemoryPart) -> int:
    read = 0
    while True:
        if scopes.is_behind_change_log(scope, revision := _revision(scope)):
            _advance(scope, revision=revision, built_to=0)
        if scope.built_to is None:
            return read + _follow(run, scope, part, revision)
        read += _build(run, scope, part)


def _work(run: JobRun) -> int:
    """Says how many memories it read. If it finds nothing to go by, the next search starts another job."""
    scope = LargeScope.objects.filter(job_id=run.job.id).exclude(mark=None).first()
    memory = Memory.objects.filter(row=run.job.payload["row"]).only("user_id").first()
    if scope is None or memory is None:
        return 0
    everyone = scope.mark == scopes.EVERYONE
    user_id = None if everyone else memory.user_id
    part = MemoryPart(scope.base_id, scope.profile, user_id, everyone, shared=scope.mark == scopes.SHARED)
    # Half, so that a scope near the limit is not indexed and dropped by turns.
    if not scopes.has_more_than(part, scope.fitting // 2):
        scope.delete()
        return 0
    try:
        return _catch_up(run, scope, part)
    except scopes.ScopeRetired:
        return 0


@handler(scopes.JOB_KIND, long=True)
def run_index_job(run: JobRun) -> None:
    run.succeed({"memories": _work(run)})
