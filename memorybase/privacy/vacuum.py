"""Takes what was deleted out of SQLite's files.

`secure_delete` zeroes a deleted row. But the write-ahead log keeps the page as it was, and a page that was
once split may keep a stale copy of a row that has moved. Only VACUUM, which rewrites the file, ends both.

Every writer of every account waits for a VACUUM. So no request starts one, and jobs get only a few turns
in an hour. Whatever is left owing is done once for all by `upkeep.running`.
"""

import logging
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from django.core.cache import cache
from django.db import connection
from django.db.models import QuerySet

from memorybase.core import limits
from memorybase.core.database import database_bytes
from memorybase.core.iterables import batches
from memorybase.memories.models import Erasure

logger = logging.getLogger(__name__)

# Past these sizes a rewrite is left to the scheduled upkeep.
SMALL_DATABASE_BYTES = 64 * limits.MIB
MAX_BYTES_IN_JOB = limits.GIB
_TURNS_AN_HOUR = 3
_LOCK_SECONDS = 30
_READERS_SECONDS = 10
_one_at_a_time = threading.Lock()


def _path() -> Path:
    return Path(connection.settings_dict["NAME"])


def is_supported() -> bool:
    """PostgreSQL's files are its own. A deleted row stays in them until its space is used again."""
    return connection.vendor == "sqlite"


def _connect() -> sqlite3.Connection:
    # A connection of its own, since the thread's may have a statement open.
    return sqlite3.connect(_path(), timeout=_LOCK_SECONDS, isolation_level=None)


def truncate_wal(seconds: float = 0) -> bool:
    """Copies the log's pages into the file, and cuts the log to nothing. False if it stayed in use."""
    if not is_supported():
        return False
    deadline = time.monotonic() + seconds
    try:
        with closing(_connect()) as database:
            # It holds up writers while it waits for readers, so it waits only a moment at a time.
            database.execute(f"PRAGMA busy_timeout={200 if seconds else 20}")
            while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.1)
    except sqlite3.OperationalError as error:
        logger.warning("The database's log could not be emptied (%s).", error)
        return False
    return True


def _rewrite() -> bool:
    try:
        with closing(_connect()) as database:
            database.execute("PRAGMA secure_delete=ON")
            database.execute("VACUUM")
    except sqlite3.OperationalError as error:
        logger.warning("The database could not be compacted (%s). The next upkeep tries again.", error)
        return False
    return True


def unscrubbed_erasures() -> QuerySet[Erasure]:
    """The erasures that have ended since the file was last rewritten."""
    return Erasure.objects.filter(scrubbed=False).exclude(finished_at=None)


def scrub(most_bytes: int | None = None) -> bool:
    """Never in a transaction. False if the files may still hold what was deleted."""
    if not is_supported():
        return False
    with _one_at_a_time:
        ended = list(unscrubbed_erasures().values_list("id", flat=True))
        rewritten = (most_bytes is None or database_bytes() <= most_bytes) and _rewrite()
        if not (truncate_wal(_READERS_SECONDS) and rewritten):
            return False
        for batch in batches(ended):
            Erasure.objects.filter(id__in=batch).update(scrubbed=True)
        return True


def acquire_job_slot() -> bool:
    """Whether a job may work on the whole database now. All jobs of all accounts share the turns."""
    return any(cache.add(f"whole-database:{turn}", True, 3600) for turn in range(_TURNS_AN_HOUR))


def scrub_from_job() -> bool:
    """For a job that has ended an erasure. Another's rewrite may have covered that already."""
    if not is_supported():
        return False
    if not unscrubbed_erasures().exists():
        return True
    if database_bytes() <= MAX_BYTES_IN_JOB and acquire_job_slot():
        return scrub()
    truncate_wal()
    return False
