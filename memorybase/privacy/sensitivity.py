"""The levels of sensitivity, and the kinds of sensitive data that put a text at each level."""

from collections.abc import Iterable
from enum import Enum
from typing import Annotated

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _
from pydantic import Field

from memorybase.core.messages import Message


class Sensitivity(models.TextChoices):
    # From the lowest to the highest.
    INTERNAL = "internal", _("Internal")
    RESTRICTED = "restricted", _("Restricted")
    CONFIDENTIAL = "confidential", _("Confidential")


# For an input's field, where the level comes as a string.
SensitivityChoice = Annotated[Sensitivity, Field(strict=False)]


class SensitiveKind(Enum):
    """A kind of data that the detectors find, with the phrase that names it in a message and its level."""

    CARD = Message("a card number"), Sensitivity.CONFIDENTIAL
    IBAN = Message("an IBAN"), Sensitivity.CONFIDENTIAL
    SSN = Message("a US social security number"), Sensitivity.CONFIDENTIAL
    CHINESE_ID = Message("a Chinese ID number"), Sensitivity.CONFIDENTIAL
    EMAIL = Message("an email address"), Sensitivity.CONFIDENTIAL
    PHONE = Message("a phone number"), Sensitivity.CONFIDENTIAL
    IP_ADDRESS = Message("an IP address"), Sensitivity.CONFIDENTIAL
    CREDENTIAL = Message("a credential (an API key, a token or a private key)"), Sensitivity.CONFIDENTIAL
    PASSWORD = Message("a password"), Sensitivity.CONFIDENTIAL
    HEALTH = Message("health data"), Sensitivity.RESTRICTED
    BIRTH_DATE = Message("a birth date"), Sensitivity.RESTRICTED
    ADDRESS = Message("a home address"), Sensitivity.RESTRICTED
    DOCUMENT = Message("a passport or licence number"), Sensitivity.RESTRICTED

    def __init__(self, phrase: Message, sensitivity: Sensitivity) -> None:
        self.phrase = phrase
        self.sensitivity = sensitivity

    @property
    def code(self) -> str:
        """The kind's name in answers and in stored JSON."""
        return self.name.lower()

    @property
    def placeholder(self) -> str:
        """What redaction leaves in place of a value of this kind."""
        return f"[{self.name}]"


ALL_KINDS = frozenset(SensitiveKind)
CONFIDENTIAL_KINDS = frozenset(kind for kind in SensitiveKind if kind.sensitivity == Sensitivity.CONFIDENTIAL)


def sensitivity_of(kinds: Iterable[SensitiveKind]) -> Sensitivity:
    """Returns the level of a text that holds these kinds: the highest of theirs."""
    levels = (kind.sensitivity for kind in kinds)
    return max(levels, key=list(Sensitivity).index, default=Sensitivity.INTERNAL)


def sensitivities_up_to(highest: str) -> list[Sensitivity]:
    return list(Sensitivity)[: Sensitivity.values.index(highest) + 1]


def max_sensitivity_q(highest: str, path: str = "") -> Q:
    """Matches the rows of this level or a lower one. `path` is a prefix such as "memory__".

    A row that has not been classified yet may be of any level, so only the highest level matches it.
    """
    if highest == Sensitivity.CONFIDENTIAL:
        return Q()
    return Q((f"{path}sensitivity__in", sensitivities_up_to(highest)))
