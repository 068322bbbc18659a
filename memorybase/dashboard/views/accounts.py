"""An administrator's view of the accounts."""

from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext as _

from memorybase.access import accounts
from memorybase.access.caller import Caller, one
from memorybase.access.models import Account
from memorybase.dashboard.door import action, dialog, done, page, posted
from memorybase.dashboard.forms.accounts import AccountForm, PasswordForm


def _account(caller: Caller, account_id: int) -> Account:
    return one(accounts.managed_by(caller.account_id), "account", id=account_id)


@page
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    return render(request, "accounts/page.html", {"accounts": accounts.managed_by(caller.account_id)})


@dialog
def add(request: HttpRequest, caller: Caller) -> HttpResponse:
    accounts.managed_by(caller.account_id)
    form = AccountForm(posted(request))
    if form.is_valid():
        with form.showing_problems():
            account = accounts.add_account(form.request(accounts.AccountRequest))
            return done(
                request, _("Added {name}.").format(name=account.username), reverse("dashboard:accounts")
            )
    return render(request, "dialogs/account.html", {"form": form})


@dialog
def set_password(request: HttpRequest, caller: Caller, account_id: int) -> HttpResponse:
    account = _account(caller, account_id)
    form = PasswordForm(posted(request))
    if form.is_valid():
        with form.showing_problems():
            accounts.set_password(account, form.request(accounts.Password))
            update_session_auth_hash(request, account)
            return done(
                request,
                _("Set the password of {name}.").format(name=account.username),
                reverse("dashboard:accounts"),
            )
    return render(request, "dialogs/password.html", {"form": form, "account": account})


@action
def switch(request: HttpRequest, caller: Caller, account_id: int, enabled: bool) -> HttpResponse:
    account = _account(caller, account_id)
    accounts.set_enabled(caller.account_id, account, enabled=enabled)
    message = (_("Enabled {name}.") if enabled else _("Disabled {name}.")).format(name=account.username)
    return done(request, message, reverse("dashboard:accounts"))
