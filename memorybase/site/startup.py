"""Brings the database up to date. Any number of processes may ask for that at once.

What the server and a worker both need before they take any work.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import call_command
from django.core.management.commands.migrate import Command as Migrate
from django.db import Error
from filelock import FileLock

from memorybase.core import database, transactions
from memorybase.engine import adapter, llm
from memorybase.erasure import upkeep
from memorybase.portability.backup import snapshots
from memorybase.privacy import keys
from memorybase.privacy.keys import finish_rotation
from memorybase.search import index
from memorybase.site import logs, process


@contextmanager
def migration_lock() -> Iterator[None]:
    """No other process migrates or restores meanwhile."""
    try:
        # Even the first connection is made under the lock: SQLite does not wait its turn to switch to WAL.
        with FileLock(settings.DATA_DIR / "migrate.lock", mode=0o600), transactions.advisory_lock("migrate"):
            yield
    except (Error, OSError) as error:
        raise database.unusable_error(error) from error


def prepare_to_migrate() -> None:
    """What comes before any migration."""
    database.check_schema()
    database.require_no_data_in_other_database()
    keys.check_master_key()
    snapshots.encrypt_plain_ones()
    if not database.has_pending_migrations():
        return
    database.check_postgresql_setup()
    if path := snapshots.take_snapshot(len(database.applied_migrations())):
        print(
            f"Migrating the database. An encrypted copy from before is kept for a week at {path}. "
            "If the upgrade fails, `memorybase rollback` puts it back.",
            file=sys.stderr,
            flush=True,
        )


def apply_migrations() -> None:
    if database.has_pending_migrations():
        call_command(Migrate(), interactive=False, verbosity=0, skip_checks=True)
    # From now on a wrong master key is noticed, even before any text is sealed.
    keys.key_for_base(None)
    finish_rotation()
    database.record_database_choice()


def migrate_database() -> None:
    with migration_lock():
        prepare_to_migrate()
        apply_migrations()


def prepare_process() -> None:
    threading.excepthook = logs.log_thread_error
    llm.check_configuration()
    upkeep.check_schedule()
    migrate_database()
    with process.freeze_loaded_objects():
        adapter.warm_up()
    index.watch_erasures()
