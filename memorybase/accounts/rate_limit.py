"""Limits the rate of each key's requests, by counting them in fixed windows in Django's cache."""

import math
import time
from contextlib import suppress

from django.conf import settings
from django.core.cache import cache

from memorybase.accounts.caller import Caller
from memorybase.core.errors import Problem
from memorybase.core.messages import Message


class RateLimited(Problem):
    status = 429
    code = "rate_limited"


def increment_counter(counter: str, seconds: int) -> int:
    """Adds one to a counter, and returns its total. It lasts `seconds` from its first increment."""
    # The counter can vanish between any two calls, when Redis is emptied or goes down.
    while True:
        with suppress(ValueError):
            return cache.incr(counter)
        if cache.add(counter, 1, seconds):
            return 1


def check_rate_limit(caller: Caller) -> None:
    """Counts a request, and raises `RateLimited` if the key has made too many in this window."""
    if settings.RATE_LIMIT is None:
        return
    allowed, seconds = settings.RATE_LIMIT
    window, elapsed = divmod(time.time(), seconds)
    if increment_counter(f"rate:{caller.key_id}:{window:.0f}", seconds) > allowed:
        wait = math.ceil(seconds - elapsed)
        detail = Message(
            "This key is past its rate limit of {allowed} requests in {seconds} s. Try again in {wait} s.",
            allowed=allowed,
            seconds=seconds,
            wait=wait,
        )
        raise RateLimited(detail, retry_after=wait)
