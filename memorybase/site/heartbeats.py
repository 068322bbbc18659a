"""Beat notes that it sends a task, and a worker that it runs it. So either can be seen to have stopped."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from memorybase.core.transactions import unsynced_transaction
from memorybase.site.models import Pulse

TASK = "operations.pulse"
# Six missed pulses. It is also the time that beat and a worker are given to start.
MAX_SILENCE = timedelta(minutes=1)


def record(name: Pulse.Of) -> None:
    with unsynced_transaction():
        Pulse.objects.bulk_create(
            [Pulse(name, timezone.now())], update_conflicts=True, unique_fields=["name"], update_fields=["at"]
        )


def record_stop() -> None:
    """For a server that takes its own worker and beat with it."""
    Pulse.objects.filter(name=Pulse.Of.START).delete()


def is_recent(moment: datetime | None) -> bool:
    return moment is not None and timezone.now() - moment < MAX_SILENCE


@dataclass(frozen=True)
class Heartbeats:
    """`start` is the latest start of a web process, and None if none is running."""

    start: datetime | None = None
    beat: datetime | None = None
    worker: datetime | None = None

    @property
    def stopped(self) -> str | None:
        """Without beat a worker is sent nothing, so its silence says nothing then."""
        if self.start is None or is_recent(self.start):
            return None
        if not is_recent(self.beat):
            return Pulse.Of.BEAT
        return None if is_recent(self.worker) else Pulse.Of.WORKER


def get_latest() -> Heartbeats:
    return Heartbeats(**dict(Pulse.objects.values_list("name", "at")))
