"""Celery's tasks, made to sit out an outage of the database or the broker without a traceback each."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import redis
from celery import Celery, Task
from django.conf import settings
from kombu.exceptions import OperationalError

from memorybase import outages

if TYPE_CHECKING:
    _Task = Task[..., Any]
else:
    _Task = Task

_missed = False


def _note(error: OperationalError) -> None:
    global _missed
    _missed = True
    outages.warn(
        "broker", "The broker is unavailable, so the periodic tasks wait until it is back: %s", error
    )


def shorten_redis_failures(record: logging.LogRecord) -> bool:
    """A filter for Celery's loggers. It connects again by itself, so their tracebacks tell nothing."""
    causes = outages.chain(record.exc_info[1] if record.exc_info else None)
    if any(isinstance(cause, redis.ConnectionError | redis.TimeoutError) for cause in causes):
        record.exc_info = None
    return True


def send_all(app: Celery) -> None:
    """Sends each periodic task once. Every one of them may run late or twice."""
    global _missed
    _missed = False
    try:
        for entry in app.conf.beat_schedule.values():
            app.send_task(entry["task"], retry=False, ignore_result=True, **entry["options"])
    except OperationalError as error:
        _note(error)


class EnduringTask(_Task):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Beat sends a periodic task again, and the sweeper a job."""
        try:
            return self.run(*arguments, **options)
        except Exception as error:
            if outages.explain(error) is None:
                raise
            return None

    def apply_async(self, *arguments: Any, **options: Any) -> Any:
        """This is how beat sends. A daily task that falls into an outage must not wait another day."""
        try:
            sent = super().apply_async(*arguments, **options)
        except OperationalError as error:
            _note(error)
            return None
        if _missed:
            send_all(self.app)
        if settings.REDIS_URL:
            # Beat has no port, so a health check reads the time of this file.
            with suppress(OSError):
                (settings.DATA_DIR / "last_beat").touch(mode=0o600)
        return sent
