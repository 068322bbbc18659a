from django import forms
from django.http import QueryDict

from memorybase.access.keys import KeyRequest
from memorybase.access.models import Layer, Permission
from memorybase.bases.models import MemoryBase
from memorybase.dashboard.forms.core import CoreForm, Moment, Text, menu
from memorybase.errors import Invalid
from memorybase.inputs import parse
from memorybase.privacy.kinds import Sensitivity

_CLEARANCES = {
    Sensitivity.CONFIDENTIAL: "Confidential: every memory",
    Sensitivity.RESTRICTED: "Restricted: no contact details, ID numbers or credentials",
    Sensitivity.INTERNAL: "Internal: no personal data that was detected",
}


class KeyForm(CoreForm):
    name = Text("Name", placeholder="Support agent, production", autofocus=True, autocomplete="off")
    permission = Text("Permission")
    layers = forms.MultipleChoiceField(label="Layers", choices=Layer.choices, required=False)
    max_sensitivity = Text(
        "May read up to",
        menu(_CLEARANCES.items()),
        hint="Memories of a higher class are hidden from it. A manage key always reads everything.",
    )
    user_id = Text("User", hint="Holds the key to one user.", placeholder="Any")
    agent_id = Text("Agent", hint="Holds the key to one agent.", placeholder="Any")
    expires_at = Text("Expires", Moment(), hint="In your time zone. Empty means never.")
    permissions = {
        Permission.READ: "Search and list memories.",
        Permission.WRITE: "Also write, capture, edit and delete them. Right for most agents.",
        Permission.MANAGE: "Also change settings, make keys, import and export.",
    }

    def __init__(self, data: QueryDict | None) -> None:
        super().__init__(data, initial={"permission": Permission.WRITE, "layers": Layer.values})

    def request(self, base: MemoryBase | None) -> KeyRequest:
        chosen = [layer for layer in Layer.values if layer in self.cleaned_data["layers"]]
        if not chosen:
            raise Invalid.field("layers", "Choose at least one.")
        layers = None if chosen == Layer.values else chosen
        return parse(
            KeyRequest, {**self.filled(), "layers": layers, "base": base and base.id}, from_text=True
        )
