"""The forms for importing a file, and for pulling a mem0 project."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from memorybase.core.errors import Invalid
from memorybase.core.inputs import Id, parse
from memorybase.core.messages import Message
from memorybase.dashboard.forms.common import DashboardForm, SwitchField, TextField, select, textarea
from memorybase.memories.models import MemoryBase
from memorybase.portability.imports.start import NewBaseOptions
from memorybase.portability.readers.source import COMMON_ENCODINGS


class Destination(NewBaseOptions):
    """An import's options, with the base to import into. Without one, it makes a new base."""

    base: Id | None = None


def encoding_field() -> TextField:
    encodings = [(name, name) for name in COMMON_ENCODINGS]
    return TextField(_("Encoding"), select([("", _("Detect it")), *encodings]))


class OptionsForm(DashboardForm):
    """The option that every import has. A pull of a mem0 project has no other."""

    shared = SwitchField(
        _("Share the memories that have no user"),
        hint=_("Every user’s searches then find them. Leave it off if they are about particular people."),
    )


class _DestinationForm(OptionsForm):
    base = TextField(_("Import into"))

    def __init__(self, *arguments: Any, bases: Iterable[MemoryBase], **options: Any) -> None:
        super().__init__(*arguments, **options)
        choices = [(base.id, base.name) for base in bases]
        self.fields["base"].widget = select([("", _("A new base")), *choices])

    def to_destination(self) -> Destination:
        filled = self.filled_data()
        given = {name: filled[name] for name in filled if name in Destination.model_fields}
        return parse(Destination, given, from_text=True)


class ImportForm(_DestinationForm):
    """The first step of an import: a file, or pasted text."""

    file = forms.FileField(
        label=_("File"),
        help_text=_(
            "Drop it here or anywhere on the page. An export of Memorybase, mem0, OpenMemory, ChatGPT, "
            "Claude, Letta and others, a spreadsheet's CSV, JSON, Markdown or plain text."
        ),
        widget=forms.FileInput({"autofocus": True, "data-sends": True}),
        required=False,
        allow_empty_file=True,
    )
    pasted = TextField(
        _("Or paste the text"), textarea(4), placeholder=_("One memory on each line, or any format above")
    )
    field_order = ["base", "shared", "file", "pasted"]

    def content(self) -> tuple[Iterable[bytes], str]:
        """Returns the chunks of the file or of the pasted text, and the file's name."""
        if file := self.cleaned_data["file"]:
            return file.chunks(), file.name
        if not self.cleaned_data["pasted"].strip():
            raise Invalid.field("file", Message("Choose a file, or paste some text."))
        return [self.cleaned_text("pasted").encode()], "Pasted memories"


class PreviewForm(_DestinationForm):
    """The second step of an import. The button that is pressed may send `dry_run` or `date_order`."""

    name = TextField(_("Name of the new base"), autocomplete="off")
    encoding = encoding_field()
    date_order = TextField(_("Dates"), forms.HiddenInput())
    dry_run = TextField(_("Preview again"), forms.HiddenInput())
