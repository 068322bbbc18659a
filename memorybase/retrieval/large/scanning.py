"""Candidates among the memories that the index does not have yet, read a batch at a time."""

from collections.abc import Iterator

from django.db.models import QuerySet

from memorybase.bases.models import Memory
from memorybase.retrieval import stored
from memorybase.retrieval.candidates import Census, Excerpt, Probe, census_of, gather, views
from memorybase.retrieval.segment import Entry, Ints, Segment

BATCH = 2_000


def read(memories: QuerySet[Memory], profile: str, rows: Ints) -> Iterator[list[Entry]]:
    for start in range(0, len(rows), BATCH):
        batch = memories.filter(row__in=rows[start : start + BATCH].tolist())
        if entries := stored.read(batch, profile):
            yield entries


def scan(batches: Iterator[list[Entry]], probe: Probe, depth: int) -> tuple[set[int], dict[str, Census]]:
    """The best so far meet each new batch, so memory does not grow with the number of batches."""
    censuses = {view.text: Census() for view in views(probe)}
    best: list[Entry] = []
    for entries in batches:
        earlier, segment = Excerpt(censuses), Segment()
        earlier.add(best)
        segment.add(entries)
        if found := gather([earlier, segment], probe, depth):
            chosen = {row for part in (found, *found.parts) for row in part.rows.tolist()}
            # With no candidate at all, one memory still has to carry the census.
            best = [entry for entry in best + entries if entry.row in chosen] or entries[:1]
            censuses = {view.text: censuses[view.text] + census_of(segment, view) for view in views(probe)}
    return {entry.row for entry in best}, censuses
