"""Gives each request an id, which its answer and its lines in the log carry."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

HEADER = "X-Request-ID"
# A client may choose the id. This admits a UUID, a trace header or base64, but no forged line of the log.
_ACCEPTED_ID = re.compile(r"[A-Za-z0-9._:=+/@-]{1,128}")

logger = logging.getLogger("memorybase.requests")
current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


@dataclass
class RequestLogEntry:
    """What the log says of one request. The interface fills in `route` and `status`.

    `route` is the URL's pattern, since a path may hold a user's words, or the set-up link's token.
    """

    id: str
    route: str = "(no route)"
    status: int | None = None


@contextmanager
def log_request(given_id: str | None, method: str, address: str | None) -> Iterator[RequestLogEntry]:
    """Sets the request's id for the block, and logs it at the end, unless the client left with no status."""
    request_id = given_id if given_id and _ACCEPTED_ID.fullmatch(given_id) else secrets.token_hex(8)
    entry = RequestLogEntry(request_id)
    token = current_request_id.set(request_id)
    began = time.perf_counter()
    try:
        yield entry
    finally:
        if entry.status:
            level = logging.WARNING if entry.status >= 500 else logging.INFO
            milliseconds = 1000 * (time.perf_counter() - began)
            line = "%.10s %s %d %.0f ms %s"
            logger.log(level, line, method, entry.route, entry.status, milliseconds, address or "-")
        current_request_id.reset(token)
