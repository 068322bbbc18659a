"""Digests that let the database match a text, a tag or a user's id without storing it in the clear."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol
from uuid import UUID

from memorybase.core import fairness
from memorybase.privacy import keys

if TYPE_CHECKING:
    from memorybase.memories.models import Memory


def _canonical(value: object) -> object:
    """Returns JSON in a form in which equal values are written alike."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    # JSON has one kind of number.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _digest(base_id: UUID, size: int, *parts: object) -> str:
    text = json.dumps(_canonical(parts), sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=size, key=base_id.bytes).hexdigest()


def bracketed_digest(text: str) -> str:
    """Returns a keyed digest in angle brackets, so that several can be joined in one column and matched.

    It is keyed because a short value, such as a phone number, could be found by trying them all.
    """
    return f"<{keys.keyed_digest(text)}>"


def tag_facet(base_id: UUID, tag: str) -> str:
    """Returns what a row's `facets` column contains if the row has this tag."""
    return bracketed_digest(_digest(base_id, 8, tag))


def metadata_facet(base_id: UUID, key: str, value: object) -> str:
    """Returns what a row's `facets` column contains if the row's metadata has this value for this key."""
    return bracketed_digest(_digest(base_id, 8, key, value))


def normalize_query(text: str) -> str:
    """Returns a query in a form that ignores case, spacing and the closing punctuation."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip("?!.。 ")


def query_digest(base_id: UUID, text: str) -> str:
    """Returns a digest that is equal for queries that `normalize_query` makes equal."""
    return keys.keyed_digest(_digest(base_id, 8, normalize_query(text)))


def set_digests(memory: "Memory") -> "Memory":
    """Sets a memory's `fingerprint` and `facets` from its other columns, and returns the memory."""
    fairness.give_way()
    base_id = memory.base_id
    # A memory with no app has no fourth part. Fingerprints are stored, so this must not change.
    app = [memory.app_id] if memory.app_id else []
    fingerprint = _digest(base_id, 16, memory.user_id, memory.agent_id, memory.content, *app)
    if fingerprint != memory.fingerprint:
        # The topic was read from other words, and is read again when a profile needs it.
        memory.fingerprint, memory.topic = fingerprint, None
    facets = [tag_facet(base_id, tag) for tag in memory.tags]
    facets += [metadata_facet(base_id, key, value) for key, value in memory.metadata.items()]
    memory.facets = "".join(facets)
    return memory


class HasScope(Protocol):
    """Anything that names a user and an agent: a row, a key or a request."""

    @property
    def user_id(self) -> str | None: ...

    @property
    def agent_id(self) -> str | None: ...


def user_digest(user_id: str | None) -> str:
    """Returns what stands for a user in places where the id itself must not outlive an erasure."""
    return bracketed_digest(f"user {user_id or ''}")


def subject_digests(scopes: Iterable[HasScope]) -> set[str]:
    """Returns the digests of the users and the agents that the scopes name."""
    pairs = {(scope.user_id, scope.agent_id) for scope in scopes}
    users = {user for user, _ in pairs if user}
    agents = {agent for _, agent in pairs if agent}
    return {*map(user_digest, users), *(bracketed_digest(f"agent {agent}") for agent in agents)}


def is_erased(scope: HasScope, erasures: Iterable[Iterable[str]]) -> bool:
    """Tells whether any of the erasures covers the scope. Each is given as its `subject_digests`.

    An erasure covers a scope that has all of its subjects. One with no subjects covers nobody.
    """
    named = [subjects for subjects in erasures if subjects]
    return bool(named) and any(map(subject_digests([scope]).issuperset, named))
