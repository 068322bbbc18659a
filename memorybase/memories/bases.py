"""Makes, changes and deletes bases."""

from typing import Annotated, Any, Literal

from django.db import transaction
from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from pydantic import AfterValidator, Field

from memorybase import commits, limits
from memorybase.access.caller import Caller
from memorybase.bases import changes
from memorybase.bases.models import Embedding, Memory, MemoryBase
from memorybase.engine import catalogue
from memorybase.engine.hosted import mirrors
from memorybase.errors import Invalid
from memorybase.inputs import Id, Input, Label, not_built, storable
from memorybase.memories.reembed import start_reembedding
from memorybase.memories.strategies import DEFAULTS, Config, ListedStrategy, Retention, replace_strategies
from memorybase.memories.templates import copied_settings, template_settings
from memorybase.retrieval.cache import index
from strategies.templates import TEMPLATES

_DELETE_BATCH = 5_000


def _known_profile(name: str) -> str:
    names = [profile.name for profile in catalogue.profiles()]
    if name not in names:
        raise ValueError(f"Must be one of {', '.join(names)}")
    return name


def _known_template(name: str) -> str:
    if name not in TEMPLATES:
        raise ValueError(f"Must be one of {', '.join(TEMPLATES)}")
    return name


class _BaseFields(Input):
    name: Label
    description: Annotated[str, Field(max_length=limits.DESCRIPTION), AfterValidator(storable)] | None = ""
    status: Annotated[MemoryBase.Status, Field(strict=False)] = MemoryBase.Status.ACTIVE
    strategies: Annotated[list[ListedStrategy], Field(max_length=limits.BATCH)] = DEFAULTS
    engine: Literal["local", "hosted"] = Field(
        "local", description="Chosen when the base is made. `hosted` needs the operator's MEM0_API_KEY."
    )
    embedding: Annotated[Label, AfterValidator(_known_profile)] = Field(
        "english", description="english, fast, multilingual, or a profile that the operator added."
    )
    config: Config = Config()
    sensitive_data: Annotated[None, not_built("Handling sensitive data")] = None
    retention: Retention = None


class BaseRequest(_BaseFields):
    """The fields that are named win over those of the template, or of the base that is copied."""

    template: Annotated[Label, AfterValidator(_known_template)] | None = Field(
        None, description=f"Start from one of {', '.join(TEMPLATES)}."
    )
    copy_from: Id | None = Field(None, description="Start from the settings of this base of yours.")


class BaseEdit(_BaseFields):
    """Only the fields that are named change."""

    name: Label = ""


def _save(base: MemoryBase, fields: dict[str, Any]) -> MemoryBase:
    if "config" in fields:
        fields = {**fields, **fields["config"].model_dump()}
    for name in fields.keys() - {"strategies", "config", "retention"}:
        setattr(base, name, fields[name])
    base.description = base.description or ""
    base.save()
    if "strategies" in fields:
        replace_strategies(base, fields["strategies"])
    if "embedding" in fields:
        start_reembedding(base)
    return base


def _start_from(account_id: int, request: BaseRequest) -> dict[str, Any]:
    if request.copy_from is None:
        return template_settings(TEMPLATES[request.template]) if request.template else {}
    if request.template:
        raise Invalid.field("copy_from", "Give either template or copy_from, not both.")
    return copied_settings(Caller(account_id).base(request.copy_from))


def create_base(account_id: int, request: BaseRequest) -> MemoryBase:
    fields = {**dict(request), **_start_from(account_id, request), **request.given()}
    if fields["engine"] == "hosted":
        mirrors.check_offered()
    with commits.atomic():
        base = _save(
            MemoryBase(account_id=account_id), {name: fields[name] for name in _BaseFields.model_fields}
        )
        if base.is_hosted:
            mirrors.create(base.id)
    return base


@transaction.atomic
def edit_base(base: MemoryBase, edit: BaseEdit) -> MemoryBase:
    if edit.given().get("engine", base.engine) != base.engine:
        raise Invalid.field("engine", "It is chosen when a base is made. Import an export into a new base.")
    return _save(changes.lock(base), edit.given())


def delete_base(base: MemoryBase) -> None:
    """Deletes it for good, with its memories, strategies, keys, jobs and recall figures."""
    with transaction.atomic():
        locked = changes.lock(base)
        # In batches, since Django would otherwise load every memory to follow its foreign keys.
        while rows := list(locked.memories.values_list("row", flat=True)[:_DELETE_BATCH]):
            Memory.objects.filter(row__in=rows).only("row").delete()
        if locked.is_hosted:
            mirrors.retire(locked.id)
        locked.delete()
    index.drop(base.id)


def with_counts(bases: QuerySet[MemoryBase]) -> QuerySet[Any]:
    """Adds `memory_count`, the memories that a search can find, and fetches the strategies."""
    counts = Memory.objects.live().filter(base=OuterRef("id")).values("base").annotate(count=Count("*"))
    return bases.annotate(memory_count=Coalesce(Subquery(counts.values("count")), 0)).prefetch_related(
        "strategies"
    )


def unreadable_count(base: MemoryBase) -> int:
    """How many memories the base's profile cannot read, and so finds by keyword only."""
    untrusted = Embedding.objects.filter(trusted=False, profile=base.active_embedding)
    return Memory.objects.live().filter(base=base, row__in=untrusted.values("memory")).count()
