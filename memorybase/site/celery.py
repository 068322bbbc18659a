"""The Celery application: `celery -A memorybase.site worker`, and the same for `beat`."""

import logging
import os
import sys
from importlib import import_module
from typing import Any

from celery import Celery, signals

from memorybase.site.failures import one_line_failures

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")

_search_path = sys.path.copy()
app = Celery("memorybase", task_cls="memorybase.site.enduring:EnduringTask")
# Celery puts the working folder first, where a user's own `metrics.py` would hide ours.
sys.path[:] = _search_path
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Without this, a task sent from any thread but the main one would go to Celery's own default broker.
app.set_default()


@app.on_configure.connect
def read_settings(**_: object) -> None:
    with one_line_failures():
        import_module(os.environ["DJANGO_SETTINGS_MODULE"])


@app.on_after_configure.connect
def limit_waits_for_redis(**_: object) -> None:
    """Without this, a Redis that hangs holds every request that starts a job for ever."""
    app.conf.broker_transport_options.setdefault("socket_timeout", 3)


@signals.celeryd_init.connect
def prepare_worker(**_: object) -> None:
    """A worker in a process of its own may start before the server does."""
    from memorybase.site import enduring, startup

    for name in ("celery.bootsteps", "celery.worker.request"):
        logging.getLogger(name).addFilter(enduring.shorten_redis_failures)
    with one_line_failures():
        startup.prepare()


@signals.worker_init.connect
def make_room_for_lanes(sender: Any, **_: object) -> None:
    from memorybase.jobs import lanes

    sender.concurrency = lanes.fit(sender.concurrency)


@signals.worker_shutting_down.connect
def interrupt_jobs(**_: object) -> None:
    from memorybase.jobs.run import stopping

    stopping.set()


@signals.beat_init.connect
def catch_up(**_: object) -> None:
    """Beat waits a whole interval before a task's first run, and a server may never stay up for that long."""
    from memorybase.site.enduring import send_all

    send_all(app)
