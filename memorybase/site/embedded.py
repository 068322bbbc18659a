"""Celery's worker and beat on threads of the server's process, for when there is no Redis."""

import threading
from typing import Any, cast

from celery import beat
from celery.worker import state
from django.db.models import F
from django.utils import timezone

from memorybase.engine.hosted import lease
from memorybase.errors import Unavailable
from memorybase.jobs.models import Job
from memorybase.jobs.worker import STALE_AFTER
from memorybase.site.celery import app


def start() -> None:
    # Their messages and their worker went with the last process, so the first sweep need not wait for them.
    Job.objects.filter(state__in=Job.OPEN).update(seen_at=timezone.now() - STALE_AFTER)
    lease.release_all()
    ready = threading.Event()
    worker: Any = app.WorkController(
        ready_callback=lambda _: ready.set(),
        # No limit. Acknowledgements wait for the end of a 2 s poll, so a full window would stall that long.
        prefetch_multiplier=0,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    thread = threading.Thread(target=worker.start, name="worker", daemon=True)
    thread.start()
    while not ready.wait(0.05):
        if not thread.is_alive():
            raise Unavailable("The worker could not start. The lines above say why.")
    # Unlike the command, this service ignores the setting, and would write a file into the working folder.
    service = beat.EmbeddedService(app, thread=True, scheduler_cls=app.conf.beat_scheduler)
    cast(threading.Thread, service).start()


def is_busy() -> bool:
    return bool(state.active_requests)


def give_back_jobs() -> None:
    """Queues the jobs that a stop cuts off, without counting the attempt against them."""
    Job.objects.filter(state=Job.State.RUNNING).update(
        state=Job.State.QUEUED, claim=None, attempts=F("attempts") - 1
    )
