"""Which of users' text a page holds back until it is clicked."""

from collections.abc import Iterable, Sequence

from django.utils.translation import gettext

from memorybase.bases.models import MemoryBase
from memorybase.dashboard.core_text import core
from memorybase.privacy import disclosure
from memorybase.privacy.guarded import Guarded
from memorybase.privacy.inspection import kinds_in
from memorybase.privacy.kinds import Sensitivity, sensitivity_of
from memorybase.privacy.policy import Handling


def _worst(classes: Iterable[str | None]) -> str | None:
    found = set(classes)
    for sensitivity in (Sensitivity.CONFIDENTIAL, Sensitivity.RESTRICTED):
        if sensitivity in found:
            return core(sensitivity.label)
    return gettext("Not classified yet") if None in found else None


def found_in(value: object) -> str | None:
    """What to call a value that holds something sensitive. None if it holds nothing."""
    return _worst([sensitivity_of(kinds_in(value))])


def mask_of(base: MemoryBase | None, rows: Sequence[Guarded], aside: object = None) -> str | None:
    """What to say in place of text from these rows. None if it may be shown.

    `aside` is what the text holds beyond their classes, such as a memory's source. `sealed` would not do:
    that source alone sets it, and it lags behind a change of the base's setting.
    """
    worst = _worst([*(row.sensitivity for row in rows), sensitivity_of(kinds_in(aside))])
    return worst or (gettext("Encrypted") if base and base.sensitive_data == Handling.ENCRYPT_ALL else None)


def put_in_form(base: MemoryBase, row: Guarded) -> None:
    """A form cannot mask its fields, so opening it is the read."""
    if mask_of(base, [row]):
        disclosure.shown(row)
