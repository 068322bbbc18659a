"""The `hosted` engine: mem0's service extracts and ranks, and our table is its mirror and its fallback."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.conf import settings

# Of a search's three seconds. The rest is for the mirror, should mem0 not answer.
SEARCH_SECONDS = 2.5

shared_deadline: ContextVar[float | None] = ContextVar("shared_deadline", default=None)


def is_offered() -> bool:
    return bool(settings.MEM0_API_KEY)


@contextmanager
def one_deadline() -> Iterator[None]:
    """The searches of the block together wait for mem0 no longer than one would."""
    token = shared_deadline.set(time.monotonic() + SEARCH_SECONDS)
    try:
        yield
    finally:
        shared_deadline.reset(token)
