"""Digests that let the database match a memory's text without holding it a second time."""

import hashlib
import json
from uuid import UUID

from memorybase.bases.models import Memory


def _canonical(value: object) -> object:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    # JSON has one kind of number.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _digest(base_id: UUID, size: int, *parts: object) -> str:
    text = json.dumps(_canonical(parts), sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=size, key=base_id.bytes).hexdigest()


def tag_facet(base_id: UUID, tag: str) -> str:
    return f"<{_digest(base_id, 8, tag)}>"


def metadata_facet(base_id: UUID, key: str, value: object) -> str:
    return f"<{_digest(base_id, 8, key, value)}>"


def stamp(memory: Memory) -> Memory:
    """Sets the columns that are derived from the others."""
    base_id = memory.base_id
    # Left out when there is none, so that the fingerprints from before there were apps still match.
    app = [memory.app_id] if memory.app_id else []
    memory.fingerprint = _digest(base_id, 16, memory.user_id, memory.agent_id, memory.content, *app)
    tags = [tag_facet(base_id, tag) for tag in memory.tags]
    memory.facets = "".join(tags + [metadata_facet(base_id, *item) for item in memory.metadata.items()])
    return memory
