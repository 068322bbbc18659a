"""Finds sensitive data in a text or in any JSON, and replaces it with placeholders.

Throughout, `name` is what a value is called, such as its key in an object. A name like "password" is what
shows some values to be sensitive.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from memorybase.core import fairness
from memorybase.core.messages import Message
from memorybase.privacy.detect.repeats import NO_SECRETS, SECRET_KINDS, Secrets, secret_values
from memorybase.privacy.detect.scan import find_sensitive
from memorybase.privacy.detect.text import Finding, Text, merge_overlaps, word_set
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity

V = TypeVar("V")

_NOTHING: frozenset[SensitiveKind] = frozenset()
# A field's name says what its value is, as in {"password": "…"}. These names say nothing.
_NEUTRAL_NAMES = ("", "content", "text", "memory", "query")
_LONGEST_NAME = 64
# The name that is given for a text which is itself a key of an object.
_OBJECT_KEY = "\0"
# Under these names, a plain word is part of the shape of our own JSON.
_STRUCTURAL_NAMES = {_OBJECT_KEY} | word_set(
    "role type kind state status event layer scope policy sensitivity"
)
# Of our own JSON, the fields that a program needs unchanged, and those whose insides are the user's.
_IDS = frozenset(
    ("id", "user_id", "agent_id", "app_id", "run_id", "session_id", "tool_call_id", "key", "next", "previous")
)
_INSTRUCTIONS = frozenset(("instructions", "prompt", "system_prompt", "reflection_prompt"))
_USER_JSON = frozenset(("metadata", "value", "params", "variables", "partial_results"))

_AROUND_A_CUT = 200
_SAMPLE_NUMBERS = ("1990", "5551234", "19900112", "212345678")
# An inherited value, or a piece of one, that is shorter than these would turn up by chance.
_MIN_VALUE_LENGTH = 4
_MIN_PIECE_LENGTH = 16
_MAX_INHERITED_VALUES = 100

# What was found in each text, by the text's hash. A text is screened before the write lock is taken, and this
# makes it cheap to classify it again under the lock. An entry holds no text, and takes about 200 bytes.
_Cache = dict[tuple[int, int, int], frozenset[SensitiveKind]]
_known: _Cache = {}
# Large JSON has its own cache, so that the many small texts of a value cannot push that value out.
_known_json: _Cache = {}
_LARGE_JSON = 200
_MAX_CACHED = 50_000


def _findings(text: str, name: str) -> list[Finding]:
    """Scans a text, as `name: "text"` if its name may say what it is."""
    if name in _NEUTRAL_NAMES:
        return find_sensitive(text)
    # In quotes, a value that reads like prose is still known for the whole of a password.
    label = f'{name[-_LONGEST_NAME:]}: "'
    return [
        Finding(max(start - len(label), 0), min(end - len(label), len(text)), kind)
        for start, end, kind in find_sensitive(f'{label}{text}"')
        if end > len(label)
    ]


def _cached(
    known: _Cache, text: str, name: str, read: Callable[[], frozenset[SensitiveKind]]
) -> frozenset[SensitiveKind]:
    """Returns the kinds in a text from the cache, calling `read` if they are not there."""
    key = hash(text), len(text), 0 if name in _NEUTRAL_NAMES else hash(name)
    if (kinds := known.get(key)) is None:
        kinds = read() or _NOTHING
        if len(known) >= _MAX_CACHED:
            known.clear()
        known[key] = kinds
    return kinds


def _scan(name: str, *texts: str) -> frozenset[SensitiveKind]:
    fairness.give_way()
    return frozenset(finding.kind for text in texts for finding in _findings(text, name))


def _kinds_of_number(number: int, name: str) -> frozenset[SensitiveKind]:
    """Returns the kinds that a whole number may be.

    One of up to nine digits is sensitive only under a name such as "pin". A few samples show whether the name
    is such a one, which saves scanning each number.
    """
    if abs(number) < 10**9 and not _cached(_known, "\0", name, lambda: _scan(name, *_SAMPLE_NUMBERS)):
        return _NOTHING
    return _scan(name, str(number))


def _kinds_of_items(items: Iterable[tuple[object, str]]) -> frozenset[SensitiveKind]:
    fairness.give_way()
    return _NOTHING.union(*(kinds_in(item, name) for item, name in items))


def kinds_in(value: object, name: str = "") -> frozenset[SensitiveKind]:
    """Returns the kinds of sensitive data in a text or in JSON. An object's keys are scanned too."""
    if isinstance(value, str):
        return _cached(_known, value, name, lambda: _scan(name, value))
    if type(value) is int:
        return _kinds_of_number(value, name)
    if not (value and isinstance(value, dict | list | tuple)):
        return _NOTHING
    items: Iterable[tuple[object, str]] = ((item, name) for item in value)
    if isinstance(value, dict):
        name = ""
        items = (pair for key, item in value.items() for pair in ((key, ""), (item, str(key))))
    if len(whole := repr(value)) < _LARGE_JSON:
        return _kinds_of_items(items)
    return _cached(_known_json, whole, name, lambda: _kinds_of_items(items))


def safe_cut_position(text: str, at: int) -> int:
    """Returns `at`, or the start of the sensitive value that cutting the text there would split.

    Half of a value would no longer be detected, and so would be stored in the clear.
    """
    start = max(at - _AROUND_A_CUT, 0)
    found = find_sensitive(text[start : at + _AROUND_A_CUT])
    return next((start + each.start for each in found if each.start < at - start < each.end), at)


def _texts(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Yields each text and whole number in JSON, with its name."""
    if isinstance(value, str) or type(value) is int:
        yield str(value), name
    elif isinstance(value, dict):
        for key, item in value.items():
            yield str(key), _OBJECT_KEY
            yield from _texts(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, name)


def secrets_in(value: object, name: str = "") -> Secrets:
    """Returns what any part of the value shows to be a secret, to be looked for in its other parts."""
    if kinds_in(value, name).isdisjoint(SECRET_KINDS):
        return NO_SECRETS
    values: dict[str, SensitiveKind] = {}
    for text, under in _texts(value, name):
        label = "" if under == _OBJECT_KEY else under
        if not kinds_in(text, label).isdisjoint(SECRET_KINDS):
            values |= secret_values(Text(text), _findings(text, label))
    return Secrets(values) if values else NO_SECRETS


def _is_structural(text: str, name: str) -> bool:
    """Tells the words that shape our JSON, which a password such as "content" must not get redacted."""
    return name in _STRUCTURAL_NAMES and text.islower() and text.replace("_", "").replace("-", "").isalpha()


def repeated_secrets(value: object, secrets: Secrets, name: str = "") -> dict[str, SensitiveKind]:
    """Returns those of the secrets that the value holds."""
    found: dict[str, SensitiveKind] = {}
    if not secrets:
        return found
    for text, under in _texts(value, name):
        if not _is_structural(text, under):
            found |= secrets.within(text)
    return found


def _replace_findings(text: str, kinds: Collection[SensitiveKind], name: str, secrets: Secrets) -> str:
    pieces = []
    done = 0
    repeats = [] if _is_structural(text, name) else secrets.find(text)
    for start, end, kind in merge_overlaps(_findings(text, "" if name == _OBJECT_KEY else name) + repeats):
        if kind in kinds:
            pieces += [text[done:start], kind.placeholder]
            done = end
    return "".join(pieces) + text[done:]


def _as_json(text: str) -> Any:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _redact_text(text: str, kinds: Collection[SensitiveKind], name: str, secrets: Secrets) -> str:
    clean = _replace_findings(text, kinds, name, secrets)
    # A tool call's arguments are JSON in a string, and a placeholder cannot stand for a bare number there.
    if (data := _as_json(text)) is not None and _as_json(clean) is None:
        with suppress(RecursionError):
            data = redact(data, kinds, secrets=secrets)
            return _replace_findings(json.dumps(data, ensure_ascii=False), kinds, name, NO_SECRETS)
    return clean


def _redact_message(message: Message, kinds: Collection[SensitiveKind], name: str, secrets: Secrets) -> str:
    """Redacts a message, and keeps it translatable if redacting its parameters comes to the same text.

    Otherwise it becomes plain English, since its parameters would still hold what the text has lost.
    """
    clean = _redact_text(str(message), kinds, name, secrets)
    params = {key: redact(value, kinds, secrets=secrets) for key, value in message.params.items()}
    # A number that has become a placeholder no longer fits its format.
    with suppress(ValueError):
        rebuilt = type(message)(message.code, **params)
        if rebuilt == clean:
            return rebuilt
    return clean


def kinds_with_secrets(value: object, secrets: Secrets, name: str = "") -> frozenset[SensitiveKind]:
    """Returns `kinds_in` the value, and the kinds of those of the secrets that it repeats."""
    kinds = kinds_in(value, "" if name == _OBJECT_KEY else name)
    return kinds.union(repeated_secrets(value, secrets, name).values()) if secrets else kinds


def redact(value: V, kinds: Collection[SensitiveKind], name: str = "", secrets: Secrets | None = None) -> V:
    """Returns the value with a placeholder for each thing of these kinds, or the same object if it has none.

    A number that is redacted becomes a string. `secrets` are those of the whole request or row, if the value
    is only a part of one.
    """
    if not kinds:
        return value
    clean: Any
    secrets = secrets_in(value, name) if secrets is None else secrets
    if kinds_with_secrets(value, secrets, name).isdisjoint(kinds):
        return value
    if isinstance(value, dict):
        clean = {}
        for position, (key, item) in enumerate(value.items(), start=1):
            new_key = redact(key, kinds, _OBJECT_KEY, secrets)
            # Keys that become equal are numbered, so that none is lost.
            if new_key != key and (new_key in clean or new_key in value):
                new_key = f"{new_key} ({position})"
            clean[new_key] = redact(item, kinds, str(key), secrets)
    elif isinstance(value, list | tuple):
        clean = [redact(item, kinds, name, secrets) for item in value]
    elif isinstance(value, Message):
        clean = _redact_message(value, kinds, name, secrets)
    else:
        clean = _redact_text(str(value), kinds, name, secrets)
    return clean  # type: ignore[no-any-return]


def redact_except_ids(
    value: Any, kinds: Collection[SensitiveKind], *, instructions: bool = False, secrets: Secrets = NO_SECRETS
) -> Any:
    """Redacts JSON of our own, such as an answer or a job's payload, and leaves its ids as they are.

    A user's id may well be an email address, and must stay one. With `instructions`, the prompts that the
    base's owner wrote stay too. `secrets` are known from elsewhere, and add to those that the value shows.
    """
    known = secrets_in(value) | secrets

    def redact_item(item: Any, name: str) -> Any:
        if name in _IDS or (instructions and name in _INSTRUCTIONS):
            return item
        if name in _USER_JSON or not isinstance(item, dict | list):
            return redact(item, kinds, name, known)
        if isinstance(item, list):
            return [redact_item(each, "") for each in item]
        return {key: redact_item(each, key) for key, each in item.items()}

    return redact_item(value, "")


def _sensitive_values(origins: Iterable[object]) -> Iterator[tuple[str, SensitiveKind]]:
    for origin in origins:
        if isinstance(origin, str) and kinds_in(origin):
            for start, end, kind in find_sensitive(origin):
                value = origin[start:end]
                if len(value) >= _MIN_VALUE_LENGTH:
                    yield value, kind
                # A private key has many lines, and a sentence may take just one.
                lines = value.split() if kind.sensitivity == Sensitivity.CONFIDENTIAL else []
                yield from ((line, kind) for line in lines if len(line) >= _MIN_PIECE_LENGTH)


def inherited_values(text: str, origins: Iterable[object]) -> dict[str, SensitiveKind]:
    """Returns the sensitive values that a text took from the texts that it was made from.

    "Logs in with Zq1pass" holds a password only because the message that it came from said so.
    """
    values = islice(_sensitive_values(origins), _MAX_INHERITED_VALUES)
    return {value: kind for value, kind in values if value in text}


def redact_inherited_values(text: str, origins: Iterable[object], kinds: Collection[SensitiveKind]) -> str:
    """Replaces the text's `inherited_values` of these kinds with placeholders."""
    for value, kind in inherited_values(text, origins).items():
        if kind in kinds:
            text = text.replace(value, kind.placeholder)
    return text
