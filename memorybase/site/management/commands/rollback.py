"""`memorybase rollback` puts back the snapshot of a SQLite database from before an upgrade."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.db import connection

from memorybase.core.errors import Conflict, NotFound, Problem, Unavailable
from memorybase.portability.backup import snapshots
from memorybase.site.management.base import MemorybaseCommand


def _find_snapshot(name: str | None) -> Path:
    """Returns the snapshot with that name, or with no name the only one."""
    copies = list(snapshots.list_snapshots())
    if not copies:
        raise NotFound(f"There is no snapshot in {snapshots.snapshot_folder()}. Restore a backup instead.")
    matching = [path for path in copies if name is None or path.name == Path(name).name]
    if len(matching) != 1:
        raise Problem(
            "Name the snapshot that was taken at the first start of the new version. Oldest first, there "
            f"are: {', '.join(path.name for path in copies)}."
        )
    return matching[0]


class Command(MemorybaseCommand):
    help = "Put a SQLite database back as it was before an upgrade. Move the present one away first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("snapshot", metavar="SNAPSHOT", nargs="?", help="its name, if there are several")

    def handle(self, **options: Any) -> None:
        if connection.vendor != "sqlite":
            raise Problem("Snapshots are taken only of SQLite. Restore a backup instead.")
        snapshot, database = _find_snapshot(options["snapshot"]), Path(connection.settings_dict["NAME"])
        files = [Path(f"{database}{ending}") for ending in ("", "-wal", "-shm")]
        if present := [str(path) for path in files if path.exists() and path.stat().st_size]:
            raise Conflict(
                f"A rollback never overwrites. Stop the server, move or delete {', '.join(present)}, and run "
                "this again. What was written since the snapshot is only there. Nothing was changed."
            )
        try:
            snapshots.decrypt_snapshot(snapshot, database)
        except OSError as error:
            raise Unavailable(f"Cannot write {database} ({error.strerror}). Nothing was changed.") from error
        self.note(
            f"Put {database} back from {snapshot.name}. Start the old version, and repeat any erasure, and "
            "revoke again any key, from since then."
        )
