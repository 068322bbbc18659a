"""The forms for signing in, accounts, API keys and the audit log."""

from collections.abc import Mapping
from uuid import UUID

from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.accounts.audit import AuditFilters
from memorybase.accounts.keys import KeyRequest
from memorybase.accounts.models import Action, ActionCategory, Interface, Layer, Permission
from memorybase.core.errors import Invalid
from memorybase.core.inputs import I, parse
from memorybase.core.messages import Message
from memorybase.dashboard.forms.common import (
    DashboardForm,
    IdField,
    LocalDateTimeInput,
    RangeBoundInput,
    SwitchField,
    TextField,
    select,
    select_or_any,
)
from memorybase.memories.models import MemoryBase
from memorybase.privacy.sensitivity import Sensitivity


def _password_field(
    label: StrOrPromise, *, hint: StrOrPromise = "", autocomplete: str = "new-password"
) -> TextField:
    return TextField(label, forms.PasswordInput(), hint=hint, mark_required=True, autocomplete=autocomplete)


class LoginForm(AuthenticationForm):
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": _("The username or the password is wrong, or the account is disabled."),
    }


class PasswordForm(DashboardForm):
    password = _password_field(_("New password"), hint=_("At least 8 characters, and not a common one."))
    repeated = _password_field(_("Repeat the password"))

    def to_request(self, kind: type[I]) -> I:
        data = self.cleaned_data
        if data["password"] != data["repeated"]:
            raise Invalid.field("repeated", Message("The two passwords differ."))
        return parse(kind, {name: data[name] for name in kind.model_fields})


class OwnPasswordForm(PasswordForm):
    current = _password_field(_("Current password"), autocomplete="current-password")
    field_order = ["current"]


class SetupForm(PasswordForm):
    """Creates the first account."""

    username = TextField(
        _("Username"), mark_required=True, autofocus=True, autocomplete="username", autocapitalize="none"
    )
    password = _password_field(_("Password"), hint=_("At least 8 characters, and not a common one."))
    field_order = ["username"]


class AccountForm(SetupForm):
    """Lets an administrator add an account."""

    administrator = SwitchField(
        _("Administrator"), hint=_("Can add and disable accounts, and set their passwords.")
    )


_CLEARANCES = {
    Sensitivity.CONFIDENTIAL: _("Confidential: every memory"),
    Sensitivity.RESTRICTED: _("Restricted: no contact details, ID numbers or credentials"),
    Sensitivity.INTERNAL: _("Internal: no personal data that was detected"),
}


class KeyForm(DashboardForm):
    name = TextField(
        _("Name"), placeholder=_("Support agent, production"), autofocus=True, autocomplete="off"
    )
    permission = TextField(_("Permission"))
    layers = forms.MultipleChoiceField(label=_("Layers"), choices=Layer.choices, required=False)
    max_sensitivity = TextField(
        _("May read up to"),
        select(_CLEARANCES.items()),
        hint=_("Memories of a higher class are hidden from it. A manage key always reads everything."),
    )
    user_id = IdField(_("User"), hint=_("Holds the key to one user."), placeholder=_("Any"))
    agent_id = IdField(_("Agent"), hint=_("Holds the key to one agent."), placeholder=_("Any"))
    expires_at = TextField(
        _("Expires"), LocalDateTimeInput(), hint=_("In your time zone. Empty means never.")
    )
    permissions = {
        Permission.READ: _("Search and list memories."),
        Permission.WRITE: _("Also write, capture, edit and delete them. Right for most agents."),
        Permission.MANAGE: _("Also change settings, make keys, import and export."),
    }

    def __init__(self, data: QueryDict | None) -> None:
        super().__init__(data, initial={"permission": Permission.WRITE, "layers": Layer.values})

    def to_request(self, base: MemoryBase | None) -> KeyRequest:
        chosen = [layer for layer in Layer.values if layer in self.cleaned_data["layers"]]
        if not chosen:
            raise Invalid.field("layers", Message("Choose at least one."))
        layers = None if chosen == Layer.values else chosen
        fields = self.filled_data() | {"layers": layers, "base": base and base.id}
        return parse(KeyRequest, fields, from_text=True)


class AuditFilterForm(DashboardForm):
    """Filters the audit log. `names` has the name of each base to offer, by its id."""

    base = TextField(_("Base"))
    category = TextField(_("Category"), select_or_any(ActionCategory.choices))
    action = TextField(_("Action"), select_or_any(Action.choices))
    door = TextField(_("Interface"), select_or_any(Interface.choices))
    actor = IdField(_("Actor"), placeholder=_("Key or username"))
    user_id = IdField(_("User id"), placeholder=_("Any"))
    agent_id = IdField(_("Agent id"), placeholder=_("Any"))
    target = IdField(_("Target"), placeholder=_("Memory, key or job id"))
    since = TextField(_("Since"), RangeBoundInput("start", _("Since: time of day")))
    until = TextField(_("Until"), RangeBoundInput("end", _("Until: time of day")))

    def __init__(self, data: QueryDict, names: Mapping[UUID, str]) -> None:
        super().__init__(data, auto_id="filter-%s")
        choices = {str(base_id): name for base_id, name in names.items()}
        # Without its own choice, the next Apply would drop a deleted base from the filter.
        if chosen := data.get("base"):
            choices.setdefault(chosen, _("Deleted base %(id)s") % {"id": chosen[:8]})
        self.fields["base"].widget = select_or_any(choices.items())

    def to_filters(self) -> AuditFilters:
        return parse(AuditFilters, self.filled_data(), from_text=True)
