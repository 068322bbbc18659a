"""Every embedding profile that a base can choose: ours, and those that the operator added."""

from uuid import UUID

from memorybase.engine.operator_encoder import OperatorEncoder
from memorybase.errors import Unavailable
from memorybase.retrieval.models import OperatorProfile
from memorybase.retrieval.profiles import BUILT_IN, Profile
from memorybase.retrieval.score import Calibration

_encoders: dict[UUID, OperatorEncoder] = {}


def _from_row(row: OperatorProfile) -> Profile:
    """The row is read for each use, so a running server takes a new calibration at once."""
    return Profile(
        row.name,
        row.description,
        lambda: _encoders.setdefault(row.id, OperatorEncoder(row)),
        Calibration(**row.calibration),
        english_only=row.english_only,
        calibrated=row.calibrated,
    )


def profiles() -> list[Profile]:
    return [*BUILT_IN.values(), *map(_from_row, OperatorProfile.objects.all())]


def profile(name: str) -> Profile:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if row := OperatorProfile.objects.filter(name=name).first():
        return _from_row(row)
    raise Unavailable(f"There is no embedding profile named {name}.", code="model_unavailable")
