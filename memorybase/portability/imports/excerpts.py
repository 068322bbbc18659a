"""Stores what an import says that may quote its file, apart from the job.

A job's result, checkpoint and error hold only counts, codes and our own sentences. A rejected row is kept
with its cause in `Rejections`, as a file that can be corrected and imported again. All other quotations are
kept in `Excerpt`. An erasure reaches both tables, and `results` adds their text when the job is shown.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Q

from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.memories.models import Erasure, Memory, MemoryBase
from memorybase.portability.models import Excerpt, Rejections
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import barred_kinds, redact_barred

CAUSE_NOT_SHOWN = Message("The file could not be imported. The cause may quote it, so it is not shown.")
REJECTIONS_KEPT = timedelta(days=7)
# An excerpt is linked to this many memories at most. A turn such as "Yes" may be there any number of times.
_MAX_ORIGINALS = 100


def may_quote_file(job: Job) -> bool:
    """Whether the job may store text from its file. Not once someone was erased while it ran."""
    bases = MemoryBase.objects.filter(Q(id=job.base_id) if job.base_id else Q(account_id=job.account_id))
    erasures = Erasure.objects.filter(base_id__in=bases.values("id"), created_at__gte=job.created_at)
    return not any(erasures.values_list("subjects", flat=True))


def save_excerpt(job: Job, role: Excerpt.Role, value: Any, originals: Sequence[list[Any]] = ()) -> None:
    """Stores a quotation, redacted as the base demands, if the job may still quote its file."""
    if not may_quote_file(job):
        return
    excerpt = Excerpt(job=job, role=role, value=value, originals=list(originals))
    if job.base:
        vars(excerpt).update(excerpt.redactions(barred_kinds(job.base.sensitive_data)))
    excerpt.save()


def save_preview_row(job: Job, shown: dict[str, Any], memory: Memory) -> None:
    """Stores a row that a dry run shows, linked to the account's memories that have its id or its text."""
    fields = {name: getattr(memory, name) for name in ("user_id", "agent_id", "app_id", "content")}
    all_base_ids = MemoryBase.objects.filter(account_id=job.account_id).values_list("id", flat=True)
    originals: list[list[Any]] = []
    for base_ids in batches(all_base_ids, 50):
        fingerprints = [set_digests(Memory(base_id=base_id, **fields)).fingerprint for base_id in base_ids]
        for same in (Q(id=memory.id), Q(fingerprint__in=fingerprints)):
            found = Memory.objects.filter(same, base_id__in=base_ids).values_list("row", "fingerprint")
            originals += map(list, found[:_MAX_ORIGINALS])
    save_excerpt(job, Excerpt.Role.ROW, shown, originals)


class PreviewLinker:
    """Links the rows that the account's dry runs show to the memories that an import makes of them.

    A linked row is no longer shown once its memory has lost that text.
    """

    def __init__(self, job: Job, handling: str) -> None:
        self._rows = Excerpt.objects.filter(job__account_id=job.account_id, role=Excerpt.Role.ROW)
        self._handling, self._last_id = handling, 0
        self._by_content: dict[str, list[int]] = {}

    def link(self, memories: Sequence[Memory]) -> None:
        for excerpt in self._rows.filter(id__gt=self._last_id).order_by("id"):
            content = redact_barred(self._handling, excerpt.value["content"])
            self._by_content.setdefault(content, []).append(excerpt.id)
            self._last_id = excerpt.id
        for memory in memories:
            for excerpt_id in self._by_content.get(memory.content, ()):
                row = Excerpt.objects.filter(id=excerpt_id)
                for originals in row.values_list("originals", flat=True):
                    if len(originals) < _MAX_ORIGINALS:
                        row.update(originals=[*originals, [memory.row, memory.fingerprint]])


def is_outdated(excerpt: Excerpt) -> bool:
    """Whether a memory with the excerpt's text has since been deleted, reworded or redacted."""
    wanted = dict(excerpt.originals)
    return dict(Memory.objects.filter(row__in=wanted).values_list("row", "fingerprint")) != wanted


def save_rejections(job: Job, lines: str, handling: str) -> None:
    """Stores a batch's rejected rows, redacted as the base demands.

    Otherwise a row that was rejected for holding confidential text would be kept whole for that very reason.
    """
    batch = Rejections(job=job, lines=lines)
    vars(batch).update(batch.redactions(barred_kinds(handling)))
    batch.save()
