"""Recognises a secret that an earlier request to the same session named, in a base that redacts.

Such a base has replaced the secret, so the session keeps a keyed digest of it to know it again by.
"""

import json
import re

from memorybase.core import fairness
from memorybase.memories.models import MemoryBase
from memorybase.privacy import keys
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.policy import barred_kinds
from memorybase.privacy.redaction import secrets_in
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.sessions.models import Session

_MOST_KEPT = 100
_AROUND_A_WORD = ".,;:!?\"'`()[]{}<>"


def find_session_secrets(base: MemoryBase, session_id: str, value: object) -> Secrets:
    """Those that the value names itself, and those that it repeats from earlier in the session."""
    own = secrets_in(value)
    session = (
        base.sessions.filter(id=session_id) if barred_kinds(base.sensitive_data) else Session.objects.none()
    )
    if not (digests := session.values_list("secret_digests", flat=True).first()):
        return own
    text, found = re.sub(r'\\[nrt"]', " ", json.dumps(value, ensure_ascii=False)).lower(), {}
    for word in {
        *(word.strip(_AROUND_A_WORD) for word in text.split()),
        *re.findall(r"[\w-]+", text, re.ASCII),
    }:
        fairness.give_way()
        if name := digests.get(keys.keyed_digest(word)):
            found[word] = SensitiveKind[name]
    return own | Secrets(found)


def save_secret_digests(base: MemoryBase, session: Session, secrets: Secrets) -> None:
    kinds = barred_kinds(base.sensitive_data)
    new = {keys.keyed_digest(value): kind.name for value, kind in secrets.values.items() if kind in kinds}
    session.secret_digests = dict([*(session.secret_digests | new).items()][-_MOST_KEPT:])
