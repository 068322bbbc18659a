"""Keeps a long job from slowing searches down.

A job shares the machine's cores with searches, also from a worker's own process, where `fairness` cannot see
them. So while agents are searching, it takes small steps and rests between them. Otherwise it runs flat out.
"""

import time
from datetime import timedelta

from django.utils import timezone

from memorybase.memories.models import MemoryBase

_LATELY = timedelta(seconds=3)
_LOOK_EVERY = 0.2
_BUSY_SHARE = 0.25
_LONGEST_REST = 1.0


class JobThrottle:
    def __init__(self) -> None:
        self._looked_at = -_LOOK_EVERY
        self.searches_active = False
        self._start()
        self.rest()

    def _start(self) -> None:
        self._clock, self._processor = time.monotonic(), time.thread_time()

    def rest(self) -> None:
        """Call it between transactions. Time spent waiting for the encoder counts as rest."""
        now = time.monotonic()
        if now - self._looked_at > _LOOK_EVERY:
            self._looked_at = now
            self.searches_active = MemoryBase.objects.filter(last_used_at__range=_lately()).exists()
        if self.searches_active:
            owed = (time.thread_time() - self._processor) / _BUSY_SHARE - (now - self._clock)
            time.sleep(min(max(owed, 0), _LONGEST_REST))
        self._start()


def _lately() -> tuple[object, object]:
    now = timezone.now()
    return now - _LATELY, now + _LATELY
