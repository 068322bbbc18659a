"""A memory's copy on mem0's service, and the ids that it is filed under there.

Many bases share one project, so the base's id is in both ids that are sent: `app_id` names the base, and
`user_id`, which we call the owner, names the base and the user. No `agent_id` is sent, since mem0 files a
fact under the user or the agent, never both. Users' own ids never go as they came, since mem0 reads `*` as
everyone.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, unquote
from uuid import UUID

from memorybase.memories.models import Memory
from memorybase.memories.schemas import serialize_memory

# Our keys in a copy's metadata: the id of its memory or capture job, the step of that job, and the memory's
# fields that mem0 has no place for.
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
    "pinned",
)

_BASE_PREFIX = re.compile(r"memorybase-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# In metadata, these might be taken for the scope.
_SCOPE_KEYS = ("user_id", "agent_id", "app_id", "run_id", "actor_id")
_MAX_USER_LENGTH = 160
_MAX_METADATA_BYTES = 1_500


def app_id_for(base_id: UUID) -> str:
    return f"memorybase-{base_id}"


def owner_for(base_id: UUID, user_id: str | None, *, shared: bool = False) -> str:
    """Returns the owner that mem0 files a user's memories under.

    Memories with no user have two owners, so that a user's search asks only for the shared ones.
    """
    if user_id is None:
        return f"{app_id_for(base_id)}-{'shared' if shared else 'no-user'}"
    name = quote(user_id, safe="")
    if len(name) > _MAX_USER_LENGTH:
        return f"{app_id_for(base_id)}-digest-{_digest(user_id)}"
    return f"{app_id_for(base_id)}-user-{name}"


def scratch_owner(base_id: UUID, name: str) -> str:
    """Returns an owner with no memories, so that mem0 leaves nothing out of a conversation as known."""
    return f"{app_id_for(base_id)}-capture-{name}"


def user_from_owner(base_id: UUID, owner: str) -> str | None:
    """Undoes `owner_for`. Raises `LookupError` for an owner that does not spell out a user."""
    if owner in (owner_for(base_id, None), owner_for(base_id, None, shared=True)):
        return None
    user_id = unquote(owner.removeprefix(f"{app_id_for(base_id)}-user-"))
    if owner_for(base_id, user_id) != owner:
        raise LookupError(owner)
    return user_id


def belongs_to_a_base(item: dict[str, Any]) -> bool:
    """Returns whether a row of the project belongs to any base, of this installation or another."""
    return any(_BASE_PREFIX.match(str(item.get(name))) for name in ("app_id", "user_id"))


def _digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()


def _fits(value: object) -> bool:
    return len(json.dumps(value)) <= _MAX_METADATA_BYTES


@dataclass(frozen=True)
class Copy:
    """One row of mem0's, as it was read or as it is to be sent. `id` is mem0's, and empty if unsent."""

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
    def from_memory(cls, memory: Memory) -> Self:
        """Returns the copy to send. Its labels go along, so that a mirror that lost it gets it back whole."""
        body: dict[str, Any] = dict(serialize_memory(memory))
        labels = {name: body[name] for name in LABEL_NAMES if body[name] not in (None, [])}
        if not _fits(labels):
            labels = {"agent_id": memory.agent_id, "shared": memory.shared}
        if not memory.shared:
            del labels["shared"]
        if not memory.pinned:
            labels.pop("pinned", None)
        ours = {MARKER: str(memory.id), LABELS: labels}
        metadata = {k: v for k, v in memory.metadata.items() if k not in _SCOPE_KEYS} | ours
        owner = owner_for(memory.base_id, memory.user_id, shared=memory.shared)
        return cls(owner, memory.content, metadata if _fits(metadata) else ours, "", body["created_at"])

    @classmethod
    def from_reply(cls, item: dict[str, Any]) -> Self:
        """Reads a row of a listing, a search, an add or an event. One of another shape raises."""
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
        """The id of the memory or the capture job that it was made for, if we made it."""
        try:
            return UUID(str(self.metadata.get(MARKER)))
        except ValueError:
            return None

    @property
    def wording(self) -> str:
        """A digest of its owner and text. It ignores white space, which the service may trim."""
        return _digest(self.owner, self.text.split())

    @property
    def details(self) -> str:
        return _digest(self.metadata)


def wording_digest(memory: Memory) -> str:
    """Returns the `wording` of the memory's copy, without the cost of building its metadata."""
    return Copy(owner_for(memory.base_id, memory.user_id, shared=memory.shared), memory.content, {}).wording
