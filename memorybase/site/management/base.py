from typing import Any

from django.core.management.base import BaseCommand

from memorybase import __version__
from memorybase.access import visits
from memorybase.access.actions import Door


class MemorybaseCommand(BaseCommand):
    """Without Django's own options in its help, or its checks, which would import every page."""

    requires_system_checks = []
    suppressed_base_arguments = {
        "--force-color",
        "--no-color",
        "--pythonpath",
        "--settings",
        "--traceback",
        "--verbosity",
        "--version",
    }

    def execute(self, *arguments: Any, **options: Any) -> str | None:
        name = type(self).__module__.rpartition(".")[2]
        with visits.visiting(visits.Visit(Door.COMMAND, actor=f"memorybase {name}")):
            return super().execute(*arguments, **options)

    def get_version(self) -> str:
        return __version__

    def say(self, line: str) -> None:
        """Writes at once, also into a pipe."""
        self.stdout.write(line)
        self.stdout.flush()

    def note(self, line: str) -> None:
        """For the person, where standard output is for a program."""
        self.stderr.write(line, style_func=str)
