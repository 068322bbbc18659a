"""Compares a hosted base with what mem0 holds of it, and mends each difference.

Nothing is deleted on a guess: a memory whose copy is missing is sent again, and a row that cannot be placed
is left alone. The base's lease keeps the sender out meanwhile, but writes and captures go on here. So a
memory with a change in the queue is left to the sender, and the rows of a capture that is still running are
left to that capture.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef
from django.utils import timezone

from memorybase.core.errors import Invalid
from memorybase.core.inputs import parse
from memorybase.core.iterables import batches
from memorybase.engine.hosted import mirrors, service
from memorybase.engine.hosted.copies import (
    LABEL_NAMES,
    LABELS,
    MARKER,
    STEP,
    Copy,
    owner_for,
    user_from_owner,
)
from memorybase.engine.hosted.errors import OtherProject, ServiceError
from memorybase.engine.hosted.models import Link, Mirror
from memorybase.engine.hosted.remote import RemoteBase, hold_lease
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories.changes import ErasedScopes
from memorybase.memories.history import list_versions
from memorybase.memories.models import Memory, MemoryBase, State
from memorybase.memories.schemas import Draft, plain_source
from memorybase.memories.write import build_memory, find_by_keys, screen_draft, upsert_memories
from memorybase.memories.writer import writing

_JOB_WAIT_SECONDS = 120


@dataclass
class ReconcileCounts:
    """A reconcile's result. `added` and `updated` are changes here, `resent` and `removed` changes there."""

    checked: int = 0
    added: int = 0
    updated: int = 0
    resent: int = 0
    removed: int = 0
    left_alone: int = 0


def reconcile(
    base: MemoryBase,
    *,
    wait: float,
    move: bool = False,
    heartbeat: Callable[[], None] = lambda: None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> ReconcileCounts:
    """Lists all of the base's copies and mends both sides, having waited up to `wait` seconds for its lease.

    With `move`, the base is pinned to the key's project, and so sent there whole.
    """
    began, mirror = timezone.now(), Mirror.objects.filter(base_id=base.id)
    with hold_lease(base.id, wait=wait, heartbeat=heartbeat) as remote:
        found, pinned = service.get_service().ping(service.deadline_after()), remote.mirror.project_id
        if pinned not in (None, found) and not move:
            raise OtherProject(str(pinned), found)
        remote.mirror.project_id = found
        mirror.update(project_id=found, due_at=began + mirrors.RECONCILE_EVERY)
        comparison = _Comparison(base, remote)
        try:
            for page, total in remote.list_copies():
                comparison.compare(page)
                on_progress(comparison.counts.checked, max(total, comparison.counts.checked))
            comparison.finish()
        except ServiceError:
            mirrors.reconcile_soon(base.id)
            raise
        # A write whose reply was lost just now may still be applied, after the listing.
        if mirror.filter(doubted_at__gt=began - mirrors.SOON).exists():
            mirrors.reconcile_soon(base.id)
        mirror.update(reconciled_at=began, rest_until=began, sent=F("sent") + 1)
    mirrors.wake_sender()
    return comparison.counts


def run_reconcile_job(run: JobRun) -> None:
    base, move = run.job.base, run.job.payload["move"]
    assert base
    counts = reconcile(
        base, wait=_JOB_WAIT_SECONDS, move=move, heartbeat=run.update, on_progress=run.progress
    )
    run.succeed(asdict(counts))


@dataclass
class _Comparison:
    """One pass over a base's copies. `seen` and `to_delete` hold mem0's ids."""

    base: MemoryBase
    remote: RemoteBase
    counts: ReconcileCounts = field(default_factory=ReconcileCounts)
    seen: set[str] = field(default_factory=set)
    to_delete: list[str] = field(default_factory=list)

    def compare(self, page: Sequence[Copy]) -> None:
        """Sorts a page of copies into those that are linked, in flight, left over and unknown."""
        # Rows can slide from one page onto the next.
        copies = [copy for copy in {copy.id: copy for copy in page}.values() if copy.id not in self.seen]
        self.seen.update(copy.id for copy in copies)
        self.counts.checked += len(copies)
        markers = {copy.marker for copy in copies if copy.marker}
        # Read before the links: a capture that has ended by now has linked all that it made.
        open_jobs = self.base.jobs.filter(id__in=markers, state__in=Job.OPEN)
        capturing = set(open_jobs.values_list("id", flat=True))
        known = self.remote.mirror.links
        ours = set(known.filter(marker__in=markers).values_list("marker", flat=True))
        links: defaultdict[str | None, list[Link]] = defaultdict(list)
        for link in known.filter(remote_id__in=[copy.id for copy in copies]):
            links[link.remote_id].append(link)
        in_doubt = set(known.filter(remote_id=None, row__isnull=False).values_list("marker", flat=True))
        unknown = []
        for copy in copies:
            if linked := [link for link in links[copy.id] if link.row]:
                if any(link.wording != copy.wording for link in linked):
                    self._mend_difference(copy, linked)
            elif copy.marker in capturing | in_doubt or any(link.loose for link in links[copy.id]):
                continue
            elif links[copy.id] or copy.marker in ours or copy.synthesized:
                # No search here shows a synthesized row, and it may retell memories that were deleted.
                self.to_delete.append(copy.id)
            else:
                unknown.append(copy)
        self._adopt(unknown)

    def _mend_difference(self, copy: Copy, links: list[Link]) -> None:
        """Takes over a copy's text that differs from its memory's, or has ours sent again.

        Either someone edited it there, or a write of ours that had timed out arrived after a later one. It is
        the latter if the text is one of the memory's earlier versions.
        """
        try:
            text = screen_draft(self.base, parse(Draft, {"content": copy.text})).content
        except Invalid:
            text = None
        with writing(self.base, [text] if text else []) as writer:
            rows = [link.row for link in links if link.row]
            if self.remote.mirror.outgoing.filter(row__in=rows).exists():
                self._resend(links)
                return
            memories = list(writer.base.memories.filter(row__in=rows))
            versions = (v.content for memory in memories for v in list_versions(memory))
            if text is None or any(replace(copy, text=old).wording == copy.wording for old in versions):
                self._resend(links)
                return
            for memory in memories:
                writer.revise(memory, {"content": text, "source": plain_source("mem0")})
            Link.objects.filter(row__in=rows).update(wording=copy.wording)
            self.counts.updated += len(memories)

    @transaction.atomic
    def _resend(self, links: Sequence[Link]) -> None:
        """Queues the memories again. The sender makes a new copy only if mem0 says that it has none."""
        with_copy = [link.id for link in links if link.remote_id]
        Link.objects.filter(id__in=with_copy).update(wording="", details="")
        mirrors.queue_changes(self.base.id, [link.row for link in links if link.row])
        self.counts.resent += len(links)

    def _adopt(self, copies: Sequence[Copy]) -> None:
        """Makes memories of copies that no link knows.

        Someone else added them there, or we did before the database was restored from a backup.
        """
        drafts = [(copy, draft) for copy in copies if (draft := _to_draft(self.base, copy))]
        self.counts.left_alone += len(copies) - len(drafts)
        if not drafts:
            return
        with writing(self.base, [draft.content for _, draft in drafts]) as writer:
            for copy, draft in drafts:
                if ErasedScopes(self.base.id, since=draft.created_at).covers(draft):
                    self.to_delete.append(copy.id)
                    continue
                # mem0's verdict stands on a row that was never a memory here.
                if copy.replaced and LABELS not in copy.metadata:
                    self.counts.left_alone += 1
                    continue
                memory = build_memory(self.base, draft, source=plain_source("mem0"))
                # The marker of a capture's row is the job's id. Any other is the id that the memory had.
                own_id = None if STEP in copy.metadata else copy.marker
                if own_id and not self.base.memories.filter(id=own_id).exists():
                    memory.id = own_id
                if find_by_keys(self.base, [memory]):
                    memory.key = None
                (stored,) = upsert_memories(writer, [memory])
                self.counts.added += stored.created
                self._link(copy, stored.memory)

    def _link(self, copy: Copy, memory: Memory) -> None:
        link = Link(mirror=self.remote.mirror, marker=memory.id, remote_id=copy.id)
        if Link.objects.filter(row=memory.row).exists():
            # A second copy of a memory that we have. Left there, it would bring the memory back once deleted.
            self.to_delete.append(copy.id)
        else:
            link.row, link.wording = memory.row, copy.wording
            link.shared = copy.owner == owner_for(self.base.id, None, shared=True)
        link.save()

    def finish(self) -> None:
        """Deletes the left-over copies, and queues each memory whose copy is missing, refused or unwanted."""
        mirror = self.remote.mirror
        for remote_id in self.to_delete:
            self.remote.delete(remote_id)
            self.counts.removed += 1
        mirror.outgoing.exclude(refusal=None).update(refusal=None, failures=0)
        queued = Exists(mirror.outgoing.filter(row=OuterRef("row")))
        links = mirror.links.filter(~queued, row__isnull=False)
        missing = [pk for pk, remote_id in links.values_list("id", "remote_id") if remote_id not in self.seen]
        for ids in batches(missing):
            self._resend(list(Link.objects.filter(id__in=ids)))
        active = self.base.memories.filter(state=State.ACTIVE)
        unlinked = active.filter(~queued, ~Exists(Link.objects.filter(row=OuterRef("row"))))
        outlived = links.filter(~Exists(active.filter(row=OuterRef("row"))))
        rows: list[Any] = [*unlinked.values_list("row", flat=True), *outlived.values_list("row", flat=True)]
        self.counts.resent += len(rows)
        mirrors.queue_changes(self.base.id, rows)


def _to_draft(base: MemoryBase, copy: Copy) -> Draft | None:
    """Returns the memory that a copy stands for, or None if we cannot store it or tell whose it is."""
    labels = copy.metadata.get(LABELS)
    if not isinstance(labels, dict):
        labels = {}
    # A copy of ours under the shared owner must say so too: older ones are there for having no user.
    says_shared = labels.get("shared") is True or not copy.marker
    with suppress(Invalid, LookupError):
        fields = {
            **{name: labels[name] for name in LABEL_NAMES if name in labels},
            "content": copy.text,
            "user_id": user_from_owner(base.id, copy.owner),
            "shared": says_shared and copy.owner == owner_for(base.id, None, shared=True),
            "metadata": {k: v for k, v in copy.metadata.items() if k not in (MARKER, LABELS, STEP)},
            "created_at": copy.created_at,
        }
        return screen_draft(base, parse(Draft, fields))
    return None
