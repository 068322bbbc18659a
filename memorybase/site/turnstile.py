"""Lets requests in a few at a time, in the order that they came.

Python runs one thread at a time, and hands out neither that turn nor SQLite's write lock fairly. Thirty
requests that compute at once finish fewer in a second than two do, and an unlucky one waits for seconds.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

# A request that takes longer, such as an export or a wait for a job, stops counting.
_TURN_SECONDS = 0.25
_LOOK_SECONDS = 0.01
# With less of a core in use, those inside are waiting for something else, such as mem0's service.
_IDLE_BELOW = 0.1


class Turnstile:
    """For one event loop."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._inside: dict[asyncio.Future[None], float] = {}
        self._watcher: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        ticket = asyncio.get_running_loop().create_future()
        self._waiting.append(ticket)
        self._admit()
        if self._waiting and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())
        try:
            await ticket
            yield
        finally:
            self._inside.pop(ticket, None)
            self._admit()

    def _admit(self) -> None:
        while self._waiting and len(self._inside) < self._places:
            if not (ticket := self._waiting.popleft()).cancelled():
                self._inside[ticket] = time.monotonic()
                ticket.set_result(None)

    async def _watch(self) -> None:
        while self._waiting:
            began, used = time.monotonic(), time.process_time()
            await asyncio.sleep(_LOOK_SECONDS)
            now = time.monotonic()
            is_idle = time.process_time() - used < _IDLE_BELOW * (now - began)
            since = began if is_idle else now - _TURN_SECONDS
            self._inside = {ticket: at for ticket, at in self._inside.items() if at > since}
            self._admit()
