"""The classes of sensitivity, and the kinds of thing that put a text in one."""

from collections.abc import Iterable
from enum import Enum

from django.db import models


class Sensitivity(models.TextChoices):
    INTERNAL = "internal"
    RESTRICTED = "restricted"
    CONFIDENTIAL = "confidential"


class SensitiveKind(Enum):
    CARD = "a card number", Sensitivity.CONFIDENTIAL
    IBAN = "an IBAN", Sensitivity.CONFIDENTIAL
    SSN = "a US social security number", Sensitivity.CONFIDENTIAL
    CHINESE_ID = "a Chinese ID number", Sensitivity.CONFIDENTIAL
    EMAIL = "an email address", Sensitivity.CONFIDENTIAL
    PHONE = "a phone number", Sensitivity.CONFIDENTIAL
    IP_ADDRESS = "an IP address", Sensitivity.CONFIDENTIAL
    CREDENTIAL = "a credential (an API key, a token or a private key)", Sensitivity.CONFIDENTIAL
    PASSWORD = "a password", Sensitivity.CONFIDENTIAL
    HEALTH = "health data", Sensitivity.RESTRICTED
    BIRTH_DATE = "a birth date", Sensitivity.RESTRICTED
    ADDRESS = "a home address", Sensitivity.RESTRICTED
    DOCUMENT = "a passport or licence number", Sensitivity.RESTRICTED

    def __init__(self, phrase: str, sensitivity: Sensitivity) -> None:
        self.phrase, self.sensitivity = phrase, sensitivity

    @property
    def code(self) -> str:
        return self.name.lower()

    @property
    def placeholder(self) -> str:
        return f"[{self.name}]"


ALL_KINDS = frozenset(SensitiveKind)
CONFIDENTIAL_KINDS = frozenset(kind for kind in SensitiveKind if kind.sensitivity == Sensitivity.CONFIDENTIAL)


def sensitivity_of(kinds: Iterable[SensitiveKind]) -> Sensitivity:
    return max(
        (kind.sensitivity for kind in kinds), key=list(Sensitivity).index, default=Sensitivity.INTERNAL
    )


def sensitivities_up_to(most: str) -> list[Sensitivity]:
    return list(Sensitivity)[: Sensitivity.values.index(most) + 1]
