"""Arguments that several commands take."""

from contextlib import suppress
from uuid import UUID

from memorybase.bases.models import MemoryBase
from memorybase.errors import Conflict, NotFound

BASE_HELP = "the base's UUID, or its name if no other base has it"
_MOST_LISTED = 10


def find_base(reference: str) -> MemoryBase:
    bases = MemoryBase.objects.select_related("account").order_by("created_at")
    with suppress(ValueError, MemoryBase.DoesNotExist):
        return bases.get(id=UUID(reference))
    # The shell can pass bytes that are not text, which no name holds.
    named = list(bases.filter(name=reference.encode(errors="replace").decode())[:_MOST_LISTED])
    if len(named) > 1:
        choices = ", ".join(f"{base.id} ({base.account.username})" for base in named)
        raise Conflict(f"Several bases are named {reference!r}. Give the UUID of one: {choices}.")
    if not named:
        raise NotFound(
            f"No base has the name or UUID {reference!r}. Look it up in the dashboard, or create it there."
        )
    return named[0]
