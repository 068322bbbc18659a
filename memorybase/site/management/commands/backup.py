"""`memorybase backup` writes the whole installation to one file."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import Error, OperationalError, connection
from tqdm import tqdm

from memorybase.accounts.models import Action
from memorybase.core import database
from memorybase.core.errors import Problem, Unavailable
from memorybase.portability.backup import create
from memorybase.privacy import keys
from memorybase.site.management.base import MemorybaseCommand, open_output


class Command(MemorybaseCommand):
    help = "Write the whole installation to one file. The server may keep running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", help="the file to write, or - for standard output")
        parser.add_argument(
            "--without-key",
            action="store_true",
            help="leave out the encryption key and the secret key; a restore then needs the encryption key",
        )

    def handle(self, **options: Any) -> None:
        target, with_key = options["file"], not options["without_key"]
        if target == "-" and sys.stdout.isatty():
            raise Problem("A backup is not for a terminal. Name a file, or send standard output to one.")
        db_file = connection.settings_dict["NAME"]
        own = [keys.master_key_file(), settings.DATA_DIR / "secret_key", db_file, f"{db_file}-wal"]
        if Path(target).resolve() in [Path(path).resolve() for path in own if Path(path).exists()]:
            raise Problem(f"{target} is one of the server's own files. Choose another name.")
        try:
            create.require_data_to_back_up()
            with open_output(target) as file:
                self._audit("backup" if with_key else "backup without the key")
                with tqdm(unit=" rows", desc="Backing up", disable=None, leave=False) as bar:
                    contents = create.write_backup(file, with_key=with_key, tick=bar.update)
        except Error as error:
            raise database.unusable_error(error) from error
        except OSError as error:
            raise Unavailable(
                f"Cannot write the backup to {target} ({error.strerror}). Check that its folder exists, "
                "can be written and has room."
            ) from error
        self.note(f"Backed up to {'standard output' if target == '-' else target} ({contents.summary()}).")
        if contents.encryption_key:
            self.note("It holds the encryption key, so whoever has the file can read everything in it.")
        elif contents.witness:
            self.note("It cannot be restored without the encryption key. Keep a copy of that elsewhere.")

    def _audit(self, detail: str) -> None:
        """Records the backup in the audit log, if that can be done.

        It goes ahead either way: a backup matters most before an upgrade, and when the disk is full.
        """
        if database.has_pending_migrations():
            self.note("This backup is not in the audit log, since the database is of an earlier version.")
            return
        try:
            create.audit_all_bases(Action.BACKUP, detail)
        except OperationalError as error:
            self.note(f"This backup is not in the audit log ({database.error_cause(error)}).")
