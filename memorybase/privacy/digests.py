"""Digests that let the database match a memory's text without holding it a second time."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable
from typing import Protocol
from uuid import UUID

from memorybase.core import fairness
from memorybase.memories.models import Memory
from memorybase.privacy import keys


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


def bracketed_digest(digest: str) -> str:
    """A short value, such as a phone number, could be found by trying them all against an unkeyed digest."""
    return f"<{keys.keyed_digest(digest)}>"


def tag_facet(base_id: UUID, tag: str) -> str:
    return bracketed_digest(_digest(base_id, 8, tag))


def metadata_facet(base_id: UUID, key: str, value: object) -> str:
    return bracketed_digest(_digest(base_id, 8, key, value))


def normalize_query(text: str) -> str:
    """Two queries ask the same if they differ only in case, spacing or the closing mark."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip("?!.。 ")


def query_digest(base_id: UUID, text: str) -> str:
    return keys.keyed_digest(_digest(base_id, 8, normalize_query(text)))


def set_digests(memory: Memory) -> Memory:
    """Sets the columns that are derived from the others."""
    fairness.give_way()
    base_id = memory.base_id
    # Left out when there is none, so that the fingerprints from before there were apps still match.
    app = [memory.app_id] if memory.app_id else []
    memory.fingerprint = _digest(base_id, 16, memory.user_id, memory.agent_id, memory.content, *app)
    tags = [tag_facet(base_id, tag) for tag in memory.tags]
    memory.facets = "".join(tags + [metadata_facet(base_id, *item) for item in memory.metadata.items()])
    return memory


class HasScope(Protocol):
    @property
    def user_id(self) -> str | None: ...

    @property
    def agent_id(self) -> str | None: ...


def user_digest(user_id: str | None) -> str:
    """Stands for a user where the id itself must not outlive an erasure."""
    return bracketed_digest(f"user {user_id or ''}")


def subject_digests(scopes: Iterable[HasScope]) -> set[str]:
    """The marks of the users and the agents that are named."""
    pairs = {(scope.user_id, scope.agent_id) for scope in scopes}
    users, agents = {user for user, _ in pairs if user}, {agent for _, agent in pairs if agent}
    return {*map(user_digest, users), *(bracketed_digest(f"agent {agent}") for agent in agents)}
