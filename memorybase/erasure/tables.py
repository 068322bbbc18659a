"""The tables that hold users' text, and how their rows are found, measured, written again and deleted.

Everywhere that a user or an agent leaves something in a base. A door adds its own when it is loaded.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import BigIntegerField, Func, Model, Q, QuerySet, Sum

from memorybase.capture import start
from memorybase.capture.models import LoggedQuery
from memorybase.core.inputs import ScopedInput
from memorybase.jobs.models import Job
from memorybase.memories import bulk
from memorybase.memories.models import Memory, MemoryBase, MemoryVersion
from memorybase.memories.writer import Writer
from memorybase.privacy.detect.repeats import Secrets, is_distinctive
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity
from memorybase.privacy.user_text import DERIVED_COLUMNS, UserTextModel, user_fields
from memorybase.sessions.models import Action, Interaction, Item, Session, SessionMessage, ToolHabit

# How many rows went, by model.
DeletedCounts = Mapping[str, int]


def guarded_models() -> list[type[UserTextModel]]:
    return [model for model in apps.get_models() if issubclass(model, UserTextModel)]


def rows_in_base(model: type[UserTextModel], base: MemoryBase | None) -> QuerySet[Any]:
    rows: QuerySet[Any] = model._default_manager.all()
    return rows.filter(**{f"{model.parent}__base" if model.parent else "base": base})


def secrets_by_user(base: MemoryBase) -> dict[str | None, Secrets]:
    """The distinctive secrets that each user's rows name, for finding them in that user's other rows."""
    found: defaultdict[str | None, dict[str, SensitiveKind]] = defaultdict(dict)
    for model in guarded_models():
        plain = Q(sensitivity=Sensitivity.INTERNAL) & (Q(sealed=False) if model.secondary_fields else Q())
        for row in with_parent(rows_in_base(model, base).exclude(plain)).iterator(100):
            values = row.known_secrets().values
            found[row.scope_row.user_id] |= {
                value: kind for value, kind in values.items() if is_distinctive(value)
            }
    return {user_id: Secrets(values) for user_id, values in found.items() if values}


def with_parent(rows: QuerySet[Any]) -> QuerySet[Any]:
    """A row with a parent is sealed with the key of that one's base."""
    return rows.prefetch_related(rows.model.parent) if rows.model.parent else rows


def delete_rows(writer: Writer, rows: QuerySet[Any]) -> DeletedCounts:
    return rows.only("pk").delete()[1]


def delete_memories(writer: Writer, memories: QuerySet[Memory]) -> DeletedCounts:
    return writer.delete(list(memories.values_list("row", flat=True)))


class _Bytes(Func):
    template = "COALESCE(LENGTH(CAST(%(expressions)s AS BLOB)), 0)"
    output_field = BigIntegerField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="COALESCE(OCTET_LENGTH(%(expressions)s), 0)")


def stored_bytes(rows: QuerySet[Any]) -> int:
    """What their text and vectors take, with those of the rows that would be deleted with them."""
    model: type[Model] = rows.model
    names = [*user_fields(model), *(["vectors"] if hasattr(model, "vectors") else [])]
    own = rows.aggregate(**{f"of_{name}": Sum(_Bytes(name), default=0) for name in names})
    children = [
        relation.related_model._default_manager.filter(**{f"{relation.field.name}__in": rows})
        for relation in model._meta.related_objects
        if getattr(relation.related_model, "parent", None) == relation.field.name
        or hasattr(relation.related_model, "vectors")
    ]
    return sum(own.values()) + sum(map(stored_bytes, children))


def rewrite_text(rows: Sequence[UserTextModel]) -> None:
    """Writes the text of rows of one model as `guard` has planned it, and no other column."""
    if not rows:
        return
    database, model = connections[DEFAULT_DB_ALIAS], type(rows[0])
    columns = [field for field in model._meta.fields if field.name in (*user_fields(model), *DERIVED_COLUMNS)]
    key, assignments = model._meta.pk, ", ".join(f'"{column.column}" = %s' for column in columns)
    values = [
        [column.get_db_prep_save(column.pre_save(row, False), database) for column in [*columns, key]]
        for row in rows
    ]
    with database.cursor() as cursor:
        cursor.executemany(
            f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE "{key.column}" = %s', values
        )


@dataclass(frozen=True)
class ErasureTable:
    """`remove` counts what went by model. With `long_term`, clearing long-term memory takes it too."""

    rows: Callable[[MemoryBase, ScopedInput], QuerySet[Any]]
    long_term: bool = False
    remove: Callable[[Writer, QuerySet[Any]], DeletedCounts] = delete_rows


def rows_by_scope(
    model: type[Model], path: str = "", **only: Any
) -> Callable[[MemoryBase, ScopedInput], QuerySet[Any]]:
    def rows(base: MemoryBase, whom: ScopedInput) -> QuerySet[Any]:
        lookups = {"base": base, **whom.model_dump(include=set(ScopedInput.model_fields), exclude_none=True)}
        return model._default_manager.filter(
            **{path + name: value for name, value in lookups.items()}, **only
        )

    return rows


def jobs_naming(
    scopes: Callable[[Job], Iterable[dict[str, Any]]], **only: Any
) -> Callable[[MemoryBase, ScopedInput], QuerySet[Any]]:
    """For jobs that are filed under nobody, whose payload has the id until they succeed."""

    def rows(base: MemoryBase, whom: ScopedInput) -> QuerySet[Any]:
        ids = whom.model_dump(include=set(ScopedInput.model_fields), exclude_none=True).items()
        jobs = base.jobs.filter(**only).exclude(state=Job.State.SUCCEEDED)
        return jobs.filter(
            id__in=[job.id for job in jobs if any(ids <= each.items() for each in scopes(job))]
        )

    return rows


# In this order, nothing that is left can make more of what has gone: a session a job, or a job a memory.
TABLES = [
    ErasureTable(rows_by_scope(SessionMessage, "session__")),
    ErasureTable(rows_by_scope(Session)),
    ErasureTable(rows_by_scope(Job, kind=start.KIND), long_term=True),
    ErasureTable(jobs_naming(bulk.bulk_job_scopes, kind=bulk.KIND), long_term=True),
    ErasureTable(rows_by_scope(Interaction), long_term=True),
    ErasureTable(rows_by_scope(Item)),
    ErasureTable(rows_by_scope(ToolHabit)),
    ErasureTable(rows_by_scope(LoggedQuery), long_term=True),
    # Last of these, since deleting a memory also deletes the rows that quote it, without counting them.
    ErasureTable(rows_by_scope(Memory), long_term=True, remove=delete_memories),
]

# What a receipt calls the rows of each model.
RECEIPT_NAMES = {
    "bases.Memory": "memories",
    "bases.MemoryVersion": "versions",
    "bases.Embedding": "vectors",
    "agent_sessions.MessageEmbedding": "vectors",
    "agent_sessions.Session": "sessions",
    "agent_sessions.SessionMessage": "messages",
    **{f"agent_sessions.{name}": "working_memory" for name in ("Action", "Item", "Interaction", "ToolHabit")},
    "memories.LoggedQuery": "queries",
    "jobs.Job": "jobs",
}


def count_erasable(base: MemoryBase, whom: ScopedInput) -> dict[str, int]:
    """What an erasure would find, by the names that its receipt uses."""
    counts = Counter[str]()
    # These go with their parents, so they are no holdings of their own.
    children = rows_by_scope(MemoryVersion, "memory__"), rows_by_scope(Action, "session__")
    for rows_of in (*(holding.rows for holding in TABLES), *children):
        rows = rows_of(base, whom)
        if figure := RECEIPT_NAMES.get(rows.model._meta.label):
            counts[figure] += rows.count()
    return dict(+counts)


def has_data(base: MemoryBase, whom: ScopedInput) -> bool:
    return any(holding.rows(base, whom).exists() for holding in TABLES)
