"""Lets a door add rows of its own to a verb's transaction, which begins only after the verb's slow work.

Locks that hold across processes and machines, for what no row stands for.

Statements whose SQL is written directly, for the few that every search or a bulk load makes.

The ORM builds its SQL anew each time, which takes ten times as long as such a query does.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, cast

from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction

_begin: ContextVar[Callable[[], None] | None] = ContextVar("begin", default=None)


@contextmanager
def idempotent_atomic() -> Iterator[None]:
    """`transaction.atomic`, for a verb that a caller may repeat. Inside `together`, its commit waits."""
    if begin := _begin.get():
        _begin.set(None)
        begin()
    with transaction.atomic():
        yield


@contextmanager
def keep_transaction_open(first: Callable[[], None]) -> Iterator[None]:
    """One transaction, from the block's first `atomic` to its end. It opens by calling `first`."""
    with ExitStack() as stack:

        def begin() -> None:
            stack.enter_context(transaction.atomic())
            first()

        stack.callback(_begin.reset, _begin.set(begin))
        yield


def _lock_number(name: str) -> int:
    return zlib.crc32(f"memorybase {name}".encode())


def lock_until_commit(name: str) -> None:
    """Until the transaction ends. In SQLite, every transaction of ours is alone already."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_lock_number(name)])


@contextmanager
def advisory_lock(name: str) -> Iterator[None]:
    """For a block of many transactions. SQLite has one machine, where a file's lock does this."""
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
    """Commits without waiting for the disk. It survives a crash of ours, but maybe not a power cut."""
    database = connections[DEFAULT_DB_ALIAS]
    alone = not database.in_atomic_block
    relax = alone and database.vendor == "sqlite"
    with database.cursor() as cursor:
        if relax:
            cursor.execute("PRAGMA synchronous=NORMAL")
        try:
            with transaction.atomic():
                if alone and database.vendor == "postgresql":
                    cursor.execute("SET LOCAL synchronous_commit = off")
                yield
        finally:
            if relax:
                cursor.execute("PRAGMA synchronous=FULL")


@contextmanager
def read_snapshot() -> Iterator[None]:
    """For a thread of its own, whose connection it closes. It holds up no writer."""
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
