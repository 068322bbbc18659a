"""The users and the agents that a base holds memories of."""

from datetime import datetime
from typing import Any, Literal, Protocol

from django.db.models import Count, F, Max, Q, QuerySet, Sum, Value
from django.db.models.functions import Coalesce

from memorybase.access.caller import Caller
from memorybase.bases.models import MemoryBase, State, unexpired

By = Literal["user", "agent"]


class Holder(Protocol):
    """`name` is empty for the shared memories. `set_aside` are superseded, archived or expired."""

    name: str
    memory_count: int
    set_aside: int
    recalls: int
    last_written_at: datetime


def holders(caller: Caller, base: MemoryBase, by: By) -> QuerySet[Any]:
    """Of `Holder`, in no order."""
    named = caller.memories(base).annotate(name=Coalesce(f"{by}_id", Value(""))).values("name")
    return named.annotate(
        memory_count=Count("row", filter=Q(unexpired(), state=State.ACTIVE)),
        set_aside=Count("row") - F("memory_count"),
        recalls=Sum("recall_count"),
        last_written_at=Max("updated_at"),
    ).values_list("name", "memory_count", "set_aside", "recalls", "last_written_at", named=True)
