"""Failures that pass, or that the operator puts right: a full disk, and a database that is away or busy."""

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
_PASSING = ("08", "40", "53", "57")
_DISK_FULL = "53100"
_LOCK_NOT_AVAILABLE = "55P03"
_said_at: dict[str, float] = {}


def warn_throttled(topic: str, message: str, *arguments: object) -> None:
    """One line for a topic every half a minute, however many requests meet it."""
    now = time.monotonic()
    if now - _said_at.get(topic, now - _QUIET_SECONDS) >= _QUIET_SECONDS:
        _said_at[topic] = now
        logger.warning(message, *arguments)


def exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Rolling back after a failure often fails too, and hides the first."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _sqlite_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_lock_taken(error: BaseException) -> bool:
    """Whether the statement gave up waiting for another writer."""
    return any(
        _sqlite_code(cause) == sqlite3.SQLITE_BUSY or getattr(cause, "sqlstate", None) == _LOCK_NOT_AVAILABLE
        for cause in exception_chain(error)
    )


def _is_lost_connection(error: BaseException) -> bool:
    """The driver's own errors have no code from the server."""
    return type(error).__name__ in ("OperationalError", "InterfaceError", "ConnectionTimeout") and (
        getattr(error, "sqlstate", "") is None
    )


def _has_no_room() -> bool:
    with suppress(OSError):
        return shutil.disk_usage(settings.DATABASES["default"]["NAME"]).free < limits.MIB
    return False


def _full_disk(error: BaseException) -> str | None:
    """Whose disk it is."""
    code = _sqlite_code(error)
    if code == sqlite3.SQLITE_FULL or getattr(error, "sqlstate", None) == _DISK_FULL:
        return "database"
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) and _has_no_room():
        return "database"
    if _is_lost_connection(error) and os.strerror(errno.ENOSPC) in str(error):
        return "database"
    return Message("data folder") if isinstance(error, OSError) and error.errno in _NO_ROOM else None


def _passes(error: BaseException) -> bool:
    return (
        _is_lost_connection(error)
        or (getattr(error, "sqlstate", None) or "").startswith(_PASSING)
        or _sqlite_code(error) == sqlite3.SQLITE_BUSY
    )


def as_unavailable(error: BaseException) -> Unavailable | None:
    """Logs an outage, and says it in words for any caller. None if the error is something else."""
    causes = list(exception_chain(error))
    if place := next(filter(None, map(_full_disk, causes)), None):
        detail = Message(
            "The disk of the server's {place} is full. Free some space on it, then try again.", place=place
        )
        warn_throttled("disk", "%s", detail)
        return Unavailable(detail, code="disk_full", retry_after=30)
    if isinstance(error, OperationalError | InterfaceError) and (
        cause := next(filter(_passes, causes), None)
    ):
        # The lines after the first may quote a row.
        warn_throttled("database", "The database is unavailable: %s", str(cause).strip().partition("\n")[0])
        detail = Message("The database is down or too busy. Try again in a few seconds.")
        return Unavailable(detail, code="database_unavailable", retry_after=5)
    return None
