"""Looks for sensitive data in a text or in any JSON, and replaces it.

Finds, in a text made from others, the sensitive values that it took from them.

"Logs in with Zq1pass" holds a password only because the message that it came from said so.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from memorybase.core import fairness
from memorybase.privacy.detect.repeats import NO_SECRETS, SECRET_KINDS, Secrets, secret_values
from memorybase.privacy.detect.scan import find_sensitive
from memorybase.privacy.detect.text import Finding, Text, merge_overlaps
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity

V = TypeVar("V")

_NOTHING: frozenset[SensitiveKind] = frozenset()
# A field's name says what its value is, as in {"password": "…"}. These say nothing.
_PROSE = ("", "content", "text", "memory", "query")
_LONGEST_NAME = 64
# What a field's name stands under, in place of another name.
_A_NAME = "\0"
_OUR_WORDS = frozenset(
    (_A_NAME, "role", "type", "kind", "state", "status", "event", "layer", "scope", "policy", "sensitivity")
)
_AROUND_A_CUT = 200
_SAMPLE_NUMBERS = ("1990", "5551234", "19900112", "212345678")
_LARGE_JSON = 200
# An entry holds no text, and takes about 200 bytes.
_MOST_KNOWN = 50_000
# By each text's hash. A text is screened before the write lock is taken, and classified again under it.
_Known = dict[tuple[int, int, int], frozenset[SensitiveKind]]
_known: _Known = {}
# Apart, so that the many small texts of a large value cannot push that value out.
_known_json: _Known = {}


def _findings(text: str, name: str) -> list[Finding]:
    if name in _PROSE:
        return find_sensitive(text)
    # In quotes, a value that reads like prose is still known for the whole of a password.
    label = f'{name[-_LONGEST_NAME:]}: "'
    found = (
        (start - len(label), end - len(label), kind) for start, end, kind in find_sensitive(f'{label}{text}"')
    )
    return [Finding(max(start, 0), min(end, len(text)), kind) for start, end, kind in found if end > 0]


def _remembered(
    known: _Known, text: str, name: str, read: Callable[[], frozenset[SensitiveKind]]
) -> frozenset[SensitiveKind]:
    mark = hash(text), len(text), 0 if name in _PROSE else hash(name)
    if (kinds := known.get(mark)) is None:
        kinds = read() or _NOTHING
        if len(known) >= _MOST_KNOWN:
            known.clear()
        known[mark] = kinds
    return kinds


def _read(name: str, *texts: str) -> frozenset[SensitiveKind]:
    fairness.give_way()
    return frozenset(finding.kind for text in texts for finding in _findings(text, name))


def _kinds_of_number(number: int, name: str) -> frozenset[SensitiveKind]:
    """One of up to nine digits is sensitive only under a name such as "pin", which a few samples show."""
    if abs(number) < 10**9 and not _remembered(_known, "\0", name, lambda: _read(name, *_SAMPLE_NUMBERS)):
        return _NOTHING
    return _read(name, str(number))


def _kinds_of_items(items: Iterable[tuple[object, str]]) -> frozenset[SensitiveKind]:
    fairness.give_way()
    return _NOTHING.union(*(kinds_in(item, name) for item, name in items))


def kinds_in(value: object, name: str = "") -> frozenset[SensitiveKind]:
    """Of JSON, the names are read too."""
    if isinstance(value, str):
        return _remembered(_known, value, name, lambda: _read(name, value))
    if type(value) is int:
        return _kinds_of_number(value, name)
    if not (value and isinstance(value, dict | list | tuple)):
        return _NOTHING
    items: Iterable[tuple[object, str]] = ((item, name) for item in value)
    if isinstance(value, dict):
        name, items = "", (pair for key, item in value.items() for pair in ((key, ""), (item, str(key))))
    if len(whole := repr(value)) < _LARGE_JSON:
        return _kinds_of_items(items)
    return _remembered(_known_json, whole, name, lambda: _kinds_of_items(items))


def safe_cut_position(text: str, at: int) -> int:
    """`at`, or the start of the sensitive value that a cut there would split. Half a card is no card."""
    start = max(at - _AROUND_A_CUT, 0)
    found = find_sensitive(text[start : at + _AROUND_A_CUT])
    return next((start + each.start for each in found if each.start < at - start < each.end), at)


def _texts(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Each text and whole number in JSON, with the name that it stands under."""
    if isinstance(value, str) or type(value) is int:
        yield str(value), name
    elif isinstance(value, dict):
        for key, item in value.items():
            yield str(key), _A_NAME
            yield from _texts(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, name)


def secrets_in(value: object, name: str = "") -> Secrets:
    """What any part of the value shows to be a secret, to be looked for in its other parts."""
    if kinds_in(value, name).isdisjoint(SECRET_KINDS):
        return NO_SECRETS
    values: dict[str, SensitiveKind] = {}
    for text, under in _texts(value, name):
        label = "" if under == _A_NAME else under
        if not kinds_in(text, label).isdisjoint(SECRET_KINDS):
            values |= secret_values(Text(text), _findings(text, label))
    return Secrets(values) if values else NO_SECRETS


def _may_repeat(text: str, name: str) -> bool:
    """A password that is the word "content" or "active" must not change the shape of our JSON."""
    return not (name in _OUR_WORDS and text.islower() and text.replace("_", "").replace("-", "").isalpha())


def repeated_secrets(value: object, secrets: Secrets, name: str = "") -> dict[str, SensitiveKind]:
    """Those of the secrets that the value holds."""
    found: dict[str, SensitiveKind] = {}
    for text, under in _texts(value, name) if secrets else ():
        if _may_repeat(text, under):
            found |= secrets.within(text)
    return found


def _replaced(text: str, kinds: Collection[SensitiveKind], name: str, secrets: Secrets) -> str:
    pieces, done = [], 0
    repeats = secrets.find(text) if _may_repeat(text, name) else []
    for start, end, kind in merge_overlaps(_findings(text, "" if name == _A_NAME else name) + repeats):
        if kind in kinds:
            pieces += [text[done:start], kind.placeholder]
            done = end
    return "".join(pieces) + text[done:]


def _as_json(text: str) -> Any:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _redacted_text(text: str, kinds: Collection[SensitiveKind], name: str, secrets: Secrets) -> str:
    clean = _replaced(text, kinds, name, secrets)
    # A tool call's arguments are JSON in a string, and a placeholder cannot stand for a bare number there.
    if (data := _as_json(text)) is not None and _as_json(clean) is None:
        with suppress(RecursionError):
            data = redact(data, kinds, secrets=secrets)
            return _replaced(json.dumps(data, ensure_ascii=False), kinds, name, NO_SECRETS)
    return clean


def _redacted_object(
    value: dict[Any, Any], kinds: Collection[SensitiveKind], secrets: Secrets
) -> dict[Any, Any]:
    clean: dict[Any, Any] = {}
    for position, (key, item) in enumerate(value.items(), start=1):
        name = redact(key, kinds, _A_NAME, secrets)
        is_taken = name != key and (name in clean or name in value)
        clean[f"{name} ({position})" if is_taken else name] = redact(item, kinds, str(key), secrets)
    return clean


def kinds_with_secrets(value: object, secrets: Secrets, name: str = "") -> frozenset[SensitiveKind]:
    """As `kinds_in`, with the kinds of those secrets that it repeats."""
    kinds = kinds_in(value, "" if name == _A_NAME else name)
    return kinds.union(repeated_secrets(value, secrets, name).values()) if secrets else kinds


def redact(value: V, kinds: Collection[SensitiveKind], name: str = "", secrets: Secrets | None = None) -> V:
    """With a placeholder for each thing of these kinds. A number that is one becomes a string.

    `secrets` are those of the whole request or row, if the value is only a part of one.
    """
    if not kinds:
        return value
    clean: Any
    secrets = secrets_in(value, name) if secrets is None else secrets
    if kinds_with_secrets(value, secrets, name).isdisjoint(kinds):
        return value
    if isinstance(value, dict):
        clean = _redacted_object(value, kinds, secrets)
    elif isinstance(value, list | tuple):
        clean = [redact(item, kinds, name, secrets) for item in value]
    else:
        clean = _redacted_text(str(value), kinds, name, secrets)
    return clean  # type: ignore[no-any-return]


# Of our own JSON, the fields that a program needs unchanged, and those whose insides are the user's.
_IDS = frozenset(
    ("id", "user_id", "agent_id", "app_id", "run_id", "session_id", "tool_call_id", "key", "next", "previous")
)
_INSTRUCTIONS = frozenset(("instructions", "prompt", "system_prompt", "reflection_prompt"))
_USERS_OWN = frozenset(("metadata", "value", "params", "variables", "partial_results"))


def redact_except_ids(
    value: Any, kinds: Collection[SensitiveKind], *, instructions: bool = False, secrets: Secrets = NO_SECRETS
) -> Any:
    """For an answer, or a job's payload. A user's id may well be an email address, and must stay one.

    `secrets` are known from elsewhere, and add to those that the value shows.
    """
    known = secrets_in(value) | secrets

    def of(item: Any, name: str) -> Any:
        if name in _IDS or (instructions and name in _INSTRUCTIONS):
            return item
        if name in _USERS_OWN or not isinstance(item, dict | list):
            return redact(item, kinds, name, known)
        if isinstance(item, list):
            return [of(each, "") for each in item]
        return {key: of(each, key) for key, each in item.items()}

    return of(value, "")


# A shorter value, or piece of one, would turn up by chance.
_SHORTEST, _SHORTEST_PIECE = 4, 16
_MOST_VALUES = 100


def _values(origins: Iterable[object]) -> Iterator[tuple[str, SensitiveKind]]:
    for origin in origins:
        if isinstance(origin, str) and kinds_in(origin):
            for start, end, kind in find_sensitive(origin):
                value = origin[start:end]
                # A private key has many lines, and a sentence may take just one.
                lines = value.split() if kind.sensitivity == Sensitivity.CONFIDENTIAL else []
                yield from [(value, kind)] if len(value) >= _SHORTEST else []
                yield from ((line, kind) for line in lines if len(line) >= _SHORTEST_PIECE)


def inherited_values(text: str, origins: Iterable[object]) -> dict[str, SensitiveKind]:
    values = zip(range(_MOST_VALUES), _values(origins), strict=False)
    return {value: kind for _, (value, kind) in values if value in text}


def redact_inherited_values(text: str, origins: Iterable[object], kinds: Collection[SensitiveKind]) -> str:
    for value, kind in inherited_values(text, origins).items():
        text = text.replace(value, kind.placeholder) if kind in kinds else text
    return text
