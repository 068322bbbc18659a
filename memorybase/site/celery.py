"""Celery's tasks, made to sit out an outage of the database or the broker without a traceback each.

The Celery application: `celery -A memorybase.site worker`, and the same for `beat`.
"""

import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import redis
from celery import Celery, Task, signals
from django.conf import settings
from kombu.exceptions import OperationalError

from memorybase.core import outages
from memorybase.site.process import exit_on_operator_error

if TYPE_CHECKING:
    _Task = Task[..., Any]
else:
    _Task = Task

_missed = False


def _note(error: OperationalError) -> None:
    global _missed
    _missed = True
    outages.warn_throttled(
        "broker", "The broker is unavailable, so the periodic tasks wait until it is back: %s", error
    )


def drop_redis_tracebacks(record: logging.LogRecord) -> bool:
    """A filter for Celery's loggers. It connects again by itself, so their tracebacks tell nothing."""
    causes = outages.exception_chain(record.exc_info[1] if record.exc_info else None)
    if any(isinstance(cause, redis.ConnectionError | redis.TimeoutError) for cause in causes):
        record.exc_info = None
    return True


def send_periodic_tasks(app: Celery) -> None:
    """Sends each periodic task once. Every one of them may run late or twice."""
    global _missed
    _missed = False
    try:
        for entry in app.conf.beat_schedule.values():
            app.send_task(entry["task"], retry=False, ignore_result=True, **entry["options"])
    except OperationalError as error:
        _note(error)


class OutageTolerantTask(_Task):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Beat sends a periodic task again, and the sweeper a job."""
        try:
            return self.run(*arguments, **options)
        except Exception as error:
            if outages.as_unavailable(error) is None:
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
            send_periodic_tasks(self.app)
        if settings.REDIS_URL:
            # Beat has no port, so a health check reads the time of this file.
            with suppress(OSError):
                (settings.DATA_DIR / "last_beat").touch(mode=0o600)
        return sent


os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")

_search_path = sys.path.copy()
app = Celery("memorybase", task_cls="memorybase.site.celery:OutageTolerantTask")
# Celery puts the working folder first, where a user's own `metrics.py` would hide ours.
sys.path[:] = _search_path
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Without this, a task sent from any thread but the main one would go to Celery's own default broker.
app.set_default()


@app.on_configure.connect
def read_settings(**_: object) -> None:
    with exit_on_operator_error():
        import_module(os.environ["DJANGO_SETTINGS_MODULE"])


@app.on_after_configure.connect
def limit_waits_for_redis(**_: object) -> None:
    """Without this, a Redis that hangs holds every request that starts a job for ever."""
    app.conf.broker_transport_options.setdefault("socket_timeout", 3)


@signals.celeryd_init.connect
def prepare_worker(**_: object) -> None:
    """A worker in a process of its own may start before the server does."""
    from memorybase.site import startup

    for name in ("celery.bootsteps", "celery.worker.request"):
        logging.getLogger(name).addFilter(drop_redis_tracebacks)
    with exit_on_operator_error():
        startup.prepare_process()


@signals.worker_init.connect
def make_room_for_lanes(sender: Any, **_: object) -> None:
    from memorybase.jobs import lanes

    sender.concurrency = lanes.resize_lanes(sender.concurrency)


@signals.worker_shutting_down.connect
def interrupt_jobs(**_: object) -> None:
    from memorybase.jobs.run import stopping

    stopping.set()


@signals.beat_init.connect
def run_periodic_tasks_at_start(**_: object) -> None:
    """Beat waits a whole interval before a task's first run, and a server may never stay up for that long."""

    send_periodic_tasks(app)
