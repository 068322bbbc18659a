"""Applies a base's `sensitive_data` setting: redacts or blocks text before it is stored or sent anywhere."""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from django.db import models

from memorybase.core.errors import Invalid, Problem
from memorybase.core.inputs import I
from memorybase.core.messages import Message, joined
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


class Blocked(Invalid):
    """The request holds confidential text, and its base blocks that."""

    status = 422
    code = "sensitive_data"

    def __init__(self, path: str, kinds: Collection[SensitiveKind]) -> None:
        remedy = Message("Take it out, or change the base's sensitive_data.")
        super().__init__({path: [joined([blocked_reason(kinds), remedy])]})


class HandlingChanged(Problem):
    """The base's setting became stricter after the text was screened. A job that meets this is run again."""

    status = 409
    code = "sensitive_data_changed"

    def __init__(self) -> None:
        detail = Message(
            "The base's sensitive_data changed while this ran, so nothing was stored. Send it again."
        )
        super().__init__(detail, retry_after=1)


def blocked_reason(kinds: Collection[SensitiveKind]) -> str:
    found = joined((kind.phrase for kind in SensitiveKind if kind in kinds), " and ")
    return Message("It holds {kinds}, and this base blocks confidential text.", kinds=found)


def barred_kinds(handling: str) -> frozenset[SensitiveKind]:
    """Returns the kinds of data that a base with this setting never stores."""
    if handling == Handling.REDACT:
        return ALL_KINDS
    return CONFIDENTIAL_KINDS if handling == Handling.BLOCK else frozenset()


def redact_barred(handling: str, value: V, secrets: Secrets | None = None) -> V:
    """Redacts what the base never stores. It is for text that cannot be refused, such as what is stored."""
    return redact(value, barred_kinds(handling), secrets=secrets)


def screen_value(handling: str, value: V, path: str, name: str = "", secrets: Secrets | None = None) -> V:
    """Returns `value` as the base may store it, or raises `Blocked`.

    `path` is its place in the request, and `name` is what the user calls it. If the request has other parts,
    pass `secrets_in` all of them as `secrets`, since one part may repeat a secret that another names.
    """
    secrets = secrets_in(value, name) if secrets is None else secrets
    found = kinds_with_secrets(value, secrets, name) & barred_kinds(handling)
    if found and handling == Handling.BLOCK:
        raise Blocked(path, found)
    return redact(value, found, name, secrets)


def screen_fields(
    handling: str, source: object, names: Iterable[str], path: str, secrets: Secrets
) -> dict[str, Any]:
    """Screens the named attributes of `source`, and returns the new values of those that changed."""
    changed = {}
    for name in names:
        given = getattr(source, name)
        clean = screen_value(handling, given, path + name, secrets=secrets)
        if clean is not given:
            changed[name] = clean
    return changed


def screen_request(handling: str, request: I, *names: str, secrets: Secrets | None = None) -> I:
    """Returns `request` with the named fields screened."""
    secrets = secrets or secrets_in([getattr(request, name) for name in names])
    changed = screen_fields(handling, request, names, "", secrets)
    return request.model_copy(update=changed) if changed else request


def require_no_stricter_handling(screened_by: str, current: str) -> None:
    """Raises `HandlingChanged` if the base now bars more than it did when the text was screened.

    Screening is slow, so it comes before the base's lock is taken. Call this under the lock, before storing.
    """
    if not barred_kinds(current) <= barred_kinds(screened_by):
        raise HandlingChanged
