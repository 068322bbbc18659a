"""The one connection to mem0's service: the official client, behind deadlines, backoff and a breaker."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import httpx
from django.conf import settings

from memorybase.engine.hosted import trouble
from memorybase.engine.hosted.breaker import Breaker
from memorybase.engine.hosted.failures import Failure, NoKey, OtherProject, Outage, Rejected, explained

T = TypeVar("T")

FIRST_WAIT = 0.1
_MOST_ATTEMPTS = 6
# An attempt with less time than this would only count as one more failure.
_LEAST_ATTEMPT = 0.2


def deadline(seconds: float | None = None) -> float:
    """By default, time for three attempts that each time out."""
    return time.monotonic() + (seconds or 3 * float(settings.MEM0_TIMEOUT))


def _retrying(
    attempt: Callable[[], T], breaker: Breaker, until: float, recover: Callable[[], T | None] | None
) -> T:
    unsure, step, left = False, FIRST_WAIT, _MOST_ATTEMPTS
    while True:
        left -= 1
        try:
            if unsure and recover and (found := recover()) is not None:
                return found
            return attempt()
        except Failure as failure:
            unsure = failure.unsure = unsure or failure.unsure
            if not isinstance(failure, Outage) or breaker.is_open or not left:
                raise
            wait = (failure.wait or step / 2) + random.uniform(0, step / 2)
            if time.monotonic() + wait + _LEAST_ATTEMPT > until:
                raise
        time.sleep(wait)
        step *= 2


class Service:
    def __init__(self, key: str, host: str, timeout: float) -> None:
        self._key, self._host, self._timeout = key, host, timeout
        self._http = httpx.Client(timeout=timeout)
        self._client: Any = None
        # Searches may hang while all else works, and a write that works must not close their breaker.
        self._searches, self._others = Breaker(), Breaker()
        # Calls run on threads of their own: httpx limits each read, but neither their sum nor a DNS lookup.
        self._threads = ThreadPoolExecutor(2 * settings.WEB_THREADS, "mem0")

    def ping(self, until: float) -> str:
        """The id of the project that the key belongs to, asked anew."""
        self._client = None
        return self.call("ping", lambda client: str(client.project_id), until=until)

    def known_project(self) -> str | None:
        return str(client.project_id) if (client := self._client) else None

    def call(
        self,
        operation: str,
        request: Callable[[Any], T],
        *,
        until: float,
        project: str | None = None,
        recover: Callable[[], T | None] | None = None,
    ) -> T:
        """`request` is given the client. Never call this in a transaction.

        Before a request that may have been applied is made again, `recover` looks for what it did.
        """
        if time.monotonic() + _LEAST_ATTEMPT > until:
            raise Outage("did not answer in time", unsure=False)
        breaker = self._searches if operation == "search" else self._others
        try:
            answer = _retrying(
                lambda: self._attempt(breaker, request, project, until), breaker, until, recover
            )
        except (Rejected, OtherProject):
            trouble.clear(operation)
            raise
        except Failure as failure:
            trouble.note(failure, operation)
            raise
        trouble.clear(operation)
        return answer

    def _attempt(self, breaker: Breaker, request: Callable[[Any], T], project: str | None, until: float) -> T:
        breaker.admit()
        try:
            client = self._client = self._client or self._within(self._connect, until)
            if project and client.project_id != project:
                raise OtherProject(project, client.project_id)
            answer = self._within(lambda: request(client), until)
        except Outage as outage:
            breaker.failed(outage)
            self._searches.hold_off(outage)
            self._others.hold_off(outage)
            if breaker.is_open:
                # What comes back at this address may be another project.
                self._client = None
            raise
        except Failure:
            breaker.succeeded()
            raise
        breaker.succeeded()
        return answer

    def _within(self, work: Callable[[], T], until: float) -> T:
        future = self._threads.submit(work)
        try:
            return future.result(min(until - time.monotonic(), self._timeout))
        except Exception as error:  # noqa: BLE001 (the client lets any error of a broken reply through)
            future.cancel()
            raise explained(error) from None

    def _connect(self) -> Any:
        """The constructor makes a call of its own."""
        from mem0 import MemoryClient

        return MemoryClient(api_key=self._key, host=self._host or None, client=self._http)


_service = cache(Service)


def service() -> Service:
    if not settings.MEM0_API_KEY:
        raise NoKey
    return _service(settings.MEM0_API_KEY, settings.MEM0_BASE_URL, settings.MEM0_TIMEOUT)
