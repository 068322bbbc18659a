"""Runs every detector over a text."""

from memorybase.privacy.detect import (
    addresses,
    births,
    cards,
    credentials,
    emails,
    health,
    ibans,
    identities,
    ip_addresses,
    passwords,
    phones,
)
from memorybase.privacy.detect.findings import Finding, settle
from memorybase.privacy.detect.text import MASK, Text

# Where two claim the same span, the earlier names its kind.
_DETECTORS = (
    credentials.find,
    passwords.find,
    emails.find,
    ibans.find,
    identities.find,
    cards.find,
    ip_addresses.find,
    phones.find,
    births.find,
    addresses.find,
    health.find,
)
_WITHOUT_DIGITS = (credentials.find, passwords.find, emails.find, births.find, addresses.find, health.find)
# A bound keeps the time linear.
_MOST_PASSES = 4


def find(text: str) -> list[Finding]:
    """The sensitive spans of a text, in order and not overlapping."""
    found: list[Finding] = []
    # Taking a value out can expose one that was joined to it, and redacting once must be enough.
    for _ in range(_MOST_PASSES):
        if not (more := _scan(Text(_masked(text, found) if found else text))):
            break
        found = settle(found + more)
    return found


def _scan(text: Text) -> list[Finding]:
    detectors = _DETECTORS if text.digits else _WITHOUT_DIGITS
    return [finding for detect in detectors for finding in detect(text)]


def _masked(text: str, found: list[Finding]) -> str:
    parts, position = [], 0
    for start, end, _ in found:
        parts += [text[position:start], MASK * (end - start)]
        position = end
    return "".join(parts) + text[position:]
