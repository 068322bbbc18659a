"""What a base does with sensitive text before anything else sees it."""

from collections.abc import Collection
from typing import Any, TypeVar

from django.db import models

from memorybase.core.errors import Invalid, Problem
from memorybase.core.inputs import I
from memorybase.core.messages import Message
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.redaction import kinds_with_secrets, redact, secrets_in
from memorybase.privacy.sensitivity import ALL_KINDS, CONFIDENTIAL_KINDS, SensitiveKind

V = TypeVar("V")


class Handling(models.TextChoices):
    """Whatever sensitive text the last two leave is sealed, as with the first."""

    ENCRYPT = "encrypt", "Encrypt sensitive text"
    ENCRYPT_ALL = "encrypt-all", "Encrypt everything"
    REDACT = "redact", "Redact sensitive text"
    BLOCK = "block", "Block confidential text"


_BARRED: dict[str, frozenset[SensitiveKind]] = {
    Handling.REDACT: ALL_KINDS,
    Handling.BLOCK: CONFIDENTIAL_KINDS,
}


class Blocked(Invalid):
    status = 422
    code = "sensitive_data"

    def __init__(self, path: str, kinds: Collection[SensitiveKind]) -> None:
        super().__init__(
            {path: [f"{blocked_reason(kinds)} Take it out, or change the base's sensitive_data."]}
        )


class HandlingChanged(Problem):
    """The text was screened by the setting before. A job that meets this is run again."""

    status = 409
    code = "sensitive_data_changed"

    def __init__(self) -> None:
        detail = Message(
            "The base's sensitive_data changed while this ran, so nothing was stored. Send it again."
        )
        super().__init__(detail, retry_after=1)


def blocked_reason(kinds: Collection[SensitiveKind]) -> str:
    found = " and ".join(kind.phrase for kind in SensitiveKind if kind in kinds)
    return Message("It holds {found}, and this base blocks confidential text.", found=found)


def barred_kinds(handling: str) -> frozenset[SensitiveKind]:
    """The kinds that a base with this setting never stores."""
    return _BARRED.get(handling, frozenset())


def redact_barred(handling: str, value: V, name: str = "", secrets: Secrets | None = None) -> V:
    """For text that cannot be refused, such as what is stored already."""
    return redact(value, barred_kinds(handling), name, secrets)


def screen_value(handling: str, value: V, path: str, name: str = "", secrets: Secrets | None = None) -> V:
    """`value` as the base may store it. `path` is its place in the request, and `name` the user's for it.

    If the request has other parts, give `secrets_in` all of them: one may repeat what another names.
    """
    secrets = secrets_in(value, name) if secrets is None else secrets
    found = kinds_with_secrets(value, secrets, name) & barred_kinds(handling)
    if found and handling == Handling.BLOCK:
        raise Blocked(path, found)
    return redact(value, found, name, secrets)


def screen_request(
    handling: str, request: I, *names: str, path: str = "", secrets: Secrets | None = None
) -> I:
    """`request`, with those of its fields screened."""
    changed: dict[str, Any] = {}
    secrets = secrets or secrets_in([getattr(request, name) for name in names])
    for name in names:
        given = getattr(request, name)
        if (clean := screen_value(handling, given, path + name, secrets=secrets)) is not given:
            changed[name] = clean
    return request.model_copy(update=changed) if changed else request


def require_no_stricter_handling(screened_by: str, current: str) -> None:
    """Call it under the base's lock, before storing text."""
    if not barred_kinds(current) <= barred_kinds(screened_by):
        raise HandlingChanged
