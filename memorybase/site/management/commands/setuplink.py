"""`memorybase setuplink` prints the link that creates the first account."""

from argparse import ArgumentParser
from typing import Any

from memorybase.accounts import accounts
from memorybase.core.errors import Conflict
from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = "Print a new link that creates the first account. It lasts an hour, and ends any earlier link."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--url", default="http://127.0.0.1:8000", help="the server's address (default: %(default)s)"
        )

    def handle(self, **options: Any) -> None:
        startup.migrate_database()
        if not accounts.needs_setup():
            raise Conflict(
                "The first account has been made already. "
                "If its password is lost, run `memorybase changepassword USERNAME`."
            )
        self.say(f"{options['url'].rstrip('/')}/setup/{accounts.create_setup_token()}/")
        unclaimed = accounts.unclaimed_accounts().exclude(username=accounts.DEMO_OWNER)
        if names := unclaimed.values_list("username", flat=True):
            self.note(f"To claim an account with its bases and keys, enter its username: {', '.join(names)}.")
