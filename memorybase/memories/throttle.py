"""Keeps a long job from slowing searches down.

A job shares the machine's cores with searches, and `core.fairness` cannot see those of another process. So
while agents are searching, a job takes small steps and sleeps between them. Otherwise it runs at full speed.
"""

import time
from datetime import timedelta

from django.utils import timezone

from memorybase.memories.models import MemoryBase

# Agents count as searching if any base was searched this recently.
_RECENTLY = timedelta(seconds=3)
_CHECK_EVERY_SECONDS = 0.2
# The share of a core that a job may use while they are.
_CPU_SHARE = 0.25
_MAX_SLEEP_SECONDS = 1.0


class JobThrottle:
    """Limits one job's use of the processor. `searches_active` tells it to take smaller steps too."""

    def __init__(self) -> None:
        self.searches_active = False
        self._checked_at = -_CHECK_EVERY_SECONDS
        self._step_began, self._cpu_at_step = time.monotonic(), time.thread_time()
        self.rest()

    def rest(self) -> None:
        """Sleeps long enough to bring the last step within the job's share, if agents are searching.

        Call it between transactions. Time that the step spent waiting for the encoder counts as sleep.
        """
        now = time.monotonic()
        if now - self._checked_at > _CHECK_EVERY_SECONDS:
            self._checked_at = now
            moment = timezone.now()
            searched = MemoryBase.objects.filter(last_used_at__range=(moment - _RECENTLY, moment + _RECENTLY))
            self.searches_active = searched.exists()
        if self.searches_active:
            cpu_used = time.thread_time() - self._cpu_at_step
            owed = cpu_used / _CPU_SHARE - (now - self._step_began)
            time.sleep(min(max(owed, 0), _MAX_SLEEP_SECONDS))
        self._step_began, self._cpu_at_step = time.monotonic(), time.thread_time()
