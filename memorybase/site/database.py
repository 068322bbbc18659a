"""Brings the database up to date. Any number of processes may ask for that at once."""

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from memorybase import locks
from memorybase.errors import Unavailable
from memorybase.privacy import keys
from memorybase.privacy.rotation import finish_rotation

_REMEDIES = {
    "sqlite": "Check its permissions and the free disk space, or set MEMORYBASE_DATA_DIR to another folder.",
    "postgresql": "Check that PostgreSQL is running and has pgvector, and that DATABASE_URL is right.",
}


def migrate() -> None:
    try:
        # Even the first connection is made under the lock: SQLite does not wait its turn to switch to WAL.
        with FileLock(settings.DATA_DIR / "migrate.lock", mode=0o600), locks.across_machines("migrate"):
            keys.check()
            executor = MigrationExecutor(connection)
            if executor.migration_plan(executor.loader.graph.leaf_nodes()):
                call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
            # From now on a wrong master key is noticed, even before any text is sealed.
            keys.of_base(None)
            finish_rotation()
    except (DatabaseError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        name, remedy = connection.settings_dict["NAME"], _REMEDIES[connection.vendor]
        raise Unavailable(f"Cannot use the database {name} ({cause}). {remedy}") from error
