"""Forms only draw fields and read text. The rules are in the core, and forms show its verdict."""

import copy
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal

from django import forms
from django.forms.utils import flatatt
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.core.errors import Invalid, NotFound, Problem
from memorybase.core.messages import translate

_LINE_END = re.compile(r"(\r\n|\r|\n)")
# White space, and the zero-width characters and direction marks that come along with pasted text.
_BLANKS = re.compile(r"[\s\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]+")
_CHANGED_ELSEWHERE = _(
    "This was changed elsewhere while the dialog was open, so nothing was saved. "
    "Save again to replace that change, or cancel to see it."
)


class TextField(forms.CharField):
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


def trim(text: str) -> str:
    start, end = (found.end() if (found := _BLANKS.match(side)) else 0 for side in (text, text[::-1]))
    return text[start : len(text) - end]


def quote_id(identifier: str) -> str:
    """An id as a link or a field must spell it: in double quotes if it really has spaces at an end."""
    inner = identifier.strip('"')
    return identifier if trim(inner) == inner else f'"{identifier}"'


def unquote_id(text: str) -> str:
    """The id that was meant. It is trimmed, unless it is spelt as `as_typed` spells it."""
    text = trim(text)
    return text[1:-1] if quote_id(text[1:-1]) == text else text


class IdField(TextField):
    """For an id or a label that must match exactly, where a stray space would name something else."""

    def to_python(self, value: Any) -> str:
        return unquote_id(super().to_python(value) or "")

    def bound_data(self, data: Any, initial: Any) -> str:
        return self.to_python(data)

    def prepare_value(self, value: Any) -> Any:
        return value and quote_id(str(value))


class SwitchField(forms.BooleanField):
    def __init__(self, label: StrOrPromise, *, hint: StrOrPromise = "") -> None:
        widget = forms.CheckboxInput({"role": "switch"})
        super().__init__(label=label, widget=widget, help_text=hint, required=False)


class LocalDateTimeInput(forms.Widget):
    """Shows a time in the viewer's zone. The ISO time that is sent changes only when it is edited."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        return format_html(
            '<input type="datetime-local" data-moment{}><input type="hidden" name="{}" value="{}">',
            flatatt(attrs or {}),
            name,
            value or "",
        )


class RangeBoundInput(forms.Widget):
    """One end of a range, in the viewer's zone: a date, and a time unless the whole day is meant."""

    def __init__(self, end: Literal["start", "end"], time_label: StrOrPromise) -> None:
        super().__init__({"data-bound": end})
        self.time_label = time_label

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        return format_html(
            '<span class="bound"><input type="date"{}><input type="time" aria-label="{}">'
            '<input type="hidden" name="{}" value="{}"></span>',
            flatatt(self.build_attrs(self.attrs, attrs)),
            self.time_label,
            name,
            value or "",
        )


def textarea(rows: int) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "dir": "auto"})


def select(choices: Iterable[tuple[Any, Any]]) -> forms.Select:
    return forms.Select(choices=list(choices))


def select_or_any(choices: Iterable[tuple[Any, Any]]) -> forms.Select:
    return select([("", _("Any")), *choices])


def fraction_field(label: StrOrPromise, *, hint: StrOrPromise = "") -> TextField:
    return TextField(label, forms.NumberInput(), hint=hint, needed=True, min=0, max=1, step="any")


def remove_line_ends(text: str) -> str:
    return _LINE_END.sub("", text)


def _restore_line_ends(original: str, typed: str) -> str:
    """Browsers rewrite line endings. A line that was there keeps its own, and a new one takes the first's."""
    old = _LINE_END.split(original)
    endings = dict(zip(old[::2], old[1::2], strict=False))
    usual = old[1] if endings else "\n"
    *ended, last = _LINE_END.split(typed)[::2]
    return "".join(line + endings.get(line, usual) for line in ended) + last


class DashboardForm(forms.Form):
    def _original(self, name: str) -> str:
        value = self.initial.get(name)
        return "" if value is None else str(value)

    def _comparable(self, name: str, value: Any) -> str:
        field = self.fields[name]
        if isinstance(field, forms.BooleanField):
            return str(bool(value))
        ending = "\n" if isinstance(field.widget, forms.Textarea) else ""
        return _LINE_END.sub(ending, "" if value is None else str(value))

    def touched(self, name: str) -> bool:
        """Whether the field came back different, beyond what a browser does to text by itself."""
        return self._comparable(name, self.initial.get(name)) != self._comparable(
            name, self.cleaned_data[name]
        )

    def text(self, name: str) -> str:
        original = self._original(name)
        return _restore_line_ends(original, self.cleaned_data[name]) if self.touched(name) else original

    def filled(self) -> dict[str, Any]:
        """The fields that are not empty. The core gives the others their defaults."""
        return {name: value for name, value in self.cleaned_data.items() if value != ""}

    def each_line(self, name: str) -> list[str]:
        return [line for line in map(trim, self.text(name).splitlines()) if line]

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
                self.show_fault(path, [translate(fault) for fault in faults])
        except Problem as problem:
            self.add_error(None, translate(problem.detail))


class ChangeForm(DashboardForm):
    """Edits something stored, and keeps what others changed while its dialog was open.

    Give it the values that are stored now as `initial`, on a POST too. The page carries a digest of each
    value that it showed. A field that comes back as it was shown takes the value stored now, so the rest
    of the form need not know that anything happened. A field that was changed both here and elsewhere is
    an error, once: the form that shows the error carries the new digests.
    """

    # Fields that only mean something together, such as a number and its unit.
    together: ClassVar[Sequence[Sequence[str]]] = ()

    def __init__(self, data: Any = None, *arguments: Any, **options: Any) -> None:
        super().__init__(data, *arguments, **options)
        self.stored_digests = {name: self._digest(name, self.initial.get(name)) for name in self.fields}
        self.shown_digests = self._read_digests()
        self._conflicts: list[str] = []
        if self.is_bound and self.initial and self.shown_digests:
            self._merge()

    def _digest(self, name: str, value: Any) -> str:
        text = self._comparable(name, value)
        return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()

    def _read_digests(self) -> dict[str, Any]:
        try:
            digests = json.loads(self.data.get(self.add_prefix("shown"), ""))
        except (ValueError, RecursionError):
            return {}
        return digests if isinstance(digests, dict) else {}

    def _typed_digest(self, name: str) -> Any:
        field = self.fields[name]
        if field.widget.value_omitted_from_data(self.data, self.files, self.add_prefix(name)):
            return self.shown_digests.get(name)
        return self._digest(name, field.bound_data(self[name].data, None))

    def was_edited(self, names: Iterable[str]) -> bool:
        """Whether any of these fields came back different from what the dialog showed."""
        return any(self._typed_digest(name) != self.shown_digests.get(name) for name in names)

    def _merge(self) -> None:
        alone = [[name] for name in self.fields if not any(name in group for group in self.together)]
        merged: Any = copy.copy(self.data)
        for group in [*alone, *self.together]:
            stored = [self.stored_digests[name] for name in group]
            shown = [self.shown_digests.get(name) for name in group]
            if not self.was_edited(group):
                for name in group:
                    value = self.fields[name].prepare_value(self.initial.get(name))
                    merged[self.add_prefix(name)] = "" if value is None else value
            elif stored not in (shown, [self._typed_digest(name) for name in group]):
                self._conflicts.append(group[0])
        self.data = merged

    def clean(self) -> None:
        for name in self._conflicts:
            self.add_error(name, _CHANGED_ELSEWHERE)

    @property
    def shown(self) -> SafeString:
        """The hidden field with the digests. A dialog draws its own form's, and a row must draw its own."""
        digests = json.dumps(self.stored_digests, separators=(",", ":"))
        return format_html('<input type="hidden" name="{}" value="{}">', self.add_prefix("shown"), digests)
