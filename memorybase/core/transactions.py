"""The special kinds of transaction, and the locks that stand for no row.

An ordinary transaction is Django's `transaction.atomic`.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, cast

from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction

_begin_outer: ContextVar[Callable[[], None] | None] = ContextVar("begin_outer", default=None)


@contextmanager
def idempotent_atomic() -> Iterator[None]:
    """`transaction.atomic`, for the main write of a request that may carry an Idempotency-Key.

    Such a request's answer must commit together with its write, or a retry after a crash would write twice.
    But the transaction cannot span the whole request, which may run a model or call a network first, and it
    cannot begin at just any transaction either, since a data key or a log entry may be committed on the way.
    So the function that does the request's work marks its main write with this. Inside
    `keep_transaction_open`, the first such block opens an outer transaction that outlasts it. Anywhere else,
    it is a plain `transaction.atomic`.
    """
    if begin := _begin_outer.get():
        _begin_outer.set(None)
        begin()
    with transaction.atomic():
        yield


@contextmanager
def keep_transaction_open(on_begin: Callable[[], None]) -> Iterator[None]:
    """Holds one transaction open, from the block's first `idempotent_atomic` to the block's end.

    The caller can then add rows of its own, which commit with the function's. `on_begin` is called first
    thing in that transaction.
    """
    with ExitStack() as stack:

        def begin() -> None:
            stack.enter_context(transaction.atomic())
            on_begin()

        stack.callback(_begin_outer.reset, _begin_outer.set(begin))
        yield


def _lock_number(name: str) -> int:
    return zlib.crc32(f"memorybase {name}".encode())


def lock_until_commit(name: str) -> None:
    """Takes a named lock across processes and machines, until the transaction ends.

    SQLite needs none: each of our transactions there takes the database's one write lock as it begins.
    """
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_lock_number(name)])


@contextmanager
def advisory_lock(name: str) -> Iterator[None]:
    """Holds a named lock across machines, for a block of many transactions.

    It does nothing in SQLite, which has one machine, where the caller's lock on a file does this.
    """
    if connection.vendor != "postgresql":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_lock_number(name)])
    try:
        yield
    finally:
        # A connection that was lost took the lock with it.
        if connection.connection and not connection.connection.closed:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [_lock_number(name)])


@contextmanager
def unsynced_transaction() -> Iterator[None]:
    """Opens a transaction whose commit does not wait for the disk. A power cut may lose it, but no crash."""
    database = connections[DEFAULT_DB_ALIAS]
    is_outermost = not database.in_atomic_block
    relax = is_outermost and database.vendor == "sqlite"
    with database.cursor() as cursor:
        if relax:
            cursor.execute("PRAGMA synchronous=NORMAL")
        try:
            with transaction.atomic():
                if is_outermost and database.vendor == "postgresql":
                    cursor.execute("SET LOCAL synchronous_commit = off")
                yield
        finally:
            if relax:
                cursor.execute("PRAGMA synchronous=FULL")


@contextmanager
def read_snapshot() -> Iterator[None]:
    """Reads the database as it is at one moment, without holding up any writer.

    Use it on a thread of its own, since it closes the thread's connection.
    """
    database = connections[DEFAULT_DB_ALIAS]
    try:
        database.ensure_connection()
        if database.vendor == "sqlite":
            # Our other transactions take the write lock as they begin.
            cast(Any, database).transaction_mode = "DEFERRED"
        with transaction.atomic():
            if database.vendor == "postgresql":
                database.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield
    finally:
        database.close()
