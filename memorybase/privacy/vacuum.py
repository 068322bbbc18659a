"""Takes what was deleted out of SQLite's files.

`secure_delete` zeroes a deleted row. But the write-ahead log keeps the page as it was, and a page that was
once split may keep a stale copy of a row that has moved. Only VACUUM, which rewrites the file, ends both.

Every writer of every account waits for a VACUUM. So no request starts one, and jobs get only a few slots in
an hour. The scheduled upkeep does one for all the erasures that are left.
"""

import logging
import sqlite3
import threading
import time
from contextlib import closing
from typing import TYPE_CHECKING

from django.apps import apps
from django.core.cache import cache
from django.db import connection
from django.db.models import QuerySet

from memorybase.core import limits
from memorybase.core.database import database_bytes
from memorybase.core.iterables import batches

if TYPE_CHECKING:
    from memorybase.memories.models import Erasure

logger = logging.getLogger(__name__)

# Past these sizes a rewrite is left to the scheduled upkeep.
SMALL_DATABASE_BYTES = 64 * limits.MIB
MAX_BYTES_IN_JOB = limits.GIB
_JOB_SLOTS_AN_HOUR = 3
_LOCK_SECONDS = 30
_READERS_SECONDS = 10
_one_at_a_time = threading.Lock()


def is_supported() -> bool:
    """Tells whether the files can be scrubbed. PostgreSQL keeps a deleted row until its space is reused."""
    return connection.vendor == "sqlite"


def _connect() -> sqlite3.Connection:
    # A connection of its own, since the thread's may have a statement open.
    return sqlite3.connect(connection.settings_dict["NAME"], timeout=_LOCK_SECONDS, isolation_level=None)


def truncate_wal(seconds: float = 0) -> bool:
    """Copies the write-ahead log into the file, and empties it. Returns False if readers kept it in use."""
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


def unscrubbed_erasures() -> "QuerySet[Erasure]":
    """Returns the erasures that have ended since the file was last rewritten."""
    model: type[Erasure] = apps.get_model("bases", "Erasure")
    return model.objects.filter(scrubbed=False).exclude(finished_at=None)


def scrub(max_bytes: int | None = None) -> bool:
    """Rewrites the file and empties its log. Returns False if they may still hold what was deleted.

    A database of more than `max_bytes` is not rewritten. Never call it in a transaction.
    """
    if not is_supported():
        return False
    with _one_at_a_time:
        # Listed first: an erasure that ends during the rewrite may not be covered by it.
        ended = list(unscrubbed_erasures().values_list("id", flat=True))
        rewritten = (max_bytes is None or database_bytes() <= max_bytes) and _rewrite()
        if not (truncate_wal(_READERS_SECONDS) and rewritten):
            return False
        for batch in batches(ended):
            unscrubbed_erasures().filter(id__in=batch).update(scrubbed=True)
        return True


def acquire_job_slot() -> bool:
    """Takes one of the hour's slots for work on the whole database. The jobs of all accounts share them."""
    return any(cache.add(f"whole-database:{slot}", True, 3600) for slot in range(_JOB_SLOTS_AN_HOUR))


def scrub_from_job() -> bool:
    """Scrubs after a job's erasure, if no other rewrite has covered it and a slot is free."""
    if not is_supported():
        return False
    if not unscrubbed_erasures().exists():
        return True
    if database_bytes() <= MAX_BYTES_IN_JOB and acquire_job_slot():
        return scrub()
    truncate_wal()
    return False
