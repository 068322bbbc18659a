"""Keeps confidential values, such as card numbers and passwords, out of a prompt that does not ask for them.

A match is not enough: "what's my ticket number" matches "my card number is…" well. A request asks for a value
if the base's encoder puts it nearer to that kind of value than to the other things that people ask for, or if
it says nothing but the words that stand before the value.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from memorybase.engine.embedding_profiles import get_profile
from memorybase.memories.models import Memory, MemoryBase
from memorybase.privacy.policy import redact_barred
from memorybase.privacy.redaction import redact, redact_inherited_values
from memorybase.privacy.sensitivity import CONFIDENTIAL_KINDS, SensitiveKind, Sensitivity
from memorybase.privacy.user_text import UserTextModel
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.text import LIGHT_WEIGHT, extract_keywords
from memorybase.search.windows import split_query

# What a request for each kind of value is about. Under None are the requests that only sound like one.
_SUBJECTS: dict[SensitiveKind | None, tuple[str, ...]] = {
    SensitiveKind.CARD: ("my credit card number", "pay with my card", "the card on file"),
    SensitiveKind.IBAN: ("my IBAN", "my bank account details"),
    SensitiveKind.SSN: ("my social security number", "my SSN"),
    SensitiveKind.CHINESE_ID: ("my national ID number",),
    SensitiveKind.EMAIL: ("my email address", "send an email"),
    SensitiveKind.PHONE: ("my phone number", "call or text me"),
    SensitiveKind.IP_ADDRESS: ("the server's IP address",),
    SensitiveKind.CREDENTIAL: ("the API key", "the access token or secret key"),
    SensitiveKind.PASSWORD: ("my password", "my PIN code", "my login details"),
    None: (
        "my order number",
        "my ticket number",
        "the booking reference",
        "my membership number",
        "my passport number",
        "the flight, seat or room number",
        "my home address",
        "my name",
        "my account status",
        "a greeting card",
        "a problem with my phone",
    ),
}
# On the scale of `Calibration.scaled`: how near a request must be to a kind, by how much that must beat what
# only sounds like it, and how far behind the nearest kind a second one may be.
_MIN_SIMILARITY, _MIN_LEAD, _MAX_LAG = 1.4, 0.25, 0.4
# Of several rows with a value of the asked kind, those that score this share of the best one show theirs.
_MIN_SHARE = 0.75
# A single word, such as "number", stands before too many values to name one.
_MIN_WORDS = 2
_LABEL_LENGTH = 60
_LABEL_START = re.compile(r"[,;.!?\]\n，；。！？]|\d{2,}")


@lru_cache(16)
def _subject_vectors(profile_name: str) -> dict[SensitiveKind | None, Floats]:
    encoder = get_profile(profile_name).encoder
    return {kind: np.stack([encoder.query(text) for text in texts]) for kind, texts in _SUBJECTS.items()}


def _words(text: str) -> set[str]:
    return {keyword.term for keyword in extract_keywords(text) if keyword.weight > LIGHT_WEIGHT}


@dataclass(frozen=True)
class AskedSecrets:
    """Redacts the confidential values that a request does not ask for. With no request, that is all of them.

    `scores` says how well each row matches the request. Without it, any row shows the kinds that were asked.
    """

    base: MemoryBase
    request: str | None
    scores: Mapping[UserTextModel, float] | None = None

    def among(self, scores: Mapping[UserTextModel, float]) -> "AskedSecrets":
        """Returns the same for rows that were searched, so that the Wi-Fi password brings no other one."""
        return replace(self, scores=scores)

    def redact(self, row: UserTextModel, text: str) -> str:
        """Returns some of a row's text, with a placeholder for each value that was not asked for."""
        if row.sensitivity not in (Sensitivity.CONFIDENTIAL, None):
            return text
        held = row.kinds() & CONFIDENTIAL_KINDS
        hidden = frozenset(kind for kind in held if not self._asks_for(kind, row, text))
        return _without(hidden, row, text)

    def _asks_for(self, kind: SensitiveKind, row: UserTextModel, text: str) -> bool:
        if not self.request or (self.scores is not None and row not in self.scores):
            return False
        if self.scores and self.scores[row] < _MIN_SHARE * self._best_scores.get(kind, 0):
            return False
        if kind in self._kinds:
            return True
        asked = _words(self.request)
        *before_each, _ = _without(frozenset([kind]), row, text).split(kind.placeholder)
        labels = (_LABEL_START.split(before[-_LABEL_LENGTH:])[-1] for before in before_each)
        return len(asked) >= _MIN_WORDS and any(asked <= _words(label) for label in labels)

    @cached_property
    def _best_scores(self) -> dict[SensitiveKind, float]:
        """The score of the best row that holds each kind."""
        ascending = sorted((self.scores or {}).items(), key=lambda pair: pair[1])
        return {
            kind: score
            for row, score in ascending
            if row.sensitivity != Sensitivity.INTERNAL
            for kind in row.kinds()
        }

    @cached_property
    def _kinds(self) -> set[SensitiveKind]:
        """The kinds that the request, or a sentence of a long one, is about."""
        profile = get_profile(self.base.active_embedding)
        # Redacted as a query is, since the encoder may be another service.
        request = redact_barred(self.base.sensitive_data, self.request or "")
        kinds: set[SensitiveKind] = set()
        for text in filter(profile.trusts_query, split_query(request) or [request]):
            vector = profile.encoder.query(text)
            nearness = {
                kind: profile.calibration.scaled(float((subjects @ vector).max()))
                for kind, subjects in _subject_vectors(profile.name).items()
            }
            least = max(_MIN_SIMILARITY, nearness[None] + _MIN_LEAD, max(nearness.values()) - _MAX_LAG)
            kinds.update(kind for kind, near in nearness.items() if kind and near >= least)
        return kinds


def _without(kinds: frozenset[SensitiveKind], row: UserTextModel, text: str) -> str:
    """Redacts a row's text, also where only the rest of the row shows a value to be a secret."""
    clean = redact(text, kinds, secrets=row.known_secrets())
    if isinstance(row, Memory):
        quotes = [message.get("content") for message in row.source.get("messages") or []]
        clean = redact_inherited_values(clean, quotes, kinds)
    return clean
