"""Events: the record of adds and bulk deletions, which a client can poll."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework.request import Request
from rest_framework.response import Response

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.jobs.models import Job
from memorybase.mem0_api.endpoint import PAGE_SIZE, Body, Mem0Endpoint, uuid_or_404
from memorybase.mem0_api.models import Event
from memorybase.mem0_api.schemas import Mem0Request, PagedRequest, serialize_ids, serialize_mem0_memory
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import format_time

# What an add did to a memory, in mem0's words.
ADDED, KNOWN, REPLACED = "ADD", "NOOP", "DELETE"
_RETENTION = timedelta(days=7)
_STATUSES: dict[str, str] = {
    Job.State.QUEUED: "PENDING",
    Job.State.RUNNING: "RUNNING",
    Job.State.SUCCEEDED: "SUCCEEDED",
    Job.State.FAILED: "FAILED",
    Job.State.CANCELLED: "FAILED",
}


@transaction.atomic
def record_event(
    base: MemoryBase, kind: str, ids: Mapping[str, Any], outcomes: Iterable[tuple[str, str]] = ()
) -> Event:
    """Records an event that has no job, and so is over already. It also deletes the old ones of that sort.

    An event with a job lasts as long as its job does.
    """
    Event.objects.filter(job=None, created_at__lt=timezone.now() - _RETENTION).delete()
    return Event.objects.create(base=base, kind=kind, outcomes=list(outcomes), **ids)


def _status(event: Event) -> str:
    return _STATUSES[event.job.state] if event.job else "SUCCEEDED"


def event_error(event: Event) -> str | None:
    """Returns why the event's job failed, or None if it has not."""
    if event.job is None or _status(event) != "FAILED":
        return None
    return event.job.error["detail"] if event.job.error else "The job was cancelled."


def event_results(event: Event, caller: Caller) -> list[Body]:
    """Returns the memories that an add touched, as they are now, each with what the add did to it.

    Those that have since been deleted, or are out of the key's reach, are left out.
    """
    outcomes = event.outcomes
    if event.job:
        result = event.job.result or {}
        by_id: dict[str, str] = {}
        lists = {"memories": ADDED, "confirmed": KNOWN, "superseded": REPLACED, "forgotten": REPLACED}
        for name, outcome in lists.items():
            for entry in result.get(name, []):
                by_id.setdefault(entry["id"], outcome)
        outcomes = list(by_id.items())
    found = caller.memories(event.base).filter(id__in=[memory_id for memory_id, _ in outcomes])
    memories = {str(memory.id): memory for memory in found}
    return [
        {**serialize_mem0_memory(memory), "event": outcome, "data": {"memory": memory.content}}
        for memory_id, outcome in outcomes
        if (memory := memories.get(memory_id))
    ]


def _serialize_event(event: Event) -> Body:
    started = event.job.created_at if event.job else event.created_at
    ended = event.job.finished_at if event.job else started
    return {
        "id": str(event.id),
        "event_type": event.kind,
        "status": _status(event),
        "payload": {name: value for name, value in serialize_ids(event).items() if value},
        "metadata": None,
        "error": event_error(event),
        "created_at": format_time(started),
        "updated_at": format_time(ended or started),
        "started_at": format_time(started),
        "completed_at": format_time(ended),
        "latency": (ended - started) / timedelta(milliseconds=1) if ended and event.job else None,
    }


class EventEndpoint(Mem0Endpoint):
    def events(self) -> QuerySet[Event]:
        own = self.base.events.filter(**self.caller.scope)
        return own.select_related("job").defer("job__payload").order_by("-created_at", "id")


class EventList(EventEndpoint):
    def get(self, request: Request) -> Response:
        """Lists events without their results, since one event may have a thousand."""
        events = self.events().defer("job__result", "outcomes")
        return Response(self.paginate(events, self.parse_request(PagedRequest), PAGE_SIZE, _serialize_event))


class EventDetail(EventEndpoint):
    def get(self, request: Request, event_id: str) -> Response:
        self.parse_request(Mem0Request)
        event = get_or_404(self.events(), "event", id=uuid_or_404(event_id, "event"))
        return Response({**_serialize_event(event), "results": event_results(event, self.caller)})
