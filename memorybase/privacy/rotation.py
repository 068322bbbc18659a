"""Replaces the master key. The data keys stay, so no text is sealed again."""

from django.conf import settings
from django.db import transaction

from memorybase import keyfiles
from memorybase.privacy import keys, master
from memorybase.privacy.models import DataKey


def finish_rotation() -> None:
    """Puts the new key's file in the old one's place, if the database has changed over to it."""
    if settings.ENCRYPTION_KEY or not master.next_file().exists():
        return
    with transaction.atomic():
        if master.secret_for(keys.lock_server_key()) == keyfiles.read(master.next_file()):
            keyfiles.move(master.next_file(), master.key_file())
        else:
            master.next_file().unlink(missing_ok=True)


def rotate(secret: str) -> int:
    """Says how many keys `secret` wraps now. It goes into the data folder only if the old one was there."""
    with transaction.atomic():
        server = keys.lock_server_key()
        # Under the lock, or another rotation's file could be in the way, and `secret` would never be saved.
        finish_rotation()
        old, new = master.cipher_of(master.secret_for(server)), master.cipher_of(secret)
        if not settings.ENCRYPTION_KEY:
            keyfiles.create(master.next_file(), secret)
        rows = list(DataKey.objects.all())
        for row in rows:
            row.wrapped = master.wrap(new, row.id, master.unwrap(old, row))
            row.save(update_fields=["wrapped"])
    finish_rotation()
    return len(rows)
