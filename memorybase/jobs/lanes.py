"""Shares out a worker's threads among lanes, so that no kind of job, and no key, can hold up another."""

import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings


class Lane:
    """Limits how many jobs of one sort run at once in this process.

    It has `width` places for anyone, and `spare` more for owners who have no job running in it. An owner is
    whoever takes turns: a key, or an account for the jobs that no key started.
    """

    def __init__(self, width: int, spare: int = 0) -> None:
        self.width = width
        self.spare = spare
        self._running = Counter[Hashable]()
        self._entered_at: dict[Hashable, float] = {}
        self._lock = threading.Lock()

    def _admits(self, owner: Hashable) -> bool:
        places = self.width if owner in self._running else self.width + self.spare
        return self._running.total() < places

    @contextmanager
    def try_enter(self, owner: Hashable = None) -> Iterator[bool]:
        """Holds a place for the block, and yields whether there was one.

        It never waits, since waiting would hold the very thread that the lane is meant to leave free.
        """
        with self._lock:
            if entered := self._admits(owner):
                self._running[owner] += 1
                self._entered_at[owner] = time.monotonic()
        try:
            yield entered
        finally:
            if entered:
                with self._lock:
                    self._running -= Counter([owner])

    def owners_in_turn(self, waiting: Iterable[Hashable]) -> list[Hashable]:
        """Returns the waiting owners who may enter now. Whoever has waited longest for a turn is first."""
        with self._lock:
            owners = dict.fromkeys(waiting)
            # The others are forgotten, and count as new when they come back.
            self._entered_at = {
                owner: at
                for owner, at in self._entered_at.items()
                if owner in owners or owner in self._running
            }
            return sorted(filter(self._admits, owners), key=lambda owner: self._entered_at.get(owner, 0))


# Imports, and other jobs that go through a whole base.
BULK = Lane(settings.CELERY_WORKER_CONCURRENCY // 2, spare=1)
# Jobs that mostly wait for an LLM or for mem0's service.
REMOTE = Lane(BULK.width, spare=1)
# All other jobs, such as captures by the built-in extractors.
QUICK = Lane(BULK.width, spare=2)
SCHEDULED_UPKEEP = Lane(1)
# Comparing direct writes with other memories.
DIRECT_WRITES = Lane(1)


def resize_lanes(concurrency: int) -> int:
    """Sizes the lanes for a worker of this concurrency, and returns how many threads it needs.

    That is one for each place, and one that stays free for periodic tasks when every lane is full.
    """
    BULK.width = REMOTE.width = max(concurrency // 2, 1)
    QUICK.width = max(concurrency - concurrency // 2, 2)
    every = (BULK, REMOTE, QUICK, SCHEDULED_UPKEEP, DIRECT_WRITES)
    return sum(lane.width + lane.spare for lane in every) + 1
