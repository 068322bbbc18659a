"""The forms for a base's handling of sensitive data, its retention, and erasing a person."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.text import format_lazy
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.core import limits
from memorybase.core.inputs import parse
from memorybase.dashboard.forms.bases import HANDLING_DESCRIPTIONS
from memorybase.dashboard.forms.common import (
    ChangeForm,
    DashboardForm,
    IdField,
    SwitchField,
    TextField,
    select,
)
from memorybase.dashboard.templatetags.labels import UNIT_SECONDS, format_duration, split_duration
from memorybase.erasure.erase import EraseRequest
from memorybase.memories.bases import BaseEdit
from memorybase.memories.models import MemoryBase
from memorybase.memories.strategies import Config
from memorybase.privacy.sensitivity import Sensitivity
from strategies.models import MemoryStrategy

_AGES = ("compress_after", "archive_after", "max_age")
_UNIT_NAMES = {
    "second": _("seconds"),
    "minute": _("minutes"),
    "hour": _("hours"),
    "day": _("days"),
    "year": _("years"),
}


class HandlingForm(ChangeForm):
    sensitive_data = TextField(_("Sensitive data"))
    handlings = HANDLING_DESCRIPTIONS

    def __init__(self, data: QueryDict | None, base: MemoryBase) -> None:
        super().__init__(data, initial={"sensitive_data": base.sensitive_data})

    def to_edit(self) -> BaseEdit:
        return parse(BaseEdit, self.cleaned_data)


def _age_field(label: StrOrPromise) -> TextField:
    return TextField(label, forms.NumberInput(), min=0, step="any")


def _unit_field(label: StrOrPromise) -> TextField:
    aria_label = format_lazy(_("{field}: unit"), field=label)
    return TextField(label, select(_UNIT_NAMES.items()), aria_label=aria_label)


class RulesForm(ChangeForm):
    """The retention rules of the base, of one sensitivity class or of one strategy."""

    compress_after = _age_field(_("Compress after"))
    compress_after_unit = _unit_field(_("Compress after"))
    archive_after = _age_field(_("Archive after"))
    archive_after_unit = _unit_field(_("Archive after"))
    max_age = _age_field(_("Delete after"))
    max_age_unit = _unit_field(_("Delete after"))
    max_versions = TextField(_("Versions kept"), forms.NumberInput(), min=1)
    together = [(name, f"{name}_unit") for name in _AGES]

    def __init__(
        self, data: QueryDict | None, prefix: str, title: StrOrPromise, stored: dict[str, int]
    ) -> None:
        initial: dict[str, Any] = {"max_versions": stored.get("max_versions")}
        for name in _AGES:
            amount, unit = split_duration(stored[name]) if name in stored else ("", "day")
            initial |= {name: amount, f"{name}_unit": unit}
        # A strategy that was added while the dialog was open has no fields in it.
        drawn = data is not None and f"{prefix}-max_age" in data
        super().__init__(data if drawn else None, prefix=prefix, initial=initial)
        self.title, self.stored = title, stored

    @property
    def ages(self) -> list[tuple[forms.BoundField, forms.BoundField]]:
        """The field of each age, with the field of its unit."""
        return [(self[name], self[f"{name}_unit"]) for name in _AGES]

    @property
    def is_set(self) -> bool:
        return any(self[name].value() for name in (*_AGES, "max_versions"))

    @property
    def is_changed(self) -> bool:
        return self.is_bound and any(map(self.field_changed, self.fields))

    def add_errors_at(self, path: str, errors: list[str]) -> None:
        # Validation would give the range in seconds, whichever unit was chosen.
        in_range = _("Must be from 1 second to {most}.").format(most=format_duration(limits.DURATION_SECONDS))
        super().add_errors_at(path, [in_range] if path in _AGES else errors)

    def rules(self) -> dict[str, Any]:
        """Returns the rules as the API would get them, with the ages in seconds."""
        if not self.is_bound:
            return self.stored
        given = self.filled_data()
        ages: dict[str, int | str] = {}
        for name in given.keys() & _AGES:
            amount, unit = given[name], given.get(f"{name}_unit", "")
            try:
                ages[name] = round(float(amount) * UNIT_SECONDS[unit])
            except (ValueError, OverflowError, KeyError):
                # What is not a duration stays text, for validation to refuse.
                ages[name] = f"{amount} {unit}s"
        return ages | {"max_versions": given.get("max_versions")}


class RetentionForm(ChangeForm):
    """Edits a base's retention, with a `RulesForm` for the base, each class and each strategy."""

    keep_expired = SwitchField(
        _("Keep expired memories"),
        hint=_("A memory past its own expiry is then only hidden, and never deleted."),
    )

    def __init__(self, data: QueryDict | None, base: MemoryBase) -> None:
        super().__init__(data, initial={"keep_expired": base.keep_expired})
        self.base_rules = RulesForm(data, "base", _("The whole base"), base.retention)
        self.class_rules = {
            name: RulesForm(data, name, label, base.retention_by_sensitivity.get(name, {}))
            for name, label in reversed(Sensitivity.choices)
        }
        self.strategy_rules: dict[MemoryStrategy, RulesForm] = {}
        for strategy in base.strategies.all():
            kind = strategy.get_type_display()
            title = f"{kind}: {strategy.prompt}" if strategy.prompt else kind
            self.strategy_rules[strategy] = RulesForm(data, str(strategy.id), title, strategy.retention)
        self.rows = [self.base_rules, *self.class_rules.values(), *self.strategy_rules.values()]

    def is_valid(self) -> bool:
        return super().is_valid() and not any(row.errors for row in self.rows)

    def add_errors_at(self, path: str, errors: list[str]) -> None:
        match path.split("."):
            case ["retention", name]:
                self.base_rules.add_errors_at(name, errors)
            case ["retention_by_sensitivity", sensitivity, name]:
                self.class_rules[sensitivity].add_errors_at(name, errors)
            case ["strategies", position, "retention", name]:
                list(self.strategy_rules.values())[int(position)].add_errors_at(name, errors)
            case _:
                super().add_errors_at(path, errors)

    def to_edit(self) -> BaseEdit:
        fields = {
            "keep_expired": self.cleaned_data["keep_expired"],
            "retention": self.base_rules.rules(),
            "retention_by_sensitivity": {name: row.rules() for name, row in self.class_rules.items()},
        }
        # Naming the strategies replaces them, and the audit log would say so.
        if any(row.is_changed for row in self.strategy_rules.values()):
            fields["strategies"] = []
            for strategy, row in self.strategy_rules.items():
                kept = {name: getattr(strategy, name) for name in ("id", "type", "prompt", "enabled")}
                config = {name: getattr(strategy, name) for name in Config.model_fields}
                fields["strategies"].append(kept | {"config": config, "retention": row.rules()})
        return parse(BaseEdit, fields, from_text=True)


class EraseForm(DashboardForm):
    user_id = IdField(_("User id"), autofocus=True, autocomplete="off")
    agent_id = IdField(_("Agent id"), autocomplete="off")

    def to_request(self) -> EraseRequest:
        return parse(EraseRequest, self.filled_data() | {"missing_ok": "missing_ok" in self.data})
