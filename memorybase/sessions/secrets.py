"""Recognises a secret that an earlier request to the same session gave away.

One message may say "my password is hunter2", and a later one just "hunter2". A base that redacts has not
stored the secret, so the session keeps a keyed digest of it, and the words of later requests are compared
with that.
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

_MAX_DIGESTS = 100
_PUNCTUATION = ".,;:!?\"'`()[]{}<>"


def find_session_secrets(base: MemoryBase, session_id: str, value: object) -> Secrets:
    """Finds the secrets that `value` names itself, and those that it repeats from earlier in the session."""
    named = secrets_in(value)
    if not barred_kinds(base.sensitive_data):
        return named
    digests = base.sessions.filter(id=session_id).values_list("secret_digests", flat=True).first()
    if not digests:
        return named

    text = re.sub(r'\\[nrt"]', " ", json.dumps(value, ensure_ascii=False)).lower()
    words = {word.strip(_PUNCTUATION) for word in text.split()}
    words.update(re.findall(r"[\w-]+", text, re.ASCII))
    repeated = {}
    for word in words:
        fairness.give_way()
        if kind_name := digests.get(keys.keyed_digest(word)):
            repeated[word] = SensitiveKind[kind_name]
    return named | Secrets(repeated)


def save_secret_digests(base: MemoryBase, session: Session, secrets: Secrets) -> None:
    """Adds the digests of the secrets that the base does not store to the session. The caller saves it."""
    kinds = barred_kinds(base.sensitive_data)
    new = {keys.keyed_digest(value): kind.name for value, kind in secrets.values.items() if kind in kinds}
    digests = session.secret_digests | new
    session.secret_digests = dict(list(digests.items())[-_MAX_DIGESTS:])
