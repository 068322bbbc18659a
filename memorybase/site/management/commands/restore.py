"""`memorybase restore` loads a backup into an empty installation."""

import shutil
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.db import Error
from tqdm import tqdm

from memorybase.core import database
from memorybase.core.errors import Problem, Unavailable
from memorybase.core.spool import scratch_file
from memorybase.portability.backup import restore
from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


@contextmanager
def _open_seekable(source: str) -> Iterator[IO[bytes]]:
    """Opens the backup. A zip is read from its end, so what comes through a pipe is first kept in a file."""
    with ExitStack() as stack:
        file: IO[bytes]
        try:
            file = sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(scratch_file())
                shutil.copyfileobj(pipe, file)
                file.flush()
        except OSError as error:
            raise Problem(
                f"Cannot take in the backup {source} ({error.strerror}). Nothing was changed."
            ) from error
        yield file


class Command(MemorybaseCommand):
    help = "Restore a backup into an empty data folder and database. Either may be SQLite or PostgreSQL."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", help="the backup, or - for standard input")

    def handle(self, **options: Any) -> None:
        with _open_seekable(options["file"]) as file:
            backup = restore.open_backup(file)
            contents = backup.manifest
            rows = sum(table.rows for table in contents.tables)
            with (
                startup.migration_lock(),
                tqdm(total=rows, unit=" rows", desc="Restoring", disable=None, leave=False) as bar,
            ):
                try:
                    restore.restore_backup(
                        backup, Path(options["file"]), migrate_on=startup.apply_migrations, tick=bar.update
                    )
                except (Error, OSError) as error:
                    raise Unavailable(
                        f"Nothing was restored ({database.error_cause(error)}). Make sure that the database "
                        "is up and that its disk and the data folder's have room, and run this again."
                    ) from error
        self.note(f"Restored the backup of {contents.created_at:%Y-%m-%d %H:%M} UTC ({contents.summary()}).")
        self.note(
            f"Stop the old server if it still runs, and start this one. Its folder is {settings.DATA_DIR}."
        )
