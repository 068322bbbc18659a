"""What the server, a worker and the commands do before their work: check settings, migrate, load models.

Any number of processes may start at once. Each takes `migration_lock` before it looks at the database, so
the first one migrates, and the others wait and then find nothing left to do.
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
from memorybase.search import index
from memorybase.site import logs
from memorybase.site.cli import freeze_loaded_objects


@contextmanager
def migration_lock() -> Iterator[None]:
    """Keeps every other process from migrating or restoring.

    A file lock holds off those that share the data folder, and on PostgreSQL an advisory lock holds off those
    on other machines.
    """
    try:
        # Even the first connection is made under the lock: SQLite does not wait its turn to switch to WAL.
        with FileLock(settings.DATA_DIR / "migrate.lock", mode=0o600), transactions.advisory_lock("migrate"):
            yield
    except (Error, OSError) as error:
        raise database.unusable_error(error) from error


def prepare_to_migrate() -> None:
    """Refuses a database that must not be migrated, and takes a snapshot of one that is about to be."""
    database.check_schema()
    database.require_no_data_in_other_database()
    keys.check_master_key()
    snapshots.encrypt_plain_snapshots()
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
    """Applies the pending migrations, and finishes a rotation of the master key that was cut off."""
    if database.has_pending_migrations():
        call_command(Migrate(), interactive=False, verbosity=0, skip_checks=True)
    # From now on a wrong master key is noticed, even before any text is encrypted.
    keys.key_for_base(None)
    keys.finish_rotation()
    database.record_database_choice()


def migrate_database() -> None:
    """Brings the database up to date. Every command that uses it calls this first."""
    with migration_lock():
        prepare_to_migrate()
        apply_migrations()


def prepare_process() -> None:
    """Gets a server or a worker ready to take work."""
    threading.excepthook = logs.log_thread_error
    llm.check_configuration()
    upkeep.check_schedule()
    migrate_database()
    with freeze_loaded_objects():
        adapter.warm_up()
    index.watch_erasures()
