"""Makes and changes the accounts that sign in to the dashboard.

There is no open sign-up. The first account is made through a set-up link, which is random, lasts an hour and
works once. An administrator makes the others.
"""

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

from memorybase.accounts import audit
from memorybase.accounts.keys import digest_secret
from memorybase.accounts.models import Account, Action, SetupLink
from memorybase.core import transactions
from memorybase.core.errors import Conflict, Forbidden, Invalid
from memorybase.core.inputs import Input, Label
from memorybase.core.messages import Message

_SETUP_LINK_LIFETIME = timedelta(hours=1)
# The account that holds the sample base until someone can sign in.
DEMO_OWNER = "demo-owner"


class PasswordRequest(Input):
    password: Label


class Credentials(PasswordRequest):
    username: Label


class AccountRequest(Credentials):
    administrator: bool = False


def needs_setup() -> bool:
    """Tells whether nobody can sign in yet. An account from `createkey` cannot: it has no password."""
    return not Account.objects.exclude(password__startswith="!").exists()


@transaction.atomic
def create_setup_token() -> str:
    """Makes the set-up link's token, and ends any earlier one. Only a digest of it is stored."""
    transactions.lock_until_commit("accounts")
    SetupLink.objects.all().delete()
    token = secrets.token_hex(16)
    SetupLink.objects.create(digest=digest_secret(token), expires_at=timezone.now() + _SETUP_LINK_LIFETIME)
    return token


def is_valid_setup_token(token: str) -> bool:
    links = SetupLink.objects.filter(digest=digest_secret(token), expires_at__gt=timezone.now())
    return links.exists() and needs_setup()


@contextmanager
def _as_invalid(field: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise Invalid({field: error.messages}) from None


def _record(action: Action, account: Account, what: str) -> None:
    """Writes an audit entry in the log of the administrator who acted, or else in the account's own."""
    account_id = audit.get_request_context().account_id or account.id
    audit.record(action, account_id=account_id, detail=f"{account.username}: {what}")


def _build_account(username: str) -> Account:
    """Returns an unsaved account, once its username has been normalised and validated."""
    account = Account(username=Account.normalize_username(username.strip()))
    with _as_invalid("username"):
        Account._meta.get_field("username").run_validators(account.username)
    return account


def _validate_and_set_password(account: Account, password: str) -> None:
    with _as_invalid("password"):
        validate_password(password, account)
    account.set_password(password)


def unclaimed_accounts() -> QuerySet[Account]:
    """Returns the accounts that a command made. They have keys or bases, but no password."""
    return Account.objects.filter(password__startswith="!").order_by("username")


def create_first_account(credentials: Credentials) -> Account:
    """Makes the first administrator, who takes over the sample base.

    If a command has made an account of that name already, it is claimed, with all that it has.
    """
    new = _build_account(credentials.username)
    # Hashing is slow, so it comes before the lock, which lets only one caller be first.
    _validate_and_set_password(new, credentials.password)
    with transaction.atomic():
        transactions.lock_until_commit("accounts")
        if not needs_setup():
            detail = Message("The first account has been made already. Sign in instead.")
            raise Conflict(detail, code="set_up")
        account, _ = Account.objects.update_or_create(
            username=new.username,
            defaults={"password": new.password, "is_superuser": True, "is_staff": True, "is_active": True},
        )
        SetupLink.objects.all().delete()
        if demo := unclaimed_accounts().filter(username=DEMO_OWNER).first():
            for owned in (demo.bases, demo.jobs, demo.keys, demo.audit_entries):
                owned.update(account=account)
            demo.delete()
        _record(Action.ACCOUNT_CREATE, account, "administrator")
    return account


def require_administrator(account_id: int, action: str) -> None:
    """Refuses anyone but an active administrator. `action` is a `Message` such as "manage accounts"."""
    if not Account.objects.filter(id=account_id, is_superuser=True, is_active=True).exists():
        raise Forbidden(Message("Only an administrator can {action}.", action=action))


def list_accounts(administrator_id: int) -> QuerySet[Account]:
    require_administrator(administrator_id, Message("manage accounts"))
    return Account.objects.order_by("username")


def create_account(request: AccountRequest) -> Account:
    account = _build_account(request.username)
    account.is_superuser = account.is_staff = request.administrator
    _validate_and_set_password(account, request.password)
    try:
        with transaction.atomic():
            account.save()
            _record(Action.ACCOUNT_CREATE, account, "administrator" if request.administrator else "member")
    except IntegrityError:
        raise Invalid.field("username", Message("An account with this username exists already.")) from None
    return account


def set_password(account: Account, request: PasswordRequest) -> None:
    """Changes a password, which ends the account's sessions and any lock-out. Its keys keep working."""
    _validate_and_set_password(account, request.password)
    with transaction.atomic():
        account.save(update_fields=["password"])
        _record(Action.ACCOUNT_UPDATE, account, "password")
    reset(username=account.username)


@transaction.atomic
def set_enabled(administrator_id: int, account: Account, *, enabled: bool) -> None:
    """Enables or disables an account, and ends its sessions for good.

    A disabled account keeps its bases, but cannot sign in or use its keys.
    """
    if account.id == administrator_id and not enabled:
        raise Conflict(Message("You cannot disable your own account."), code="own_account")
    transactions.lock_until_commit("accounts")
    # The right is checked under the lock, so that two administrators cannot disable each other at once.
    accounts = list_accounts(administrator_id)
    # Sessions end on enabling too, in case a sign-in was under way as the account was disabled.
    if accounts.filter(id=account.id, is_active=not enabled).update(is_active=enabled):
        for session in list(Session.objects.filter(expire_date__gt=timezone.now())):
            if session.get_decoded().get(SESSION_KEY) == str(account.id):
                session.delete()
    _record(Action.ACCOUNT_UPDATE, account, "enabled" if enabled else "disabled")
