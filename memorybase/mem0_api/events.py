"""The record of adds and bulk deletions, which mem0's clients poll."""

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
from memorybase.mem0_api.endpoint import Body, Mem0Endpoint, uuid_or_404
from memorybase.mem0_api.models import Event
from memorybase.mem0_api.schemas import Mem0Request, PagedRequest, serialize_ids, serialize_mem0_memory
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import format_time

ADDED, KNOWN, REPLACED = "ADD", "NOOP", "DELETE"
_KEPT = timedelta(days=7)
_PAGE = 100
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
    """An event that is over already. One with a job lasts as long as the job does."""
    Event.objects.filter(job=None, created_at__lt=timezone.now() - _KEPT).delete()
    return Event.objects.create(base=base, kind=kind, outcomes=list(outcomes), **ids)


def event_status(event: Event) -> str:
    return _STATUSES[event.job.state] if event.job else "SUCCEEDED"


def event_error(event: Event) -> str | None:
    if event.job is None or event_status(event) != "FAILED":
        return None
    return event.job.error["detail"] if event.job.error else "The job was cancelled."


def _outcomes(event: Event) -> list[tuple[str, str]]:
    if event.job is None:
        return list(event.outcomes)
    result, fates = event.job.result or {}, dict[str, str]()
    for name, fate in [("memories", ADDED), ("confirmed", KNOWN), ("superseded", REPLACED)]:
        for memory in result.get(name, []):
            fates.setdefault(memory["id"], fate)
    return list(fates.items())


def event_results(event: Event, caller: Caller) -> list[Body]:
    """The memories as they are now, without those that were deleted or left the key's reach since."""
    outcomes = _outcomes(event)
    found = caller.memories(event.base).filter(id__in=[memory_id for memory_id, _ in outcomes])
    memories = {str(memory.id): memory for memory in found}
    return [
        {**serialize_mem0_memory(memory), "event": fate, "data": {"memory": memory.content}}
        for memory_id, fate in outcomes
        if (memory := memories.get(memory_id))
    ]


def _describe(event: Event) -> Body:
    started = event.job.created_at if event.job else event.created_at
    ended = event.job.finished_at if event.job else started
    return {
        "id": str(event.id),
        "event_type": event.kind,
        "status": event_status(event),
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
        """Without the results, of which one event may have a thousand."""
        events = self.events().defer("job__result", "outcomes")
        return Response(self.page(events, self.read(PagedRequest), _PAGE, _describe))


class EventDetail(EventEndpoint):
    def get(self, request: Request, event_id: str) -> Response:
        self.read(Mem0Request)
        event = get_or_404(self.events(), "event", id=uuid_or_404(event_id, "event"))
        return Response({**_describe(event), "results": event_results(event, self.caller)})
