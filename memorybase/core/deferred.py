"""Writes that a read leaves behind, such as a search's log. The read never waits for them.

Such a write is made at once if the database's lock is free. If the lock is taken, or the disk is full, it
joins a backlog in this process's memory, which one thread writes in order as soon as it can. While there is a
backlog, later writes join it too. Whatever reads these rows calls `catch_up` first. The server does so when
it stops, so only a crash, or a stop while the disk is still full, loses the backlog.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import islice

from django.db import Error, connection

from memorybase.core import limits, outages
from memorybase.core.transactions import unsynced_transaction

logger = logging.getLogger(__name__)

MAX_BYTES = 32 * limits.MIB
# What a waiting write takes, apart from the text and ids that its caller counts.
_OVERHEAD_BYTES = 4 * limits.KIB
_IN_ONE_TRANSACTION = 50
_RETRY_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class _Write:
    make: Callable[[], object]
    size: int
    number: int


@contextmanager
def _transaction_if_free() -> Iterator[None]:
    """Raises the database's error in place of waiting for a lock."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with unsynced_transaction():
                # Long enough for another search of the same base to commit. 0 would mean no limit.
                cursor.execute("SET LOCAL lock_timeout = '10ms'")
                yield
            return
        cursor.execute("PRAGMA busy_timeout=0")
        try:
            with unsynced_transaction():
                yield
        finally:
            cursor.execute(f"PRAGMA busy_timeout={connection.settings_dict['OPTIONS']['timeout'] * 1000}")


class _Backlog:
    def __init__(self) -> None:
        self.writes: deque[_Write] = deque()
        self.size = 0
        self._added = 0
        self._is_failing = False
        self._changed = threading.Condition()

    def add(self, make: Callable[[], object], size: int, most_bytes: int) -> bool:
        with self._changed:
            if self.size + size > most_bytes:
                return False
            self._added += 1
            self.size += size
            self.writes.append(_Write(make, size, self._added))
            if len(self.writes) == 1:
                threading.Thread(target=self._write_all, name="deferred", daemon=True).start()
            return True

    def wait(self, seconds: float, *, even_if_failing: bool) -> bool:
        with self._changed:
            last = self._added

            def is_written() -> bool:
                return not self.writes or self.writes[0].number > last

            self._changed.wait_for(
                lambda: is_written() or (self._is_failing and not even_if_failing), seconds
            )
            return is_written()

    def _write_all(self) -> None:
        """A write leaves the backlog only once it is committed, and the thread ends with the last one."""
        is_empty = False
        while not is_empty:
            with self._changed:
                batch = list(islice(self.writes, _IN_ONE_TRANSACTION))
            is_done = self._write(batch)
            with self._changed:
                self._is_failing = not is_done
                if is_done:
                    self.size -= sum(self.writes.popleft().size for _ in batch)
                is_empty = not self.writes
                self._changed.notify_all()
            if not is_done:
                time.sleep(_RETRY_SECONDS)
        connection.close()

    def _write(self, batch: list[_Write]) -> bool:
        """False if the database cannot be written now."""
        # In PostgreSQL each write locks its own base, and holding several could deadlock with a move.
        if connection.vendor == "postgresql":
            del batch[1:]
        try:
            with unsynced_transaction():
                for write in batch:
                    write.make()
        except Exception as error:
            with suppress(Error):
                connection.close_if_unusable_or_obsolete()
            if outages.as_unavailable(error):
                return False
            if len(batch) > 1:
                # One at a time, so that only the write that can never succeed is lost.
                del batch[1:]
                return self._write(batch)
            logger.exception("The record of a read could not be written")
        return True


_backlog = _Backlog()


def write(make: Callable[[], object], *, size: int = 0, essential: bool = False) -> bool:
    """Calls `make` in a transaction, now or later. False if the backlog is full, and it never will be called.

    `make` may be called again after a rollback, and must allow for what has changed since it was handed over.
    `size` is the bytes that it keeps alive. Half of the backlog is kept for `essential` writes.
    """
    if connection.in_atomic_block:
        make()
        return True
    if not _backlog.writes:
        try:
            with _transaction_if_free():
                make()
            return True
        except Error as error:
            if not (outages.is_lock_taken(error) or outages.as_unavailable(error)):
                raise
    most_bytes = MAX_BYTES if essential else MAX_BYTES // 2
    if _backlog.add(partial(copy_context().run, make), size + _OVERHEAD_BYTES, most_bytes):
        return True
    outages.warn_throttled(
        "backlog", "The database has not been writable for a while, so searches go unlogged."
    )
    return False


def flush(seconds: float = 2) -> None:
    """Waits that long at most for the writes that were handed over before now, and not during an outage."""
    if not connection.in_atomic_block:
        _backlog.wait(seconds, even_if_failing=False)


def flush_at_shutdown(seconds: float) -> None:
    """For a process that is stopping."""
    if not _backlog.wait(seconds, even_if_failing=True):
        logger.warning("%d records of reads could not be written before the stop.", len(_backlog.writes))
