"""Checks of what is kept beside the memories against the memories themselves. Each reads every one."""

from collections.abc import Iterable
from contextlib import suppress
from uuid import UUID

from django.db.models import Count, Exists, OuterRef, QuerySet

from memorybase.bases import counts
from memorybase.bases.models import Embedding, Memory, MemoryBase
from memorybase.errors import NotFound
from memorybase.memories.writer import writing
from memorybase.operations.checks.findings import Finding, Level

_REPAIR = "Run `memorybase doctor --repair`."
_MOST_NAMED = 3
_BATCH = 50


def _named(ids: Iterable[UUID]) -> str:
    """By id, since an administrator does not see other accounts' bases."""
    names = sorted(map(str, ids))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"the base{'s' if len(names) > 1 else ''} {', '.join(names[:_MOST_NAMED])}{more}"


def stored_counts() -> Finding:
    if wrong := list(counts.wrong().values_list("id", flat=True)):
        return Finding(Level.FAULT, f"The stored count differs from the rows in {_named(wrong)}.", _REPAIR)
    return Finding(Level.OK, "Every base's stored count matches its rows.")


def _without_vectors() -> QuerySet[Memory]:
    own = Embedding.objects.filter(memory=OuterRef("row"), profile=OuterRef("base__active_embedding"))
    return Memory.objects.filter(~Exists(own))


def _missing_by_base() -> dict[UUID, int]:
    return dict(_without_vectors().values_list("base_id").annotate(Count("row")))


def vectors() -> Finding:
    if missing := _missing_by_base():
        detail = (
            f"Memories with no vectors: {sum(missing.values()):,}, in {_named(missing)}. Searches fail there."
        )
        return Finding(Level.FAULT, detail, _REPAIR)
    return Finding(Level.OK, "Every memory has vectors in its base's profile.")


def repair_counts() -> int:
    """Says how many bases it mended."""
    wrong = list(counts.wrong().values_list("id", flat=True))
    for base_id in wrong:
        with suppress(NotFound):
            counts.recount(base_id)
    return len(wrong)


def _embed_missing(base: MemoryBase) -> int:
    lacking, made, after = _without_vectors().filter(base=base).order_by("row"), 0, 0
    while batch := list(lacking.filter(row__gt=after)[:_BATCH]):
        with writing(base, [memory.content for memory in batch]) as writer:
            # One that was reworded meanwhile has vectors now.
            still = list(lacking.filter(row__in=[memory.row for memory in batch]))
            writer.embedded.store(still)
            writer.changed.update(memory.row for memory in still)
        made, after = made + len(still), batch[-1].row
    return made


def repair_vectors() -> int:
    """Says how many memories it embedded."""
    return sum(map(_embed_missing, MemoryBase.objects.filter(id__in=list(_missing_by_base()))))
