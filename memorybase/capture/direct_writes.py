"""Weighs the memories that were written directly, after their writer has had its answer.

A write only adds a `PendingWrite` row and wakes a worker, so a restart loses nothing. The worker compares
each such memory with its rivals, as a capture would. It only flags, and never supersedes.
"""

import logging
from collections import defaultdict
from contextlib import suppress

import numpy as np
from django.db import DatabaseError
from django.db.models import Exists, OuterRef
from django.utils import timezone

from memorybase.capture import rivals
from memorybase.capture.conflicts import ConflictResolver
from memorybase.capture.models import PendingWrite
from memorybase.capture.nearest import nearest_rows
from memorybase.capture.readers import new_reader
from memorybase.capture.statement_index import CaptureScope, refresh_base
from memorybase.capture.statement_reader import StatementReader
from memorybase.capture.working_set import WorkingSet
from memorybase.core import fairness, outages
from memorybase.core.errors import NotFound, Problem
from memorybase.jobs import lanes
from memorybase.jobs.run import stopping
from memorybase.memories.models import Embedding, Memory, MemoryBase, State
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.writer import TextVectors, writing
from memorybase.search.embeddings.encoders import unpack_vectors

logger = logging.getLogger(__name__)

# A stream of writes is left to gather for this long, so that one transaction serves many of them.
_GATHER_SECONDS = 0.2
# Each round takes this many of the newest writes and as many of the oldest, so that a large batch does not
# hold up the single write that follows it.
_ROUND = 15


def weigh_pending() -> None:
    """Weighs until no write is pending, unless another thread of this process is doing so."""
    # Looked at again after leaving the lane, since a write's message may have just found it full.
    while PendingWrite.objects.exists() and not stopping.is_set():
        with lanes.DIRECT_WRITES.try_enter() as entered, fairness.track_work():
            if not entered:
                return
            if not PendingWrite.objects.all()[_ROUND:].exists():
                stopping.wait(_GATHER_SECONDS)
            if not _weigh_round():
                return


def _weigh_round() -> bool:
    """Weighs some pending writes, a scope at a time. It returns False if the rest must wait."""
    throttle, reader = JobThrottle(), StatementReader(new_reader())
    waiting = PendingWrite.objects.select_related("memory")
    writes = {each.id: each for order in ("-id", "id") for each in waiting.order_by(order)[:_ROUND]}
    by_scope = defaultdict(list)
    for write in writes.values():
        memory = write.memory
        columns: dict[str, str | bool | None] = {"app_id": memory.app_id}
        if memory.shared:
            columns["shared"] = True
        elif memory.session_id and not memory.user_id:
            columns["session_id"] = memory.session_id
        by_scope[memory.base_id, memory.user_id, memory.agent_id, tuple(columns.items())].append(write)

    any_done = False
    for (base_id, user_id, agent_id, narrowed_by), own in by_scope.items():
        try:
            # A base that is deleted takes its pending writes with it.
            with suppress(NotFound, MemoryBase.DoesNotExist):
                base = MemoryBase.objects.get(id=base_id)
                _weigh(CaptureScope(base, reader, user_id, agent_id, dict(narrowed_by)), own)
            any_done = True
        except Problem as problem:
            outages.warn_throttled("direct writes", "Direct writes wait to be weighed: %s", problem)
        except Exception as error:
            if isinstance(error, DatabaseError) or outages.as_unavailable(error):
                raise
            # Trying these again and again would hold up every other write.
            logger.exception("Some direct writes to the base %s could not be weighed", base_id)
            PendingWrite.objects.filter(id__in=[write.id for write in own]).delete()
        throttle.rest()
    return any_done


def _weigh(scope: CaptureScope, writes: list[PendingWrite]) -> None:
    """Compares some memories of one scope with their rivals, and stores the flags."""
    base, rows = scope.base, [write.memory_id for write in writes]
    refresh_base(base)
    revision = base.revision
    stored = Embedding.objects.filter(memory__in=rows, profile=base.active_embedding).select_related("memory")
    embedded = TextVectors(
        base.active_embedding,
        {row.memory.content: unpack_vectors(row.vectors, row.windows).astype(np.float32) for row in stored},
        {row.memory.content for row in stored if not row.trusted},
    )
    nearest = nearest_rows(scope, embedded, embedded.vectors, scope.rivals_q, rivals.NEAREST + 1)

    def resolve(rows: list[int]) -> tuple[WorkingSet, dict[Memory, set[str]]]:
        working_set = WorkingSet(scope, embedded)
        entries = [entry for entry in working_set.load_rows(sorted(rows)) if entry.is_active]
        ConflictResolver(working_set, rivals.RivalFinder(working_set, nearest)).weigh_written(entries)
        return working_set, {entry.memory: scope.keys(entry.memory) for entry in entries}

    working_set, keys = resolve(rows)
    with writing(base) as writer:
        # A memory that was edited meanwhile is pending anew, under another id.
        pending = PendingWrite.objects.filter(id__in=[write.id for write in writes])
        unchanged = list(pending.values_list("memory_id", flat=True))
        if len(unchanged) < len(rows) or working_set.is_stale(revision, writer.base.revision):
            # What was written meanwhile is weighed in its own turn, so the reader's answers so far will do.
            working_set, keys = resolve(unchanged)
        working_set.save(writer)
        scope.index(keys)
        pending.delete()


def unflag_outlived() -> None:
    """Clears `outdated_by` where the later memory has expired, since no write tells of that."""
    later = Memory.objects.filter(id=OuterRef("outdated_by"), base=OuterRef("base"))
    flagged = Memory.objects.filter(outdated_by__isnull=False, state=State.ACTIVE)
    outlived = flagged.filter(Exists(later.filter(expires_at__lte=timezone.now())))
    by_base = defaultdict(set)
    for base_id, key in outlived.values_list("base_id", "outdated_by"):
        by_base[base_id].add(key)
    for base in MemoryBase.objects.filter(id__in=by_base):
        with suppress(NotFound), writing(base) as writer:
            writer.withdrawn.update(filter(None, by_base[base.id]))
