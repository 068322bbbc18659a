"""What a change to a base's settings would do to what it holds."""

from django.db import transaction
from django.db.models import Count, Q
from django.utils import timezone
from typing_extensions import TypedDict

from memorybase.bases.models import Memory, MemoryBase
from memorybase.bases.shapes import IdText
from memorybase.memories.bases import BaseEdit, edit_base
from memorybase.privacy.disclosure import shown
from memorybase.privacy.inspection import kinds_in
from memorybase.privacy.kinds import Sensitivity
from memorybase.privacy.policy import Handling, barred, cleaned
from memorybase.sessions.fencing import shortened
from memorybase.upkeep.retention import foresee
from memorybase.upkeep.rules import Rules
from memorybase.upkeep.tables import guarded_models, rows_of

_SAMPLES, _OF_A_SAMPLE = 5, 300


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
    """`others` are versions, messages and working memory. Redacting cannot be undone."""

    to: str
    memories: Effect
    others: Effect
    samples: list[Sample]


class Preview(TypedDict):
    """`sensitive_data` is null if that stays as it is. `retention` is what the next upkeep would do."""

    sensitive_data: HandlingPreview | None
    retention: dict[str, int]


def _effects(old: str, new: str) -> dict[str, Q]:
    none = Q(pk__in=[])
    return {
        "seal": Q(sealed=False) if new == Handling.ENCRYPT_ALL else none,
        "unseal": Q(sealed=True, sensitivity=Sensitivity.INTERNAL) if old == Handling.ENCRYPT_ALL else none,
        "redact": Q(sensitivity__in={kind.sensitivity for kind in barred(new)}),
    }


def _sample(memory: Memory, handling: str) -> Sample:
    shown(memory)
    kinds = kinds_in([memory.content, memory.tags, memory.metadata]) & barred(handling)
    content = shortened(cleaned(handling, memory.content), _OF_A_SAMPLE)
    return {"id": str(memory.id), "content": content, "kinds": sorted(kind.code for kind in kinds)}


def _of_handling(base: MemoryBase, handling: str) -> HandlingPreview:
    effects = _effects(base.sensitive_data, handling)
    counts = {name: Count("pk", filter=which) for name, which in effects.items()}
    found = {
        model: rows_of(model, base).aggregate(**counts)
        for model in guarded_models()
        if not model.always_sealed
    }
    own = found.pop(Memory)
    others = {name: sum(each[name] for each in found.values()) for name in effects}
    samples = base.memories.filter(effects["redact"]).order_by("-row")[:_SAMPLES]
    return {
        "to": handling,
        "memories": Effect(seal=own["seal"], unseal=own["unseal"], redact=own["redact"]),
        "others": Effect(seal=others["seal"], unseal=others["unseal"], redact=others["redact"]),
        "samples": [_sample(memory, handling) for memory in samples],
    }


def preview(base: MemoryBase, edit: BaseEdit) -> Preview:
    """The edit is made and rolled back, so it is checked and understood exactly as saving it would be."""
    with transaction.atomic():
        rules = Rules.of(edit_base(base, edit), timezone.now())
        transaction.set_rollback(True)
    handling = rules.base.sensitive_data
    return {
        "sensitive_data": None if handling == base.sensitive_data else _of_handling(base, handling),
        "retention": dict(foresee(rules)),
    }
