"""The forms that add a missing memory, diagnose a search and edit test questions."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from memorybase.core.errors import Invalid
from memorybase.core.inputs import parse
from memorybase.core.messages import Message
from memorybase.dashboard.forms.common import (
    ChangeForm,
    DashboardForm,
    IdField,
    SwitchField,
    TextField,
    textarea,
)
from memorybase.dashboard.forms.imports import encoding_field
from memorybase.insight.diagnosis import DiagnosisRequest
from memorybase.insight.misses import Miss
from memorybase.insight.models import Question
from memorybase.insight.questions import QuestionEdit, QuestionRequest
from memorybase.memories.schemas import Draft


class MissingMemoryForm(DashboardForm):
    """Adds the memory that a miss should have found.

    If several users missed alike, it has no default for whose memory it is. Only a person can tell.
    """

    content = TextField(
        _("The memory that should have come back"), textarea(4), mark_required=True, autofocus=True
    )
    user_id = IdField(_("User"), data_instead_of="id_shared")
    agent_id = IdField(_("Agent"), hint=_("Empty shares it with every agent."))
    shared = SwitchField(
        _("Shared with every user"), hint=_("For what is true of everyone, and that all may read.")
    )
    keep = SwitchField(_("Keep the search as a test question"))
    range = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, data: QueryDict | None, miss: Miss, range_: str) -> None:
        named = [each.latest.user_id for each in miss.searches]
        self.users = list(dict.fromkeys(filter(None, named)))
        self._needs_user = all(named)
        only_user = self.users[0] if miss.users == 1 and self._needs_user else None
        # A question would outlive the message that such a query is a copy of.
        keep = not any(each.latest.message_id for each in miss.searches)
        super().__init__(data, initial={"user_id": only_user, "keep": keep, "range": range_})

    def to_draft(self) -> Draft:
        names = ("content", "user_id", "agent_id")
        given = {name: self.cleaned_text(name) for name in names if self.cleaned_data[name]}
        shared = self.cleaned_data["shared"]
        if self._needs_user and not (shared or "user_id" in given):
            error = Message(
                "Name the user whose memory it is, or share it. With neither, these searches cannot see it."
            )
            raise Invalid.field("user_id", error)
        return parse(Draft, given | {"shared": shared})


class _QueryForm(DashboardForm):
    """A query, and the scope to search in."""

    query = TextField(_("Query"), textarea(2), mark_required=True)
    user_id = IdField(_("User"), placeholder=_("None"), data_instead_of="id_all_users")
    agent_id = IdField(_("Agent"), placeholder=_("Any"))
    all_users = SwitchField(_("All users"))

    def _query_fields(self) -> dict[str, Any]:
        scope = {name: self.cleaned_text(name) or None for name in ("user_id", "agent_id")}
        return {"query": self.cleaned_text("query"), "all_users": self.cleaned_data["all_users"], **scope}


class DiagnosisForm(_QueryForm):
    """Asks why a search did not return something."""

    expected = TextField(
        _("What you expected to come back"), textarea(2), hint=_("In about the words that it was said in.")
    )
    # The miss or the test question that the dialog was opened on.
    miss = forms.CharField(widget=forms.HiddenInput, required=False)
    question = forms.CharField(widget=forms.HiddenInput, required=False)

    def to_request(self, memory_id: str | None, options: dict[str, Any]) -> DiagnosisRequest:
        """A `memory_id` replaces the expected text, and `options` are the search's own."""
        wanted = {"memory_id": memory_id} if memory_id else {"expected": self.cleaned_text("expected")}
        return parse(DiagnosisRequest, options | self._query_fields() | wanted)


class QuestionForm(_QueryForm, ChangeForm):
    together = [("user_id", "all_users")]

    expected = TextField(
        _("Texts that should come back"), textarea(3), hint=_("One on each line. A result must contain it.")
    )
    memory_ids = TextField(
        _("Memories that should come back"),
        textarea(2),
        hint=_("One id on each line. A memory’s history shows its id."),
    )

    def __init__(self, data: QueryDict | None, question: Question | None = None) -> None:
        question = question or Question()
        initial = {name: getattr(question, name) for name in self.base_fields}
        lists = {name: "\n".join(initial[name]) for name in ("expected", "memory_ids")}
        super().__init__(data, initial=initial | lists)
        self.fields["query"].widget.attrs["autofocus"] = True

    def _fields(self) -> dict[str, Any]:
        changed = [name for name in ("expected", "memory_ids") if self.field_changed(name)]
        return self._query_fields() | {name: self.cleaned_lines(name) for name in changed}

    def to_request(self) -> QuestionRequest:
        return parse(QuestionRequest, self._fields())

    def to_edit(self) -> QuestionEdit:
        return parse(QuestionEdit, self._fields())


class QuestionFileForm(DashboardForm):
    file = forms.FileField(label=_("File"), allow_empty_file=True)
    encoding = encoding_field()
