"""How hosted bases stand with mem0, for the dashboard and the API."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models import Min

from memorybase.engine.hosted import is_offered, service
from memorybase.engine.hosted.failures import KEY_REFUSED, WRONG_ADDRESS, Failure, NoKey, OtherProject, Outage
from memorybase.engine.hosted.models import Mirror, Outgoing, Trouble

_PROBE_SECONDS = 2


@dataclass(frozen=True)
class Fault:
    code: str
    detail: str
    since: datetime | None = None

    @property
    def stops_searches(self) -> bool:
        return self.code in (KEY_REFUSED, WRONG_ADDRESS)


@dataclass(frozen=True)
class Standing:
    """`waiting` and `rejected` count memories. `reconciled_at` is the longest ago of the bases."""

    fault: Fault | None
    waiting: int
    rejected: int
    reconciled_at: datetime | None


def fault_of(base_ids: Collection[UUID]) -> Fault | None:
    if not is_offered():
        return Fault(NoKey.code, NoKey().detail)
    # What a person must mend comes before what may pass by itself.
    for trouble in sorted(Trouble.objects.all(), key=lambda trouble: trouble.code == Outage.code):
        return Fault(trouble.code, trouble.detail, trouble.since)
    if found := service.service().known_project():
        others = Mirror.objects.filter(base_id__in=base_ids, project_id__isnull=False).exclude(
            project_id=found
        )
        for pinned in others.values_list("project_id", flat=True)[:1]:
            return Fault(OtherProject.code, OtherProject(str(pinned), found).detail)
    return None


def standing(base_ids: Collection[UUID]) -> Standing:
    rows = Outgoing.objects.filter(mirror__in=base_ids).values("row").distinct()
    return Standing(
        fault=fault_of(base_ids),
        waiting=rows.filter(refusal=None).count(),
        rejected=rows.exclude(refusal=None).count(),
        reconciled_at=Mirror.objects.filter(base_id__in=base_ids).aggregate(at=Min("reconciled_at"))["at"],
    )


def probe() -> None:
    """So that a fault shows after a start, and clears after an outage, though no agent is calling."""
    if not (is_offered() and Mirror.objects.exists()):
        return
    if Trouble.objects.exists() or not service.service().known_project():
        with suppress(Failure):
            service.service().ping(service.deadline(_PROBE_SECONDS))
