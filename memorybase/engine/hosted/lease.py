"""Lets one thread, of whichever process, change a base's copies at a time. That keeps writes in order."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from memorybase.engine.hosted.models import Mirror
from memorybase.engine.hosted.remote import Remote
from memorybase.errors import Conflict

_RENEW_SECONDS = 5
_POLL_SECONDS = 0.1


class Busy(Conflict):
    code = "mem0_busy"

    def __init__(self) -> None:
        super().__init__("The base is busy sending to mem0. Try again in a minute.")


def _length() -> timedelta:
    """Longer than any one call with its retries."""
    return timedelta(seconds=3 * settings.MEM0_TIMEOUT + 2 * _RENEW_SECONDS)


@contextmanager
def holding(base_id: UUID, *, wait: float = 0, pulse: Callable[[], None] = lambda: None) -> Iterator[Remote]:
    """Raises `Busy` if another holds it for longer than `wait`, or takes it over later."""
    token, mirror, given_up = uuid.uuid4(), Mirror.objects.filter(base_id=base_id), time.monotonic() + wait
    mine = mirror.filter(holder=token)
    while not mirror.filter(held_until__lte=timezone.now()).update(
        holder=token, held_until=timezone.now() + _length()
    ):
        if time.monotonic() >= given_up:
            raise Busy
        # A sender with much to send would otherwise take it again at once.
        mirror.update(rest_until=timezone.now() + timedelta(seconds=1))
        pulse()
        time.sleep(_POLL_SECONDS)
    renewed = time.monotonic()

    def renew() -> None:
        nonlocal renewed
        pulse()
        if time.monotonic() - renewed > _RENEW_SECONDS:
            if not mine.update(held_until=timezone.now() + _length()):
                raise Busy
            renewed = time.monotonic()

    try:
        yield Remote(mine.get(), renew)
    finally:
        mine.update(holder=None, held_until=timezone.now())


def release_all() -> None:
    """For a start at which no other process can be running."""
    Mirror.objects.exclude(holder=None).update(holder=None, held_until=timezone.now())
