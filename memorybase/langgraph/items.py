"""How an item is kept as a memory.

The memory's `key` names the item, its tags are the prefixes of the namespace, its content is the indexed
text, and its metadata holds the rest.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from langgraph.store.base import InvalidNamespaceError, Item, PutOp, SearchItem

from memorybase import limits
from memorybase.langgraph import values
from memorybase.langgraph.rest import Json

Namespace = tuple[str, ...]

# An item is given this much more than its time to live, so that not every read has to write a new version.
_SLACK = 1.1


def _name(*parts: object) -> str:
    return f"langgraph:{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]}"


def key_of(namespace: Namespace, key: str) -> str:
    return _name(namespace, key)


def tag_of(prefix: Namespace) -> str:
    """No label is empty or holds a period, so two prefixes never share a tag."""
    tag = ".".join(["langgraph", *prefix])
    return tag if len(tag) <= limits.LABEL and tag == values.storable(tag) else _name(prefix)


def expiry(minutes: float) -> str:
    return (datetime.now(UTC) + timedelta(minutes=minutes * _SLACK)).isoformat()


def _size(metadata: Json) -> int:
    return len(json.dumps(metadata, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))


def draft(op: PutOp, paths: Sequence[str]) -> Json:
    """The memory for a put. `paths` are the fields to index."""
    if len(op.namespace) >= limits.TAGS:
        raise InvalidNamespaceError(f"A namespace may have at most {limits.TAGS - 1} labels.")
    if op.ttl is not None and not 0 < op.ttl <= limits.DURATION_SECONDS / 60:
        raise ValueError("ttl must be a number of minutes above 0 and up to ten years, or None.")
    value, now = dict(op.value or {}), datetime.now(UTC).isoformat()
    text, content = values.encode(value), values.words(value, paths)[: limits.CONTENT]
    metadata = {"namespace": op.namespace, "key": op.key, "indexed": bool(content), "ttl": op.ttl, "put": now}
    if _size(metadata | {"value": text}) <= limits.METADATA_BYTES:
        metadata["value"] = text
        content = content or values.storable(f"{'/'.join(op.namespace)}/{op.key}")
    elif len(text) <= limits.CONTENT:
        content = text
    else:
        raise ValueError(
            f"The value of {op.key!r} has {len(text):,} characters as JSON, and the limit is "
            f"{limits.CONTENT:,}. Split it into several items."
        )
    return {
        "key": key_of(op.namespace, op.key),
        "content": content,
        "type": "custom",
        "tags": [tag_of(op.namespace[:depth]) for depth in range(len(op.namespace) + 1)],
        "metadata": metadata,
        "created_at": now,
        "expires_at": op.ttl and expiry(op.ttl),
    }


@dataclass(frozen=True)
class Kept:
    """An item, and the memory that holds it."""

    item: Item
    memory: Json

    @classmethod
    def read(cls, memory: Json) -> "Kept | None":
        """None for a memory that the store did not write, or that was edited into something else."""
        metadata = memory["metadata"]
        try:
            item = Item(
                value=dict(values.decode(metadata.get("value", memory["content"]))),
                key=metadata["key"],
                namespace=metadata["namespace"],
                created_at=datetime.fromisoformat(memory["created_at"]),
                updated_at=datetime.fromisoformat(metadata["put"]),
            )
        except (KeyError, TypeError, ValueError):
            return None
        return cls(item, memory) if memory["key"] == key_of(item.namespace, item.key) else None

    def found(self) -> SearchItem:
        fields: dict[str, Any] = {name: getattr(self.item, name) for name in Item.__slots__}
        return SearchItem(**fields, score=self.memory.get("score"))

    def renewal(self) -> Json | None:
        """The edit that gives it its whole time to live again, if it has less."""
        minutes, end = self.memory["metadata"].get("ttl"), self.memory["expires_at"]
        if minutes and end and datetime.fromisoformat(end) < datetime.now(UTC) + timedelta(minutes=minutes):
            return {"expires_at": expiry(minutes)}
        return None
