"""Creates, edits and deletes bases, and counts what they hold."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol

from django.db import transaction
from django.db.models import Count, F, Max, OuterRef, Q, QuerySet, Subquery, Sum, Value
from django.db.models.functions import Coalesce
from pydantic import AfterValidator, Field

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Action, AuditEntry
from memorybase.core import limits, transactions
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Id, Input, Label, validate_storable
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles
from memorybase.engine.adapter import engine_for
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.memories import changes
from memorybase.memories.models import Embedding, Memory, MemoryBase, State, has_users, unexpired_q
from memorybase.memories.reembed import start_reembedding
from memorybase.memories.schemas import ClassRetention, OptionalClassRetention, OptionalRetention, Retention
from memorybase.memories.strategies import DEFAULT_STRATEGIES, Config, ListedStrategy, replace_strategies
from memorybase.privacy import vacuum
from memorybase.privacy.policy import Handling
from memorybase.search.index import evict_erased
from strategies.models import StrategyType
from strategies.templates import TEMPLATES, Template

# The kind of job that applies a new `sensitive_data` to what a base holds already.
PROTECT_KIND = "protect"
_DELETE_BATCH = 5_000
# The audit log gives the new values of these settings, and only the names of the others.
_VALUE_IS_AUDITED = (
    "status",
    "embedding",
    "sensitive_data",
    "retention",
    "retention_by_sensitivity",
    "keep_expired",
)


def _validate_profile(name: str) -> str:
    names = [profile.name for profile in embedding_profiles.list_profiles()]
    if name not in names:
        raise ValueError(Message("Must be one of {names}", names=", ".join(names)))
    return name


def _validate_template(name: str) -> str:
    if name not in TEMPLATES:
        raise ValueError(Message("Must be one of {names}", names=", ".join(TEMPLATES)))
    return name


class _BaseFields(Input):
    name: Label
    description: (
        Annotated[str, Field(max_length=limits.DESCRIPTION), AfterValidator(validate_storable)] | None
    ) = ""
    status: Annotated[MemoryBase.Status, Field(strict=False)] = MemoryBase.Status.ACTIVE
    strategies: Annotated[list[ListedStrategy], Field(max_length=limits.BATCH)] = DEFAULT_STRATEGIES
    engine: Literal["local", "hosted"] = Field(
        "local", description="Chosen when the base is made. `hosted` needs the operator's MEM0_API_KEY."
    )
    embedding: Annotated[Label, AfterValidator(_validate_profile)] = Field(
        "english", description="english, fast, multilingual, or a profile that the operator added."
    )
    config: Config = Config()
    sensitive_data: Annotated[Handling, Field(strict=False)] | None = Field(
        None, description="encrypt by default. A change also applies to what is stored, in a job."
    )
    retention: OptionalRetention = Retention()
    retention_by_sensitivity: OptionalClassRetention = ClassRetention()
    keep_expired: bool = Field(False, description="Only hide a memory past its expires_at. Never delete it.")


class BaseRequest(_BaseFields):
    """The fields that are named win over those of the template, or of the base that is copied."""

    template: Annotated[Label, AfterValidator(_validate_template)] | None = Field(
        None, description=f"Start from one of {', '.join(TEMPLATES)}."
    )
    copy_from: Id | None = Field(None, description="Start from the settings of this base of yours.")


class BaseEdit(_BaseFields):
    """Only the fields that are named change."""

    name: Label = ""


def create_base(account_id: int, request: BaseRequest) -> MemoryBase:
    if request.copy_from is None:
        inherited = template_settings(TEMPLATES[request.template]) if request.template else {}
    elif request.template:
        raise Invalid.field("copy_from", Message("Give either template or copy_from, not both."))
    else:
        inherited = copied_settings(Caller(account_id).base(request.copy_from))
    merged = {**dict(request), **inherited, **request.explicit_fields()}
    fields = {name: merged[name] for name in _BaseFields.model_fields}
    base = MemoryBase(account_id=account_id, engine=fields["engine"])
    engine_for(base).check_available()
    with transactions.idempotent_atomic():
        _save_settings(base, fields)
        audit.record(Action.BASE_CREATE, base, detail=f"sensitive_data={base.sensitive_data}")
        engine_for(base).on_base_created()
    return base


def template_settings(template: Template) -> dict[str, Any]:
    strategies = [ListedStrategy(type=kind, prompt=prompt) for kind, prompt in template.strategies]
    return {"description": template.description, "strategies": strategies}


def copied_settings(base: MemoryBase) -> dict[str, Any]:
    """Returns the fields of a `BaseRequest` for a copy. Name, description and status are not copied."""
    strategies = [
        ListedStrategy(
            type=StrategyType(each.type),
            prompt=each.prompt,
            enabled=each.enabled,
            config=Config(max_memories=each.max_memories, similarity_threshold=each.similarity_threshold),
            retention=Retention(**each.retention),
        )
        for each in base.strategies.all()
    ]
    return {
        "strategies": strategies,
        "engine": base.engine,
        "embedding": base.embedding,
        "config": Config(max_memories=base.max_memories, similarity_threshold=base.similarity_threshold),
        "sensitive_data": Handling(base.sensitive_data),
        "retention": Retention(**base.retention),
        "retention_by_sensitivity": ClassRetention(**base.retention_by_sensitivity),
        "keep_expired": base.keep_expired,
    }


@transaction.atomic
def edit_base(base: MemoryBase, edit: BaseEdit) -> MemoryBase:
    """Changes the settings that the edit names, and queues the jobs that apply them to what is stored."""
    fields = edit.explicit_fields()
    if fields.get("engine", base.engine) != base.engine:
        detail = Message("It is chosen when a base is made. Import an export into a new base.")
        raise Invalid.field("engine", detail)
    locked = changes.lock_base(base)
    changed = _save_settings(locked, fields)
    details = []
    for name in changed:
        value = getattr(locked, name)
        shown = value if isinstance(value, str) else json.dumps(value)
        details.append(f"{name}={shown}" if name in _VALUE_IS_AUDITED else name)
    if "strategies" in fields:
        details.append("strategies")
    if details:
        audit.record(Action.BASE_UPDATE, locked, detail=", ".join(details))
    if "sensitive_data" in changed:
        # Without its row, an earlier job can commit no more, and the new one does all that it had left.
        _unfinished_protect_jobs().filter(base=locked).delete()
        queue.enqueue(PROTECT_KIND, account_id=locked.account_id, base_id=locked.id, payload={})
    return locked


def _save_settings(base: MemoryBase, fields: dict[str, Any]) -> list[str]:
    """Saves a request's fields on a new or locked base, and returns the names of the columns that changed."""
    columns = {name: value for name, value in fields.items() if name not in ("strategies", "config")}
    if "config" in fields:
        columns |= fields["config"].model_dump()
    for name in fields.keys() & {"retention", "retention_by_sensitivity"}:
        columns[name] = fields[name].as_json()
    columns["description"] = columns.get("description", base.description) or ""
    columns["sensitive_data"] = columns.get("sensitive_data") or base.sensitive_data
    changed = sorted(name for name, value in columns.items() if getattr(base, name) != value)
    vars(base).update(columns)
    engine_for(base).check_settings()
    base.save()
    if "strategies" in fields:
        replace_strategies(base, fields["strategies"])
    if "embedding" in fields:
        start_reembedding(base)
    return changed


@transaction.atomic
def set_search_config(base: MemoryBase, config: Config) -> None:
    """Sets the limit or the threshold on the base and on all its strategies, as a search's own does."""
    locked = changes.lock_base(base)
    if given := config.explicit_fields():
        vars(locked).update(given)
        locked.save()
        locked.strategies.update(**given)
        detail = ", ".join(f"{name}={value}" for name, value in sorted(given.items()))
        audit.record(Action.BASE_UPDATE, locked, detail=f"{detail}, strategies")


def delete_base(base: MemoryBase) -> None:
    """Deletes a base for good, with its memories, strategies, keys, jobs and recall figures."""
    with transaction.atomic():
        locked = changes.lock_base(base, to_delete=True)
        # In batches, since Django would otherwise load every memory to follow its foreign keys.
        while rows := list(locked.memories.values_list("row", flat=True)[:_DELETE_BATCH]):
            Memory.objects.filter(row__in=rows).only("row").delete()
        engine_for(locked).on_base_deleted()
        # The audit log outlives the base, and a session's id is the caller's own text.
        AuditEntry.objects.filter(base_id=base.id).exclude(session_id=None).update(session_id=None)
        audit.record(Action.BASE_DELETE, locked)
        erasure = changes.begin_erasure(base.id)
        changes.finish_erasure(erasure)
        locked.delete()
        transaction.on_commit(vacuum.truncate_wal)
    evict_erased(erasure)


def _unfinished_protect_jobs() -> QuerySet[Job]:
    return Job.objects.filter(kind=PROTECT_KIND).exclude(state=Job.State.SUCCEEDED)


def protecting_job(base: MemoryBase) -> Job | None:
    """Returns the job that is applying `sensitive_data` to what is stored, or that stopped before it had."""
    return _unfinished_protect_jobs().filter(base=base).first()


def annotate_counts(bases: QuerySet[MemoryBase]) -> QuerySet[Any]:
    """Adds `memory_count`, the memories that a search can find, and `protecting`, the id of such a job."""
    return bases.annotate(
        memory_count=changes.unexpired_count(State.ACTIVE),
        protecting=Subquery(_unfinished_protect_jobs().filter(base=OuterRef("id")).values("id")[:1]),
    ).prefetch_related("strategies")


def unreadable_count(base: MemoryBase) -> int:
    """Counts the memories in a language that the base's profile cannot read. Only keywords find those."""
    untrusted = Embedding.objects.filter(trusted=False, profile=base.active_embedding)
    return Memory.objects.live().filter(base=base, row__in=untrusted.values("memory")).count()


def has_memories_hidden_from_users(base: MemoryBase) -> bool:
    """Says whether the base has users, and userless memories that they cannot find. Both use an index."""
    return has_users(base) and Memory.objects.live().filter(base=base, user_id=None, shared=False).exists()


GroupBy = Literal["user", "agent"]


class ScopeSummary(Protocol):
    """The figures of one user's or agent's memories. `set_aside` are superseded, archived or expired.

    `name` is empty for the memories of nobody. By user, those make two rows: the shared ones, and the rest.
    """

    name: str
    is_shared: bool
    memory_count: int
    set_aside: int
    recalls: int
    last_written_at: datetime


def summarize_scopes(caller: Caller, base: MemoryBase, by: GroupBy) -> QuerySet[Any]:
    """Returns a `ScopeSummary` for each user or agent whose memories the caller may read, in no order."""
    is_shared = F("shared") if by == "user" else Value(False)
    memories = caller.memories(base).annotate(name=Coalesce(f"{by}_id", Value("")), is_shared=is_shared)
    named = memories.values("name", "is_shared")
    return named.annotate(
        memory_count=Count("row", filter=Q(unexpired_q(), state=State.ACTIVE)),
        set_aside=Count("row") - F("memory_count"),
        recalls=Sum("recall_count"),
        last_written_at=Max("updated_at"),
    ).values_list("name", "is_shared", "memory_count", "set_aside", "recalls", "last_written_at", named=True)
