"""A memory as mem0 holds it.

Many bases share one project, so the base's id is in both ids that are sent: `app_id` names the base, and
`user_id` the base and the user. No `agent_id` is sent, since mem0 files a fact under the user or the agent,
never both. Users' own ids never go as they came, since mem0 reads `*` as everyone.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote
from uuid import UUID

from memorybase.memories.models import Memory
from memorybase.memories.schemas import serialize_memory

MARKER = "memorybase_id"
STEP = "memorybase_step"
LABELS = "memorybase"
LABEL_NAMES = (
    "agent_id",
    "app_id",
    "session_id",
    "key",
    "type",
    "category",
    "tags",
    "importance",
    "expires_at",
    "shared",
)

_OF_A_BASE = re.compile(r"memorybase-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# In metadata, these might be taken for the scope.
_MEM0S_OWN = ("user_id", "agent_id", "app_id", "run_id", "actor_id")
_LONGEST_USER = 160
_MOST_METADATA_BYTES = 1_500


def app_id_for(base_id: UUID) -> str:
    return f"memorybase-{base_id}"


def owner_for(base_id: UUID, user_id: str | None, *, shared: bool = False) -> str:
    """Memories with no user have two owners, so that a user's search asks only for the shared ones."""
    if user_id is None:
        return f"{app_id_for(base_id)}-{'shared' if shared else 'no-user'}"
    name = quote(user_id, safe="")
    long = len(name) > _LONGEST_USER
    return f"{app_id_for(base_id)}-{f'digest-{_digest(user_id)}' if long else f'user-{name}'}"


def scratch_owner(base_id: UUID, name: str) -> str:
    """An owner who has no memories, so that mem0 leaves nothing out of a conversation as known already."""
    return f"{app_id_for(base_id)}-capture-{name}"


def user_from_owner(base_id: UUID, owner: str) -> str | None:
    """Raises `LookupError` for an owner that does not spell out a user."""
    if owner in (owner_for(base_id, None), owner_for(base_id, None, shared=True)):
        return None
    user_id = unquote(owner.removeprefix(f"{app_id_for(base_id)}-user-"))
    if owner_for(base_id, user_id) != owner:
        raise LookupError(owner)
    return user_id


def belongs_to_a_base(item: dict[str, Any]) -> bool:
    """Whether a row of the project belongs to any base, of this installation or another."""
    return any(_OF_A_BASE.match(str(item.get(name))) for name in ("app_id", "user_id"))


def _digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()


def _fits(value: object) -> bool:
    return len(json.dumps(value)) <= _MOST_METADATA_BYTES


@dataclass(frozen=True)
class Copy:
    """`id` is mem0's, and is empty until it has been sent."""

    owner: str
    text: str
    metadata: dict[str, Any]
    id: str = ""
    created_at: str | None = None
    score: float = 0
    # mem0 made it up from other rows.
    synthesized: bool = False
    # mem0 merged it into another row, or took a newer row to contradict it.
    replaced: bool = False

    @classmethod
    def from_memory(cls, memory: Memory) -> "Copy":
        """Its labels go along, so that a mirror that lost it can take it back whole."""
        body: dict[str, Any] = dict(serialize_memory(memory))
        labels = {name: body[name] for name in LABEL_NAMES if body[name] not in (None, [])}
        if not _fits(labels):
            labels = {"agent_id": memory.agent_id, "shared": memory.shared}
        if not memory.shared:
            del labels["shared"]
        ours = {MARKER: str(memory.id), LABELS: labels}
        metadata = {**{k: v for k, v in memory.metadata.items() if k not in _MEM0S_OWN}, **ours}
        owner = owner_for(memory.base_id, memory.user_id, shared=memory.shared)
        return cls(owner, memory.content, metadata if _fits(metadata) else ours, "", body["created_at"])

    @classmethod
    def from_reply(cls, item: dict[str, Any]) -> "Copy":
        """From a listing, a search, an add or an event. A reply of another shape raises."""
        text = item["memory"] if "memory" in item else item["data"]["memory"]
        if not (isinstance(text, str) and item["id"]):
            raise TypeError
        metadata, score = item.get("metadata"), float(item.get("score") or 0)
        return cls(
            owner=str(item.get("user_id") or ""),
            text=text,
            metadata=metadata if isinstance(metadata, dict) else {},
            id=str(item["id"]),
            created_at=item.get("created_at"),
            score=min(score, 1) if score > 0 else 0,
            synthesized=bool(item.get("synthesized")),
            replaced=bool(item.get("replaced_by")) or item.get("lifecycle_state") in ("merged", "superseded"),
        )

    @property
    def marker(self) -> UUID | None:
        try:
            return UUID(str(self.metadata.get(MARKER)))
        except ValueError:
            return None

    @property
    def wording(self) -> str:
        """Blind to white space, which the service may trim."""
        return _digest(self.owner, self.text.split())

    @property
    def details(self) -> str:
        return _digest(self.metadata)


def wording_digest(memory: Memory) -> str:
    """That of its copy, without the cost of the copy's metadata."""
    return Copy(owner_for(memory.base_id, memory.user_id, shared=memory.shared), memory.content, {}).wording
