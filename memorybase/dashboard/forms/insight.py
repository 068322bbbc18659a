"""Mending a miss, asking why, and test questions."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from memorybase.dashboard.forms.core import CoreForm, Switch, Text, lines
from memorybase.inputs import parse
from memorybase.insight.diagnosis.diagnosing import DiagnosisRequest
from memorybase.insight.models import Question
from memorybase.insight.questions import QuestionEdit, QuestionRequest
from memorybase.memories.remember import Draft


class MissingForm(CoreForm):
    content = Text(_("The memory that should have come back"), lines(4), needed=True, autofocus=True)
    user_id = Text(_("User"), hint=_("Empty shares it with every user."))
    agent_id = Text(_("Agent"), hint=_("Empty shares it with every agent."))
    keep = Switch(_("Keep the search as a test question"))

    def draft(self) -> Draft:
        return parse(Draft, {name: self.text(name) for name in self.filled() if name != "keep"})


class _Asking(CoreForm):
    query = Text(_("Query"), lines(2), needed=True)
    user_id = Text(_("User"), placeholder=_("None"), data_instead_of="id_all_users")
    agent_id = Text(_("Agent"), placeholder=_("Any"))
    all_users = Switch(_("All users"))

    def _asked(self) -> dict[str, Any]:
        scope = {name: self.text(name) or None for name in ("user_id", "agent_id")}
        return {"query": self.text("query"), "all_users": self.cleaned_data["all_users"], **scope}


class DiagnosisForm(_Asking):
    expected = Text(
        _("What you expected to come back"), lines(2), hint=_("In about the words that it was said in.")
    )

    def request(self, memory_id: str | None) -> DiagnosisRequest:
        """A memory that was pointed at stands in for the text."""
        wanted = {"memory_id": memory_id} if memory_id else {"expected": self.text("expected")}
        return parse(DiagnosisRequest, self._asked() | wanted)


class QuestionForm(_Asking):
    expected = Text(
        _("Texts that should come back"), lines(3), hint=_("One on each line. A result must contain it.")
    )
    memory_ids = Text(
        _("Memories that should come back"),
        lines(2),
        hint=_("One id on each line. A memory’s history shows its id."),
    )

    def __init__(self, data: QueryDict | None, question: Question | None = None) -> None:
        self._question = question or Question()
        initial = {name: getattr(self._question, name) for name in self.base_fields}
        lists = {name: "\n".join(initial[name]) for name in ("expected", "memory_ids")}
        super().__init__(data, initial=initial | lists)
        self.fields["query"].widget.attrs["autofocus"] = True

    def _fields(self) -> dict[str, Any]:
        lists = {name: self.each_line(name) for name in ("expected", "memory_ids") if self.touched(name)}
        return self._asked() | lists

    def request(self) -> QuestionRequest:
        return parse(QuestionRequest, self._fields())

    def edit(self) -> QuestionEdit:
        return parse(QuestionEdit, self._fields())


class QuestionFileForm(CoreForm):
    file = forms.FileField(label=_("File"), allow_empty_file=True)
