"""Shares out a worker's threads, so that no kind of slow work can hold up another kind, or the quick work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings


class Lane:
    def __init__(self, width: int) -> None:
        self.width = width
        self._taken = 0
        self._lock = threading.Lock()

    @contextmanager
    def entering(self) -> Iterator[bool]:
        """False if it is full. Waiting for a place would hold the very thread that the lane spares."""
        with self._lock:
            entered = self._taken < self.width
            self._taken += entered
        try:
            yield entered
        finally:
            with self._lock:
                self._taken -= entered


# Imports, and other jobs that go through a whole base.
BULK = Lane(settings.CELERY_WORKER_CONCURRENCY // 2)
# Jobs that mostly wait for an LLM or for mem0's service.
REMOTE = Lane(BULK.width)
SCHEDULED_UPKEEP = Lane(1)


def fit(concurrency: int) -> int:
    """The threads that a worker needs so that half of `concurrency` stay free when every lane is full."""
    BULK.width = REMOTE.width = max(concurrency // 2, 1)
    return BULK.width + REMOTE.width + SCHEDULED_UPKEEP.width + concurrency - concurrency // 2
