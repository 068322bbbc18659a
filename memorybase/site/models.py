"""Heartbeats: the last times at which beat and a worker were seen alive.

Every ten seconds beat sends a task, and records that it did. The worker that runs the task records that too.
So the doctor, the metrics and the dashboard can tell which of the two has stopped.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from django.conf import settings
from django.db import models
from django.utils import timezone

from memorybase.core.transactions import unsynced_transaction

# Six missed heartbeats. It is also the time that beat and a worker are given to start.
MAX_SILENCE = timedelta(minutes=1)


class Pulse(models.Model):
    """A heartbeat: when the server last started, or when beat or a worker was last seen alive."""

    class Of(models.TextChoices):
        START = "start"
        BEAT = "beat"
        WORKER = "worker"

    name = models.CharField(max_length=16, primary_key=True, choices=Of)
    at = models.DateTimeField()

    @staticmethod
    def record(name: Of) -> None:
        """Stores the present time under `name`, without waiting for the disk."""
        with unsynced_transaction():
            rows = [Pulse(name, timezone.now())]
            Pulse.objects.bulk_create(
                rows, update_conflicts=True, unique_fields=["name"], update_fields=["at"]
            )


def is_recent(moment: datetime | None) -> bool:
    return moment is not None and timezone.now() - moment < MAX_SILENCE


@dataclass(frozen=True)
class Heartbeats:
    """The latest heartbeats. `start` is the latest start of a web process, and None if none is running."""

    start: datetime | None = None
    beat: datetime | None = None
    worker: datetime | None = None

    @classmethod
    def latest(cls) -> Self:
        return cls(**dict(Pulse.objects.values_list("name", "at")))

    @property
    def are_expected(self) -> bool:
        """Whether beat and a worker should be running. Without Redis they run only inside a server."""
        return bool(settings.REDIS_URL or self.start)

    @property
    def stopped(self) -> str | None:
        """The part that has stopped, "beat" or "worker", or None if neither is known to have.

        Without beat a worker is sent nothing, so the worker's silence says nothing then.
        """
        if self.start is None or is_recent(self.start):
            return None
        if not is_recent(self.beat):
            return Pulse.Of.BEAT
        return None if is_recent(self.worker) else Pulse.Of.WORKER
