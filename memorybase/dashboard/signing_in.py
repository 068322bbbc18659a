"""Puts signing in, and each attempt that is refused, into the audit log."""

from typing import Any

from axes.signals import user_locked_out
from django.contrib.auth.signals import user_logged_in, user_login_failed
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from django.views.csrf import csrf_failure

from memorybase.access import audit, visits
from memorybase.access.actions import Action
from memorybase.access.keys import Unauthenticated
from memorybase.access.models import Account
from memorybase.access.rate import RateLimited
from memorybase.errors import Forbidden


def identify(account: Account) -> None:
    visit = visits.current()
    visit.account_id, visit.actor = account.id, account.username


def _identify_by_name(username: object) -> None:
    """A name that no account has is not logged: people type their password there."""
    if isinstance(username, str) and (account := Account.objects.filter(username=username).first()):
        identify(account)


@receiver(user_logged_in)
def signed_in(user: Account, **_: Any) -> None:
    identify(user)
    audit.record(Action.SIGN_IN, account_id=user.id)


@receiver(user_login_failed)
def wrong_password(credentials: dict[str, Any], **_: Any) -> None:
    _identify_by_name(credentials.get("username"))
    audit.record_refusal(Unauthenticated("", code="sign_in_failed"))


@receiver(user_locked_out)
def paused(username: str | None, **_: Any) -> None:
    _identify_by_name(username)
    audit.record_refusal(RateLimited("", code="sign_in_paused"))


def forged(request: HttpRequest, reason: str = "") -> HttpResponse:
    if isinstance(request.user, Account):
        identify(request.user)
    audit.record_refusal(Forbidden("", code="csrf"))
    return csrf_failure(request, reason)
