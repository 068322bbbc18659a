"""The tables that hold users' data.

`TABLES` lists everywhere that a user or an agent leaves something in a base, and an erasure goes through it.
A new table with a `user_id` belongs there, and a test fails until it is.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.db.models import Model, Q, QuerySet

from memorybase.core.inputs import ScopedInput
from memorybase.jobs.models import Job
from memorybase.memories import bulk
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.writer import Writer
from memorybase.privacy.digests import subject_digests

# How many rows were deleted, by their model's label.
DeletedCounts = Mapping[str, int]


def rows_in_scope(model: type[Model], base: MemoryBase, scope: ScopedInput, via: str = "") -> QuerySet[Any]:
    """Returns a model's rows of this user or agent. `via` names the parent that has the ids, if one does."""
    prefix = f"{via}__" if via else ""
    lookups = {"base": base, **scope.scope_ids()}
    return model._default_manager.filter(**{prefix + name: value for name, value in lookups.items()})


def jobs_naming(
    jobs: QuerySet[Job], scope: ScopedInput, scopes_of: Callable[[Job], Iterable[dict[str, Any]]]
) -> QuerySet[Job]:
    """Returns those of the jobs whose payload names the user or agent.

    It is for jobs that are filed under nobody. `scopes_of` reads the ids from a payload, which keeps them
    until its job has succeeded.
    """
    wanted = scope.scope_ids().items()
    jobs = jobs.exclude(state=Job.State.SUCCEEDED)
    ids = [job.id for job in jobs if any(wanted <= named.items() for named in scopes_of(job))]
    return jobs.filter(id__in=ids)


def _bulk_jobs(base: MemoryBase, scope: ScopedInput) -> QuerySet[Job]:
    return jobs_naming(base.jobs.filter(kind=bulk.KIND), scope, bulk.bulk_job_scopes)


def _replies(base: MemoryBase, scope: ScopedInput) -> QuerySet[Any]:
    """Returns the stored answers to idempotent requests that concerned the user or agent."""
    concerned = [Q(subjects__contains=digest) for digest in subject_digests([scope])]
    replies: QuerySet[Any] = apps.get_model("api.Reply").objects.all()
    return replies.filter(*concerned, base=base, body__isnull=False)


def _blank_replies(writer: Writer, replies: QuerySet[Any]) -> DeletedCounts:
    """Removes the answers' text. The rows stay, or a late repeat of a request would store the text again."""
    return {"api.Reply": replies.update(body=None)}


def delete_rows(writer: Writer, rows: QuerySet[Any]) -> DeletedCounts:
    return rows.only("pk").delete()[1]


def delete_memories(writer: Writer, memories: QuerySet[Memory]) -> DeletedCounts:
    return writer.delete(list(memories.values_list("row", flat=True)))


@dataclass(frozen=True)
class ErasureTable:
    """A table that an erasure removes rows from, named by its model's label.

    Its rows are found by their base and ids, or by those of the parent that `via` names, and must match
    `only`. `find` replaces all that. With `long_term`, clearing long-term memory removes them too.
    """

    label: str
    via: str = ""
    only: Mapping[str, str] = field(default_factory=dict)
    find: Callable[[MemoryBase, ScopedInput], QuerySet[Any]] | None = None
    remove: Callable[[Writer, QuerySet[Any]], DeletedCounts] = delete_rows
    long_term: bool = False

    def rows(self, base: MemoryBase, scope: ScopedInput) -> QuerySet[Any]:
        if self.find:
            return self.find(base, scope)
        return rows_in_scope(apps.get_model(self.label), base, scope, self.via).filter(**self.only)


# In this order, nothing that is left can make more of what has gone: a session a job, or a job a memory.
TABLES = [
    ErasureTable("agent_sessions.SessionMessage", via="session"),
    ErasureTable("agent_sessions.Session"),
    ErasureTable("jobs.Job", only={"kind": "capture"}, long_term=True),
    ErasureTable("memories.SeenMessage", long_term=True),
    ErasureTable("jobs.Job", find=_bulk_jobs, long_term=True),
    ErasureTable("agent_sessions.Interaction", long_term=True),
    ErasureTable("agent_sessions.Item"),
    ErasureTable("agent_sessions.ToolHabit"),
    ErasureTable("memories.LoggedQuery", long_term=True),
    # After those above, since deleting a memory also deletes the rows that quote it, without counting them.
    ErasureTable("bases.Memory", remove=delete_memories, long_term=True),
    ErasureTable("compat.Event", only={"kind": "ADD"}, long_term=True),
    ErasureTable("compat.Event"),
    ErasureTable("api.Reply", find=_replies, remove=_blank_replies, long_term=True),
    ErasureTable("insight.Question", long_term=True),
]

# These are deleted with their parents, and listed only to be counted beforehand.
_CHILD_TABLES = [
    ErasureTable("bases.MemoryVersion", via="memory"),
    ErasureTable("agent_sessions.Action", via="session"),
]

# What an erasure's receipt calls the rows of each model. The rows of any other are not counted.
RECEIPT_NAMES = {
    "bases.Memory": "memories",
    "bases.MemoryVersion": "versions",
    "bases.Embedding": "vectors",
    "agent_sessions.MessageEmbedding": "vectors",
    "agent_sessions.Session": "sessions",
    "agent_sessions.SessionMessage": "messages",
    "agent_sessions.Action": "working_memory",
    "agent_sessions.Item": "working_memory",
    "agent_sessions.Interaction": "working_memory",
    "agent_sessions.ToolHabit": "working_memory",
    "memories.LoggedQuery": "queries",
    "jobs.Job": "jobs",
    "api.Reply": "replies",
    "insight.Question": "questions",
}


def count_erasable(base: MemoryBase, scope: ScopedInput) -> dict[str, int]:
    """Counts what an erasure would find, by the names that its receipt uses. Zeros are left out."""
    counts = Counter[str]()
    for table in [*TABLES, *_CHILD_TABLES]:
        if name := RECEIPT_NAMES.get(table.label):
            counts[name] += table.rows(base, scope).count()
    return {name: count for name, count in counts.items() if count}


def has_data(base: MemoryBase, scope: ScopedInput) -> bool:
    return any(table.rows(base, scope).exists() for table in TABLES)
