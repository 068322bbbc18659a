"""Django's cache in Redis, which every process shares. While Redis is down, each uses a cache of its own."""

import logging
import time
from collections.abc import Callable
from typing import Any

import redis
from django.core.cache.backends.locmem import LocMemCache
from django.core.cache.backends.redis import RedisCache

logger = logging.getLogger(__name__)

# A Redis that hangs would otherwise cost every request its time-out.
_RETRY_SECONDS = 5
_own = LocMemCache("while-redis-is-down", {"OPTIONS": {"MAX_ENTRIES": 10_000}})
_down_until = 0.0


def _or_own(name: str) -> Callable[..., Any]:
    def call(self: RedisCache, *arguments: Any, **options: Any) -> Any:
        global _down_until
        if time.monotonic() >= _down_until:
            try:
                answer = getattr(RedisCache, name)(self, *arguments, **options)
            except redis.RedisError as error:
                if not _down_until:
                    logger.warning("Redis failed, so rate limits count in each process alone: %s", error)
                _down_until = time.monotonic() + _RETRY_SECONDS
            else:
                _down_until = 0.0
                return answer
        return getattr(_own, name)(*arguments, **options)

    return call


class SharedCache(RedisCache):
    add, get, set, touch, delete, has_key, incr = map(
        _or_own, ("add", "get", "set", "touch", "delete", "has_key", "incr")
    )
