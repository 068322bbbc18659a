"""Each request has an id, which its answer and its lines in the log carry."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

HEADER = "X-Request-ID"
# It has room for a UUID, a trace header or base64, and none for forging a line of the log.
_SANE = re.compile(r"[A-Za-z0-9._:=+/@-]{1,128}")

logger = logging.getLogger("memorybase.requests")
current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


@dataclass
class RequestLogEntry:
    """`route` is a pattern: a path may hold a user's words, or the set-up link's token."""

    id: str
    route: str = "(no route)"
    status: int | None = None


@contextmanager
def log_request(given: str | None, method: str, address: str | None) -> Iterator[RequestLogEntry]:
    """Logs the request at its end, unless the client left before it had a status."""
    exchange = RequestLogEntry(given if given and _SANE.fullmatch(given) else secrets.token_hex(8))
    token, began = current_request_id.set(exchange.id), time.perf_counter()
    try:
        yield exchange
    finally:
        if exchange.status:
            level = logging.WARNING if exchange.status >= 500 else logging.INFO
            spent = 1000 * (time.perf_counter() - began)
            logger.log(
                level,
                "%.10s %s %d %.0f ms %s",
                method,
                exchange.route,
                exchange.status,
                spent,
                address or "-",
            )
        current_request_id.reset(token)
