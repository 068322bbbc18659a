"""`memorybase rotatekey` replaces the master encryption key."""

from typing import Any

from django.conf import settings

from memorybase.accounts import audit
from memorybase.accounts.models import Action
from memorybase.core import keyfiles
from memorybase.privacy import keys, vacuum
from memorybase.site import environment, startup
from memorybase.site.management.base import MemorybaseCommand

_NEW_KEY_VARIABLE = "MEMORYBASE_NEW_ENCRYPTION_KEY"


class Command(MemorybaseCommand):
    help = (
        f"Replace the master encryption key. The new one is generated, unless {_NEW_KEY_VARIABLE} gives it. "
        f"It goes where the old one was: into the data folder, or for {keys.MASTER_KEY_VARIABLE} "
        "to standard output."
    )

    def handle(self, **_: Any) -> None:
        given = environment.get_secret(_NEW_KEY_VARIABLE)
        startup.migrate_database()
        secret = given or keyfiles.generate_secret()
        if settings.ENCRYPTION_KEY and not given:
            # First, so that the database never changes over to a key that nobody has seen.
            self.say(secret)
        count = keys.rotate_master_key(secret)
        audit.record(Action.KEY_ROTATE, count=count)
        vacuum.scrub(vacuum.MAX_BYTES_IN_JOB)
        if settings.ENCRYPTION_KEY:
            variable = keys.MASTER_KEY_VARIABLE
            self.note(f"Rotated. Set {variable} to the new key, and restart the server and its workers.")
        else:
            path = keys.master_key_file()
            self.note(f"Rotated. The new key is in {path}, and a running server follows by itself.")
        self.note("Backups and snapshots from before now still need the old key.")
