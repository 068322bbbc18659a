"""`memorybase upkeep` runs the daily upkeep now."""

from argparse import ArgumentParser
from typing import Any

from django.utils import timezone

from memorybase.core.errors import Unavailable
from memorybase.erasure import retention
from memorybase.erasure.upkeep import run_server_upkeep
from memorybase.memories.models import MemoryBase
from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = "Apply every base's retention now, prune the logs and tidy the database."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="count what retention would do, and stop")

    def handle(self, **options: Any) -> None:
        startup.migrate_database()
        if options["dry_run"]:
            figures, now = retention.empty_figures(), timezone.now()
            for base in MemoryBase.objects.all():
                figures.update(retention.preview_retention(retention.RetentionRules.for_base(base, now)))
        else:
            figures = run_server_upkeep(scheduled=False).figures
        for name, count in figures.items():
            self.say(f"{name}: {count}")
        if options["dry_run"]:
            self.note("Dry run: nothing was deleted, archived or compressed.")
        if figures.get("bases_failed"):
            raise Unavailable("Upkeep failed for some bases. The lines above say why.")
