"""`memorybase doctor` prints the findings of the health checks, and can repair counts and vectors."""

import sys
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django.db import Error

from memorybase.core import database
from memorybase.core.errors import NotFound, Problem
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.memories.writer import writing
from memorybase.site import doctor
from memorybase.site.doctor import Level
from memorybase.site.management.base import MemorybaseCommand

_BATCH = 50


class Command(MemorybaseCommand):
    help = "Check the installation, and say what to do about each fault. It exits with 1 if there is one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--repair", action="store_true", help="first correct stored counts, and make missing vectors"
        )

    def handle(self, **options: Any) -> None:
        if options["repair"]:
            self._repair()
        faults = 0
        for name, finding in doctor.run_checks(thorough=True):
            level = str(finding.level)
            if finding.level == Level.FAULT:
                faults += 1
                level = level.upper()
            self.say(f"{level:<9}{name:<16}{finding.detail}")
            if finding.remedy:
                self.say(f"{'':<25}{finding.remedy}")
        self.say(f"\nFaults: {faults}." if faults else "\nNo faults.")
        if faults:
            sys.exit(1)

    def _repair(self) -> None:
        if doctor.check_database().level == Level.FAULT:
            self.say("Nothing is repaired until the database can be used.\n\n")
            return
        try:
            miscounted = list(changes.bases_with_wrong_counts().values_list("id", flat=True))
            for base_id in miscounted:
                with suppress(NotFound):
                    changes.recount(base_id)
            self.say(f"Bases recounted: {len(miscounted):,}.")
            self.say(f"Memories embedded: {_repair_vectors():,}.\n\n")
        except (Problem, Error) as error:
            self.say(f"The repair stopped: {database.error_cause(error)}\n\n")


def _repair_vectors() -> int:
    """Embeds the memories that have no vectors, and returns how many there were."""
    embedded = 0
    base_ids = set(doctor.memories_without_vectors().values_list("base_id", flat=True))
    for base in MemoryBase.objects.filter(id__in=base_ids):
        missing, last_row = doctor.memories_without_vectors().filter(base=base).order_by("row"), 0
        while batch := list(missing.filter(row__gt=last_row)[:_BATCH]):
            with writing(base, [memory.content for memory in batch]) as writer:
                # A memory that was reworded meanwhile has vectors now.
                still_missing = list(missing.filter(row__in=[memory.row for memory in batch]))
                writer.embedded.store(still_missing)
                writer.changed.update(memory.row for memory in still_missing)
            embedded += len(still_missing)
            last_row = batch[-1].row
    return embedded
