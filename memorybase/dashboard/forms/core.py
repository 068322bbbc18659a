"""Forms only draw fields and read text. The rules are in the core, and forms show its verdict."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.forms.utils import flatatt
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.dashboard.core_text import core, core_lazy
from memorybase.errors import Invalid, NotFound, Problem

_LINE_END = re.compile(r"(\r\n|\r|\n)")


class Text(forms.CharField):
    """Takes whatever was typed. `needed` only lets the browser say early what the core would say."""

    def __init__(
        self,
        label: StrOrPromise,
        widget: forms.Widget | None = None,
        *,
        hint: StrOrPromise = "",
        needed: bool = False,
        **attrs: Any,
    ) -> None:
        super().__init__(label=label, widget=widget, help_text=hint, required=False, strip=False)
        self.widget.attrs.update(
            {name.replace("_", "-"): value for name, value in attrs.items()}, required=needed
        )


class Switch(forms.BooleanField):
    def __init__(self, label: StrOrPromise, *, hint: StrOrPromise = "") -> None:
        widget = forms.CheckboxInput({"role": "switch"})
        super().__init__(label=label, widget=widget, help_text=hint, required=False)


class Moment(forms.Widget):
    """Shows a time in the viewer's zone. The ISO time that is sent changes only when it is edited."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        return format_html(
            '<input type="datetime-local" data-moment{}><input type="hidden" name="{}" value="{}">',
            flatatt(attrs or {}),
            name,
            value or "",
        )


def lines(rows: int) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "dir": "auto"})


def menu(choices: Iterable[tuple[Any, Any]]) -> forms.Select:
    return forms.Select(choices=list(choices))


def labelled(choices: Iterable[tuple[Any, Any]], context: str = "") -> list[tuple[Any, Any]]:
    """The core's choices, with labels in the language of the page that draws them."""
    return [(value, core_lazy(label, context)) for value, label in choices]


def menu_or_any(choices: Iterable[tuple[Any, Any]]) -> forms.Select:
    return menu([("", _("Any")), *choices])


def share(label: StrOrPromise, *, hint: StrOrPromise = "") -> Text:
    return Text(label, forms.NumberInput(), hint=hint, needed=True, min=0, max=1, step="any")


def on_one_line(text: str) -> str:
    return _LINE_END.sub("", text)


def _with_endings_of(original: str, typed: str) -> str:
    """Browsers rewrite line endings. A line that was there keeps its own, and a new one takes the first's."""
    old = _LINE_END.split(original)
    endings = dict(zip(old[::2], old[1::2], strict=False))
    usual = old[1] if endings else "\n"
    *ended, last = _LINE_END.split(typed)[::2]
    return "".join(line + endings.get(line, usual) for line in ended) + last


class CoreForm(forms.Form):
    def _original(self, name: str) -> str:
        value = self.initial.get(name)
        return "" if value is None else str(value)

    def touched(self, name: str) -> bool:
        """Whether the field came back different, beyond what a browser does to text by itself."""
        ending = "\n" if isinstance(self.fields[name].widget, forms.Textarea) else ""
        return _LINE_END.sub(ending, self._original(name)) != _LINE_END.sub(ending, self.cleaned_data[name])

    def text(self, name: str) -> str:
        original = self._original(name)
        return _with_endings_of(original, self.cleaned_data[name]) if self.touched(name) else original

    def filled(self) -> dict[str, Any]:
        """The fields that are not empty. The core gives the others their defaults."""
        return {name: value for name, value in self.cleaned_data.items() if value != ""}

    def each_line(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def as_filter(self) -> dict[str, Any]:
        """What `parts/filters.html` needs."""
        return {"filters": self, "filtered": bool(self.errors or self.filled())}

    def show_fault(self, path: str, faults: list[str]) -> None:
        name = next((part for part in path.split(".") if part in self.fields), None)
        for fault in faults:
            self.add_error(name if name and not self[name].is_hidden else None, fault)

    @contextmanager
    def showing_problems(self) -> Iterator[None]:
        """Turns the core's refusal into errors beside the fields, and carries on after the block."""
        try:
            yield
        except NotFound:
            raise
        except Invalid as invalid:
            for path, faults in invalid.fields.items():
                self.show_fault(path, [core(fault) for fault in faults])
        except Problem as problem:
            self.add_error(None, core(problem.detail))
