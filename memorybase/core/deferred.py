"""Makes the writes that a read leaves behind, such as a search's log, without making the read wait.

Such a write is made at once if the database's lock is free. If the lock is taken, or the disk is full, it
joins a backlog in this process's memory, which one thread writes in order as soon as it can. While there is a
backlog, later writes join it too. Whatever reads these rows calls `flush` first. The server also waits for
the backlog when it stops, so only a crash, or a stop while the disk is still full, loses it.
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
_WRITES_PER_TRANSACTION = 50
_PAUSE_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class _PendingWrite:
    function: Callable[[], object]
    size: int
    number: int


@contextmanager
def _transaction_if_free() -> Iterator[None]:
    """Opens a transaction that raises the database's error in place of waiting for a lock."""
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
    """The writes that wait for the database, oldest first.

    Requests add to it from many threads, and one thread writes it. `_changed` guards its state. A write stays
    in `writes` until it is committed, so the queue is empty exactly when no thread is writing: `add` starts a
    thread when it adds the only entry, and that thread ends when it takes the last one out. Both happen under
    the lock, so there are never two writers, and no write is left without one.
    """

    def __init__(self) -> None:
        self.writes: deque[_PendingWrite] = deque()
        self.size = 0
        self._added = 0
        self._is_failing = False
        self._changed = threading.Condition()

    def add(self, function: Callable[[], object], size: int, max_bytes: int) -> bool:
        """Queues a write. Returns False if the backlog would then be over `max_bytes`."""
        with self._changed:
            if self.size + size > max_bytes:
                return False
            self._added += 1
            self.size += size
            self.writes.append(_PendingWrite(function, size, self._added))
            if len(self.writes) == 1:
                threading.Thread(target=self._write_all, name="deferred", daemon=True).start()
            return True

    def wait(self, seconds: float, *, even_if_failing: bool) -> bool:
        """Waits for the writes that are queued now, and returns whether they were all written."""
        with self._changed:
            last = self._added

            def is_written() -> bool:
                return not self.writes or self.writes[0].number > last

            self._changed.wait_for(
                lambda: is_written() or (self._is_failing and not even_if_failing), seconds
            )
            return is_written()

    def _write_all(self) -> None:
        """Writes the backlog until it is empty, pausing whenever the database is unavailable."""
        is_empty = False
        while not is_empty:
            with self._changed:
                batch = list(islice(self.writes, _WRITES_PER_TRANSACTION))
            is_done = self._write(batch)
            with self._changed:
                self._is_failing = not is_done
                if is_done:
                    self.size -= sum(self.writes.popleft().size for _ in batch)
                is_empty = not self.writes
                self._changed.notify_all()
            if not is_done:
                time.sleep(_PAUSE_SECONDS)
        connection.close()

    def _write(self, batch: list[_PendingWrite]) -> bool:
        """Commits the batch. Returns False if the database cannot be written now.

        It may cut `batch` short, in place. What is left in it has been dealt with.
        """
        # In PostgreSQL each write locks its own base, and holding several could deadlock with a move.
        if connection.vendor == "postgresql":
            del batch[1:]
        try:
            with unsynced_transaction():
                for write in batch:
                    write.function()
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


def write(function: Callable[[], object], *, size: int = 0, essential: bool = False) -> bool:
    """Calls `function` in a transaction, now or later. Returns False if it is dropped: the backlog is full.

    `function` may be called again after a rollback, and must allow for what has changed since it was handed
    over. `size` is the bytes that it keeps alive. Half of the backlog is kept for `essential` writes.
    """
    if connection.in_atomic_block:
        function()
        return True
    if not _backlog.writes:
        try:
            with _transaction_if_free():
                function()
            return True
        except Error as error:
            if not (outages.is_lock_taken(error) or outages.as_unavailable(error)):
                raise
    max_bytes = MAX_BYTES if essential else MAX_BYTES // 2
    if _backlog.add(partial(copy_context().run, function), size + _OVERHEAD_BYTES, max_bytes):
        return True
    warning = "The database has not been writable for a while, so searches go unlogged."
    outages.warn_throttled("backlog", warning)
    return False


def flush(seconds: float = 2) -> None:
    """Waits up to `seconds` for the writes that were handed over so far, except during an outage."""
    if not connection.in_atomic_block:
        _backlog.wait(seconds, even_if_failing=False)


def flush_at_shutdown(seconds: float) -> None:
    """Waits up to `seconds` for the backlog, even in an outage, and logs how much of it is lost."""
    if not _backlog.wait(seconds, even_if_failing=True):
        logger.warning("%d records of reads could not be written before the stop.", len(_backlog.writes))
