"""Takes what was erased out of this process's memory, whichever process erased it."""

import threading
from contextlib import ExitStack, suppress
from datetime import timedelta

from django.db import Error, connection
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


def _watch(stopped: threading.Event) -> None:
    seen: set[int] = set()
    looked_at = timezone.now()
    while not stopped.wait(_EVERY_SECONDS):
        with suppress(Error):
            now = timezone.now()
            recent = list(Erasure.objects.filter(finished_at__gte=looked_at - _OVERLAP))
            for erasure in recent:
                if erasure.id not in seen:
                    evict(erasure)
            seen, looked_at = {erasure.id for erasure in recent}, now
        connection.close_if_unusable_or_obsolete()
    connection.close()


def watch() -> ExitStack:
    """For a process that keeps indexes. Otherwise it would hold one until the next search of that user.

    It goes on until what it returns is closed.
    """
    stopped, watching = threading.Event(), ExitStack()
    thread = threading.Thread(target=_watch, args=[stopped], name="eviction", daemon=True)
    thread.start()
    watching.callback(thread.join)
    watching.callback(stopped.set)
    return watching
