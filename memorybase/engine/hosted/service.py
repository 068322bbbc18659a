"""Stops callers from waiting on a service that keeps failing, and lets one through now and then to look.

Keeps what is wrong with the service in the database, where every process's dashboard can see it.

The one connection to mem0's service: the official client, behind deadlines, backoff and a breaker.
"""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cache, partial
from typing import Any, TypeVar

import httpx
from django.conf import settings
from django.utils import timezone

from memorybase.core import deferred
from memorybase.core.messages import Message
from memorybase.engine.hosted.errors import (
    NoKey,
    OtherProject,
    Outage,
    QuotaUsed,
    Rejected,
    ServiceError,
    to_service_error,
)
from memorybase.engine.hosted.models import Trouble

FAILURES_TO_OPEN = 5
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 15.0
_LONGEST_ASKED = 3600


class CircuitBreaker:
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


logger = logging.getLogger(__name__)

_EVERY_KIND = "any"
_FRESH = timedelta(seconds=20)
_STALE = timedelta(seconds=45)


def record_error(failure: ServiceError, operation: str) -> None:
    known = Trouble.objects.filter(code=failure.code).first()
    if known and known.operation != operation and failure.code == Outage.code:
        operation = _EVERY_KIND
    # In an outage every search comes here, and few of them need to write.
    if known and known.operation == operation and known.seen_at > timezone.now() - _FRESH:
        return
    defaults = {"detail": failure.detail, "operation": operation}
    deferred.write(partial(Trouble.objects.update_or_create, code=failure.code, defaults=defaults))
    if not known:
        logger.warning("%s", failure.detail)


def _is_particular(trouble: Trouble) -> bool:
    """Whether other kinds of call may work while it lasts."""
    partial = trouble.code == Outage.code and trouble.operation in ("add", "search", "event")
    return partial or trouble.code == QuotaUsed.code


def clear_errors(operation: str) -> None:
    """After a call that worked."""
    for trouble in Trouble.objects.all():
        stale = trouble.seen_at < timezone.now() - _STALE
        if stale or trouble.operation == operation or not _is_particular(trouble):
            deferred.write(Trouble.objects.filter(pk=trouble.pk).delete)


T = TypeVar("T")

FIRST_WAIT = 0.1
_MOST_ATTEMPTS = 6
# An attempt with less time than this would only count as one more failure.
_LEAST_ATTEMPT = 0.2


def deadline_after(seconds: float | None = None) -> float:
    """By default, time for three attempts that each time out."""
    return time.monotonic() + (seconds or 3 * float(settings.MEM0_TIMEOUT))


def _retrying(
    attempt: Callable[[], T], breaker: CircuitBreaker, until: float, recover: Callable[[], T | None] | None
) -> T:
    unsure, step, left = False, FIRST_WAIT, _MOST_ATTEMPTS
    while True:
        left -= 1
        try:
            if unsure and recover and (found := recover()) is not None:
                return found
            return attempt()
        except ServiceError as failure:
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
        self._searches, self._others = CircuitBreaker(), CircuitBreaker()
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
            raise Outage(Message("did not answer in time"), unsure=False)
        breaker = self._searches if operation == "search" else self._others
        try:
            answer = _retrying(
                lambda: self._attempt(breaker, request, project, until), breaker, until, recover
            )
        except (Rejected, OtherProject):
            clear_errors(operation)
            raise
        except ServiceError as failure:
            record_error(failure, operation)
            raise
        clear_errors(operation)
        return answer

    def _attempt(
        self, breaker: CircuitBreaker, request: Callable[[Any], T], project: str | None, until: float
    ) -> T:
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
        except ServiceError:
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
            raise to_service_error(error) from None

    def _connect(self) -> Any:
        """The constructor makes a call of its own."""
        from mem0 import MemoryClient

        return MemoryClient(api_key=self._key, host=self._host or None, client=self._http)


_service = cache(Service)


def get_service() -> Service:
    if not settings.MEM0_API_KEY:
        raise NoKey
    return _service(settings.MEM0_API_KEY, settings.MEM0_BASE_URL, settings.MEM0_TIMEOUT)
