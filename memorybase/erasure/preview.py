"""What a change to a base's settings would do to what it holds."""

from collections import Counter
from typing import Any

from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from typing_extensions import TypedDict

from memorybase.erasure.retention import RetentionRules, preview_retention
from memorybase.erasure.tables import guarded_models, rows_in_base, secrets_by_user, with_parent
from memorybase.memories.bases import BaseEdit, edit_base
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.schemas import IdText
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets
from memorybase.privacy.disclosure import mark_shown
from memorybase.privacy.policy import Handling, barred_kinds
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.privacy.user_text import UserTextModel
from memorybase.sessions.prompt import truncate

_SAMPLES, _OF_A_SAMPLE = 5, 300
_MOST_USERS = 30_000


class Effect(TypedDict):
    seal: int
    unseal: int
    redact: int


class Sample(TypedDict):
    """A memory as it would read afterwards, and the kinds of thing that would be taken out of it."""

    id: IdText
    content: str
    kinds: list[str]


class HandlingPreview(TypedDict):
    """`others` are versions, messages, working memory, queries and jobs. Redacting cannot be undone."""

    to: str
    memories: Effect
    others: Effect
    samples: list[Sample]


class Preview(TypedDict):
    """`sensitive_data` is null if that stays as it is. `retention` is what the next upkeep would do."""

    sensitive_data: HandlingPreview | None
    retention: dict[str, int]


def _by_class(handling: str) -> Q:
    return Q(sensitivity__in={kind.sensitivity for kind in barred_kinds(handling)})


def _unclassed_redactions(rows: QuerySet[Any], handling: str, secrets: dict[str | None, Secrets]) -> int:
    """The rows whose class does not tell.

    It is not known yet, or leaves out a column such as the source, or the row repeats its user's secret.
    """
    kinds, model = barred_kinds(handling), rows.model
    unsure = Q(sensitivity=None)
    lower = Q(sensitivity__in=set(Sensitivity) - {kind.sensitivity for kind in kinds})
    if secrets:
        column = f"{model.parent}__user_id" if model.parent else "user_id"
        is_filed = model.parent or any(field.name == column for field in model._meta.fields)
        nobodys = Q((column, None)) if None in secrets else Q(pk__in=[])
        unsure |= lower & (Q((f"{column}__in", list(secrets)[:_MOST_USERS])) | nobodys) if is_filed else lower
    if set(model.secondary_fields) - set(model.unscreened_fields):
        unsure |= lower if model.always_encrypted else lower & Q(sealed=True)
    return sum(
        bool(row.redactions(kinds, secrets.get(row.scope_row.user_id, NO_SECRETS)))
        for row in (with_parent(rows.filter(unsure)).iterator(100) if kinds else ())
    )


def _effect(
    model: type[UserTextModel], base: MemoryBase, handling: str, secrets: dict[str | None, Secrets]
) -> Counter[str]:
    rows, which = rows_in_base(model, base), {"redact": _by_class(handling)}
    if not model.screened_fields():
        which["redact"] = Q(pk__in=[])
    if not model.always_encrypted and handling == Handling.ENCRYPT_ALL:
        which["seal"] = Q(sealed=False)
    elif not model.always_encrypted and base.sensitive_data == Handling.ENCRYPT_ALL:
        which["unseal"] = Q(sealed=True, sensitivity=Sensitivity.INTERNAL)
    counts = Counter[str](rows.aggregate(**{name: Count("pk", filter=of) for name, of in which.items()}))
    counts["redact"] += _unclassed_redactions(rows, handling, secrets)
    return counts


def _shown(counts: Counter[str]) -> Effect:
    return {"seal": counts["seal"], "unseal": counts["unseal"], "redact": counts["redact"]}


def _sample(memory: Memory, handling: str) -> Sample:
    mark_shown(memory)
    kinds = memory.kinds() & barred_kinds(handling)
    content = truncate(memory.redacted("content", kinds), _OF_A_SAMPLE)
    return {"id": str(memory.id), "content": content, "kinds": sorted(kind.code for kind in kinds)}


def _of_handling(base: MemoryBase, handling: str) -> HandlingPreview:
    secrets = secrets_by_user(base) if barred_kinds(handling) else {}
    effects = {model: _effect(model, base, handling, secrets) for model in guarded_models()}
    samples = base.memories.filter(_by_class(handling)).order_by("-row")[:_SAMPLES]
    return {
        "to": handling,
        "memories": _shown(effects.pop(Memory)),
        "others": _shown(sum(effects.values(), Counter())),
        "samples": [_sample(memory, handling) for memory in samples],
    }


def preview_base_edit(base: MemoryBase, edit: BaseEdit) -> Preview:
    """The edit is made and rolled back, so it is checked and understood exactly as saving it would be."""
    with transaction.atomic():
        rules = RetentionRules.of(edit_base(base, edit), timezone.now())
        transaction.set_rollback(True)
    handling = rules.base.sensitive_data
    return {
        "sensitive_data": None if handling == base.sensitive_data else _of_handling(base, handling),
        "retention": dict(preview_retention(rules)),
    }
