"""The views for signing in, accounts, API keys and the audit log.

The signal receivers here put each sign-in, and each attempt that is refused, into the audit log.
"""

from typing import Any
from uuid import UUID

from axes.signals import user_locked_out
from django.conf import settings
from django.contrib import auth
from django.contrib.auth import views
from django.contrib.auth.signals import user_logged_in, user_login_failed
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.csrf import csrf_failure
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from memorybase.accounts import accounts, audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.keys import Unauthenticated, create_key, list_keys, revoke_key
from memorybase.accounts.models import Account, Action, AuditEntry
from memorybase.accounts.rate_limit import RateLimited
from memorybase.core.errors import Forbidden, Invalid
from memorybase.core.messages import Message
from memorybase.dashboard.decorators import action_view, dialog_view, page_view, set_audit_actor
from memorybase.dashboard.forms import accounts as forms
from memorybase.dashboard.shortcuts import finish_in_place, paginate, post_data
from memorybase.dashboard.snippets import build_examples


class Login(views.LoginView):
    template_name = "auth/login.html"
    form_class = forms.LoginForm
    redirect_authenticated_user = True

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(**context, needs_setup=accounts.needs_setup())


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def create_first_account(request: HttpRequest, token: str) -> HttpResponse:
    """The page of the set-up link, which creates the first account and signs it in."""
    if not accounts.is_valid_setup_token(token):
        return render(request, "auth/setup_closed.html", status=404)
    form = forms.SetupForm(post_data(request))
    if form.is_valid():
        with form.catch_problems():
            account = accounts.create_first_account(form.to_request(accounts.Credentials))
            auth.login(request, account, backend="django.contrib.auth.backends.ModelBackend")
            return redirect("dashboard:home")
    claimable = accounts.unclaimed_accounts().exclude(username=accounts.DEMO_OWNER).exists()
    return render(request, "auth/setup.html", {"form": form, "claimable": claimable})


@dialog_view
def change_password(request: HttpRequest, caller: Caller) -> HttpResponse:
    account = Account.objects.get(id=caller.account_id)
    form = forms.OwnPasswordForm(post_data(request))
    if form.is_valid():
        with form.catch_problems():
            if not account.check_password(form.cleaned_data["current"]):
                raise Invalid.field("current", Message("This is not your current password."))
            accounts.set_password(account, form.to_request(accounts.PasswordRequest))
            auth.update_session_auth_hash(request, account)
            return finish_in_place(request, _("Changed your password."), "dashboard:home")
    return render(request, "dialogs/password.html", {"form": form})


def _set_actor_by_name(username: object) -> None:
    """Names the account with this username in the audit log.

    A name that no account has is not logged, since people type their password there by mistake.
    """
    if isinstance(username, str) and (account := Account.objects.filter(username=username).first()):
        set_audit_actor(account)


@receiver(user_logged_in)
def log_sign_in(user: Account, **_: Any) -> None:
    set_audit_actor(user)
    audit.record(Action.SIGN_IN, account_id=user.id)


@receiver(user_login_failed)
def log_failed_sign_in(credentials: dict[str, Any], **_: Any) -> None:
    _set_actor_by_name(credentials.get("username"))
    audit.record_refusal(Unauthenticated("", code="sign_in_failed"))


@receiver(user_locked_out)
def log_lockout(username: str | None, **_: Any) -> None:
    _set_actor_by_name(username)
    audit.record_refusal(RateLimited("", code="sign_in_paused"))


def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Django's `CSRF_FAILURE_VIEW`. It logs the refusal, and shows the usual page."""
    if isinstance(request.user, Account):
        set_audit_actor(request.user)
    audit.record_refusal(Forbidden("", code="csrf"))
    return csrf_failure(request, reason)


def _get_account(caller: Caller, account_id: int) -> Account:
    return get_or_404(accounts.list_accounts(caller.account_id), Message("account"), id=account_id)


@page_view
def account_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    return render(request, "accounts/page.html", {"accounts": accounts.list_accounts(caller.account_id)})


@dialog_view
def account_add(request: HttpRequest, caller: Caller) -> HttpResponse:
    # This refuses anyone but an administrator.
    accounts.list_accounts(caller.account_id)
    form = forms.AccountForm(post_data(request))
    if form.is_valid():
        with form.catch_problems():
            account = accounts.create_account(form.to_request(accounts.AccountRequest))
            message = _("Added {name}.").format(name=account.username)
            return finish_in_place(request, message, "dashboard:accounts")
    return render(request, "dialogs/account.html", {"form": form})


@dialog_view
def account_set_password(request: HttpRequest, caller: Caller, account_id: int) -> HttpResponse:
    account = _get_account(caller, account_id)
    form = forms.PasswordForm(post_data(request))
    if form.is_valid():
        with form.catch_problems():
            accounts.set_password(account, form.to_request(accounts.PasswordRequest))
            auth.update_session_auth_hash(request, account)
            message = _("Set the password of {name}.").format(name=account.username)
            return finish_in_place(request, message, "dashboard:accounts")
    return render(request, "dialogs/password.html", {"form": form, "account": account})


@action_view
def account_switch(request: HttpRequest, caller: Caller, account_id: int, enabled: bool) -> HttpResponse:
    account = _get_account(caller, account_id)
    accounts.set_enabled(caller.account_id, account, enabled=enabled)
    message = (_("Enabled {name}.") if enabled else _("Disabled {name}.")).format(name=account.username)
    return finish_in_place(request, message, "dashboard:accounts")


@page_view
def key_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    keys = list_keys(caller).select_related("base").order_by("-created_at")
    return render(request, "keys/page.html", {"keys": keys})


@dialog_view
def key_create(request: HttpRequest, caller: Caller, base_id: UUID | None = None) -> HttpResponse:
    """Makes a key, and shows it once. With no base, the key reaches all of the account's."""
    base = caller.base(base_id) if base_id else None
    form = forms.KeyForm(post_data(request))
    if form.is_valid():
        with form.catch_problems():
            key, secret = create_key(caller, form.to_request(base))
            examples = build_examples(request, base, key, secret) if base else []
            return render(request, "dialogs/key_made.html", {"secret": secret, "examples": examples})
    return render(request, "dialogs/key.html", {"form": form, "base": base})


@dialog_view
def key_revoke(request: HttpRequest, caller: Caller, key_id: UUID) -> HttpResponse:
    key = get_or_404(list_keys(caller), Message("key"), id=key_id)
    if request.method == "POST":
        revoke_key(key)
        message = _("Revoked “{name}”.").format(name=key.name)
        return finish_in_place(request, message, "dashboard:keys")
    return render(request, "dialogs/revoke_key.html", {"key": key})


@page_view
def audit_log(request: HttpRequest, caller: Caller) -> HttpResponse:
    names = dict(caller.bases().order_by("name").values_list("id", "name"))
    form, found = forms.AuditFilterForm(request.GET, names), AuditEntry.objects.none()
    if form.is_valid():
        with form.catch_problems():
            found = audit.list_entries(caller, form.to_filters())
    shown = paginate(request, found.defer("subjects").order_by("-id"), size=50)
    rows = []
    for entry in shown:
        detail = entry.detail
        # The detail of a move has the other base's id, which becomes its name if it exists.
        if entry.action == Action.MEMORY_MOVE:
            for base_id, name in names.items():
                detail = detail.replace(str(base_id), f"“{name}”")
        rows.append((entry, names.get(entry.base_id), detail))
    context = {"entries": shown, "rows": rows, "days": settings.AUDIT_DAYS}
    return render(request, "audit/page.html", form.filter_context() | context)
