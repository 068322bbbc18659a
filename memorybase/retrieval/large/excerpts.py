"""A large scope's candidates as a segment, which the ranker takes like any other."""

from dataclasses import replace

import numpy as np
from django.db.models import Exists, OuterRef, Q, QuerySet

from memorybase.bases.models import Memory, MemoryBase, unexpired
from memorybase.retrieval.cache import MemoryPart
from memorybase.retrieval.candidates import Excerpt, Probe, views
from memorybase.retrieval.large import neighbours, scanning, scopes
from memorybase.retrieval.large.picking import Picker, by_indexes
from memorybase.retrieval.models import IndexedWindow, LargeScope
from memorybase.retrieval.segment import Entry


def _of_agent(probe: Probe) -> Q:
    return Q() if probe.agent_id is None else Q(agent_id=probe.agent_id) | Q(agent_id=None)


def _visible(indexed: QuerySet[IndexedWindow], probe: Probe, condition: Q) -> QuerySet[IndexedWindow]:
    visible = indexed.filter(_of_agent(probe), expires_at__gt=probe.now.timestamp())
    return (
        visible.filter(Exists(Memory.objects.filter(condition, row=OuterRef("row"))))
        if condition
        else visible
    )


def _in_runs(entries: list[Entry], previous: dict[int, int]) -> list[Entry]:
    """A thread for each unbroken run of turns, or the two ends of a gap would be taken for neighbours."""
    runs: dict[int | None, int] = {}
    for row in sorted(entry.row for entry in entries):
        runs[row] = runs.get(previous.get(row), row)
    return [
        replace(entry, thread=(None, str(runs[entry.row]))) if entry.thread else entry for entry in entries
    ]


def excerpt_of(
    base: MemoryBase, part: MemoryPart, scope: LargeScope, probe: Probe, condition: Q, depth: int
) -> Excerpt:
    """The index only proposes rows. Each is read from the memories' table, under the scope and filters."""
    scopes.keep_up(base, part, scope)
    memories = part.active.filter(condition, _of_agent(probe), unexpired(probe.now))
    indexed, unindexed = IndexedWindow.objects.all(), None
    if behind := scopes.unindexed(scope, base.revision):
        indexed, unindexed = indexed.exclude(behind), part.active.filter(behind)
    waiting = scopes.rows_of(memories.filter(behind)) if behind else np.empty(0, np.int64)
    rows, censuses = scanning.scan(scanning.read(memories, part.profile, waiting), probe, depth)
    with by_indexes(depth):
        for view in {view.text: view for view in views(probe)}.values():
            picker = Picker(scope, _visible(indexed, probe, condition), view, depth)
            rows |= picker.rows()
            censuses[view.text] += picker.census
        previous = neighbours.links(scope, part.active, indexed, unindexed, rows)
    wanted = np.array(sorted({*rows, *previous, *previous.values()}), np.int64)
    entries = [entry for batch in scanning.read(memories, part.profile, wanted) for entry in batch]
    scopes.require_live(scope)
    excerpt = Excerpt(censuses)
    excerpt.add(_in_runs(entries, previous))
    return excerpt
