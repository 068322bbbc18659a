"""Looks for sensitive data in a text or in any JSON, and replaces it."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any, TypeVar

from memorybase.privacy.detect import Finding, find
from memorybase.privacy.kinds import Kind

V = TypeVar("V")

_NOTHING: frozenset[Kind] = frozenset()
# A field's name says what its value is, as in {"password": "…"}. These say nothing.
_PROSE = ("", "content", "text", "memory", "query")
_LONGEST_NAME = 64
_AROUND_A_CUT = 200
_MOST_KNOWN = 100_000
# By each text's hash. A text is screened before the write lock is taken, and classified again under it.
_known: dict[tuple[int, int, int], frozenset[Kind]] = {}


def _findings(text: str, name: str) -> list[Finding]:
    if name in _PROSE:
        return find(text)
    # In quotes, a value that reads like prose is still known for the whole of a password.
    label = f'{name[-_LONGEST_NAME:]}: "'
    found = ((start - len(label), end - len(label), kind) for start, end, kind in find(f'{label}{text}"'))
    return [Finding(max(start, 0), min(end, len(text)), kind) for start, end, kind in found if end > 0]


def _kinds_of_text(text: str, name: str) -> frozenset[Kind]:
    mark = hash(text), len(text), 0 if name in _PROSE else hash(name)
    if (kinds := _known.get(mark)) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        kinds = _known[mark] = frozenset(finding.kind for finding in _findings(text, name)) or _NOTHING
    return kinds


def kinds_in(value: object, name: str = "") -> frozenset[Kind]:
    """Of JSON, the names are read too."""
    if isinstance(value, str):
        return _kinds_of_text(value, name)
    if type(value) is int:
        return _kinds_of_text(str(value), name)
    kinds = _NOTHING
    if isinstance(value, dict):
        for key, item in value.items():
            kinds |= kinds_in(key) | kinds_in(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            kinds |= kinds_in(item, name)
    return kinds


def clean_cut(text: str, at: int) -> int:
    """`at`, or the start of the sensitive value that a cut there would split. Half a card is no card."""
    start = max(at - _AROUND_A_CUT, 0)
    found = find(text[start : at + _AROUND_A_CUT])
    return next((start + each.start for each in found if each.start < at - start < each.end), at)


def _replaced(text: str, kinds: Collection[Kind], name: str) -> str:
    pieces, done = [], 0
    for start, end, kind in _findings(text, name):
        if kind in kinds:
            pieces += [text[done:start], kind.placeholder]
            done = end
    return "".join(pieces) + text[done:]


def _as_json(text: str) -> Any:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _redacted_text(text: str, kinds: Collection[Kind], name: str) -> str:
    clean = _replaced(text, kinds, name)
    # A tool call's arguments are JSON in a string, and a placeholder cannot stand for a bare number there.
    if (data := _as_json(text)) is not None and _as_json(clean) is None:
        with suppress(RecursionError):
            return _replaced(json.dumps(redacted(data, kinds), ensure_ascii=False), kinds, name)
    return clean


def _redacted_object(value: dict[Any, Any], kinds: Collection[Kind]) -> dict[Any, Any]:
    clean: dict[Any, Any] = {}
    for position, (key, item) in enumerate(value.items(), start=1):
        name = redacted(key, kinds)
        is_taken = name != key and (name in clean or name in value)
        clean[f"{name} ({position})" if is_taken else name] = redacted(item, kinds, str(key))
    return clean


def redacted(value: V, kinds: Collection[Kind], name: str = "") -> V:
    """With a placeholder for each thing of these kinds. A number that is one becomes a string."""
    clean: Any = value
    if not kinds or kinds_in(value, name).isdisjoint(kinds):
        return value
    if isinstance(value, dict):
        clean = _redacted_object(value, kinds)
    elif isinstance(value, list | tuple):
        clean = [redacted(item, kinds, name) for item in value]
    else:
        clean = _redacted_text(str(value), kinds, name)
    return clean  # type: ignore[no-any-return]


# Of our own JSON, the fields that a program needs unchanged, and those whose insides are the user's.
_IDS = frozenset(
    ("id", "user_id", "agent_id", "app_id", "run_id", "session_id", "tool_call_id", "key", "next", "previous")
)
_INSTRUCTIONS = frozenset(("instructions", "prompt", "system_prompt", "reflection_prompt"))
_USERS_OWN = frozenset(("metadata", "value", "params", "variables", "partial_results"))


def redacted_but_for_ids(value: Any, kinds: Collection[Kind], *, instructions: bool = False) -> Any:
    """For an answer, or a job's payload. A user's id may well be an email address, and must stay one."""
    if isinstance(value, list):
        return [redacted_but_for_ids(item, kinds, instructions=instructions) for item in value]
    if not isinstance(value, dict):
        return redacted(value, kinds)

    def of(name: str, item: Any) -> Any:
        if name in _IDS or (instructions and name in _INSTRUCTIONS):
            return item
        if name in _USERS_OWN or not isinstance(item, dict | list):
            return redacted(item, kinds, name)
        return redacted_but_for_ids(item, kinds, instructions=instructions)

    return {name: of(name, item) for name, item in value.items()}
