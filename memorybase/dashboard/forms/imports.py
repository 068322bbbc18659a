from collections.abc import Iterable
from typing import Any

from django import forms

from memorybase.bases.models import MemoryBase
from memorybase.dashboard.forms.core import CoreForm, Text, menu
from memorybase.inputs import Id, Input, Label, parse


class Destination(Input):
    base: Id | None = None
    name: Label | None = None


class ImportForm(CoreForm):
    file = forms.FileField(
        label="File",
        help_text="A JSON array of memories, as Export writes it. Each needs at least a content field.",
        widget=forms.FileInput({"autofocus": True}),
    )
    base = Text("Import into")
    name = Text("Name of the new base", hint="Empty names it after the file.", autocomplete="off")

    def __init__(self, *arguments: Any, bases: Iterable[MemoryBase], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fields["base"].widget = menu([("", "A new base"), *((base.id, base.name) for base in bases)])

    def destination(self) -> Destination:
        return parse(
            Destination, {name: self.cleaned_data[name] or None for name in Destination.model_fields}
        )
