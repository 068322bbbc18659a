"""Applies a base's retention, a batch to a transaction, or counts what it would do."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from memorybase.bases.models import Memory, MemoryBase, State
from memorybase.batching import batches
from memorybase.jobs.models import Job
from memorybase.memories.pace import Pace
from memorybase.memories.writer import Writer, writing
from memorybase.privacy.guarded import guard
from memorybase.sessions.lifecycle import delete_session
from memorybase.transfer.models import Pulled
from memorybase.upkeep.rules import Due, Rules
from memorybase.upkeep.tables import delete, forget, rewrite, stored_bytes, with_parent

SAVED = "bytes_saved"


def _archive(writer: Writer, memories: QuerySet[Memory]) -> None:
    for memory in memories:
        writer.amend(memory, {"state": State.ARCHIVED})


def _compress(writer: Writer, rows: QuerySet[Any]) -> None:
    found = list(with_parent(rows))
    for row in found:
        row.compressed = True
    guard(found, writer.base.sensitive_data)
    rewrite(found)


def _delete_sessions(writer: Writer, sessions: QuerySet[Any]) -> None:
    for session in sessions.defer("working"):
        delete_session(writer.base, session)


def _delete_jobs(writer: Writer, jobs: QuerySet[Job]) -> None:
    # With no job, these would count as pulled for good, and no later pull would bring them.
    Pulled.objects.filter(~Pulled.JOB_STANDS, job__in=jobs).delete()
    delete(writer, jobs)


@dataclass(frozen=True)
class _Step:
    """`figure` is what the report counts its rows as."""

    figure: str
    due: Callable[[Rules], Due]
    act: Callable[[Writer, QuerySet[Any]], object]
    deletes: bool = True

    def ids(self, rules: Rules, among: list[Any] | None = None) -> set[Any]:
        chosen = Q() if among is None else Q(pk__in=among)
        return {key for rows in self.due(rules) for key in rows.filter(chosen).values_list("pk", flat=True)}


_STEPS = [
    _Step("expired", Rules.expired, forget),
    _Step("deleted", Rules.too_old, forget),
    _Step("versions_deleted", Rules.surplus_versions, delete),
    _Step("archived", Rules.to_archive, _archive, deletes=False),
    _Step("compressed", Rules.to_compress, _compress, deletes=False),
    _Step("versions_compressed", Rules.versions_to_compress, _compress, deletes=False),
    _Step("sessions_deleted", Rules.old_sessions, _delete_sessions),
    _Step("messages_deleted", Rules.old_messages, delete),
    _Step("items_deleted", Rules.expired_items, delete),
    _Step("queries_deleted", Rules.old_queries, delete),
    _Step("jobs_deleted", Rules.old_jobs, _delete_jobs),
]
STEPS = len(_STEPS)


def no_figures() -> Counter[str]:
    return Counter(dict.fromkeys([*(step.figure for step in _STEPS), SAVED], 0))


def foresee(rules: Rules) -> Counter[str]:
    """What `apply` would do. Its `bytes_saved` leaves out what compressing would save."""
    figures, gone = no_figures(), dict[Any, set[Any]]()
    for step in _STEPS:
        for rows in step.due(rules):
            model = rows.model
            parent = model.parent and model._meta.get_field(model.parent).related_model
            counted, doomed = gone.setdefault(step, set()), gone.setdefault(model, set())
            due = {
                key
                for key, parent_key in rows.values_list("pk", model.parent or "pk")
                if not (key in counted or key in doomed or parent_key in gone.get(parent, ()))
            }
            counted |= due
            figures[step.figure] += len(due)
            if step.deletes:
                doomed |= due
                figures[SAVED] += sum(stored_bytes(model.objects.filter(pk__in=ids)) for ids in batches(due))
    return figures


def apply(base: MemoryBase, figures: Counter[str], pulse: Callable[[int], None]) -> None:
    """Adds to `figures` as it goes. `pulse` is given the step's number in each transaction, and may raise."""
    now, pace = timezone.now(), Pace()
    rules = Rules.of(base, now)
    for number, step in enumerate(_STEPS):
        for batch in batches(sorted(step.ids(rules))):
            with writing(base) as writer:
                # The policy may have been lifted meanwhile, or a memory restored.
                ids = step.ids(Rules.of(writer.base, now), among=batch)
                rows = step.due(rules)[0].model.objects.filter(pk__in=ids)
                before = stored_bytes(rows)
                step.act(writer, rows)
                pulse(number)
                saved = before - stored_bytes(rows)
            figures.update({step.figure: len(ids), SAVED: saved})
            pace.rest()
