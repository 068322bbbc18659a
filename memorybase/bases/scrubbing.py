"""Takes what was deleted out of SQLite's files.

`secure_delete` zeroes a deleted row. But the write-ahead log keeps the page as it was, and a page that was
once split may keep a stale copy of a row that has moved. Only VACUUM, which rewrites the file, ends both.
"""

import logging
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from django.db import connection

from memorybase import limits
from memorybase.bases.models import Erasure

logger = logging.getLogger(__name__)

# Every writer waits for a VACUUM. Past these sizes it is left to the scheduled upkeep.
IN_A_REQUEST = 64 * limits.MIB
IN_A_JOB = limits.GIB
_LOCK_SECONDS = 30
_READERS_SECONDS = 10
_one_at_a_time = threading.Lock()


def _path() -> Path:
    return Path(connection.settings_dict["NAME"])


def is_possible() -> bool:
    """PostgreSQL's files are its own. A deleted row stays in them until its space is used again."""
    return connection.vendor == "sqlite"


def _number(query: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return int(cursor.fetchone()[0])


def database_bytes() -> int:
    if connection.vendor == "postgresql":
        return _number("SELECT pg_database_size(current_database())")
    return _number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def free_bytes() -> int:
    return _number("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")


def _empty_log(database: sqlite3.Connection) -> bool:
    # It holds up writers while it waits for readers, so it waits only a moment at a time.
    database.execute("PRAGMA busy_timeout=200")
    deadline = time.monotonic() + _READERS_SECONDS
    while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _rewrite(*, vacuum: bool) -> bool:
    # A connection of its own, since the thread's may have a statement open.
    try:
        with closing(sqlite3.connect(_path(), timeout=_LOCK_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA secure_delete=ON")
            if vacuum:
                database.execute("VACUUM")
            return _empty_log(database) and vacuum
    except sqlite3.OperationalError as error:
        logger.warning("The database could not be compacted (%s). The next upkeep tries again.", error)
        return False


def scrub(most_bytes: int | None = None) -> bool:
    """Never in a transaction. False if the files may still hold what was deleted."""
    if not is_possible():
        return False
    with _one_at_a_time:
        owed = list(
            Erasure.objects.filter(scrubbed=False).exclude(finished_at=None).values_list("id", flat=True)
        )
        done = _rewrite(vacuum=most_bytes is None or database_bytes() <= most_bytes)
        if done:
            Erasure.objects.filter(id__in=owed).update(scrubbed=True)
        return done
