from typing import Any, TypeVar

from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.dashboard.forms.core import CoreForm, Switch, Text
from memorybase.errors import Invalid
from memorybase.inputs import Input, parse

Request = TypeVar("Request", bound=Input)


def _password(label: StrOrPromise, *, hint: StrOrPromise = "", autocomplete: str = "new-password") -> Text:
    return Text(label, forms.PasswordInput(), hint=hint, needed=True, autocomplete=autocomplete)


class LoginForm(AuthenticationForm):
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": _("The username or the password is wrong, or the account is disabled."),
    }


class PasswordForm(CoreForm):
    password = _password(_("New password"), hint=_("At least 8 characters, and not a common one."))
    repeated = _password(_("Repeat the password"))

    def request(self, kind: type[Request]) -> Request:
        data: dict[str, Any] = self.cleaned_data
        if data["password"] != data["repeated"]:
            raise Invalid.field("repeated", "The two passwords differ.")
        return parse(kind, {name: data[name] for name in kind.model_fields})


class OwnPasswordForm(PasswordForm):
    current = _password(_("Current password"), autocomplete="current-password")
    field_order = ["current"]


class SetupForm(PasswordForm):
    username = Text(
        _("Username"), needed=True, autofocus=True, autocomplete="username", autocapitalize="none"
    )
    password = _password(_("Password"), hint=_("At least 8 characters, and not a common one."))
    field_order = ["username"]


class AccountForm(SetupForm):
    administrator = Switch(
        _("Administrator"), hint=_("Can add and disable accounts, and set their passwords.")
    )
