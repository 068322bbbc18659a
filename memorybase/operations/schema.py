"""Which migrations the database has had, against those that this version knows."""

from collections.abc import Iterable

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState

from memorybase import __version__
from memorybase.errors import Conflict, Unavailable

Name = tuple[str, str]

# It exists from a restore's first change to its last, so that not even a crash passes for a whole restore.
RESTORING = "memorybase_restoring"
_REMEDIES = {
    "sqlite": "Check its permissions and the free disk space, or set MEMORYBASE_DATA_DIR to another folder.",
    "postgresql": "Check that PostgreSQL is running and has pgvector, and that DATABASE_URL is right.",
}


def remedy() -> str:
    return _REMEDIES[connection.vendor]


def cause_of(error: Exception) -> str:
    """PostgreSQL's later lines may quote a row."""
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]


def unusable(error: Exception) -> Unavailable:
    name = connection.settings_dict["NAME"]
    return Unavailable(f"Cannot use the database {name} ({cause_of(error)}). {remedy()}")


def applied() -> set[Name]:
    return set(MigrationRecorder(connection).applied_migrations())


def is_behind() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def refuse_newer(names: Iterable[Name], what: str) -> None:
    known = MigrationLoader(None).disk_migrations
    if unknown := sorted(set(names) - known.keys()):
        raise Conflict(
            f"{what} is from a newer version of Memorybase than this one, {__version__}: it has the "
            f"migration {'.'.join(unknown[0])}. Install that version or a later one. Nothing was changed."
        )


def check() -> None:
    """Refuses a database that this version must not touch."""
    if RESTORING in connection.introspection.table_names():
        raise Conflict(
            "A restore into the database has not ended. If it was cut off, run `memorybase restore` again."
        )
    refuse_newer(applied(), "The database")


def state_after(names: Iterable[Name]) -> ProjectState:
    """The models as those migrations leave them."""
    return MigrationLoader(None).project_state(sorted(names))


def migrate_to(names: Iterable[Name]) -> None:
    """Applies just those, to an empty database."""
    executor, wanted = MigrationExecutor(connection), set(names)
    whole = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate(None, [step for step in whole if (step[0].app_label, step[0].name) in wanted])
