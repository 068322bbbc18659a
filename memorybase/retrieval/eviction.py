"""Takes what was erased out of this process's memory, whichever process erased it."""

import threading
import time
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError, connection
from django.utils import timezone

from memorybase.bases.digests import user_mark
from memorybase.bases.models import Erasure
from memorybase.privacy import keys
from memorybase.retrieval import terms
from memorybase.retrieval.cache import Part, index

_EVERY_SECONDS = 1
# An erasure may commit well after the time that it bears, and clocks differ.
_OVERLAP = timedelta(minutes=2)


def evict(erasure: Erasure) -> None:
    users = None if erasure.users is None else set(erasure.users)

    def is_touched(part: Part) -> bool:
        return users is None or (bool(users) if part.everyone else user_mark(part.user_id) in users)

    index.drop(erasure.base_id, is_touched)
    terms.forget_words()
    if users is None:
        keys.forget(erasure.base_id)


def _watch() -> None:
    seen: set[int] = set()
    looked_at = timezone.now()
    while True:
        time.sleep(_EVERY_SECONDS)
        with suppress(DatabaseError):
            now = timezone.now()
            recent = list(Erasure.objects.filter(finished_at__gte=looked_at - _OVERLAP))
            for erasure in recent:
                if erasure.id not in seen:
                    evict(erasure)
            seen, looked_at = {erasure.id for erasure in recent}, now
        connection.close_if_unusable_or_obsolete()


def watch() -> None:
    """For a process that keeps indexes. Otherwise it would hold one until the next search of that user."""
    threading.Thread(target=_watch, name="eviction", daemon=True).start()
