"""What an import says that may quote its file. It is kept apart from the job, and added when that is shown.

A job's result, checkpoint and error hold only counts, codes and our own sentences. The cause of a rejection
is kept with its row in `Rejections`, and all other quotations in `Excerpt`. An erasure reaches both.

The rows that an import rejected, as a file that can be put right and imported again.
"""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Q
from django.utils import timezone

from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.memories.models import Erasure, Memory, MemoryBase
from memorybase.portability.models import Excerpt, Rejections
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import barred_kinds, redact_barred

CAUSE_NOT_SHOWN = Message("The file could not be imported. The cause may quote it, so it is not shown.")
# A turn such as "Yes" may be there any number of times.
_MAX_ORIGINALS = 100


def may_quote_file(job: Job) -> bool:
    """False once someone has been erased while it ran, since its file may hold them."""
    bases = MemoryBase.objects.filter(Q(id=job.base_id) if job.base_id else Q(account_id=job.account_id))
    erasures = Erasure.objects.filter(base_id__in=bases.values("id"), created_at__gte=job.created_at)
    return not any(erasures.values_list("subjects", flat=True))


def save_excerpt(job: Job, role: Excerpt.Role, value: Any, originals: Sequence[list[Any]] = ()) -> None:
    if may_quote_file(job):
        excerpt = Excerpt(job=job, role=role, value=value, originals=list(originals))
        vars(excerpt).update(excerpt.redactions(barred_kinds(job.base.sensitive_data)) if job.base else {})
        excerpt.save()


def save_preview_row(job: Job, shown: dict[str, Any], memory: Memory) -> None:
    """Keeps a row of a dry run, tied to the account's memories that have its id or say the same."""
    words = {name: getattr(memory, name) for name in ("user_id", "agent_id", "app_id", "content")}
    originals: list[list[Any]] = []
    for bases in batches(
        MemoryBase.objects.filter(account_id=job.account_id).values_list("id", flat=True), 50
    ):
        fingerprints = [set_digests(Memory(base_id=base_id, **words)).fingerprint for base_id in bases]
        for same in (Q(id=memory.id), Q(fingerprint__in=fingerprints)):
            found = Memory.objects.filter(same, base_id__in=bases).values_list("row", "fingerprint")
            originals += map(list, found[:_MAX_ORIGINALS])
    save_excerpt(job, Excerpt.Role.ROW, shown, originals)


class PreviewLinker:
    """The rows that the account's dry runs show. An import ties each to the memory that it makes of it."""

    def __init__(self, job: Job, handling: str) -> None:
        self._rows = Excerpt.objects.filter(job__account_id=job.account_id, role=Excerpt.Role.ROW)
        self._handling, self._last = handling, 0
        self._by_content: dict[str, list[int]] = {}

    def tie_to(self, memories: Sequence[Memory]) -> None:
        for excerpt in self._rows.filter(id__gt=self._last).order_by("id"):
            self._by_content.setdefault(redact_barred(self._handling, excerpt.value["content"]), []).append(
                excerpt.id
            )
            self._last = excerpt.id
        for memory in memories:
            for excerpt_id in self._by_content.get(memory.content, ()):
                row = Excerpt.objects.filter(id=excerpt_id)
                for originals in row.values_list("originals", flat=True):
                    if len(originals) < _MAX_ORIGINALS:
                        row.update(originals=[*originals, [memory.row, memory.fingerprint]])


def is_outdated(excerpt: Excerpt) -> bool:
    """Whether a memory with its text has since been deleted, reworded or redacted."""
    wanted = dict(excerpt.originals)
    return dict(Memory.objects.filter(row__in=wanted).values_list("row", "fingerprint")) != wanted


REJECTIONS_KEPT = timedelta(days=7)


def rejection_line(about: dict[str, object], raw: object) -> str:
    """The row with what is said about it, as JSON that any database stores, whatever was wrong with it."""
    try:
        # NaN and Infinity become strings.
        row = json.loads(json.dumps(raw, default=str), parse_constant=str)
        return Rejections.as_line({**about, "row": row})
    except (RecursionError, ValueError):
        return Rejections.as_line({**about, "row": None})


def save_rejections(job: Job, lines: str, handling: str) -> None:
    """A row that was rejected for holding confidential text must not be kept whole for that reason."""
    batch = Rejections(job=job, lines=lines)
    vars(batch).update(batch.redactions(barred_kinds(handling)))
    batch.save()


def prune_rejections() -> None:
    """The rows that a dry run shows are kept as long as rejected ones."""
    for rows in (Rejections.objects.all(), Excerpt.objects.filter(role=Excerpt.Role.ROW)):
        rows.filter(job__finished_at__lt=timezone.now() - REJECTIONS_KEPT).delete()
