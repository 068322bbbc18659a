"""The link that makes the first account. It is random, lasts an hour and works once.

Makes and changes the accounts that sign in to the dashboard. There is no open sign-up.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from axes.utils import reset
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from memorybase.accounts import audit, request_context
from memorybase.accounts.models import Account, Action, SetupLink
from memorybase.core import transactions
from memorybase.core.errors import Conflict, Forbidden, Invalid
from memorybase.core.inputs import Input, Label
from memorybase.core.messages import Message

SETUP_LINK_LIFETIME = timedelta(hours=1)


def needs_setup() -> bool:
    """True until someone can sign in. An account from `createkey` has no password, and does not count."""
    return not Account.objects.exclude(password__startswith="!").exists()


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


@transaction.atomic
def create_setup_token() -> str:
    """Ends any earlier link. Only a digest is stored, so the token can be shown only now."""
    transactions.lock_until_commit("accounts")
    SetupLink.objects.all().delete()
    token = secrets.token_hex(16)
    SetupLink.objects.create(digest=_digest(token), expires_at=timezone.now() + SETUP_LINK_LIFETIME)
    return token


def is_valid_setup_token(token: str) -> bool:
    return (
        SetupLink.objects.filter(digest=_digest(token), expires_at__gt=timezone.now()).exists()
        and needs_setup()
    )


# Holds the sample base until someone can sign in.
DEMO_OWNER = "demo-owner"


class PasswordRequest(Input):
    password: Label


class Credentials(PasswordRequest):
    username: Label


class AccountRequest(Credentials):
    administrator: bool = False


@contextmanager
def _checking(field: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise Invalid({field: error.messages}) from None


def _record(action: Action, account: Account, what: str) -> None:
    """In the log of the administrator who did it, or else in the account's own."""
    account_id = request_context.get_request_context().account_id or account.id
    audit.record(action, account_id=account_id, detail=f"{account.username}: {what}")


def _unsaved(username: str) -> Account:
    account = Account(username=Account.normalize_username(username.strip()))
    with _checking("username"):
        Account._meta.get_field("username").run_validators(account.username)
    return account


def _give_password(account: Account, password: str) -> None:
    with _checking("password"):
        validate_password(password, account)
    account.set_password(password)


def unclaimed_accounts() -> QuerySet[Account]:
    """The accounts that a command made. They have keys or bases, but no password."""
    return Account.objects.filter(password__startswith="!").order_by("username")


def create_first_account(credentials: Credentials) -> Account:
    """The first administrator. A username that a command made already is claimed, with all that it has."""
    new = _unsaved(credentials.username)
    # Hashing is slow, so it comes before the lock, which lets only one caller be first.
    _give_password(new, credentials.password)
    with transaction.atomic():
        transactions.lock_until_commit("accounts")
        if not needs_setup():
            raise Conflict(
                Message("The first account has been made already. Sign in instead."), code="set_up"
            )
        account, _ = Account.objects.update_or_create(
            username=new.username,
            defaults={"password": new.password, "is_superuser": True, "is_staff": True, "is_active": True},
        )
        SetupLink.objects.all().delete()
        _take_over_demo(account)
        _record(Action.ACCOUNT_CREATE, account, "administrator")
    return account


def _take_over_demo(heir: Account) -> None:
    if demo := unclaimed_accounts().filter(username=DEMO_OWNER).first():
        for owned in (demo.bases, demo.jobs, demo.keys, demo.audit_entries):
            owned.update(account=heir)
        demo.delete()


def require_administrator(account_id: int, deed: str) -> None:
    if not Account.objects.filter(id=account_id, is_superuser=True, is_active=True).exists():
        raise Forbidden(Message("Only an administrator can {deed}.", deed=deed))


def list_accounts(administrator_id: int) -> QuerySet[Account]:
    """Every account, for an administrator alone."""
    require_administrator(administrator_id, Message("manage accounts"))
    return Account.objects.order_by("username")


def create_account(request: AccountRequest) -> Account:
    account = _unsaved(request.username)
    account.is_superuser = account.is_staff = request.administrator
    _give_password(account, request.password)
    try:
        with transaction.atomic():
            account.save()
            _record(Action.ACCOUNT_CREATE, account, "administrator" if request.administrator else "member")
    except IntegrityError:
        raise Invalid.field("username", Message("An account with this username exists already.")) from None
    return account


def set_password(account: Account, request: PasswordRequest) -> None:
    """Ends the account's sessions, and any pause that wrong passwords caused. Its keys keep working."""
    _give_password(account, request.password)
    with transaction.atomic():
        account.save(update_fields=["password"])
        _record(Action.ACCOUNT_UPDATE, account, "password")
    reset(username=account.username)


def _end_sessions(account: Account) -> None:
    for session in list(Session.objects.filter(expire_date__gt=timezone.now())):
        if session.get_decoded().get(SESSION_KEY) == str(account.id):
            session.delete()


@transaction.atomic
def set_enabled(administrator_id: int, account: Account, *, enabled: bool) -> None:
    """A disabled account keeps its bases, but cannot sign in or use its keys. Its sessions end for good."""
    if account.id == administrator_id and not enabled:
        raise Conflict(Message("You cannot disable your own account."), code="own_account")
    # Asked under the lock, so that two administrators cannot disable each other at once.
    transactions.lock_until_commit("accounts")
    # On enabling too, for a sign-in that was under way as the account was disabled.
    if list_accounts(administrator_id).filter(id=account.id, is_active=not enabled).update(is_active=enabled):
        _end_sessions(account)
    _record(Action.ACCOUNT_UPDATE, account, "enabled" if enabled else "disabled")
