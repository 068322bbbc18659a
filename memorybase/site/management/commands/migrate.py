"""`memorybase migrate` is Django's command, with the lock, the checks and the snapshot that `serve` has."""

from typing import Any

from django.core.management.commands.migrate import Command as Migrate

from memorybase.site import startup


class Command(Migrate):
    help = "Migrate the database. This is Django's command, behind the safeguards that `serve` has."
    _called_from_command_line: bool

    def handle(self, *arguments: Any, **options: Any) -> None:
        # Django calls it too, to make a database for tests.
        if not self._called_from_command_line or options["plan"] or options["check_unapplied"]:
            super().handle(*arguments, **options)
            return
        with startup.migration_lock():
            startup.prepare_to_migrate()
            super().handle(*arguments, **options)
