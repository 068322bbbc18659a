import sys
from argparse import ArgumentParser
from typing import Any

from django.db import Error

from memorybase.core import database
from memorybase.core.errors import Problem
from memorybase.site import doctor
from memorybase.site.doctor import Level, run_checks
from memorybase.site.management.base import MemorybaseCommand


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
        for name, finding in run_checks(thorough=True):
            faults += finding.level == Level.FAULT
            level = finding.level.upper() if finding.level == Level.FAULT else finding.level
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
            self.say(f"Bases recounted: {doctor.repair_counts():,}.")
            self.say(f"Memories embedded: {doctor.repair_vectors():,}.\n\n")
        except (Problem, Error) as error:
            self.say(f"The repair stopped: {database.error_cause(error)}\n\n")
