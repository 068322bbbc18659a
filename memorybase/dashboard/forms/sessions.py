"""The forms that filter sessions, preview a session's prompt, and edit an agent's profile."""

from typing import Annotated, Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _
from pydantic import Field

from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import ScopedInput, parse
from memorybase.core.messages import Message
from memorybase.dashboard.forms.common import (
    ChangeForm,
    DashboardForm,
    IdField,
    TextField,
    select_or_any,
    textarea,
)
from memorybase.sessions.agents import ProfileRequest, read_profile_yaml
from memorybase.sessions.models import AgentProfile, Session
from memorybase.sessions.prompt import ContextRequest
from strategies.models import Policy


class _SessionFilters(ScopedInput):
    state: Annotated[Session.State, Field(strict=False)] | None = None


class SessionFilterForm(DashboardForm):
    user_id = IdField(_("User"), placeholder=_("Any"))
    agent_id = IdField(_("Agent"), placeholder=_("Any"))
    state = TextField(_("State"), select_or_any(Session.State.choices))

    def __init__(self, data: QueryDict) -> None:
        super().__init__(data, auto_id="filter-%s")

    def to_lookups(self) -> dict[str, Any]:
        """Returns the keywords to filter a queryset of sessions with."""
        return parse(_SessionFilters, self.filled_data()).explicit_fields()


class PromptForm(DashboardForm):
    query = TextField(_("Query"), placeholder=_("The user’s latest message"), autocomplete="off")
    max_tokens = TextField(_("Max tokens"), forms.NumberInput(), placeholder=_("No limit"), min=1)

    def to_request(self) -> ContextRequest:
        return parse(ContextRequest, self.filled_data(), from_text=True)


def require_agent_id(request: ProfileRequest) -> str:
    """Returns the agent's id, which is optional in the request, since the API has it in the URL."""
    if request.agent_id is None:
        raise Invalid.field("agent_id", Message("Give the id that the agent sends with its calls."))
    return request.agent_id


class ProfileForm(ChangeForm):
    """Adds or edits an agent's profile. The id of a stored one cannot be changed."""

    agent_id = IdField(
        _("Agent id"),
        hint=_("The agent_id that it sends with its calls."),
        mark_required=True,
        placeholder="support-bot",
        autofocus=True,
        autocomplete="off",
    )
    system_prompt = TextField(
        _("System prompt"), textarea(3), hint=_("A session keeps the one that it began with.")
    )
    reflection_prompt = TextField(_("Reflection prompt"), textarea(2))
    transfer_policy = TextField(_("Transfer policy"))
    ltm_max_results = TextField(
        _("Memories recalled"),
        forms.NumberInput(),
        hint=_("The most in one prompt."),
        mark_required=True,
        min=0,
        max=limits.RESULTS,
    )
    stm_window = TextField(
        _("Message window"),
        forms.NumberInput(),
        hint=_("Older ones are found by search."),
        mark_required=True,
        min=1,
        max=limits.BATCH,
    )
    idle_timeout = TextField(
        _("Idle after"), forms.NumberInput(), hint=_("Seconds. Empty means never."), min=1
    )
    policies = Policy.choices

    def __init__(self, data: QueryDict | None, profile: AgentProfile) -> None:
        super().__init__(data, initial={name: getattr(profile, name) for name in self.base_fields})

    def to_request(self) -> ProfileRequest:
        fields: dict[str, str | None] = {name: self.cleaned_text(name) for name in self.fields}
        fields["agent_id"] = self.initial["agent_id"] or fields["agent_id"]
        for name in ("agent_id", "transfer_policy", "idle_timeout"):
            fields[name] = fields[name] or None
        return parse(ProfileRequest, fields, from_text=True)


class ProfileFileForm(DashboardForm):
    file = forms.FileField(label=_("File"), widget=forms.FileInput({"autofocus": True}))
    agent_id = IdField(
        _("Agent id"),
        hint=_("Empty takes it from the file. If the agent has a profile, this replaces it."),
        autocomplete="off",
    )

    def add_errors_at(self, path: str, errors: list[str]) -> None:
        """Shows errors in the file's content beside the file, with their path."""
        if path in ("agent_id", "file"):
            super().add_errors_at(path, errors)
        else:
            self.add_error("file", f"{path}: {' '.join(errors)}")

    def to_request(self) -> ProfileRequest:
        # One byte past the limit is enough for the file to be refused.
        fields = read_profile_yaml(self.cleaned_data["file"].read(limits.PROFILE_BYTES + 1))
        typed = self.cleaned_data["agent_id"]
        return parse(ProfileRequest, fields | ({"agent_id": typed} if typed else {}))
