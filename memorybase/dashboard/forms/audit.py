from collections.abc import Mapping
from uuid import UUID

from django.http import QueryDict

from memorybase.access.actions import Action, Category, Door
from memorybase.access.audit_log import AuditFilters
from memorybase.dashboard.forms.core import CoreForm, Moment, Text, menu
from memorybase.inputs import parse


class AuditFilterForm(CoreForm):
    base = Text("Base")
    category = Text("Category", menu([("", "Any"), *Category.choices]))
    action = Text("Action", menu([("", "Any"), *Action.choices]))
    door = Text("Door", menu([("", "Any"), *Door.choices]))
    actor = Text("Actor", placeholder="Key or username")
    user_id = Text("User id", placeholder="Any")
    agent_id = Text("Agent id", placeholder="Any")
    target = Text("Target", placeholder="Memory, key or job id")
    since = Text("Since", Moment())
    until = Text("Until", Moment())

    def __init__(self, data: QueryDict, names: Mapping[UUID, str]) -> None:
        super().__init__(data, auto_id="filter-%s")
        choices = {"": "Any"} | {str(base_id): name for base_id, name in names.items()}
        # Without its own choice, the next Apply would drop a deleted base from the filter.
        choices.setdefault(chosen := data.get("base", ""), f"Deleted base {chosen[:8]}")
        self.fields["base"].widget = menu(choices.items())

    def filters(self) -> AuditFilters:
        return parse(AuditFilters, self.filled(), from_text=True)
