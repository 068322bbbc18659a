"""How a LangGraph item is stored as a memory, and read back.

The memory's `key` names the item, its tags are the prefixes of the namespace, its content is the text to
search by, and its metadata holds the rest. A value too large for the metadata is the content instead.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from langgraph.store.base import InvalidNamespaceError, Item, PutOp, SearchItem, get_text_at_path

from memorybase.core import limits
from memorybase.langgraph.rest import Json

Namespace = tuple[str, ...]

# An item is given this much more than its time to live, so that not every read has to write a new version.
_TTL_FACTOR = 1.1
# The keys that wrap a tuple, and a mapping as its pairs. Plain JSON would turn a tuple into a list, and a key
# that is a number into a string.
_TUPLE, _PAIRS = "$tuple", "$pairs"
# These keys say nothing about their values, so they are left out of the text to search by.
_GENERIC_KEYS = {"content", "data", "fact", "memory", "text", "value"}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class StoredItem:
    """An item, and the memory that holds it."""

    item: Item
    memory: Json

    @classmethod
    def from_memory(cls, memory: Json) -> "StoredItem | None":
        """Returns None for a memory that the store did not write, or that was edited into something else."""
        metadata = memory["metadata"]
        try:
            value = json.loads(metadata.get("value", memory["content"]), object_hook=_from_json_object)
            item = Item(
                value=dict(value),
                key=metadata["key"],
                namespace=metadata["namespace"],
                created_at=datetime.fromisoformat(memory["created_at"]),
                updated_at=datetime.fromisoformat(metadata["put"]),
            )
        except (KeyError, TypeError, ValueError):
            return None
        return cls(item, memory) if memory["key"] == memory_key(item.namespace, item.key) else None

    def to_search_item(self) -> SearchItem:
        fields: dict[str, Any] = {name: getattr(self.item, name) for name in Item.__slots__}
        return SearchItem(**fields, score=self.memory.get("score"))

    def ttl_renewal(self) -> Json | None:
        """Returns the edit that gives the item its whole time to live again, or None if it still has that."""
        minutes, end = self.memory["metadata"].get("ttl"), self.memory["expires_at"]
        if minutes and end and datetime.fromisoformat(end) < datetime.now(UTC) + timedelta(minutes=minutes):
            return {"expires_at": _expiry_time(minutes)}
        return None


def build_memory(op: PutOp, paths: Sequence[str]) -> Json:
    """Returns the memory to store for a put. `paths` are the fields of the value to index."""
    if len(op.namespace) >= limits.TAGS:
        raise InvalidNamespaceError(f"A namespace may have at most {limits.TAGS - 1} labels.")
    if op.ttl is not None and not 0 < op.ttl <= limits.DURATION_SECONDS / 60:
        raise ValueError("ttl must be a number of minutes above 0 and up to ten years, or None.")
    now = datetime.now(UTC).isoformat()
    value = dict(op.value or {})
    text = _encode_value(value)
    content = _indexed_text(value, paths)[: limits.CONTENT]
    metadata = {"namespace": op.namespace, "key": op.key, "indexed": bool(content), "ttl": op.ttl, "put": now}
    with_value = json.dumps(metadata | {"value": text}, ensure_ascii=False, separators=(",", ":"))
    if len(with_value.encode(errors="replace")) <= limits.METADATA_BYTES:
        metadata["value"] = text
        content = content or clean_text(f"{'/'.join(op.namespace)}/{op.key}")
    elif len(text) <= limits.CONTENT:
        content = text
    else:
        raise ValueError(
            f"The value of {op.key!r} has {len(text):,} characters as JSON, and the limit is "
            f"{limits.CONTENT:,}. Split it into several items."
        )
    return {
        "key": memory_key(op.namespace, op.key),
        "content": content,
        "type": "custom",
        "tags": [namespace_tag(op.namespace[:depth]) for depth in range(len(op.namespace) + 1)],
        "metadata": metadata,
        "created_at": now,
        "expires_at": op.ttl and _expiry_time(op.ttl),
    }


def memory_key(namespace: Namespace, key: str) -> str:
    return _hashed_name(namespace, key)


def namespace_tag(prefix: Namespace) -> str:
    """Returns the tag of the items under a namespace prefix, or a hash if that would be no valid tag.

    No label is empty or holds a period, so two prefixes never share a tag.
    """
    tag = ".".join(["langgraph", *prefix])
    return tag if len(tag) <= limits.LABEL and tag == clean_text(tag) else _hashed_name(prefix)


def clean_text(text: str) -> str:
    """Replaces the characters that the server cannot store: lone surrogates and NUL."""
    return _SURROGATE.sub("\ufffd", text).replace("\0", " ").strip()


def _hashed_name(*parts: object) -> str:
    return f"langgraph:{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]}"


def _expiry_time(minutes: float) -> str:
    return (datetime.now(UTC) + timedelta(minutes=minutes * _TTL_FACTOR)).isoformat()


def _encode_value(value: Mapping[str, Any]) -> str:
    """Returns a value as JSON text from which it can be read back exactly.

    It is stored as text since a database's JSON column may reorder keys and rewrite numbers, and refuses NUL
    and NaN.
    """
    text = json.dumps(_to_json_safe(value), ensure_ascii=False, separators=(",", ":"))
    return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):x}", text)


def _to_json_safe(value: object) -> object:
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key not in (_TUPLE, _PAIRS) for key in value):
            return {key: _to_json_safe(item) for key, item in value.items()}
        return {_PAIRS: [[_to_json_safe(key), _to_json_safe(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {_TUPLE: [_to_json_safe(item) for item in value]}
    return [_to_json_safe(item) for item in value] if isinstance(value, list) else value


def _from_json_object(value: dict[str, Any]) -> object:
    if _TUPLE in value:
        return tuple(value[_TUPLE])
    return dict(value[_PAIRS]) if _PAIRS in value else value


def _indexed_text(value: Mapping[str, Any], paths: Sequence[str]) -> str:
    """Returns the text that a search finds the value by: that of the fields at `paths`.

    The path `$` is the whole value. It is written as lines, which both the encoder and people read better
    than JSON.
    """
    plain = json.loads(json.dumps(_to_json_safe(value)), object_hook=lambda found: found.get(_TUPLE, found))
    texts = (_text_lines(value) if path == "$" else get_text_at_path(plain, path) for path in paths)
    return clean_text("\n".join(text for found in texts for text in found))


def _text_lines(value: object, name: str = "") -> Iterator[str]:
    """Yields a "name: value" line for each leaf of a value."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _text_lines(item, name if key in _GENERIC_KEYS else f"{name} {key}".lstrip())
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _text_lines(item, name)
    elif value not in (None, ""):
        yield f"{name}: {value}" if name else str(value)
