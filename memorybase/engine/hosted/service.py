"""This process's one connection to mem0's service.

It is the official client, behind deadlines, retries and a circuit breaker. What is wrong with the service is
recorded in the database, where the dashboard of every process can see it.
"""

import json
import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, Self, TypeVar

import httpx
import stamina
from django.conf import settings
from django.utils import timezone

from memorybase.core import deferred
from memorybase.core.messages import Message, from_json, joined, to_json
from memorybase.engine.hosted.errors import (
    KEY_REFUSED,
    WRONG_ADDRESS,
    NoKey,
    OtherProject,
    Outage,
    QuotaUsed,
    Rejected,
    ServiceError,
    to_service_error,
)
from memorybase.engine.hosted.models import Trouble

logger = logging.getLogger(__name__)

T = TypeVar("T")

_DEFAULT_ADDRESS = "https://api.mem0.ai"
PING_SECONDS = 2

# Retries. The first wait is in seconds, and each one after it is twice as long.
FIRST_WAIT = 0.1
_MAX_ATTEMPTS = 6
# An attempt with less time than this would only count as one more failure.
_MIN_ATTEMPT_SECONDS = 0.2

# The circuit breaker. Pauses are in seconds.
FAILURES_TO_OPEN = 5
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 15.0
_LONGEST_RETRY_AFTER = 3600

# Recorded errors. One is written again at most this often, and is stale if no call has met it for that long.
_REWRITE_AFTER = timedelta(seconds=20)
_STALE_AFTER = timedelta(seconds=45)
_ANY_OPERATION = "any"


def has_key() -> bool:
    return bool(settings.MEM0_API_KEY)


def get_service() -> "Service":
    """Returns the connection for the present settings, which all threads share."""
    if not has_key():
        raise NoKey
    return _service(settings.MEM0_API_KEY, settings.MEM0_BASE_URL, settings.MEM0_TIMEOUT)


def deadline_after(seconds: float | None = None) -> float:
    """Returns a deadline on the monotonic clock. By default it allows three attempts that each time out."""
    return time.monotonic() + (seconds or 3 * float(settings.MEM0_TIMEOUT))


def ping_once() -> str:
    """Returns the id of the key's project. Unlike `Service.ping`, it neither retries nor records anything."""
    try:
        answer = httpx.get(
            f"{(settings.MEM0_BASE_URL or _DEFAULT_ADDRESS).rstrip('/')}/v1/ping/",
            headers={"Authorization": f"Token {settings.MEM0_API_KEY}"},
            timeout=settings.MEM0_TIMEOUT,
        )
        return str(answer.raise_for_status().json()["project_id"])
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise to_service_error(error) from None


class CircuitBreaker:
    """Stops callers from waiting on a service that keeps failing.

    It opens after `FAILURES_TO_OPEN` outages in a row, and then refuses calls for a pause that doubles with
    each further one. When a pause is over, the first caller is let through and starts the next pause under
    the same lock, so only one thread at a time tries the service. A success closes it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures = 0
        self._open_until = 0.0
        self._retry_after_until = 0.0
        self._cause = ""

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    def admit(self) -> None:
        """Lets a call through, or raises `Outage` during our own pause or one that mem0 asked for."""
        with self._lock:
            now = time.monotonic()
            if now < max(self._open_until, self._retry_after_until):
                wait = self._retry_after_until - now
                raise Outage(self._cause, maybe_applied=False, wait=wait if wait > 0 else None)
            if self.is_open:
                self._start_pause()

    def record_success(self) -> None:
        with self._lock:
            self._failures = 0
            self._open_until = 0.0

    def record_failure(self, outage: Outage) -> None:
        with self._lock:
            self._failures += 1
            self._cause = outage.cause
            if self.is_open:
                self._start_pause()

    def honour_retry_after(self, outage: Outage) -> None:
        """Refuses calls for as long as the service asked, if it did."""
        if outage.wait:
            with self._lock:
                self._retry_after_until = time.monotonic() + min(outage.wait, _LONGEST_RETRY_AFTER)
                self._cause = outage.cause

    def _start_pause(self) -> None:
        doublings = min(self._failures - FAILURES_TO_OPEN, 10)
        self._open_until = time.monotonic() + min(FIRST_PAUSE * 2**doublings, LONGEST_PAUSE)


class Service:
    """Makes calls with mem0's client. It connects on the first call."""

    def __init__(self, key: str, host: str, timeout: float) -> None:
        self._key, self._host, self._timeout = key, host, timeout
        self._http = httpx.Client(timeout=timeout)
        self._client: Any = None
        # Searches may hang while all else works, and a write that works must not close their breaker.
        self._search_breaker = CircuitBreaker()
        self._other_breaker = CircuitBreaker()
        # Calls run on threads of their own: httpx limits each read, but neither their sum nor a DNS lookup.
        self._threads = ThreadPoolExecutor(2 * settings.WEB_THREADS, "mem0")

    def ping(self, until: float) -> str:
        """Connects anew, and returns the id of the project that the key belongs to."""
        self._client = None
        return self.call("ping", lambda client: str(client.project_id), until=until)

    def known_project(self) -> str | None:
        """Returns the id of the key's project without a call, or None if there is no connection now."""
        client = self._client
        return str(client.project_id) if client else None

    def call(
        self,
        operation: str,
        request: Callable[[Any], T],
        *,
        until: float,
        project: str | None = None,
        recover: Callable[[], T | None] | None = None,
    ) -> T:
        """Returns `request(client)`, retrying outages until the deadline. Never call it in a transaction.

        With `project`, the call is refused if the key belongs to another. Before a request that may have been
        applied is made again, `recover` looks for what it did, and what that finds is returned in its place.
        """
        if time.monotonic() + _MIN_ATTEMPT_SECONDS > until:
            raise Outage(Message("mem0's service did not answer in time."), maybe_applied=False)
        breaker = self._search_breaker if operation == "search" else self._other_breaker
        try:
            answer = _retry(lambda: self._attempt(breaker, request, project, until), breaker, until, recover)
        except (Rejected, OtherProject):
            # The service itself works.
            _clear_faults(operation)
            raise
        except ServiceError as error:
            record_fault(error, operation)
            raise
        _clear_faults(operation)
        return answer

    def _attempt(
        self, breaker: CircuitBreaker, request: Callable[[Any], T], project: str | None, until: float
    ) -> T:
        breaker.admit()
        try:
            client = self._client = self._client or self._run_until(self._connect, until)
            if project and client.project_id != project:
                raise OtherProject(project, client.project_id)
            answer = self._run_until(lambda: request(client), until)
        except Outage as outage:
            breaker.record_failure(outage)
            self._search_breaker.honour_retry_after(outage)
            self._other_breaker.honour_retry_after(outage)
            if breaker.is_open:
                # What comes back at this address may be another project.
                self._client = None
            raise
        except ServiceError:
            breaker.record_success()
            raise
        breaker.record_success()
        return answer

    def _run_until(self, work: Callable[[], T], until: float) -> T:
        future = self._threads.submit(work)
        try:
            return future.result(min(until - time.monotonic(), self._timeout))
        except Exception as error:  # noqa: BLE001 (the client lets any error of a broken reply through)
            future.cancel()
            raise to_service_error(error) from None

    def _connect(self) -> Any:
        """Returns a new client. Its constructor makes a call, to check the key."""
        from mem0 import MemoryClient

        return MemoryClient(api_key=self._key, host=self._host or None, client=self._http)


_service = cache(Service)


def _retry(
    attempt: Callable[[], T], breaker: CircuitBreaker, until: float, recover: Callable[[], T | None] | None
) -> T:
    """Makes attempts until one works, the breaker opens or the next could not end before the deadline."""
    maybe_applied = False
    step = FIRST_WAIT

    def backoff(error: BaseException) -> bool | float:
        """Returns the seconds to wait, or False to give up. No wait runs past the deadline."""
        nonlocal maybe_applied, step
        if not isinstance(error, ServiceError):
            return False
        # The last error stands for all the attempts, and an earlier one may have been applied.
        maybe_applied = maybe_applied or error.maybe_applied
        error.maybe_applied = maybe_applied
        if not isinstance(error, Outage) or breaker.is_open:
            return False
        wait = (error.wait or step / 2) + random.uniform(0, step / 2)
        step *= 2
        return False if time.monotonic() + wait + _MIN_ATTEMPT_SECONDS > until else wait

    @stamina.retry(on=backoff, attempts=_MAX_ATTEMPTS, timeout=None)
    def call_mem0() -> T:
        if maybe_applied and recover and (found := recover()) is not None:
            return found
        return attempt()

    return call_mem0()


@dataclass(frozen=True)
class ServiceFault:
    """What is wrong with the service now, as the API's `fault` and the dashboard show it."""

    code: str
    cause: str
    remedy: str
    since: datetime | None = None

    @classmethod
    def from_error(cls, error: ServiceError) -> Self:
        return cls(error.code, error.cause, error.remedy)

    @property
    def detail(self) -> str:
        return joined([self.cause, self.remedy])

    @property
    def is_outage(self) -> bool:
        """Whether it may pass by itself. An outage has no `remedy`."""
        return self.code == Outage.code

    @property
    def stops_searches(self) -> bool:
        """Whether searches fail. During any other fault, the mirror answers them."""
        return self.code in (KEY_REFUSED, WRONG_ADDRESS)


def record_fault(error: ServiceError, operation: str) -> None:
    """Records that a call failed, and logs it if the fault is new."""
    known = Trouble.objects.filter(code=error.code).first()
    if known and known.operation != operation and error.code == Outage.code:
        operation = _ANY_OPERATION
    # In an outage every search comes here, and few of them need to write.
    if known and known.operation == operation and known.seen_at > timezone.now() - _REWRITE_AFTER:
        return
    # As JSON, the messages keep what is needed to translate them.
    defaults = {"detail": json.dumps(to_json([error.cause, error.remedy])), "operation": operation}
    deferred.write(partial(Trouble.objects.update_or_create, code=error.code, defaults=defaults))
    if not known:
        logger.warning("%s", error.detail)


def recorded_fault() -> ServiceFault | None:
    """Returns a fault that any process has recorded. One that a person must mend comes before an outage."""
    row = min(Trouble.objects.all(), key=lambda row: row.code == Outage.code, default=None)
    if row is None:
        return None
    if row.detail.startswith("["):
        cause, remedy = from_json(json.loads(row.detail))
    else:
        # Version 0.1.0 stored the English sentences.
        cause, _, remedy = row.detail.replace(". ", ".\n", 1).partition("\n")
    return ServiceFault(row.code, cause, remedy, row.since)


def _clear_faults(operation: str) -> None:
    """Deletes the recorded faults that a call which worked has disproved."""
    for row in Trouble.objects.all():
        # Other kinds of call may work during these, so only the same kind disproves one while it is fresh.
        is_partial = row.code == QuotaUsed.code or (
            row.code == Outage.code and row.operation in ("add", "search", "event")
        )
        is_stale = row.seen_at < timezone.now() - _STALE_AFTER
        if is_stale or row.operation == operation or not is_partial:
            deferred.write(Trouble.objects.filter(pk=row.pk).delete)
