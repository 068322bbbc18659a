"""Applies a base's retention: deletes, archives or compresses the rows that are due.

`RetentionRules` says which rows are due, and `_STEPS` what is done to them. `apply_retention` does it, and
`preview_retention` only counts.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self
from uuid import UUID

from django.conf import settings
from django.db.models import BigIntegerField, F, Func, Model, Q, QuerySet, Sum
from django.utils import timezone

from memorybase.capture import start
from memorybase.capture.models import LoggedQuery
from memorybase.core.iterables import batches
from memorybase.erasure.protection import rewrite_text, with_parent
from memorybase.erasure.tables import delete_memories, delete_rows
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, MemoryBase, MemoryVersion, State
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.writer import Writer, writing
from memorybase.portability.models import Pulled
from memorybase.privacy.user_text import classify_rows, user_fields
from memorybase.sessions.lifecycle import delete_session
from memorybase.sessions.models import Item, Session, SessionMessage

BYTES_SAVED = "bytes_saved"

# The rows that one rule has made due. The querysets are of one model, and may overlap.
DueRows = list[QuerySet[Any]]


def expired_jobs(now: datetime) -> QuerySet[Job]:
    """Returns the jobs that ended long enough ago to be deleted.

    A capture that failed holds the only copy of its conversation, and stays until someone dismisses it.
    """
    ended = Job.objects.filter(finished_at__lte=now - timedelta(days=settings.JOB_DAYS))
    return ended.exclude(kind=start.KIND, state=Job.State.FAILED, dry_run=False)


@dataclass(frozen=True)
class RetentionRules:
    """Says which of a base's rows are due at the moment `now`. Each public method is one rule.

    A limit can be set on the base, on a strategy and on a sensitivity. A strategy's replaces the base's for
    its memories, and a sensitivity's applies besides. `strategies` holds each strategy's limits by its id.
    In the private methods, `name` is a limit's name, and `path` leads from the rows to their memory.
    """

    base: MemoryBase
    strategies: dict[UUID, dict[str, int]]
    now: datetime

    @classmethod
    def for_base(cls, base: MemoryBase, now: datetime) -> Self:
        return cls(base, dict(base.strategies.values_list("id", "retention")), now)

    def _limits_by_sensitivity(self, name: str, path: str = "") -> Iterator[tuple[Q, int]]:
        for sensitivity, retention in self.base.retention_by_sensitivity.items():
            if name in retention:
                yield Q((f"{path}sensitivity", sensitivity)), retention[name]

    def _limits(self, name: str, path: str = "") -> Iterator[tuple[Q, int]]:
        """Yields each limit of this name, with the condition for the memories that it applies to."""
        own: defaultdict[int, list[UUID]] = defaultdict(list)
        for strategy_id, retention in self.strategies.items():
            if name in retention:
                own[retention[name]].append(strategy_id)
        yield from ((Q((f"{path}strategy__in", ids)), limit) for limit, ids in own.items())
        if name in self.base.retention:
            others = [strategy_id for ids in own.values() for strategy_id in ids]
            yield ~Q((f"{path}strategy__in", others)), self.base.retention[name]
        yield from self._limits_by_sensitivity(name, path)

    def _ago(self, seconds: int) -> datetime:
        return self.now - timedelta(seconds=seconds)

    def _past_limit(self, name: str, path: str = "") -> Iterator[Q]:
        """Yields a condition for each limit, which the memories that are older than it meet.

        A memory's age counts from when it was made or last restated, which sets `confirmed_at`. Any edit sets
        `updated_at`, so that has no say.
        """
        for applies, seconds in self._limits(name, path):
            cutoff = self._ago(seconds)
            made_before = Q((f"{path}created_at__lte", cutoff))
            not_restated = Q((f"{path}confirmed_at__lte", cutoff)) | Q((f"{path}confirmed_at", None))
            yield applies & made_before & not_restated

    def _past_max_age(self, time: str) -> Iterator[Q]:
        """Yields the conditions for rows that no strategy made, whose age is in the column `time`."""
        general = [(Q(), self.base.retention["max_age"])] if "max_age" in self.base.retention else []
        for applies, seconds in [*general, *self._limits_by_sensitivity("max_age")]:
            yield applies & Q((f"{time}__lte", self._ago(seconds)))

    @property
    def _memories(self) -> QuerySet[Memory]:
        return Memory.objects.filter(base_id=self.base.id)

    @property
    def _versions(self) -> QuerySet[MemoryVersion]:
        return MemoryVersion.objects.filter(memory__base_id=self.base.id)

    def expired(self) -> DueRows:
        return [] if self.base.keep_expired else [self._memories.filter(expires_at__lte=self.now)]

    def too_old(self) -> DueRows:
        return [self._memories.filter(aged) for aged in self._past_limit("max_age")]

    def surplus_versions(self) -> DueRows:
        """The versions beyond `max_versions`, and those too old for a sensitivity that their memory lost."""
        due: DueRows = []
        for applies, limit in self._limits("max_versions", "memory__"):
            due.append(self._versions.filter(applies, version__lte=F("memory__version") - limit))
        for applies, seconds in self._limits_by_sensitivity("max_age"):
            due.append(self._versions_worded_before(applies, seconds))
        return due

    def _versions_worded_before(self, applies: Q, seconds: int) -> QuerySet[MemoryVersion]:
        """Returns the versions whose words are too old. One that only added a tag has earlier words."""
        versions = self._versions.filter(applies).exclude(sensitivity=F("memory__sensitivity"))
        old = Q(updated_at__lte=self._ago(seconds))
        candidates = versions.filter(memory__in=versions.filter(old).values("memory"))
        due, last = [], None
        history = candidates.order_by("memory", "version")
        for key, memory, content, written in history.values_list("pk", "memory", "content", "updated_at"):
            if written <= self._ago(seconds):
                last = memory, content
            elif last == (memory, content):
                due.append(key)
        return versions.filter(old | Q(pk__in=due))

    def to_archive(self) -> DueRows:
        return [self._memories.filter(aged, state=State.ACTIVE) for aged in self._past_limit("archive_after")]

    def to_compress(self) -> DueRows:
        return [self._memories.filter(aged, compressed=False) for aged in self._past_limit("compress_after")]

    def versions_to_compress(self) -> DueRows:
        uncompressed = self._versions.filter(compressed=False)
        return [uncompressed.filter(aged) for aged in self._past_limit("compress_after", "memory__")]

    def old_sessions(self) -> DueRows:
        if "max_age" not in self.base.retention:
            return []
        ended = Session.objects.filter(base_id=self.base.id).exclude(state=Session.State.ACTIVE)
        return [ended.filter(last_activity_at__lte=self._ago(self.base.retention["max_age"]))]

    def old_messages(self) -> DueRows:
        """The expired and the old messages. An active session keeps its old ones, for their transfer."""
        messages = SessionMessage.objects.filter(session__base_id=self.base.id)
        inactive = messages.exclude(session__state=Session.State.ACTIVE)
        old = [inactive.filter(aged) for aged in self._past_max_age("created_at")]
        return [messages.filter(expires_at__lte=self.now), *old]

    def expired_items(self) -> DueRows:
        return [Item.objects.filter(base_id=self.base.id, expires_at__lte=self.now)]

    def old_queries(self) -> DueRows:
        queries = LoggedQuery.objects.filter(base_id=self.base.id)
        old = Q(created_at__lte=self.now - timedelta(days=settings.QUERY_DAYS))
        return [queries.filter(due) for due in [old, *self._past_max_age("created_at")]]

    def old_jobs(self) -> DueRows:
        """The expired jobs, and the captures whose result would outlast the memories that it quotes."""
        captures = Job.objects.filter(base_id=self.base.id, kind=start.KIND, state=Job.State.SUCCEEDED)
        ages = [retention["max_age"] for retention in self.strategies.values() if "max_age" in retention]
        by_strategy = [Q(finished_at__lte=self._ago(min(ages)))] if ages else []
        quoting = [captures.filter(aged) for aged in [*by_strategy, *self._past_max_age("finished_at")]]
        return [expired_jobs(self.now).filter(base_id=self.base.id), *quoting]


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
    """One rule, and what is done to its rows. `figure` is what the report counts them as."""

    figure: str
    due: Callable[[RetentionRules], DueRows]
    action: Callable[[Writer, QuerySet[Any]], object]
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
    """Counts what `apply_retention` would do. Its `bytes_saved` leaves out what compressing would save."""
    figures = empty_figures()
    # Nothing is really deleted, so later steps must be kept from counting these rows, or their children.
    deleted: defaultdict[Any, set[Any]] = defaultdict(set)
    for step in _STEPS:
        counted: set[Any] = set()
        for rows in step.due(rules):
            model = rows.model
            parent = model.parent and model._meta.get_field(model.parent).related_model
            due = {
                key
                for key, parent_key in rows.values_list("pk", model.parent or "pk")
                if not (key in counted or key in deleted[model] or parent_key in deleted[parent])
            }
            counted |= due
            figures[step.figure] += len(due)
            if step.deletes:
                deleted[model] |= due
                for ids in batches(due):
                    figures[BYTES_SAVED] += _stored_bytes(model.objects.filter(pk__in=ids))
    return figures


def apply_retention(base: MemoryBase, figures: Counter[str], heartbeat: Callable[[int], None]) -> None:
    """Carries out every step, a batch to a transaction, and adds what it did to `figures` as it goes.

    The due rows are listed with no lock, and each batch is checked again under the base's. `heartbeat` is
    given the step's number in each transaction, and may raise to undo that batch and stop.
    """
    now, throttle = timezone.now(), JobThrottle()
    rules = RetentionRules.for_base(base, now)
    for number, step in enumerate(_STEPS):
        for batch in batches(sorted(step.ids(rules))):
            with writing(base) as writer:
                # The policy may have been lifted meanwhile, or a memory restored.
                ids = step.ids(RetentionRules.for_base(writer.base, now), among=batch)
                rows = step.due(rules)[0].model.objects.filter(pk__in=ids)
                before = _stored_bytes(rows)
                step.action(writer, rows)
                heartbeat(number)
                saved = before - _stored_bytes(rows)
            figures.update({step.figure: len(ids), BYTES_SAVED: saved})
            throttle.rest()


class _ByteLength(Func):
    template = "COALESCE(LENGTH(CAST(%(expressions)s AS BLOB)), 0)"
    output_field = BigIntegerField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="COALESCE(OCTET_LENGTH(%(expressions)s), 0)")


def _stored_bytes(rows: QuerySet[Any]) -> int:
    """Returns the size of the rows' text and vectors, with that of the rows that are deleted with them."""
    model: type[Model] = rows.model
    names = [*user_fields(model), *(["vectors"] if hasattr(model, "vectors") else [])]
    own = rows.aggregate(**{f"of_{name}": Sum(_ByteLength(name), default=0) for name in names})
    children = [
        relation.related_model._default_manager.filter(**{f"{relation.field.name}__in": rows})
        for relation in model._meta.related_objects
        if getattr(relation.related_model, "parent", None) == relation.field.name
        or hasattr(relation.related_model, "vectors")
    ]
    return sum(own.values()) + sum(map(_stored_bytes, children))
