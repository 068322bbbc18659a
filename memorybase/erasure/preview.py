"""Previews what a change to a base's `sensitive_data` or retention would do to what the base holds."""

from collections import Counter
from typing import Any

from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from typing_extensions import TypedDict

from memorybase.erasure.protection import rows_in_base, secrets_by_user, user_text_models, with_parent
from memorybase.erasure.retention import RetentionRules, preview_retention
from memorybase.memories.bases import BaseEdit, edit_base
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.schemas import IdText
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets
from memorybase.privacy.disclosure import mark_shown
from memorybase.privacy.policy import Handling, barred_kinds
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.sessions.pieces import truncate

_SAMPLES = 5
_SAMPLE_LENGTH = 300
# The most user ids that go into one query.
_MAX_USERS = 30_000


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


def preview_base_edit(base: MemoryBase, edit: BaseEdit) -> Preview:
    """Returns what saving the edit would do, and changes nothing.

    The edit is made and rolled back, so it is checked and understood exactly as saving it would be.
    """
    with transaction.atomic():
        rules = RetentionRules.for_base(edit_base(base, edit), timezone.now())
        transaction.set_rollback(True)
    handling = rules.base.sensitive_data
    return {
        "sensitive_data": None if handling == base.sensitive_data else _preview_handling(base, handling),
        "retention": dict(preview_retention(rules)),
    }


def _preview_handling(base: MemoryBase, handling: str) -> HandlingPreview:
    barred = barred_kinds(handling)
    is_barred = Q(sensitivity__in={kind.sensitivity for kind in barred})
    secrets = secrets_by_user(base) if barred else {}
    memories, others = Counter[str](), Counter[str]()
    for model in user_text_models():
        conditions = {"redact": is_barred if model.screened_fields() else Q(pk__in=[])}
        if not model.always_encrypted and handling == Handling.ENCRYPT_ALL:
            conditions["seal"] = Q(sealed=False)
        elif not model.always_encrypted and base.sensitive_data == Handling.ENCRYPT_ALL:
            conditions["unseal"] = Q(sealed=True, sensitivity=Sensitivity.INTERNAL)
        rows, counts = rows_in_base(model, base), memories if model is Memory else others
        counts.update(rows.aggregate(**{name: Count("pk", filter=q) for name, q in conditions.items()}))
        counts["redact"] += _count_other_redactions(rows, handling, secrets)

    samples: list[Sample] = []
    for memory in base.memories.filter(is_barred).order_by("-row")[:_SAMPLES]:
        mark_shown(memory)
        kinds = memory.kinds() & barred
        content = truncate(memory.redacted("content", kinds), _SAMPLE_LENGTH)
        samples.append({"id": str(memory.id), "content": content, "kinds": sorted(k.code for k in kinds)})
    return {
        "to": handling,
        "memories": _serialize_effect(memories),
        "others": _serialize_effect(others),
        "samples": samples,
    }


def _count_other_redactions(rows: QuerySet[Any], handling: str, secrets: dict[str | None, Secrets]) -> int:
    """Counts the rows that would be redacted although their sensitivity does not say so.

    It may be unknown, or leave out a column such as the source, or the row may repeat its user's secret.
    Those rows have to be read.
    """
    kinds, model = barred_kinds(handling), rows.model
    if not kinds:
        return 0
    to_read = Q(sensitivity=None)
    allowed = Q(sensitivity__in=set(Sensitivity) - {kind.sensitivity for kind in kinds})
    if secrets:
        column = f"{model.parent}__user_id" if model.parent else "user_id"
        if model.parent or any(field.name == column for field in model._meta.fields):
            has_secrets = Q((f"{column}__in", list(secrets)[:_MAX_USERS]))
            if None in secrets:
                has_secrets |= Q((column, None))
            to_read |= allowed & has_secrets
        else:
            to_read |= allowed
    if set(model.secondary_fields) - set(model.unscreened_fields):
        to_read |= allowed if model.always_encrypted else allowed & Q(sealed=True)
    return sum(
        bool(row.redactions(kinds, secrets.get(row.scope_row.user_id, NO_SECRETS)))
        for row in with_parent(rows.filter(to_read)).iterator(100)
    )


def _serialize_effect(counts: Counter[str]) -> Effect:
    return {"seal": counts["seal"], "unseal": counts["unseal"], "redact": counts["redact"]}
