"""What the server and a worker both need before they take any work."""

import redis
from django.conf import settings

from memorybase import engine
from memorybase.engine import llm
from memorybase.errors import Unavailable
from memorybase.retrieval import eviction
from memorybase.site import database
from memorybase.upkeep import schedule


def check_redis() -> None:
    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_connect_timeout=3, socket_timeout=3) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        raise Unavailable(
            f"Cannot use Redis ({str(error).rstrip('.')}). Start it, correct REDIS_URL, "
            "or unset REDIS_URL to use the built-in worker."
        ) from error


def prepare() -> None:
    llm.check_configuration()
    schedule.check()
    database.migrate()
    engine.warm_up()
    eviction.watch()
