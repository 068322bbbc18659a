"""Brings a base and mem0's service into step at once, for an export or an erasure.

Neither function does anything on a local base. They are not methods of the engine because they write
memories, and the writer itself calls the engine.
"""

from collections.abc import Callable
from contextlib import suppress

from memorybase.core.messages import Message
from memorybase.engine.hosted import mirrors, sender
from memorybase.engine.hosted.errors import Busy, ServiceError
from memorybase.engine.hosted.reconcile import reconcile
from memorybase.memories.models import MemoryBase

# How long each waits for another thread that is sending or reconciling the base.
_EXPORT_WAIT_SECONDS = 3
_ERASURE_WAIT_SECONDS = 60


def sync_before_export(base: MemoryBase) -> None:
    """Takes in what was changed on mem0's side. In an outage, the base is exported as it stands."""
    if base.is_hosted:
        with suppress(ServiceError, Busy):
            reconcile(base, wait=_EXPORT_WAIT_SECONDS)


def sync_after_erasure(base: MemoryBase, heartbeat: Callable[[], None]) -> list[str]:
    """Deletes mem0's copies of what was erased, and returns a warning if some may be left.

    It sends the queued deletions, and then reconciles. That finds the copies that no memory here was linked
    to, such as what mem0 was still extracting.
    """
    if not base.is_hosted:
        return []
    try:
        sender.flush(base.id, wait=_ERASURE_WAIT_SECONDS, heartbeat=heartbeat)
        # Read before reconciling, which puts the rejected changes back in the queue.
        rejected = mirrors.get_status([base.id]).rejected
        reconcile(base, wait=_ERASURE_WAIT_SECONDS, heartbeat=heartbeat)
    except (ServiceError, Busy) as error:
        mirrors.reconcile_soon(base.id)
        cause = error.detail
        return [Message("{error} mem0's copies are deleted as soon as it can be reached.", error=cause)]
    if rejected:
        return [
            Message(
                "mem0 has rejected {count} of the base's changes, and may still hold a copy.", count=rejected
            )
        ]
    return []
