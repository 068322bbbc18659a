"""Recognises outages, which pass or which the operator mends: a full disk, or a database down or busy."""

import errno
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress

from django.conf import settings
from django.db import InterfaceError, OperationalError

from memorybase.core import limits
from memorybase.core.errors import Unavailable
from memorybase.core.messages import Message

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 30
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# PostgreSQL's classes of errors: a lost connection, a deadlock, a lack of resources, and a shutdown.
_TRANSIENT_CLASSES = ("08", "40", "53", "57")
_DISK_FULL = "53100"
_LOCK_NOT_AVAILABLE = "55P03"
_warned_at: dict[str, float] = {}


def warn_throttled(topic: str, message: str, *arguments: object) -> None:
    """Logs a warning, at most once every half a minute for each topic, however many requests meet it."""
    now = time.monotonic()
    if now - _warned_at.get(topic, now - _QUIET_SECONDS) >= _QUIET_SECONDS:
        _warned_at[topic] = now
        logger.warning(message, *arguments)


def exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and its causes. Rolling back after an error often fails too, and hides the first."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _sqlite_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_lock_taken(error: BaseException) -> bool:
    """Tells whether the statement gave up waiting for another writer."""
    return any(
        _sqlite_code(cause) == sqlite3.SQLITE_BUSY or getattr(cause, "sqlstate", None) == _LOCK_NOT_AVAILABLE
        for cause in exception_chain(error)
    )


def _is_lost_connection(error: BaseException) -> bool:
    """Tells whether psycopg raised the error by itself, in which case it has no code from the server."""
    is_connection_error = type(error).__name__ in ("OperationalError", "InterfaceError", "ConnectionTimeout")
    return is_connection_error and getattr(error, "sqlstate", "") is None


def _is_database_disk_full(error: BaseException) -> bool:
    code = _sqlite_code(error)
    if code == sqlite3.SQLITE_FULL or getattr(error, "sqlstate", None) == _DISK_FULL:
        return True
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        with suppress(OSError):
            return shutil.disk_usage(settings.DATABASES["default"]["NAME"]).free < limits.MIB
    return _is_lost_connection(error) and os.strerror(errno.ENOSPC) in str(error)


def _is_transient(error: BaseException) -> bool:
    return (
        _is_lost_connection(error)
        or (getattr(error, "sqlstate", None) or "").startswith(_TRANSIENT_CLASSES)
        or _sqlite_code(error) == sqlite3.SQLITE_BUSY
    )


def as_unavailable(error: BaseException) -> Unavailable | None:
    """Logs an outage, and returns the error to show to a caller. Returns None if `error` is no outage."""
    causes = list(exception_chain(error))
    for cause in causes:
        if _is_database_disk_full(cause):
            detail = Message(
                "The disk of the server's database is full. Free some space on it, then try again."
            )
        elif isinstance(cause, OSError) and cause.errno in _NO_ROOM:
            detail = Message(
                "The disk of the server's data folder is full. Free some space on it, then try again."
            )
        else:
            continue
        warn_throttled("disk", "%s", detail)
        return Unavailable(detail, code="disk_full", retry_after=30)

    transient = next(filter(_is_transient, causes), None)
    if transient and isinstance(error, OperationalError | InterfaceError):
        # The lines after the first may quote a row.
        first_line = str(transient).strip().partition("\n")[0]
        warn_throttled("database", "The database is unavailable: %s", first_line)
        detail = Message("The database is down or too busy. Try again in a few seconds.")
        return Unavailable(detail, code="database_unavailable", retry_after=5)
    return None
