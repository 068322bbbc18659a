"""Collects the sealed rows whose text goes into an answer, so that the door can log the read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from memorybase.privacy.guarded import Guarded

_shown: ContextVar[list[Guarded] | None] = ContextVar("shown", default=None)


def shown(*rows: Guarded) -> None:
    if (seen := _shown.get()) is not None:
        seen.extend(row for row in rows if row.sealed and row.was_stored)


@contextmanager
def watching() -> Iterator[list[Guarded]]:
    seen: list[Guarded] = []
    token = _shown.set(seen)
    try:
        yield seen
    finally:
        _shown.reset(token)
