"""Which of a base's rows its retention has made due. Each rule gives querysets, which may overlap.

Applies a base's retention, a batch to a transaction, or counts what it would do.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self
from uuid import UUID

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from memorybase.capture import start
from memorybase.capture.models import LoggedQuery
from memorybase.core.iterables import batches
from memorybase.erasure.tables import delete_memories, delete_rows, rewrite_text, stored_bytes, with_parent
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, MemoryBase, MemoryVersion, State
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.writer import Writer, writing
from memorybase.portability.models import Pulled
from memorybase.privacy.user_text import classify_rows
from memorybase.sessions.lifecycle import delete_session
from memorybase.sessions.models import Item, Session, SessionMessage

DueRows = list[QuerySet[Any]]


def expired_jobs(now: datetime) -> QuerySet[Job]:
    """A capture that failed holds the only copy of its conversation, and stays until someone dismisses it."""
    ended = Job.objects.filter(finished_at__lte=now - timedelta(days=settings.JOB_DAYS))
    return ended.exclude(kind=start.KIND, state=Job.State.FAILED, dry_run=False)


@dataclass(frozen=True)
class RetentionRules:
    base: MemoryBase
    strategies: dict[UUID, dict[str, int]]
    now: datetime

    @classmethod
    def of(cls, base: MemoryBase, now: datetime) -> Self:
        return cls(base, dict(base.strategies.values_list("id", "retention")), now)

    def _by_class(self, name: str, path: str = "") -> Iterator[tuple[Q, int]]:
        for sensitivity, retention in self.base.retention_by_sensitivity.items():
            if name in retention:
                yield Q((f"{path}sensitivity", sensitivity)), retention[name]

    def _limits(self, name: str, path: str = "") -> Iterator[tuple[Q, int]]:
        """Each limit with the memories that it holds for. A strategy's replaces the base's."""
        own: defaultdict[int, list[UUID]] = defaultdict(list)
        for strategy_id, retention in self.strategies.items():
            if name in retention:
                own[retention[name]].append(strategy_id)
        yield from ((Q((f"{path}strategy__in", ids)), limit) for limit, ids in own.items())
        if name in self.base.retention:
            others = [strategy_id for ids in own.values() for strategy_id in ids]
            yield ~Q((f"{path}strategy__in", others)), self.base.retention[name]
        yield from self._by_class(name, path)

    def _ago(self, seconds: int) -> datetime:
        return self.now - timedelta(seconds=seconds)

    def _aged(self, name: str, path: str = "") -> Iterator[Q]:
        """A restatement sets `confirmed_at`. Any edit sets `updated_at`, so that has no say."""
        for whose, seconds in self._limits(name, path):
            created, confirmed = (
                Q((f"{path}{at}__lte", self._ago(seconds))) for at in ("created_at", "confirmed_at")
            )
            yield whose & created & (confirmed | Q((f"{path}confirmed_at", None)))

    def _past_max_age(self, time: str) -> Iterator[Q]:
        """For rows that no strategy made."""
        general = [(Q(), self.base.retention["max_age"])] if "max_age" in self.base.retention else []
        for whose, seconds in [*general, *self._by_class("max_age")]:
            yield whose & Q((f"{time}__lte", self._ago(seconds)))

    @property
    def _memories(self) -> QuerySet[Memory]:
        return Memory.objects.filter(base_id=self.base.id)

    @property
    def _versions(self) -> QuerySet[MemoryVersion]:
        return MemoryVersion.objects.filter(memory__base_id=self.base.id)

    def expired(self) -> DueRows:
        return [] if self.base.keep_expired else [self._memories.filter(expires_at__lte=self.now)]

    def too_old(self) -> DueRows:
        return [self._memories.filter(aged) for aged in self._aged("max_age")]

    def surplus_versions(self) -> DueRows:
        """A version of a higher class than its memory has now goes by that class's age."""
        counted = self._limits("max_versions", "memory__")
        return [
            *(
                self._versions.filter(whose, version__lte=F("memory__version") - most)
                for whose, most in counted
            ),
            *(self._versions_said_before(whose, seconds) for whose, seconds in self._by_class("max_age")),
        ]

    def _versions_said_before(self, whose: Q, seconds: int) -> QuerySet[MemoryVersion]:
        """A version that only added a tag is as old as the one whose words it has."""
        versions = self._versions.filter(whose).exclude(sensitivity=F("memory__sensitivity"))
        old = Q(updated_at__lte=self._ago(seconds))
        candidates = versions.filter(memory__in=versions.filter(old).values("memory"))
        due, last = [], None
        for key, memory, content, written in candidates.order_by("memory", "version").values_list(
            "pk", "memory", "content", "updated_at"
        ):
            if written <= self._ago(seconds):
                last = memory, content
            elif last == (memory, content):
                due.append(key)
        return versions.filter(old | Q(pk__in=due))

    def to_archive(self) -> DueRows:
        return [self._memories.filter(aged, state=State.ACTIVE) for aged in self._aged("archive_after")]

    def to_compress(self) -> DueRows:
        return [self._memories.filter(aged, compressed=False) for aged in self._aged("compress_after")]

    def versions_to_compress(self) -> DueRows:
        return [
            self._versions.filter(aged, compressed=False) for aged in self._aged("compress_after", "memory__")
        ]

    def old_sessions(self) -> DueRows:
        if "max_age" not in self.base.retention:
            return []
        ended = Session.objects.filter(base_id=self.base.id).exclude(state=Session.State.ACTIVE)
        return [ended.filter(last_activity_at__lte=self._ago(self.base.retention["max_age"]))]

    def old_messages(self) -> DueRows:
        """An active session keeps all but its expired ones, since they may not have been transferred yet."""
        messages = SessionMessage.objects.filter(session__base_id=self.base.id)
        at_rest = messages.exclude(session__state=Session.State.ACTIVE)
        return [
            messages.filter(expires_at__lte=self.now),
            *map(at_rest.filter, self._past_max_age("created_at")),
        ]

    def expired_items(self) -> DueRows:
        return [Item.objects.filter(base_id=self.base.id, expires_at__lte=self.now)]

    def old_queries(self) -> DueRows:
        queries = LoggedQuery.objects.filter(base_id=self.base.id)
        old = Q(created_at__lte=self.now - timedelta(days=settings.QUERY_DAYS))
        return [queries.filter(due) for due in [old, *self._past_max_age("created_at")]]

    def old_jobs(self) -> DueRows:
        """A capture's result quotes its memories, and must not outlast them."""
        captures = Job.objects.filter(base_id=self.base.id, kind=start.KIND, state=Job.State.SUCCEEDED)
        ages = [retention["max_age"] for retention in self.strategies.values() if "max_age" in retention]
        by_strategy = [Q(finished_at__lte=self._ago(min(ages)))] if ages else []
        return [
            expired_jobs(self.now).filter(base_id=self.base.id),
            *map(captures.filter, [*by_strategy, *self._past_max_age("finished_at")]),
        ]


BYTES_SAVED = "bytes_saved"


def _archive(writer: Writer, memories: QuerySet[Memory]) -> None:
    for memory in memories:
        writer.update(memory, {"state": State.ARCHIVED})


def _compress(writer: Writer, rows: QuerySet[Any]) -> None:
    found = list(with_parent(rows))
    for row in found:
        row.compressed = True
    classify_rows(found, writer.base.sensitive_data)
    rewrite_text(found)


def _delete_sessions(writer: Writer, sessions: QuerySet[Any]) -> None:
    for session in sessions.defer("working"):
        delete_session(writer.base, session)


def _delete_jobs(writer: Writer, jobs: QuerySet[Job]) -> None:
    # With no job, these would count as pulled for good, and no later pull would bring them.
    Pulled.objects.filter(~Pulled.JOB_STANDS, job__in=jobs).delete()
    delete_rows(writer, jobs)


@dataclass(frozen=True)
class _Step:
    """`figure` is what the report counts its rows as."""

    figure: str
    due: Callable[[RetentionRules], DueRows]
    act: Callable[[Writer, QuerySet[Any]], object]
    deletes: bool = True

    def ids(self, rules: RetentionRules, among: list[Any] | None = None) -> set[Any]:
        chosen = Q() if among is None else Q(pk__in=among)
        return {key for rows in self.due(rules) for key in rows.filter(chosen).values_list("pk", flat=True)}


_STEPS = [
    _Step("expired", RetentionRules.expired, delete_memories),
    _Step("deleted", RetentionRules.too_old, delete_memories),
    _Step("versions_deleted", RetentionRules.surplus_versions, delete_rows),
    _Step("archived", RetentionRules.to_archive, _archive, deletes=False),
    _Step("compressed", RetentionRules.to_compress, _compress, deletes=False),
    _Step("versions_compressed", RetentionRules.versions_to_compress, _compress, deletes=False),
    _Step("sessions_deleted", RetentionRules.old_sessions, _delete_sessions),
    _Step("messages_deleted", RetentionRules.old_messages, delete_rows),
    _Step("items_deleted", RetentionRules.expired_items, delete_rows),
    _Step("queries_deleted", RetentionRules.old_queries, delete_rows),
    _Step("jobs_deleted", RetentionRules.old_jobs, _delete_jobs),
]
STEP_COUNT = len(_STEPS)


def empty_figures() -> Counter[str]:
    return Counter(dict.fromkeys([*(step.figure for step in _STEPS), BYTES_SAVED], 0))


def preview_retention(rules: RetentionRules) -> Counter[str]:
    """What `apply` would do. Its `bytes_saved` leaves out what compressing would save."""
    figures, gone = empty_figures(), dict[Any, set[Any]]()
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
                figures[BYTES_SAVED] += sum(
                    stored_bytes(model.objects.filter(pk__in=ids)) for ids in batches(due)
                )
    return figures


def apply_retention(base: MemoryBase, figures: Counter[str], pulse: Callable[[int], None]) -> None:
    """Adds to `figures` as it goes. `pulse` is given the step's number in each transaction, and may raise."""
    now, pace = timezone.now(), JobThrottle()
    rules = RetentionRules.of(base, now)
    for number, step in enumerate(_STEPS):
        for batch in batches(sorted(step.ids(rules))):
            with writing(base) as writer:
                # The policy may have been lifted meanwhile, or a memory restored.
                ids = step.ids(RetentionRules.of(writer.base, now), among=batch)
                rows = step.due(rules)[0].model.objects.filter(pk__in=ids)
                before = stored_bytes(rows)
                step.act(writer, rows)
                pulse(number)
                saved = before - stored_bytes(rows)
            figures.update({step.figure: len(ids), BYTES_SAVED: saved})
            pace.rest()
