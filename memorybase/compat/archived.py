"""What the protocol keeps of a base, as parts of the base's archive."""

from typing import Any

from django.db.models import QuerySet

from memorybase.access.caller import ALL_LAYERS, Caller
from memorybase.compat.models import Feedback, Project
from memorybase.inputs import Id, Input
from memorybase.memories.strategies import Prompt
from memorybase.transfer.parts.memories import Memories
from memorybase.transfer.parts.table import Table
from memorybase.transfer.selection import Selection


class _Instructions(Input):
    custom_instructions: Prompt | None = None
    agent_custom_instructions: Prompt | None = None


class _Projects(Table):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        caller = selection.caller
        whole = not (caller.scope or selection.filters.given()) and caller.layers == ALL_LAYERS
        return self.rows.filter(base=selection.base) if whole else self.rows.none()

    def permit(self, caller: Caller, record: Any) -> None:
        caller.require_whole_base()

    def label(self, row: Project) -> str:
        return "The custom instructions"


class _Rated(Input):
    memory: Id


class _Feedback(Table):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        return self.rows.filter(memory__in=selection.memories).order_by("memory_id")


TABLES = [
    _Projects("instructions", Project, _Instructions, known_by=("base_id",)),
    _Feedback("feedback", Feedback, _Rated, {"memory": Memories.name}, ("memory_id",)),
]
