"""API keys. Only a key's digest is stored, so its secret can be shown only when it is made."""

import hashlib
import re
import secrets
from typing import Annotated

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field

from memorybase.accounts import audit, request_context
from memorybase.accounts.caller import ALL_LAYERS, Caller
from memorybase.accounts.models import Account, Action, ApiKey, Layer, Permission
from memorybase.core import transactions
from memorybase.core.bulk import fetch
from memorybase.core.errors import Forbidden, Invalid, Problem
from memorybase.core.inputs import Id, Label, ScopedInput, Time
from memorybase.core.messages import Message
from memorybase.memories.schemas import SensitivityChoice
from memorybase.privacy.sensitivity import Sensitivity

Layers = Annotated[list[Annotated[Layer, Field(strict=False)]], Field(min_length=1, max_length=len(Layer))]
_READS_A_JOB = re.compile(r"GET /api/v1/jobs/(<[^/]+>/)?")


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


def _digest(secret: str) -> str:
    # The secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _refuse_wider(caller: Caller, request: KeyRequest) -> None:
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
    """The new key, and its secret."""
    caller.require(Permission.MANAGE)
    base = caller.base(request.base) if request.base else None
    _refuse_wider(caller, request)
    if request.expires_at and request.expires_at <= timezone.now():
        raise Invalid.field("expires_at", Message("Must be in the future."))
    if request.permission == Permission.MANAGE and request.max_sensitivity != Sensitivity.CONFIDENTIAL:
        fault = Message(
            "A manage key can export everything and make other keys. Choose the read or write permission."
        )
        raise Invalid.field("max_sensitivity", fault)
    secret = f"mb_{secrets.token_hex(32)}"
    key = ApiKey.objects.create(
        account_id=caller.account_id,
        digest=_digest(secret),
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
    """The keys that the caller may list and revoke: those within its own base, scope and layers."""
    keys = ApiKey.objects.filter(account_id=caller.account_id, erased_at=None, **caller.scope)
    if caller.layers != ALL_LAYERS:
        keys = keys.filter(
            id__in=[key.id for key in keys if caller.layers.issuperset(key.layers or ALL_LAYERS)]
        )
    return keys.filter(base_id=caller.base_id) if caller.base_id else keys


def authenticate(secret: str) -> Caller:
    key = next(iter(fetch(ApiKey, "digest", _digest(secret))), None)
    if key:
        visit = request_context.get_request_context()
        visit.account_id, visit.actor, visit.key_id = key.account_id, key.name, key.id
        visit.base_id = visit.base_id or key.base_id
    if key is None or not any(account.is_active for account in fetch(Account, "id", key.account_id)):
        raise Unauthenticated(Message("The key is unknown or revoked, or its account is disabled."))
    if key.erased_at and not _READS_A_JOB.fullmatch(request_context.get_request_context().route):
        raise Unauthenticated(
            Message("The key was revoked when its user was erased. It can only read that job.")
        )
    if key.expires_at and key.expires_at <= timezone.now():
        raise Unauthenticated(Message("The key has expired. Make a new one."))
    bounds = (key.permission, key.base_id, key.user_id, key.agent_id)
    return Caller(
        key.account_id,
        *bounds,
        key.id,
        key.expires_at,
        frozenset(key.layers or ALL_LAYERS),
        key.max_sensitivity,
    )
