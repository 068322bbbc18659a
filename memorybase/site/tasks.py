"""The periodic task that records the heartbeats of beat and of the worker."""

import logging

from celery import shared_task, signals
from django.db import Error, close_old_connections

from memorybase.core import outages
from memorybase.site.models import Pulse

logger = logging.getLogger(__name__)

_TASK = "operations.pulse"


def _record(name: Pulse.Of) -> None:
    # Nothing else renews beat's connection after a restart of the database.
    close_old_connections()
    try:
        Pulse.record(name)
    except Error as error:
        if outages.as_unavailable(error) is None:
            logger.warning("The %s's pulse could not be stored: %s", name, error)


@signals.before_task_publish.connect(sender=_TASK)
def record_beat_heartbeat(**_: object) -> None:
    """Records beat's heartbeat as the task is sent. This runs in beat, since nothing else sends it."""
    _record(Pulse.Of.BEAT)


@shared_task(name=_TASK)
def record_worker_heartbeat() -> None:
    _record(Pulse.Of.WORKER)
