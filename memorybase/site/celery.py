"""The Celery application: `celery -A memorybase.site worker`, and the same for `beat`.

Celery imports this module before it sets Django up, so whatever needs models is imported where it is used.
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
from memorybase.site.cli import exit_on_operator_error

if TYPE_CHECKING:
    _Task = Task[..., Any]
else:
    _Task = Task

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")

_search_path = sys.path.copy()
app = Celery("memorybase", task_cls="memorybase.site.celery:OutageTolerantTask")
# Celery puts the working folder first, where a user's own `metrics.py` would hide ours.
sys.path[:] = _search_path
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Without this, a task sent from any thread but the main one would go to Celery's own default broker.
app.set_default()

# Whether the broker has refused a task since the periodic tasks were last all sent.
_missed_periodic_tasks = False


def _note_broker_outage(error: OperationalError) -> None:
    global _missed_periodic_tasks
    _missed_periodic_tasks = True
    outages.warn_throttled(
        "broker", "The broker is unavailable, so the periodic tasks wait until it is back: %s", error
    )


def _drop_redis_tracebacks(record: logging.LogRecord) -> bool:
    """A log filter that drops the traceback of a lost connection to Redis. Celery reconnects by itself."""
    causes = outages.exception_chain(record.exc_info[1] if record.exc_info else None)
    if any(isinstance(cause, redis.ConnectionError | redis.TimeoutError) for cause in causes):
        record.exc_info = None
    return True


def _send_periodic_tasks() -> None:
    """Sends each periodic task once. That is safe, since every one of them may run late or twice."""
    global _missed_periodic_tasks
    _missed_periodic_tasks = False
    try:
        for entry in app.conf.beat_schedule.values():
            app.send_task(entry["task"], retry=False, ignore_result=True, **entry["options"])
    except OperationalError as error:
        _note_broker_outage(error)


class OutageTolerantTask(_Task):
    """The base class of all our tasks. They sit out an outage of the database or the broker quietly."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Runs the task, and gives it up if it meets an outage.

        Nothing is lost: beat sends a periodic task again, and the sweeper sends a job again.
        """
        try:
            return self.run(*arguments, **options)
        except Exception as error:
            if outages.as_unavailable(error) is None:
                raise
            return None

    def apply_async(self, *arguments: Any, **options: Any) -> Any:
        """Sends the task, as beat does. After an outage of the broker it also sends every periodic task.

        Otherwise a daily task that fell into the outage would wait another day.
        """
        try:
            sent = super().apply_async(*arguments, **options)
        except OperationalError as error:
            _note_broker_outage(error)
            return None
        if _missed_periodic_tasks:
            _send_periodic_tasks()
        if settings.REDIS_URL:
            # Beat has no port, so a health check reads the time of this file.
            with suppress(OSError):
                (settings.DATA_DIR / "last_beat").touch(mode=0o600)
        return sent


@app.on_configure.connect
def read_settings(**_: object) -> None:
    """Reads the settings early, so that a wrong one ends the process with one line."""
    with exit_on_operator_error():
        import_module(os.environ["DJANGO_SETTINGS_MODULE"])


@app.on_after_configure.connect
def limit_waits_for_redis(**_: object) -> None:
    """Sets a time-out. Without one, a Redis that hangs holds every request that starts a job for ever."""
    app.conf.broker_transport_options.setdefault("socket_timeout", 3)


@signals.celeryd_init.connect
def prepare_worker(**_: object) -> None:
    """Migrates and loads the models, since a worker in a process of its own may start before the server."""
    from memorybase.site import startup

    for name in ("celery.bootsteps", "celery.worker.request"):
        logging.getLogger(name).addFilter(_drop_redis_tracebacks)
    with exit_on_operator_error():
        startup.prepare_process()


@signals.worker_init.connect
def fit_lanes_to_threads(sender: Any, **_: object) -> None:
    from memorybase.jobs import lanes

    sender.concurrency = lanes.resize_lanes(sender.concurrency)


@signals.worker_shutting_down.connect
def interrupt_jobs(**_: object) -> None:
    """Tells running jobs to stop at their next step."""
    from memorybase.jobs.run import stopping

    stopping.set()


@signals.beat_init.connect
def run_periodic_tasks_at_start(**_: object) -> None:
    """Sends every periodic task when beat starts.

    Beat waits a whole interval before a task's first run, and a server may never stay up for that long.
    """
    _send_periodic_tasks()
