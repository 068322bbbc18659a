"""`memorybase removeprofile` removes an operator's embedding profile."""

from argparse import ArgumentParser
from typing import Any

from memorybase.engine import embedding_profiles
from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = "Remove a profile that you added. No base may be using it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")

    def handle(self, **options: Any) -> None:
        startup.migrate_database()
        embedding_profiles.remove_profile(embedding_profiles.get_operator_profile(options["name"]))
        self.say(f"Removed the profile {options['name']}.")
