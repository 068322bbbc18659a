"""Test questions, as a part of a base's archive."""

from typing import Any

from django.db.models import QuerySet

from memorybase.access.caller import Caller
from memorybase.insight.models import Question
from memorybase.insight.questions import QuestionRequest
from memorybase.transfer.parts.table import Table
from memorybase.transfer.selection import Selection


class _Questions(Table):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        return self.rows.filter(selection.owned(), selection.caller.cleared, base=selection.base)

    def permit(self, caller: Caller, record: Any) -> None:
        if record.all_users:
            caller.require_whole_base()


QUESTIONS = _Questions("questions", Question, QuestionRequest, known_by=("id",))
