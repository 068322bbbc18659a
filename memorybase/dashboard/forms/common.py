"""The fields, widgets and base classes of the dashboard's forms.

A form only draws fields and reads text. It is validated by the same pydantic inputs and functions that the
API uses: a method such as `to_request` parses the form's data, and `catch_problems` shows what is refused.
"""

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
from memorybase.dashboard.shortcuts import translate

LINE_END = re.compile(r"(\r\n|\r|\n)")
# White space, and the zero-width characters and direction marks that come along with pasted text.
_BLANKS = re.compile(r"[\s\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]+")
_CHANGED_ELSEWHERE = _(
    "This was changed elsewhere while the dialog was open, so nothing was saved. "
    "Save again to replace that change, or cancel to see it."
)


class TextField(forms.CharField):
    """A field that takes whatever was typed. Other keywords become attributes of its widget.

    `mark_required` only lets the browser say early what validation would say.
    """

    def __init__(
        self,
        label: StrOrPromise,
        widget: forms.Widget | None = None,
        *,
        hint: StrOrPromise = "",
        mark_required: bool = False,
        **attrs: Any,
    ) -> None:
        super().__init__(label=label, widget=widget, help_text=hint, required=False, strip=False)
        attrs = {name.replace("_", "-"): value for name, value in attrs.items()}
        self.widget.attrs.update(attrs, required=mark_required)


def trim(text: str) -> str:
    """Strips white space and invisible characters from both ends."""
    # Matched from each end, since a search for trailing blanks would take quadratic time.
    leading, trailing = _BLANKS.match(text), _BLANKS.match(text[::-1])
    start = leading.end() if leading else 0
    end = len(text) - trailing.end() if trailing else len(text)
    return text[start:end]


def quote_id(identifier: str) -> str:
    """Spells an id for a link or a field: in double quotes if it really has spaces at an end."""
    inner = identifier.strip('"')
    return identifier if trim(inner) == inner else f'"{identifier}"'


def unquote_id(text: str) -> str:
    """Returns the id that was meant. It is trimmed, unless it is spelt as `quote_id` spells it."""
    text = trim(text)
    return text[1:-1] if quote_id(text[1:-1]) == text else text


class IdField(TextField):
    """A field for an id or a label that must match exactly, where a stray space would name something else."""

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
    """Returns the menu of a filter, whose first choice matches everything."""
    return select([("", _("Any")), *choices])


def fraction_field(label: StrOrPromise, *, hint: StrOrPromise = "") -> TextField:
    return TextField(label, forms.NumberInput(), hint=hint, mark_required=True, min=0, max=1, step="any")


class DashboardForm(forms.Form):
    def _comparable(self, name: str, value: Any) -> str:
        """Returns a value as text, without the differences that a browser makes by itself."""
        field = self.fields[name]
        if isinstance(field, forms.BooleanField):
            return str(bool(value))
        ending = "\n" if isinstance(field.widget, forms.Textarea) else ""
        return LINE_END.sub(ending, "" if value is None else str(value))

    def field_changed(self, name: str) -> bool:
        """Whether the field came back different, beyond what a browser does to text by itself."""
        before, after = self.initial.get(name), self.cleaned_data[name]
        return self._comparable(name, before) != self._comparable(name, after)

    def cleaned_text(self, name: str) -> str:
        """Returns a field's text without the browser's rewriting of line endings, so only edits are saved.

        A line that was in the original keeps its own ending, and a new one takes that of the first line.
        """
        value = self.initial.get(name)
        original = "" if value is None else str(value)
        if not self.field_changed(name):
            return original
        old = LINE_END.split(original)
        endings = dict(zip(old[::2], old[1::2], strict=False))
        usual = old[1] if endings else "\n"
        *ended, last = LINE_END.split(self.cleaned_data[name])[::2]
        return "".join(line + endings.get(line, usual) for line in ended) + last

    def filled_data(self) -> dict[str, Any]:
        """Returns the fields that are not empty. Parsing gives the others their defaults."""
        return {name: value for name, value in self.cleaned_data.items() if value != ""}

    def cleaned_lines(self, name: str) -> list[str]:
        """Returns a field's lines, trimmed, and without the empty ones."""
        return [line for line in map(trim, self.cleaned_text(name).splitlines()) if line]

    def filter_context(self) -> dict[str, Any]:
        """Returns what `parts/filters.html` needs to draw this form."""
        return {"filters": self, "filtered": bool(self.errors or self.filled_data())}

    def add_errors_at(self, path: str, errors: list[str]) -> None:
        """Shows errors beside the visible field that their dotted `path` names, or else above the form."""
        name = next((part for part in path.split(".") if part in self.fields), None)
        for error in errors:
            self.add_error(name if name and not self[name].is_hidden else None, error)

    @contextmanager
    def catch_problems(self) -> Iterator[None]:
        """Shows a `Problem` from the block as errors of the form, and carries on after the block.

        `NotFound` is let through, since there is then nothing left to edit.
        """
        try:
            yield
        except NotFound:
            raise
        except Invalid as invalid:
            for path, errors in invalid.fields.items():
                self.add_errors_at(path, [translate(error) for error in errors])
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
        try:
            posted = json.loads(self.data.get(self.add_prefix("shown"), ""))
        except (ValueError, RecursionError):
            posted = None
        self.shown_digests: dict[str, Any] = posted if isinstance(posted, dict) else {}
        self._conflicts: list[str] = []
        if self.is_bound and self.initial and self.shown_digests:
            self._merge()

    def _digest(self, name: str, value: Any) -> str:
        text = self._comparable(name, value)
        return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()

    def _typed_digest(self, name: str) -> Any:
        """Returns the digest of what was posted for a field. One that was left out counts as unchanged."""
        field = self.fields[name]
        if field.widget.value_omitted_from_data(self.data, self.files, self.add_prefix(name)):
            return self.shown_digests.get(name)
        return self._digest(name, field.bound_data(self[name].data, None))

    def was_edited(self, names: Iterable[str]) -> bool:
        """Whether any of these fields came back different from what the dialog showed."""
        return any(self._typed_digest(name) != self.shown_digests.get(name) for name in names)

    def _merge(self) -> None:
        """Gives each field that was not edited the value stored now, and notes those edited on both sides."""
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
    def digests_input(self) -> SafeString:
        """The hidden field with the digests. The dialog's layout draws its form's, and a row its own."""
        digests = json.dumps(self.stored_digests, separators=(",", ":"))
        return format_html('<input type="hidden" name="{}" value="{}">', self.add_prefix("shown"), digests)
