"""Makes mem0's copy of one memory what the memory is now. Each step is safe to repeat after a crash.

Sends what changed here to mem0: each base's changes in order, and the bases in turn.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from memorybase.engine.hosted import errors, mirrors
from memorybase.engine.hosted.copies import MARKER, Copy
from memorybase.engine.hosted.errors import EventFailed, Outage, Rejected, ServiceError
from memorybase.engine.hosted.models import Link, Mirror, Outgoing
from memorybase.engine.hosted.remote import RemoteBase, hold_lease
from memorybase.jobs.models import Job
from memorybase.jobs.run import Interrupted, stopping
from memorybase.memories.models import Erasure, Memory, State


@dataclass(frozen=True)
class CopyWriter:
    """`remote` must come from a lease."""

    remote: RemoteBase

    @property
    def _links(self) -> QuerySet[Link]:
        return self.remote.mirror.links.all()

    def converge(self, row: int) -> None:
        """Only an active memory has a copy, so that mem0 finds nothing that was superseded or archived."""
        memory = Memory.objects.filter(
            base_id=self.remote.mirror.base_id, row=row, state=State.ACTIVE
        ).first()
        link = self._links.filter(row=row).first()
        if link and link.remote_id is None:
            self._settle_doubt(link)
        if memory is None:
            if link:
                self.drop(link)
            return
        copy = Copy.from_memory(memory)
        link = link or self._loose(memory, copy)
        # Sharing a memory gives its copy another owner, which no update can.
        if link and (link.shared != memory.shared or not self._update(link, copy)):
            self.drop(link)
            link = None
        if link is None:
            self._add(memory, copy)

    def drop(self, link: Link) -> None:
        heirs = self._links.filter(remote_id=link.remote_id or "").exclude(row=None).exclude(id=link.id)
        if rows := [row for row in heirs.values_list("row", flat=True) if row]:
            # The copy may carry this memory's metadata, which should go with it.
            heirs.update(details="")
            mirrors.queue_changes(link.mirror_id, rows)
        elif link.remote_id:
            # Nothing may come to share a copy that could be gone already.
            self._save(link, wording="")
            self.remote.delete(link.remote_id)
        self._save(link, row=None, loose=False, wording="", details="")

    def _is_shared(self, link: Link) -> bool:
        return self._links.filter(remote_id=link.remote_id).exclude(row=None).exclude(id=link.id).exists()

    @staticmethod
    def _save(link: Link, **fields: object) -> None:
        vars(link).update(fields)
        link.save(update_fields=list(fields))

    def _settle_doubt(self, link: Link) -> None:
        if found := self.remote.find(link.wording, **{MARKER: str(link.marker)}):
            self._save(link, remote_id=found)
        else:
            mirrors.record_lost_reply(link.mirror_id)

    def _loose(self, memory: Memory, copy: Copy) -> Link | None:
        """The copy that mem0 made when it extracted this memory."""
        link = self._links.filter(loose=True, wording=copy.wording).first()
        if link:
            self._save(link, row=memory.row, loose=False, marker=memory.id, shared=memory.shared)
        return link

    def _update(self, link: Link, copy: Copy) -> bool:
        """False if the memory needs a new copy."""
        if link.remote_id is None:
            return False
        if (link.wording, link.details) == (copy.wording, copy.details):
            return True
        if self._is_shared(link):
            return link.wording == copy.wording
        # If the reply is lost, nobody knows which of the two texts is there.
        self._save(link, wording="", details="")
        if not self.remote.update(link.remote_id, copy):
            self._save(link, remote_id=None)
            return False
        self._save(link, wording=copy.wording, details=copy.details)
        return True

    def _add(self, memory: Memory, copy: Copy) -> None:
        link = Link(mirror=self.remote.mirror, row=memory.row, marker=memory.id, wording=copy.wording)
        link.shared = memory.shared
        if twin := self._links.filter(wording=copy.wording).exclude(row=None).exclude(remote_id=None).first():
            link.remote_id = twin.remote_id
            link.save()
            return
        link.details = copy.details
        link.save()
        try:
            self._save(link, remote_id=self.remote.add(copy))
        except ServiceError as failure:
            if not failure.maybe_applied:
                link.delete()
            raise


logger = logging.getLogger(__name__)

# After a fault that trying again at once would not mend, such as a refused key or a used quota.
REST = timedelta(seconds=5)
_TURN = 20
# Answers that one odd memory can cause: an unreadable success, "too large" and a crash.
_MAYBE_ITS_OWN = (200, 413, 500)
_SUSPECT_AFTER = 2
_SHIFT_SECONDS = 20
# A capture's add may still be running there when its base is deleted.
_PURGED_FOR = timedelta(minutes=10)

# Sending never takes more than one of the worker's threads.
_sending = threading.Lock()


def _unwanted() -> QuerySet[Link]:
    """What mem0 extracted for captures that have ended without keeping it."""
    running = Job.objects.filter(id=OuterRef("marker"), state__in=Job.OPEN)
    return Link.objects.filter(~Exists(running), loose=True)


def _with_work() -> list[UUID]:
    now, here = timezone.now(), OuterRef("base_id")
    waiting = Exists(Outgoing.objects.filter(mirror=here, refusal=None)) | Exists(
        _unwanted().filter(mirror=here)
    )
    work = (Q(deleted_at=None) & waiting) | Q(deleted_at__isnull=False, due_at__lte=now)
    free = Mirror.objects.filter(work, rest_until__lte=now, held_until__lte=now)
    return list(free.order_by("rest_until").values_list("base_id", flat=True))


def send() -> None:
    """Until nothing waits, or the service fails. Beat calls it again every few seconds."""
    if not _sending.acquire(blocking=False):
        return
    try:
        reachable = _shift()
    finally:
        _sending.release()
    # The shift is over, or a write came just as it ended and found the lock taken.
    if reachable and _with_work():
        mirrors.wake_sender()


def flush(base_id: UUID, *, wait: float, heartbeat: Callable[[], None]) -> None:
    """Sends what waits for one base now, on this thread. Changes that come meanwhile may wait on."""
    waiting = Outgoing.objects.filter(mirror_id=base_id, refusal=None)
    newest = waiting.order_by("id").values_list("id", flat=True).last() or 0
    with hold_lease(base_id, wait=wait, heartbeat=heartbeat) as remote:
        while waiting.filter(id__lte=newest).exists():
            _take_turn(remote)


def _shift() -> bool:
    until = time.monotonic() + _SHIFT_SECONDS
    while time.monotonic() < until and (bases := _with_work()):
        for base_id in bases:
            try:
                with suppress(errors.Busy), hold_lease(base_id, heartbeat=_pulse) as remote:
                    _purge(remote) if remote.mirror.deleted_at else _take_turn(remote)
            except Interrupted:
                return False
            except ServiceError as failure:
                # The other bases go first next time, in case the fault is this one's alone.
                passing = isinstance(failure, Outage) and failure.remote_status not in _MAYBE_ITS_OWN
                rest_until = timezone.now() + (timedelta(0) if passing else REST)
                Mirror.objects.filter(base_id=base_id).update(rest_until=rest_until)
                if passing:
                    return False
    return True


def _pulse() -> None:
    if stopping.is_set():
        raise Interrupted


def _take_turn(remote: RemoteBase) -> None:
    mirror, converger = remote.mirror, CopyWriter(remote)
    # Read first: a capture that has ended by now has queued all that it kept.
    unwanted = list(_unwanted().filter(mirror=mirror).values_list("id", flat=True)[:_TURN])
    entries = list(mirror.outgoing.filter(refusal=None).order_by("id")[:_TURN])
    if entries and entries[0].failures >= _SUSPECT_AFTER and _try_another(converger, entries):
        return
    for entry in entries:
        _send_one(converger, entry)
    if entries and _was_cleared(mirror):
        # Only a listing finds what mem0 synthesized from the rows that went.
        mirrors.reconcile_soon(mirror.base_id)
    if len(entries) < _TURN:
        for link in Link.objects.filter(id__in=unwanted, loose=True):
            converger.drop(link)


def _was_cleared(mirror: Mirror) -> bool:
    """Whether all of a user's or an agent's memories were deleted since the base was last reconciled."""
    since = {"created_at__gt": mirror.reconciled_at} if mirror.reconciled_at else {}
    return any(Erasure.objects.filter(base_id=mirror.base_id, **since).values_list("subjects", flat=True))


def _try_another(converger: CopyWriter, entries: list[Outgoing]) -> bool:
    """If the next write works and the first still does not, the first is to blame and is set aside."""
    others = [entry for entry in entries if entry.row != entries[0].row]
    if others:
        _send_one(converger, min(others, key=lambda entry: entry.failures))
        _send_one(converger, entries[0], last_try=True)
    return bool(others)


def _send_one(converger: CopyWriter, entry: Outgoing, *, last_try: bool = False) -> None:
    refusal = None
    try:
        converger.converge(entry.row)
    except ServiceError as failure:
        suspect = failure.remote_status in _MAYBE_ITS_OWN
        if not (isinstance(failure, Rejected | EventFailed) or (suspect and last_try)):
            Outgoing.objects.filter(id=entry.id).update(failures=min(entry.failures + suspect, 1_000))
            raise
        # One memory that mem0 will not take must not hold up the rest.
        refusal = failure.remote_status or failure.status
        logger.warning("A write of the base %s was not taken. %s", entry.mirror_id, failure.detail)
    with transaction.atomic():
        Outgoing.objects.filter(row=entry.row, id__lt=entry.id).delete()
        this = Outgoing.objects.filter(id=entry.id)
        this.update(refusal=refusal) if refusal else this.delete()
        Mirror.objects.filter(base_id=entry.mirror_id).update(sent=F("sent") + 1)


def _purge(remote: RemoteBase) -> None:
    """By the ids that a checked listing gives: `delete_all` would trust mem0 to read the filter as we do."""
    mirror, now = remote.mirror, timezone.now()
    assert mirror.deleted_at
    left = [copy.id for page, _ in remote.list_copies() for copy in page] if mirror.project_id else []
    remote.delete_many(left)
    if left or (mirror.project_id and now < mirror.deleted_at + _PURGED_FOR):
        mirror.links.all().delete()
        Mirror.objects.filter(base_id=mirror.base_id).update(due_at=now + mirrors.SOON)
    else:
        Mirror.objects.filter(base_id=mirror.base_id).delete()
