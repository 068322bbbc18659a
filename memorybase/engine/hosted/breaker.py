"""Stops callers from waiting on a service that keeps failing, and lets one through now and then to look."""

import threading
import time

from memorybase.engine.hosted.failures import Outage

FAILURES_TO_OPEN = 5
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 15.0
_LONGEST_ASKED = 3600


class Breaker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures = 0
        self._open_until = self._asked_until = 0.0
        self._cause = ""

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    def admit(self) -> None:
        """Raises instead, while it is open or the service has asked for a pause."""
        with self._lock:
            now = time.monotonic()
            if now < max(self._open_until, self._asked_until):
                wait = self._asked_until - now
                raise Outage(self._cause, unsure=False, wait=wait if wait > 0 else None)
            if self.is_open:
                self._pause()

    def succeeded(self) -> None:
        with self._lock:
            self._failures, self._open_until = 0, 0.0

    def failed(self, outage: Outage) -> None:
        with self._lock:
            self._failures, self._cause = self._failures + 1, outage.cause
            if self.is_open:
                self._pause()

    def hold_off(self, outage: Outage) -> None:
        """For as long as the service asked."""
        if outage.wait:
            with self._lock:
                self._asked_until = time.monotonic() + min(outage.wait, _LONGEST_ASKED)
                self._cause = outage.cause

    def _pause(self) -> None:
        doublings = min(self._failures - FAILURES_TO_OPEN, 10)
        self._open_until = time.monotonic() + min(FIRST_PAUSE * 2**doublings, LONGEST_PAUSE)
