"""Who is asking, and which rows they may reach. Every door starts from a `Caller`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Model, Q, QuerySet

from memorybase.accounts.models import Layer, Permission
from memorybase.core.bulk import fetch
from memorybase.core.errors import Conflict, Forbidden, NotFound, NotVisible
from memorybase.core.inputs import ScopedInput, ShareableInput, require_no_user_if_all_users
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.memories.models import (
    Memory,
    MemoryBase,
    MemoryQuerySet,
    max_sensitivity_q,
    visible_to_user_q,
)
from memorybase.privacy.disclosure import secrets_in_shown_rows
from memorybase.privacy.redaction import redact_except_ids
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity, sensitivities_up_to

M = TypeVar("M", bound=Model)
S = TypeVar("S", bound=ScopedInput)

ALL_LAYERS = frozenset(Layer.values)
_WIDTH = {permission: width for width, permission in enumerate(Permission.values)}


def get_or_404(rows: QuerySet[M], what: str, **lookup: object) -> M:
    """A row that the caller may not see is missing, the same as one that does not exist."""
    for row in rows.filter(**lookup)[:1]:
        return row
    raise NotFound(Message("There is no such {what}.", what=what))


def require_active_base(base: MemoryBase) -> None:
    """For agents' calls. The base's owner can still edit, import and export."""
    if not base.is_active:
        raise Conflict(
            Message("The base is inactive. Set its status to active to use it."), code="base_inactive"
        )


@dataclass(frozen=True)
class Caller:
    """An account signed in to the dashboard is `Caller(account.id)`. A key adds its bounds."""

    account_id: int
    permission: str = Permission.MANAGE
    base_id: UUID | None = None
    user_id: str | None = None
    agent_id: str | None = None
    key_id: UUID | None = None
    expires_at: datetime | None = None
    layers: frozenset[str] = ALL_LAYERS
    max_sensitivity: str = Sensitivity.CONFIDENTIAL

    @property
    def scope(self) -> dict[str, str]:
        """The ids that the key is bound to."""
        ids = {"user_id": self.user_id, "agent_id": self.agent_id}
        return {name: value for name, value in ids.items() if value is not None}

    @property
    def readable_q(self) -> Q:
        """The memories of the classes that the key may read."""
        return max_sensitivity_q(self.max_sensitivity)

    def redact(self, answer: Any) -> Any:
        """With placeholders for what the key may not read, such as in a message or a memory's source."""
        if self.max_sensitivity == Sensitivity.CONFIDENTIAL:
            return answer
        kinds = frozenset(
            kind
            for kind in SensitiveKind
            if kind.sensitivity not in sensitivities_up_to(self.max_sensitivity)
        )
        return redact_except_ids(answer, kinds, secrets=secrets_in_shown_rows())

    def has_permission(self, permission: str) -> bool:
        return _WIDTH[self.permission] >= _WIDTH[permission]

    def require(self, permission: str) -> None:
        if not self.has_permission(permission):
            raise Forbidden(
                Message(
                    "This needs a key with the {permission} permission. This key has {permission2}.",
                    permission=permission,
                    permission2=self.permission,
                )
            )

    def require_writable(self, base: MemoryBase) -> None:
        """In a base that is switched off, only people and `manage` keys may change anything."""
        if not self.has_permission(Permission.MANAGE):
            require_active_base(base)

    def require_layers(self, *layers: str) -> None:
        if lacking := sorted(set(layers) - self.layers):
            raise Forbidden(
                Message(
                    "This touches a layer that the key does not have: {lacking}.", lacking=", ".join(lacking)
                )
            )

    def require_whole_agent(self) -> None:
        self.require_layers(*ALL_LAYERS)
        if self.user_id:
            raise Forbidden(
                Message("This affects every user of an agent, and the key is bound to one of them.")
            )

    def require_whole_base(self) -> None:
        self.require_layers(*ALL_LAYERS)
        if self.scope:
            raise Forbidden(
                Message("This affects every user and agent of a base, and the key is bound to one of them.")
            )

    def require_all_text(self) -> None:
        self.require_whole_base()
        if self.max_sensitivity != Sensitivity.CONFIDENTIAL:
            raise Forbidden(Message("This reaches text of every class, and the key has a max_sensitivity."))

    def require_whole_account(self) -> None:
        self.require_layers(*ALL_LAYERS)
        if self.base_id or self.scope:
            raise Forbidden(Message("This needs a key that is not bound to a base, a user or an agent."))

    def apply_key_scope(self, request: S) -> S:
        """`request` with the key's ids filled in. Naming another id is refused."""
        if self.user_id and isinstance(request, ShareableInput) and request.shared:
            raise Forbidden(
                Message("This key is bound to one user, so it cannot share a memory with all of them.")
            )
        for name, bound in self.scope.items():
            if getattr(request, name) not in (None, bound):
                raise Forbidden(Message("This key is bound to another {name}. Leave {name} out.", name=name))
        return request.model_copy(update=self.scope) if self.scope else request

    def bases(self) -> QuerySet[MemoryBase]:
        bases = MemoryBase.objects.filter(account_id=self.account_id)
        return bases.filter(id=self.base_id) if self.base_id else bases

    def select_bases(self, base: MemoryBase | None) -> QuerySet[MemoryBase]:
        """That one base, or with none all of them."""
        return self.bases().filter(id=base.id) if base else self.bases()

    def base(self, base_id: UUID) -> MemoryBase:
        """One of `bases()`. Nearly every request starts here, so it goes without the ORM."""
        for base in fetch(MemoryBase, "id", base_id):
            if base.account_id == self.account_id and self.base_id in (None, base.id):
                return base
            raise NotVisible(Message("There is no such base."))
        raise NotFound(Message("There is no such base."))

    def bound_base(self) -> MemoryBase:
        """For a door whose requests name no base."""
        if self.base_id is None:
            raise Forbidden(
                Message(
                    "This request names no base, so it needs a key that is bound to one. Make one in the "
                    "base's Connect panel."
                )
            )
        return self.base(self.base_id)

    def memories(self, base: MemoryBase) -> MemoryQuerySet:
        """Of every state. A bound key reads its own and the shared ones."""
        memories = Memory.objects.filter(self.readable_q, base=base).seen_by_agent(self.agent_id)
        return memories.filter(visible_to_user_q(self.user_id)) if self.user_id else memories

    def readable_versions_q(self, memory: Memory) -> Q:
        """Those of a memory's earlier versions that the key may read. Sharing it does not share its past."""
        return self.readable_q & (Q(shared=True) if self.user_id and memory.shared else Q())

    def memories_in_scope(self, base: MemoryBase, scope: ScopedInput, *, all_users: bool) -> MemoryQuerySet:
        """Those that this key's search in the scope would see."""
        if all_users and self.user_id:
            raise Forbidden(Message("This key is bound to one user, so it cannot see all_users."))
        require_no_user_if_all_users(scope.user_id, all_users)
        scope = self.apply_key_scope(scope)
        return self.memories(base).seen_by(scope.user_id, scope.agent_id, all_users=all_users)

    def memory(self, base: MemoryBase, memory_id: UUID) -> Memory:
        for memory in self.memories(base).filter(id=memory_id):
            return memory
        raise (NotVisible if base.memories.filter(id=memory_id).exists() else NotFound)(
            "There is no such memory."
        )

    def writable_memory(self, base: MemoryBase, memory_id: UUID) -> Memory:
        """A memory that the caller may change."""
        memory = self.memory(base, memory_id)
        self.require_writable(base)
        if any(getattr(memory, name) != bound for name, bound in self.scope.items()):
            raise Forbidden(
                Message("This memory is shared. A key bound to a user or an agent can only read it.")
            )
        return memory

    def jobs(self) -> QuerySet[Job]:
        jobs = Job.objects.defer("payload").filter(account_id=self.account_id, **self.scope)
        return jobs.filter(base_id=self.base_id) if self.base_id else jobs

    def job(self, job_id: UUID) -> Job:
        return get_or_404(self.jobs(), "job", id=job_id)
