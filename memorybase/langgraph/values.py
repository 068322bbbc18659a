"""A value as JSON text that gives it back exactly, and as the words that a search finds it by."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langgraph.store.base import get_text_at_path

# JSON would turn a tuple into a list, and a key that is a number into a string.
_TUPLE, _PAIRS = "$tuple", "$pairs"
# These names say nothing about what they hold.
_PLAIN_NAMES = {"content", "data", "fact", "memory", "text", "value"}
_SURROGATE = re.compile("[\ud800-\udfff]")


def _marked(value: object) -> object:
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key not in (_TUPLE, _PAIRS) for key in value):
            return {key: _marked(item) for key, item in value.items()}
        return {_PAIRS: [[_marked(key), _marked(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {_TUPLE: [_marked(item) for item in value]}
    return [_marked(item) for item in value] if isinstance(value, list) else value


def _unmarked(value: dict[str, Any]) -> object:
    if _TUPLE in value:
        return tuple(value[_TUPLE])
    return dict(value[_PAIRS]) if _PAIRS in value else value


def encode(value: Mapping[str, Any]) -> str:
    """Text, since a database's JSON column may reorder keys and rewrite numbers, and refuses NUL and NaN."""
    text = json.dumps(_marked(value), ensure_ascii=False, separators=(",", ":"))
    return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):x}", text)


def decode(text: str) -> Any:
    return json.loads(text, object_hook=_unmarked)


def _lines(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _lines(item, name if key in _PLAIN_NAMES else f"{name} {key}".lstrip())
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _lines(item, name)
    elif value not in (None, ""):
        yield f"{name}: {value}" if name else str(value)


def storable(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text).replace("\0", " ").strip()


def words(value: Mapping[str, Any], paths: Sequence[str]) -> str:
    """`$` is the whole value, which reads better as lines than as JSON: to the encoder, and to people."""
    plain = json.loads(json.dumps(_marked(value)), object_hook=lambda found: found.get(_TUPLE, found))
    texts = (_lines(value) if path == "$" else get_text_at_path(plain, path) for path in paths)
    return storable("\n".join(text for found in texts for text in found))
