"""How an item is kept as a memory.

The memory's `key` names the item, its tags are the prefixes of the namespace, its content is the indexed
text, and its metadata holds the rest.

A value as JSON text that gives it back exactly, and as the words that a search finds it by.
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


def encode_value(value: Mapping[str, Any]) -> str:
    """Text, since a database's JSON column may reorder keys and rewrite numbers, and refuses NUL and NaN."""
    text = json.dumps(_marked(value), ensure_ascii=False, separators=(",", ":"))
    return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):x}", text)


def decode_value(text: str) -> Any:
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


def clean_text(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text).replace("\0", " ").strip()


def indexed_text(value: Mapping[str, Any], paths: Sequence[str]) -> str:
    """`$` is the whole value, which reads better as lines than as JSON: to the encoder, and to people."""
    plain = json.loads(json.dumps(_marked(value)), object_hook=lambda found: found.get(_TUPLE, found))
    texts = (_lines(value) if path == "$" else get_text_at_path(plain, path) for path in paths)
    return clean_text("\n".join(text for found in texts for text in found))


Namespace = tuple[str, ...]

# An item is given this much more than its time to live, so that not every read has to write a new version.
_SLACK = 1.1


def _name(*parts: object) -> str:
    return f"langgraph:{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]}"


def memory_key(namespace: Namespace, key: str) -> str:
    return _name(namespace, key)


def namespace_tag(prefix: Namespace) -> str:
    """No label is empty or holds a period, so two prefixes never share a tag."""
    tag = ".".join(["langgraph", *prefix])
    return tag if len(tag) <= limits.LABEL and tag == clean_text(tag) else _name(prefix)


def expiry_time(minutes: float) -> str:
    return (datetime.now(UTC) + timedelta(minutes=minutes * _SLACK)).isoformat()


def _size(metadata: Json) -> int:
    return len(json.dumps(metadata, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))


def build_memory(op: PutOp, paths: Sequence[str]) -> Json:
    """The memory for a put. `paths` are the fields to index."""
    if len(op.namespace) >= limits.TAGS:
        raise InvalidNamespaceError(f"A namespace may have at most {limits.TAGS - 1} labels.")
    if op.ttl is not None and not 0 < op.ttl <= limits.DURATION_SECONDS / 60:
        raise ValueError("ttl must be a number of minutes above 0 and up to ten years, or None.")
    value, now = dict(op.value or {}), datetime.now(UTC).isoformat()
    text, content = encode_value(value), indexed_text(value, paths)[: limits.CONTENT]
    metadata = {"namespace": op.namespace, "key": op.key, "indexed": bool(content), "ttl": op.ttl, "put": now}
    if _size(metadata | {"value": text}) <= limits.METADATA_BYTES:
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
        "expires_at": op.ttl and expiry_time(op.ttl),
    }


@dataclass(frozen=True)
class StoredItem:
    """An item, and the memory that holds it."""

    item: Item
    memory: Json

    @classmethod
    def read(cls, memory: Json) -> "StoredItem | None":
        """None for a memory that the store did not write, or that was edited into something else."""
        metadata = memory["metadata"]
        try:
            item = Item(
                value=dict(decode_value(metadata.get("value", memory["content"]))),
                key=metadata["key"],
                namespace=metadata["namespace"],
                created_at=datetime.fromisoformat(memory["created_at"]),
                updated_at=datetime.fromisoformat(metadata["put"]),
            )
        except (KeyError, TypeError, ValueError):
            return None
        return cls(item, memory) if memory["key"] == memory_key(item.namespace, item.key) else None

    def found(self) -> SearchItem:
        fields: dict[str, Any] = {name: getattr(self.item, name) for name in Item.__slots__}
        return SearchItem(**fields, score=self.memory.get("score"))

    def renewal(self) -> Json | None:
        """The edit that gives it its whole time to live again, if it has less."""
        minutes, end = self.memory["metadata"].get("ttl"), self.memory["expires_at"]
        if minutes and end and datetime.fromisoformat(end) < datetime.now(UTC) + timedelta(minutes=minutes):
            return {"expires_at": expiry_time(minutes)}
        return None
