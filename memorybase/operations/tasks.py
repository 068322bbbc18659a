import logging

from celery import shared_task, signals
from django.db import Error, close_old_connections

from memorybase import outages
from memorybase.operations import pulses
from memorybase.operations.models import Pulse

logger = logging.getLogger(__name__)


def _note(name: Pulse.Of) -> None:
    # Nothing else renews beat's connection after a restart of the database.
    close_old_connections()
    try:
        pulses.note(name)
    except Error as error:
        if outages.explain(error) is None:
            logger.warning("The %s's pulse could not be stored: %s", name, error)


@signals.before_task_publish.connect(sender=pulses.TASK)
def sending(**_: object) -> None:
    """This runs in beat, since nothing else sends the task."""
    _note(Pulse.Of.BEAT)


@shared_task(name=pulses.TASK)
def pulse() -> None:
    _note(Pulse.Of.WORKER)
