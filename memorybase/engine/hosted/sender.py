"""Sends what changed here to mem0: each base's changes in order, and the bases in turn.

An `Outgoing` row names a memory, and not what happened to it. Sending one reads the memory as it is now, and
makes mem0's copy match. So sending twice does no harm, and a change that commits meanwhile has a later row of
its own. Only the holder of the base's lease sends. No transaction spans a request: the `Link` is saved before
each request to say what is in doubt, and after it to say what is known, so a crash anywhere can be mended.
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

logger = logging.getLogger(__name__)

# How long a base rests after an error that a retry would not mend, such as a refused key or a used quota.
REST = timedelta(seconds=5)
_CHANGES_PER_TURN = 20
# Statuses that one odd memory can cause: an unreadable success, "too large" and a crash.
_SUSPECT_STATUSES = (200, 413, 500)
# After this many of those, the change itself is suspected.
_SUSPECT_AFTER = 2
_ROUND_SECONDS = 20
# A capture's add may still be running there when its base is deleted.
_KEEP_PURGING_FOR = timedelta(minutes=10)

# Sending never takes more than one of the worker's threads.
_sending = threading.Lock()


def send() -> None:
    """Sends until nothing waits, or the service fails. Beat calls it again every few seconds."""
    if not _sending.acquire(blocking=False):
        return
    try:
        reachable = _send_round()
    finally:
        _sending.release()
    # The round is over, or a write came just as it ended and found the lock taken.
    if reachable and _bases_with_work():
        mirrors.wake_sender()


def flush(base_id: UUID, *, wait: float, heartbeat: Callable[[], None]) -> None:
    """Sends what waits for one base now, on this thread. Changes that come meanwhile may wait on."""
    waiting = Outgoing.objects.filter(mirror_id=base_id, refusal=None)
    newest = waiting.order_by("id").values_list("id", flat=True).last() or 0
    with hold_lease(base_id, wait=wait, heartbeat=heartbeat) as remote:
        while waiting.filter(id__lte=newest).exists():
            _send_turn(remote)


def _unwanted_links() -> QuerySet[Link]:
    """Returns the links to what mem0 extracted for captures that have ended without keeping it."""
    running = Job.objects.filter(id=OuterRef("marker"), state__in=Job.OPEN)
    return Link.objects.filter(~Exists(running), loose=True)


def _bases_with_work() -> list[UUID]:
    """Returns the bases that have something to send or to purge, and are neither resting nor leased."""
    now = timezone.now()
    has_changes = Exists(Outgoing.objects.filter(mirror=OuterRef("base_id"), refusal=None))
    has_unwanted = Exists(_unwanted_links().filter(mirror=OuterRef("base_id")))
    to_send = Q(deleted_at=None) & (has_changes | has_unwanted)
    to_purge = Q(deleted_at__isnull=False, due_at__lte=now)
    free = Mirror.objects.filter(to_send | to_purge, rest_until__lte=now, held_until__lte=now)
    return list(free.order_by("rest_until").values_list("base_id", flat=True))


def _send_round() -> bool:
    """Gives the bases turns for a while. Returns False if the service is down or the process is stopping."""
    until = time.monotonic() + _ROUND_SECONDS
    while time.monotonic() < until and (bases := _bases_with_work()):
        for base_id in bases:
            try:
                with suppress(errors.Busy), hold_lease(base_id, heartbeat=_check_stopping) as remote:
                    if remote.mirror.deleted_at:
                        _purge(remote)
                    else:
                        _send_turn(remote)
            except Interrupted:
                return False
            except ServiceError as error:
                # The other bases go first next time, in case the error is this one's alone.
                is_outage = isinstance(error, Outage) and error.remote_status not in _SUSPECT_STATUSES
                rest_until = timezone.now() + (timedelta(0) if is_outage else REST)
                Mirror.objects.filter(base_id=base_id).update(rest_until=rest_until)
                if is_outage:
                    return False
    return True


def _check_stopping() -> None:
    if stopping.is_set():
        raise Interrupted


def _send_turn(remote: RemoteBase) -> None:
    """Sends a base's oldest changes. If no more wait, it deletes what its captures did not keep."""
    mirror, copies = remote.mirror, _CopyWriter(remote)
    # Read before the queue. A capture that has ended by now has queued all that it kept, and sending those
    # claims their links. So a link that is still loose once the queue is empty is one that nobody wants.
    unwanted = list(_unwanted_links().filter(mirror=mirror).values_list("id", flat=True)[:_CHANGES_PER_TURN])
    entries = list(mirror.outgoing.filter(refusal=None).order_by("id")[:_CHANGES_PER_TURN])
    if entries and entries[0].failures >= _SUSPECT_AFTER:
        # The first change keeps failing. If another works and it still does not, the fault is its own.
        others = [entry for entry in entries if entry.row != entries[0].row]
        if others:
            _send_one(copies, min(others, key=lambda entry: entry.failures))
            _send_one(copies, entries[0], last_try=True)
            return
    for entry in entries:
        _send_one(copies, entry)
    erasures = Erasure.objects.filter(base_id=mirror.base_id)
    if mirror.reconciled_at:
        erasures = erasures.filter(created_at__gt=mirror.reconciled_at)
    if entries and any(erasures.values_list("subjects", flat=True)):
        # All of a user's or an agent's memories went. Only a listing finds what mem0 synthesized from them.
        mirrors.reconcile_soon(mirror.base_id)
    if len(entries) < _CHANGES_PER_TURN:
        for link in Link.objects.filter(id__in=unwanted, loose=True):
            copies.drop(link)


def _send_one(copies: "_CopyWriter", entry: Outgoing, *, last_try: bool = False) -> None:
    """Sends one change and takes it off the queue, or marks it as refused if mem0 will not take it."""
    refusal = None
    try:
        copies.sync(entry.row)
    except ServiceError as error:
        suspect = error.remote_status in _SUSPECT_STATUSES
        if not (isinstance(error, Rejected | EventFailed) or (suspect and last_try)):
            Outgoing.objects.filter(id=entry.id).update(failures=min(entry.failures + suspect, 1_000))
            raise
        # One memory that mem0 will not take must not hold up the rest.
        refusal = error.remote_status or error.status
        logger.warning("A write of the base %s was not taken. %s", entry.mirror_id, error.detail)
    with transaction.atomic():
        Outgoing.objects.filter(row=entry.row, id__lt=entry.id).delete()
        this = Outgoing.objects.filter(id=entry.id)
        if refusal:
            this.update(refusal=refusal)
        else:
            this.delete()
        Mirror.objects.filter(base_id=entry.mirror_id).update(sent=F("sent") + 1)


def _purge(remote: RemoteBase) -> None:
    """Deletes the copies of a deleted base, and its `Mirror` once none is left or can still appear.

    It goes by the ids that a checked listing gives. `delete_all` would trust mem0 to read our filter rightly.
    """
    mirror, now = remote.mirror, timezone.now()
    assert mirror.deleted_at
    left = [copy.id for page, _ in remote.list_copies() for copy in page] if mirror.project_id else []
    remote.delete_many(left)
    if left or (mirror.project_id and now < mirror.deleted_at + _KEEP_PURGING_FOR):
        mirror.links.all().delete()
        Mirror.objects.filter(base_id=mirror.base_id).update(due_at=now + mirrors.SOON)
    else:
        Mirror.objects.filter(base_id=mirror.base_id).delete()


@dataclass(frozen=True)
class _CopyWriter:
    """Makes mem0's copy of a memory what the memory is now. `remote` must come from `hold_lease`."""

    remote: RemoteBase

    @property
    def _links(self) -> QuerySet[Link]:
        return self.remote.mirror.links.all()

    def sync(self, row: int) -> None:
        """Adds, updates or deletes the copy of the memory with this row number.

        Only an active memory has a copy, so that mem0 finds nothing that was superseded or archived.
        """
        base_id = self.remote.mirror.base_id
        memory = Memory.objects.filter(base_id=base_id, row=row, state=State.ACTIVE).first()
        link = self._links.filter(row=row).first()
        if link and link.remote_id is None:
            # An add was sent, and its reply never came.
            if found := self.remote.find(link.wording, **{MARKER: str(link.marker)}):
                _save(link, remote_id=found)
            else:
                mirrors.record_lost_reply(base_id)
        if memory is None:
            if link:
                self.drop(link)
            return
        copy = Copy.from_memory(memory)
        if link is None:
            # mem0 has a copy already if it extracted the memory.
            link = self._links.filter(loose=True, wording=copy.wording).first()
            if link:
                _save(link, row=memory.row, loose=False, marker=memory.id, shared=memory.shared)
        # Sharing a memory gives its copy another owner, which no update can.
        if link and (link.shared != memory.shared or not self._update(link, copy)):
            self.drop(link)
            link = None
        if link is None:
            self._add(memory, copy)

    def drop(self, link: Link) -> None:
        """Deletes the link's copy, unless other memories share it. The link stays as a tombstone."""
        sharers = self._sharers(link)
        if rows := [row for row in sharers.values_list("row", flat=True) if row]:
            # The copy may carry this memory's metadata, which should go with it.
            sharers.update(details="")
            mirrors.queue_changes(link.mirror_id, rows)
        elif link.remote_id:
            # Nothing may come to share a copy that could be gone already.
            _save(link, wording="")
            self.remote.delete(link.remote_id)
        _save(link, row=None, loose=False, wording="", details="")

    def _sharers(self, link: Link) -> QuerySet[Link]:
        """Returns the links of the other memories that have the same copy."""
        return self._links.filter(remote_id=link.remote_id or "").exclude(row=None).exclude(id=link.id)

    def _update(self, link: Link, copy: Copy) -> bool:
        """Brings the linked copy up to date. Returns False if the memory needs a new copy."""
        if link.remote_id is None:
            return False
        if (link.wording, link.details) == (copy.wording, copy.details):
            return True
        if self._sharers(link).exists():
            return link.wording == copy.wording
        # If the reply is lost, nobody knows which of the two texts is there.
        _save(link, wording="", details="")
        if not self.remote.update(link.remote_id, copy):
            _save(link, remote_id=None)
            return False
        _save(link, wording=copy.wording, details=copy.details)
        return True

    def _add(self, memory: Memory, copy: Copy) -> None:
        """Makes a copy for the memory, or shares that of a memory with the same owner and text."""
        link = Link(mirror=self.remote.mirror, row=memory.row, marker=memory.id, wording=copy.wording)
        link.shared = memory.shared
        if twin := self._links.filter(wording=copy.wording).exclude(row=None).exclude(remote_id=None).first():
            link.remote_id = twin.remote_id
            link.save()
            return
        link.details = copy.details
        link.save()
        try:
            _save(link, remote_id=self.remote.add(copy))
        except ServiceError as error:
            if not error.maybe_applied:
                link.delete()
            raise


def _save(link: Link, **fields: object) -> None:
    vars(link).update(fields)
    link.save(update_fields=list(fields))
