"""`memorybase prepare` does what `serve` does before it serves, and exits."""

from typing import Any

from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = "Migrate the database, make the secrets and download the models, then exit. For deployments."

    def handle(self, **options: Any) -> None:
        startup.prepare_process()
        self.say("The database and the models are ready.")
