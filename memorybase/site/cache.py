"""Django's cache in Redis, shared by all processes. While Redis is down, each uses a cache of its own."""

import logging
import time
from collections.abc import Callable
from typing import Any

import redis
from django.core.cache.backends.locmem import LocMemCache
from django.core.cache.backends.redis import RedisCache

logger = logging.getLogger(__name__)

# Redis is left alone for this long after an error. One that hangs would cost every request its time-out.
_PAUSE_SECONDS = 5
_local = LocMemCache("while-redis-is-down", {"OPTIONS": {"MAX_ENTRIES": 10_000}})
_down_until = 0.0


def _with_fallback(name: str) -> Callable[..., Any]:
    """Returns `RedisCache`'s method of that name, made to use the local cache when Redis fails."""

    def call(self: RedisCache, *arguments: Any, **options: Any) -> Any:
        global _down_until
        if time.monotonic() >= _down_until:
            try:
                result = getattr(RedisCache, name)(self, *arguments, **options)
            except redis.RedisError as error:
                if not _down_until:
                    logger.warning("Redis failed, so rate limits count in each process alone: %s", error)
                _down_until = time.monotonic() + _PAUSE_SECONDS
            else:
                _down_until = 0.0
                return result
        return getattr(_local, name)(*arguments, **options)

    return call


class SharedCache(RedisCache):
    """A `RedisCache` that keeps working through an outage."""

    add = _with_fallback("add")
    get = _with_fallback("get")
    set = _with_fallback("set")
    touch = _with_fallback("touch")
    delete = _with_fallback("delete")
    has_key = _with_fallback("has_key")
    incr = _with_fallback("incr")
