"""Lets requests in a few at a time. Callers take turns, and each caller's requests keep their order.

Python runs one thread at a time, and hands out neither that turn nor SQLite's write lock fairly. Thirty
requests that compute at once finish fewer in a second than two do, and an unlucky one waits for seconds.

A request that is slow stops counting toward those few, but still holds a thread. So the last quarter of the
threads is kept for callers who have no request inside.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

# A request that takes longer, such as an export or a wait for a job, stops counting.
_TURN_SECONDS = 0.25
_LOOK_SECONDS = 0.01
# With less of a core in use, those inside are waiting for something else, such as mem0's service.
_IDLE_BELOW = 0.1
# Beyond the few, for callers who have fewer than this inside.
_SPARE_PLACES = 2

_Ticket = asyncio.Future[None]


class ConcurrencyLimit:
    """For one event loop."""

    def __init__(self, places: int, threads: int) -> None:
        self._places = places
        self._shared_threads = threads - max(threads // 4, 1)
        # In the order of the callers' turns.
        self._waiting: dict[str, deque[_Ticket]] = {}
        self._counting: dict[_Ticket, tuple[str, float]] = {}
        self._inside = Counter[str]()
        self._watcher: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def turn(self, caller: str) -> AsyncIterator[None]:
        ticket = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(ticket)
        self._admit()
        if self._waiting and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())
        try:
            await ticket
            yield
        finally:
            if not ticket.cancelled():
                self._counting.pop(ticket, None)
                self._inside -= Counter([caller])
            self._admit()

    def _may_enter(self, caller: str) -> bool:
        if caller in self._inside and self._inside.total() >= self._shared_threads:
            return False
        counting = [whose for whose, _ in self._counting.values()]
        return len(counting) < self._places + (_SPARE_PLACES if counting.count(caller) < _SPARE_PLACES else 0)

    def _next(self) -> str | None:
        if len(self._counting) >= self._places + _SPARE_PLACES:
            return None
        return next(filter(self._may_enter, self._waiting), None)

    def _admit(self) -> None:
        while (caller := self._next()) is not None:
            tickets = self._waiting.pop(caller)
            if not (ticket := tickets.popleft()).cancelled():
                self._counting[ticket] = caller, time.monotonic()
                self._inside[caller] += 1
                ticket.set_result(None)
            if tickets:
                self._waiting[caller] = tickets

    async def _watch(self) -> None:
        while self._waiting:
            began, used = time.monotonic(), time.process_time()
            await asyncio.sleep(_LOOK_SECONDS)
            now = time.monotonic()
            is_idle = time.process_time() - used < _IDLE_BELOW * (now - began)
            since = began if is_idle else now - _TURN_SECONDS
            self._counting = {ticket: (who, at) for ticket, (who, at) in self._counting.items() if at > since}
            self._admit()
