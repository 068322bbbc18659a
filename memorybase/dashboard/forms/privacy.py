"""A base's setting for sensitive text, its retention, and whom to erase."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.text import format_lazy
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.core import limits
from memorybase.core.inputs import parse
from memorybase.core.messages import translate
from memorybase.dashboard.durations import UNIT_NAMES, format_duration, parse_duration, split_duration
from memorybase.dashboard.forms.bases import HANDLING_DESCRIPTIONS
from memorybase.dashboard.forms.common import (
    ChangeForm,
    DashboardForm,
    IdField,
    SwitchField,
    TextField,
    select,
)
from memorybase.erasure.erase import EraseRequest
from memorybase.memories.bases import BaseEdit
from memorybase.memories.models import MemoryBase
from memorybase.memories.strategies import Config
from memorybase.privacy.sensitivity import Sensitivity
from strategies.models import MemoryStrategy

_AGES = ("compress_after", "archive_after", "max_age")


class HandlingForm(ChangeForm):
    sensitive_data = TextField(_("Sensitive data"))
    handlings = HANDLING_DESCRIPTIONS

    def __init__(self, data: QueryDict | None, base: MemoryBase) -> None:
        super().__init__(data, initial={"sensitive_data": base.sensitive_data})

    def edit(self) -> BaseEdit:
        return parse(BaseEdit, self.cleaned_data)


def _age_field(label: StrOrPromise) -> TextField:
    return TextField(label, forms.NumberInput(), min=0, step="any")


def _unit_field(label: StrOrPromise) -> TextField:
    return TextField(
        label, select(UNIT_NAMES.items()), aria_label=format_lazy(_("{field}: unit"), field=label)
    )


class RulesForm(ChangeForm):
    """The retention of the base, of one class or of one strategy."""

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
            initial[name], initial[f"{name}_unit"] = (
                split_duration(stored[name]) if name in stored else ("", "day")
            )
        # A strategy that was added while the dialog was open has no fields in it.
        drawn = data is not None and f"{prefix}-max_age" in data
        super().__init__(data if drawn else None, prefix=prefix, initial=initial)
        self.title, self.stored = title, stored

    @property
    def ages(self) -> list[tuple[forms.BoundField, forms.BoundField]]:
        return [(self[name], self[f"{name}_unit"]) for name in _AGES]

    @property
    def is_set(self) -> bool:
        return any(self[name].value() for name in (*_AGES, "max_versions"))

    @property
    def is_touched(self) -> bool:
        return self.is_bound and any(map(self.touched, self.fields))

    def show_fault(self, path: str, faults: list[str]) -> None:
        # The core would give the range in seconds, whichever unit was chosen.
        in_range = _("Must be from 1 second to {most}.").format(most=format_duration(limits.DURATION_SECONDS))
        super().show_fault(path, [in_range] if path in _AGES else faults)

    def rules(self) -> dict[str, Any]:
        if not self.is_bound:
            return self.stored
        given = self.filled()
        ages = {
            name: parse_duration(given[name], given.get(f"{name}_unit", "")) for name in given.keys() & _AGES
        }
        return ages | {"max_versions": given.get("max_versions")}


def _strategy_title(strategy: MemoryStrategy) -> str:
    return f"{translate(str(strategy))}: {strategy.prompt}" if strategy.prompt else translate(str(strategy))


def _strategy_fields(strategy: MemoryStrategy, rules: dict[str, Any]) -> dict[str, Any]:
    kept = {name: getattr(strategy, name) for name in ("id", "type", "prompt", "enabled")}
    config = {name: getattr(strategy, name) for name in Config.model_fields}
    return kept | {"config": config, "retention": rules}


class RetentionForm(ChangeForm):
    keep_expired = SwitchField(
        _("Keep expired memories"),
        hint=_("A memory past its own expiry is then only hidden, and never deleted."),
    )

    def __init__(self, data: QueryDict | None, base: MemoryBase) -> None:
        super().__init__(data, initial={"keep_expired": base.keep_expired})
        self.of_base = RulesForm(data, "base", _("The whole base"), base.retention)
        self.of_classes = {
            name: RulesForm(data, name, label, base.retention_by_sensitivity.get(name, {}))
            for name, label in reversed(Sensitivity.choices)
        }
        self.of_strategies = {
            strategy: RulesForm(data, str(strategy.id), _strategy_title(strategy), strategy.retention)
            for strategy in base.strategies.all()
        }

    def is_valid(self) -> bool:
        rows = [self.of_base, *self.of_classes.values(), *self.of_strategies.values()]
        return super().is_valid() and not any(row.errors for row in rows)

    def show_fault(self, path: str, faults: list[str]) -> None:
        match path.split("."):
            case ["retention", name]:
                self.of_base.show_fault(name, faults)
            case ["retention_by_sensitivity", sensitivity, name]:
                self.of_classes[sensitivity].show_fault(name, faults)
            case ["strategies", position, "retention", name]:
                list(self.of_strategies.values())[int(position)].show_fault(name, faults)
            case _:
                super().show_fault(path, faults)

    def edit(self) -> BaseEdit:
        fields = {
            "keep_expired": self.cleaned_data["keep_expired"],
            "retention": self.of_base.rules(),
            "retention_by_sensitivity": {name: row.rules() for name, row in self.of_classes.items()},
        }
        # Naming the strategies replaces them, and the audit log would say so.
        if any(row.is_touched for row in self.of_strategies.values()):
            fields["strategies"] = [
                _strategy_fields(each, row.rules()) for each, row in self.of_strategies.items()
            ]
        return parse(BaseEdit, fields, from_text=True)


class EraseForm(DashboardForm):
    user_id = IdField(_("User id"), autofocus=True, autocomplete="off")
    agent_id = IdField(_("Agent id"), autocomplete="off")

    def whom(self) -> EraseRequest:
        return parse(EraseRequest, self.filled() | {"missing_ok": "missing_ok" in self.data})
