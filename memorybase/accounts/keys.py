"""Makes, lists, revokes and authenticates API keys. Only a digest is stored, so a secret is shown once."""

import hashlib
import re
import secrets
from typing import Annotated

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone
from pydantic import Field

from memorybase.accounts import audit
from memorybase.accounts.caller import ALL_LAYERS, Caller
from memorybase.accounts.models import Action, ApiKey, Layer, Permission
from memorybase.core import transactions
from memorybase.core.errors import Forbidden, Invalid, Problem
from memorybase.core.inputs import Id, Label, ScopedInput, Time
from memorybase.core.messages import Message
from memorybase.privacy.sensitivity import Sensitivity, SensitivityChoice

Layers = Annotated[list[Annotated[Layer, Field(strict=False)]], Field(min_length=1, max_length=len(Layer))]
_JOB_READ_ROUTE = re.compile(r"GET /api/v1/jobs/(<[^/]+>/)?")


class Unauthenticated(Problem):
    status = 401
    code = "unauthenticated"


class KeyRequest(ScopedInput):
    name: Label = "Unnamed key"
    permission: Annotated[Permission, Field(strict=False)] = Permission.READ
    base: Id | None = None
    layers: Layers | None = Field(None, description="The layers of memory that it may touch. All by default.")
    max_sensitivity: SensitivityChoice = Field(
        Sensitivity.CONFIDENTIAL, description="The highest class of memory that it may read."
    )
    expires_at: Time | None = None


def digest_secret(secret: str) -> str:
    """Returns what is stored of a key or a token. These are long and random, so a slow hash adds nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _require_no_wider(caller: Caller, request: KeyRequest) -> None:
    """Refuses a new key that could reach more than the caller's own, or that would outlive it."""
    for name, bound in {"base": caller.base_id, **caller.scope}.items():
        if bound is not None and getattr(request, name) != bound:
            raise Forbidden(
                Message("A key cannot make a wider key. Set {name} to this key's own.", name=name)
            )
    if not caller.layers.issuperset(request.layers or ALL_LAYERS):
        raise Forbidden(Message("A key cannot make a wider key. Set layers to this key's own, or to fewer."))
    if caller.expires_at and (request.expires_at is None or request.expires_at > caller.expires_at):
        raise Forbidden(
            Message("A key cannot make a key that outlives it. Set expires_at to this key's own, or earlier.")
        )


@transactions.idempotent_atomic()
def create_key(caller: Caller, request: KeyRequest) -> tuple[ApiKey, str]:
    """Makes a key, and returns it with its secret."""
    caller.require(Permission.MANAGE)
    base = caller.base(request.base) if request.base else None
    _require_no_wider(caller, request)
    if request.expires_at and request.expires_at <= timezone.now():
        raise Invalid.field("expires_at", Message("Must be in the future."))
    if request.permission == Permission.MANAGE and request.max_sensitivity != Sensitivity.CONFIDENTIAL:
        error = Message(
            "A manage key can export everything and make other keys. Choose the read or write permission."
        )
        raise Invalid.field("max_sensitivity", error)
    secret = f"mb_{secrets.token_hex(32)}"
    key = ApiKey.objects.create(
        account_id=caller.account_id,
        digest=digest_secret(secret),
        prefix=secret[:9],
        base=base,
        **request.model_dump(exclude={"base"}),
    )
    _record(Action.KEY_CREATE, key)
    return key, secret


def _record(action: Action, key: ApiKey) -> None:
    detail = f"{key.prefix}…, {key.permission}"
    audit.record(
        action, account_id=key.account_id, base_id=key.base_id, targets=[key.id], scopes=[key], detail=detail
    )


@transaction.atomic
def revoke_key(key: ApiKey) -> None:
    _record(Action.KEY_REVOKE, key)
    key.delete()


def list_keys(caller: Caller) -> QuerySet[ApiKey]:
    """Returns the keys that the caller may list and revoke: those within its own base, scope and layers."""
    keys = ApiKey.objects.filter(account_id=caller.account_id, erased_at=None, **caller.scope)
    if caller.layers != ALL_LAYERS:
        within = [key.id for key in keys if caller.layers.issuperset(key.layers or ALL_LAYERS)]
        keys = keys.filter(id__in=within)
    return keys.filter(base_id=caller.base_id) if caller.base_id else keys


def authenticate(secret: str) -> Caller:
    """Returns the caller that a key stands for, or raises `Unauthenticated`."""
    context = audit.get_request_context()
    keys = ApiKey.objects.annotate(is_account_active=F("account__is_active"))
    key = next(iter(keys.filter(digest=digest_secret(secret))), None)
    if key:
        # Before the checks, so that a refusal is logged under the key's name.
        context.account_id = key.account_id
        context.actor = key.name
        context.key_id = key.id
        context.base_id = context.base_id or key.base_id
    if key is None or not key.is_account_active:
        raise Unauthenticated(Message("The key is unknown or revoked, or its account is disabled."))
    if key.erased_at and not _JOB_READ_ROUTE.fullmatch(context.route):
        raise Unauthenticated(
            Message("The key was revoked when its user was erased. It can only read that job.")
        )
    if key.expires_at and key.expires_at <= timezone.now():
        raise Unauthenticated(Message("The key has expired. Make a new one."))
    return Caller(
        account_id=key.account_id,
        permission=key.permission,
        base_id=key.base_id,
        user_id=key.user_id,
        agent_id=key.agent_id,
        key_id=key.id,
        expires_at=key.expires_at,
        layers=frozenset(key.layers or ALL_LAYERS),
        max_sensitivity=key.max_sensitivity,
    )
