"""Lets requests run a few at a time. Callers take turns, and each caller's requests keep their order.

Python runs one thread at a time, and hands out neither that turn nor SQLite's write lock fairly. Thirty
requests that compute at once finish fewer in a second than two do, and an unlucky one waits for seconds.

So there are a few places, and a request needs one to start. It gives up its place when it ends, when it has
run for a quarter of a second, or when the process is idle. Exports and waits for a job therefore hold nobody
up. Such a request still holds a thread, so the last quarter of the threads is kept for callers who have no
request running.

All of this runs on one event loop, and no `await` comes between reading the state and changing it, so it
needs no lock. A request may be cancelled at any moment. If it was still waiting, its ticket is cancelled with
it, and is skipped when its turn comes. If it had been let in, its `finally` gives everything back.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

# A request that takes longer gives up its place.
_TURN_SECONDS = 0.25
_POLL_SECONDS = 0.01
# With less of a core in use, the running requests are waiting for something else, such as mem0's service.
_IDLE_BELOW = 0.1
# Extra places, for callers who hold fewer than this many.
_SPARE_PLACES = 2

# One for each request. It is resolved when the request may start.
_Ticket = asyncio.Future[None]


class _Place(NamedTuple):
    caller: str
    taken_at: float


class ConcurrencyLimit:
    """The queue of requests of one event loop. Use it as `async with limit.turn(caller):`."""

    def __init__(self, places: int, threads: int) -> None:
        self._places = places
        self._shared_threads = threads - max(threads // 4, 1)
        # In the order of the callers' turns.
        self._waiting: dict[str, deque[_Ticket]] = {}
        self._taken: dict[_Ticket, _Place] = {}
        # Each caller's running requests, with or without a place.
        self._running = Counter[str]()
        self._watcher: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def turn(self, caller: str) -> AsyncIterator[None]:
        """Waits until one of `caller`'s requests may run, and counts it as running inside the block."""
        ticket = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(ticket)
        self._admit()
        if self._waiting and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._free_slow_places())
        try:
            await ticket
            yield
        finally:
            if not ticket.cancelled():
                self._taken.pop(ticket, None)
                self._running -= Counter([caller])
            self._admit()

    def _admit(self) -> None:
        """Starts as many waiting requests as there is room for. A caller who is served goes to the back."""
        while len(self._taken) < self._places + _SPARE_PLACES:
            caller = next(filter(self._may_start, self._waiting), None)
            if caller is None:
                return
            tickets = self._waiting.pop(caller)
            ticket = tickets.popleft()
            if not ticket.cancelled():
                self._taken[ticket] = _Place(caller, time.monotonic())
                self._running[caller] += 1
                ticket.set_result(None)
            if tickets:
                self._waiting[caller] = tickets

    def _may_start(self, caller: str) -> bool:
        if caller in self._running and self._running.total() >= self._shared_threads:
            return False
        own_places = sum(place.caller == caller for place in self._taken.values())
        spare = _SPARE_PLACES if own_places < _SPARE_PLACES else 0
        return len(self._taken) < self._places + spare

    async def _free_slow_places(self) -> None:
        """While any request waits, takes the places of those that are slow or are not computing."""
        while self._waiting:
            began, cpu_before = time.monotonic(), time.process_time()
            await asyncio.sleep(_POLL_SECONDS)
            now = time.monotonic()
            is_idle = time.process_time() - cpu_before < _IDLE_BELOW * (now - began)
            cutoff = began if is_idle else now - _TURN_SECONDS
            self._taken = {ticket: place for ticket, place in self._taken.items() if place.taken_at > cutoff}
            self._admit()
