"""Locks that hold across processes and machines, for what no row stands for."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection


def _number(name: str) -> int:
    return zlib.crc32(f"memorybase {name}".encode())


def exclusive(name: str) -> None:
    """Until the transaction ends. In SQLite, every transaction of ours is alone already."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_number(name)])


@contextmanager
def across_machines(name: str) -> Iterator[None]:
    """For a block of many transactions. SQLite has one machine, where a file's lock does this."""
    if connection.vendor != "postgresql":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_number(name)])
    try:
        yield
    finally:
        # A connection that was lost took the lock with it.
        if connection.connection and not connection.connection.closed:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [_number(name)])
