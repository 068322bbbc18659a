"""What a new base can start from: a template, or another base's settings.

Makes, changes and deletes bases.

The users and the agents that a base holds memories of.
"""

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
from memorybase.engine.hosted import mirrors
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
from strategies.models import RecallConfig, StrategyType
from strategies.templates import TEMPLATES, Template


def template_settings(template: Template) -> dict[str, Any]:
    """As fields of a `BaseRequest`."""
    strategies = [ListedStrategy(type=kind, prompt=prompt) for kind, prompt in template.strategies]
    return {"description": template.description, "strategies": strategies}


def _config(source: RecallConfig) -> Config:
    return Config(max_memories=source.max_memories, similarity_threshold=source.similarity_threshold)


def copied_settings(base: MemoryBase) -> dict[str, Any]:
    """As fields of a `BaseRequest`. Its name, description, status, memories and keys are its own."""
    strategies = [
        ListedStrategy(
            type=StrategyType(each.type),
            prompt=each.prompt,
            enabled=each.enabled,
            config=_config(each),
            retention=Retention(**each.retention),
        )
        for each in base.strategies.all()
    ]
    return {
        "strategies": strategies,
        "engine": base.engine,
        "embedding": base.embedding,
        "config": _config(base),
        "sensitive_data": Handling(base.sensitive_data),
        "retention": Retention(**base.retention),
        "retention_by_sensitivity": ClassRetention(**base.retention_by_sensitivity),
        "keep_expired": base.keep_expired,
    }


# The job that applies `sensitive_data` to what a base holds already.
PROTECT_KIND = "protect"
_DELETE_BATCH = 5_000
_SHOWN_IN_LOG = (
    "status",
    "embedding",
    "sensitive_data",
    "retention",
    "retention_by_sensitivity",
    "keep_expired",
)


def _known_profile(name: str) -> str:
    names = [profile.name for profile in embedding_profiles.list_profiles()]
    if name not in names:
        raise ValueError(Message("Must be one of {names}", names=", ".join(names)))
    return name


def _known_template(name: str) -> str:
    if name not in TEMPLATES:
        raise ValueError(Message("Must be one of {templates}", templates=", ".join(TEMPLATES)))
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
    embedding: Annotated[Label, AfterValidator(_known_profile)] = Field(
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

    template: Annotated[Label, AfterValidator(_known_template)] | None = Field(
        None, description=f"Start from one of {', '.join(TEMPLATES)}."
    )
    copy_from: Id | None = Field(None, description="Start from the settings of this base of yours.")


class BaseEdit(_BaseFields):
    """Only the fields that are named change."""

    name: Label = ""


def apply_settings(base: MemoryBase, fields: dict[str, Any]) -> list[str]:
    """Sets the base's own columns without saving them, and says which of them changed."""
    columns = {name: value for name, value in fields.items() if name not in ("strategies", "config")}
    columns |= fields["config"].model_dump() if "config" in fields else {}
    columns |= {
        name: fields[name].stored() for name in fields.keys() & {"retention", "retention_by_sensitivity"}
    }
    columns["description"] = columns.get("description", base.description) or ""
    columns["sensitive_data"] = columns.get("sensitive_data") or base.sensitive_data
    changed = sorted(name for name, value in columns.items() if getattr(base, name) != value)
    vars(base).update(columns)
    if base.is_hosted and base.sensitive_data == Handling.ENCRYPT_ALL:
        fault = Message("mem0's service receives plain text, so a hosted base cannot use encrypt-all.")
        raise Invalid.field("sensitive_data", fault)
    return changed


def _change(base: MemoryBase, name: str) -> str:
    if name not in _SHOWN_IN_LOG:
        return name
    value = getattr(base, name)
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"


def _save(base: MemoryBase, fields: dict[str, Any]) -> MemoryBase:
    is_new, changed = base._state.adding, apply_settings(base, fields)
    base.save()
    if "strategies" in fields:
        replace_strategies(base, fields["strategies"])
    if "embedding" in fields:
        start_reembedding(base)
    if is_new:
        audit.record(Action.BASE_CREATE, base, detail=f"sensitive_data={base.sensitive_data}")
    elif named := [*changed, *fields.keys() & {"strategies"}]:
        detail = ", ".join(_change(base, name) for name in named)
        audit.record(Action.BASE_UPDATE, base, detail=detail)
    if "sensitive_data" in changed and not is_new:
        _start_protecting(base)
    return base


def _unfinished() -> QuerySet[Job]:
    return Job.objects.filter(kind=PROTECT_KIND).exclude(state=Job.State.SUCCEEDED)


def protecting_job(base: MemoryBase) -> Job | None:
    """The job that is applying `sensitive_data` to what is stored, or that stopped before it had."""
    return _unfinished().filter(base=base).first()


def _start_protecting(locked: MemoryBase) -> None:
    # Without its row, an earlier job can commit no more, and the new one does all that it had left.
    _unfinished().filter(base=locked).delete()
    queue.enqueue(PROTECT_KIND, account_id=locked.account_id, base_id=locked.id, payload={})


def _start_from(account_id: int, request: BaseRequest) -> dict[str, Any]:
    if request.copy_from is None:
        return template_settings(TEMPLATES[request.template]) if request.template else {}
    if request.template:
        raise Invalid.field("copy_from", Message("Give either template or copy_from, not both."))
    return copied_settings(Caller(account_id).base(request.copy_from))


def create_base(account_id: int, request: BaseRequest) -> MemoryBase:
    fields = {**dict(request), **_start_from(account_id, request), **request.explicit_fields()}
    if fields["engine"] == "hosted":
        mirrors.check_offered()
    with transactions.idempotent_atomic():
        base = _save(
            MemoryBase(account_id=account_id), {name: fields[name] for name in _BaseFields.model_fields}
        )
        if base.is_hosted:
            mirrors.create(base.id)
    return base


@transaction.atomic
def edit_base(base: MemoryBase, edit: BaseEdit) -> MemoryBase:
    if edit.explicit_fields().get("engine", base.engine) != base.engine:
        raise Invalid.field(
            "engine", Message("It is chosen when a base is made. Import an export into a new base.")
        )
    return _save(changes.lock_base(base), edit.explicit_fields())


@transaction.atomic
def set_search_config(base: MemoryBase, config: Config) -> None:
    """Sets the figures that are named on the base and on each strategy, as a search's own override both."""
    locked = changes.lock_base(base)
    if given := config.explicit_fields():
        vars(locked).update(given)
        locked.save()
        locked.strategies.update(**given)
        detail = ", ".join(f"{name}={value}" for name, value in sorted(given.items()))
        audit.record(Action.BASE_UPDATE, locked, detail=f"{detail}, strategies")


def delete_base(base: MemoryBase) -> None:
    """Deletes it for good, with its memories, strategies, keys, jobs and recall figures."""
    with transaction.atomic():
        locked = changes.lock_base(base, to_delete=True)
        # In batches, since Django would otherwise load every memory to follow its foreign keys.
        while rows := list(locked.memories.values_list("row", flat=True)[:_DELETE_BATCH]):
            Memory.objects.filter(row__in=rows).only("row").delete()
        if locked.is_hosted:
            mirrors.retire(locked.id)
        AuditEntry.objects.filter(base_id=base.id).exclude(session_id=None).update(session_id=None)
        audit.record(Action.BASE_DELETE, locked)
        changes.finish_erasure(erasure := changes.begin_erasure(base.id))
        locked.delete()
        transaction.on_commit(vacuum.truncate_wal)
    evict_erased(erasure)


def annotate_counts(bases: QuerySet[MemoryBase]) -> QuerySet[Any]:
    """Adds `memory_count`, the memories that a search can find, and the id of a `protecting` job."""
    return bases.annotate(
        memory_count=changes.unexpired_count(State.ACTIVE),
        protecting=Subquery(_unfinished().filter(base=OuterRef("id")).values("id")[:1]),
    ).prefetch_related("strategies")


def unreadable_count(base: MemoryBase) -> int:
    """How many memories the base's profile cannot read, and so finds by keyword only."""
    untrusted = Embedding.objects.filter(trusted=False, profile=base.active_embedding)
    return Memory.objects.live().filter(base=base, row__in=untrusted.values("memory")).count()


GroupBy = Literal["user", "agent"]


class ScopeSummary(Protocol):
    """`name` is empty for the memories of nobody. `set_aside` are superseded, archived or expired.

    By user, those of nobody make two rows: the ones that are shared, and the rest.
    """

    name: str
    is_shared: bool
    memory_count: int
    set_aside: int
    recalls: int
    last_written_at: datetime


def summarize_scopes(caller: Caller, base: MemoryBase, by: GroupBy) -> QuerySet[Any]:
    """Of `Holder`, in no order."""
    is_shared = F("shared") if by == "user" else Value(False)
    memories = caller.memories(base).annotate(name=Coalesce(f"{by}_id", Value("")), is_shared=is_shared)
    named = memories.values("name", "is_shared")
    return named.annotate(
        memory_count=Count("row", filter=Q(unexpired_q(), state=State.ACTIVE)),
        set_aside=Count("row") - F("memory_count"),
        recalls=Sum("recall_count"),
        last_written_at=Max("updated_at"),
    ).values_list("name", "is_shared", "memory_count", "set_aside", "recalls", "last_written_at", named=True)


def has_memories_hidden_from_users(base: MemoryBase) -> bool:
    """Whether it has users, and also memories with no user that their searches do not find.

    Each of the two questions is one look into an index.
    """
    return has_users(base) and Memory.objects.live().filter(base=base, user_id=None, shared=False).exists()
