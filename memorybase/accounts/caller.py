"""`Caller` says who is asking, and which rows they may reach. Every interface starts from one."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

from django.apps import apps
from django.db.models import Model, Q, QuerySet

from memorybase.accounts.models import Layer, Permission
from memorybase.core.database import select_rows
from memorybase.core.errors import Conflict, Forbidden, NotFound, NotVisible
from memorybase.core.inputs import ScopedInput, ShareableInput, require_no_user_if_all_users
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.privacy.disclosure import secrets_in_shown_rows
from memorybase.privacy.redaction import redact_except_ids
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity, max_sensitivity_q, sensitivities_up_to

if TYPE_CHECKING:
    from memorybase.memories.models import Memory, MemoryBase, MemoryQuerySet

M = TypeVar("M", bound=Model)
S = TypeVar("S", bound=ScopedInput)

ALL_LAYERS = frozenset(Layer.values)
_PERMISSION_RANK = {permission: rank for rank, permission in enumerate(Permission.values)}


def get_or_404(rows: QuerySet[M], what: str, **lookup: object) -> M:
    """Returns the row that matches, or raises `NotFound`. `what` names it, as in `Message("job")`.

    Pass only the rows that the caller may see, so that a hidden row looks the same as a missing one.
    """
    for row in rows.filter(**lookup)[:1]:
        return row
    raise NotFound(Message("There is no such {what}.", what=what))


def require_active_base(base: MemoryBase) -> None:
    """Refuses an agent's call to an inactive base. The base's owner can still edit, import and export."""
    if not base.is_active:
        detail = Message("The base is inactive. Set its status to active to use it.")
        raise Conflict(detail, code="base_inactive")


def _all_bases() -> QuerySet[MemoryBase]:
    # By its label, because the package that defines it imports this one.
    model: type[MemoryBase] = apps.get_model("bases", "MemoryBase")
    return model.objects.all()


@dataclass(frozen=True)
class Caller:
    """An account, and the bounds of the key that it acts through.

    An account that is signed in to the dashboard is `Caller(account.id)`, with no bounds. The `require`
    methods raise `Forbidden`, and the methods named after rows return only those that the caller may see.
    """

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
        """The user's and the agent's id that the key is bound to, by the name of their column."""
        ids = {"user_id": self.user_id, "agent_id": self.agent_id}
        return {name: value for name, value in ids.items() if value is not None}

    @property
    def readable_q(self) -> Q:
        """Matches the memories whose sensitivity the key may read."""
        return max_sensitivity_q(self.max_sensitivity)

    def redact(self, answer: Any) -> Any:
        """Redacts what is too sensitive for the key in an answer, such as a message or a memory's source."""
        if self.max_sensitivity == Sensitivity.CONFIDENTIAL:
            return answer
        readable = sensitivities_up_to(self.max_sensitivity)
        kinds = frozenset(kind for kind in SensitiveKind if kind.sensitivity not in readable)
        return redact_except_ids(answer, kinds, secrets=secrets_in_shown_rows())

    def has_permission(self, permission: str) -> bool:
        return _PERMISSION_RANK[self.permission] >= _PERMISSION_RANK[permission]

    def require(self, permission: str) -> None:
        if not self.has_permission(permission):
            raise Forbidden(
                Message(
                    "This needs a key with the {needed} permission. This key has {actual}.",
                    needed=permission,
                    actual=self.permission,
                )
            )

    def require_writable(self, base: MemoryBase) -> None:
        """Refuses a change to an inactive base, unless it comes from a person or a `manage` key."""
        if not self.has_permission(Permission.MANAGE):
            require_active_base(base)

    def require_layers(self, *layers: str) -> None:
        if lacking := sorted(set(layers) - self.layers):
            raise Forbidden(
                Message(
                    "This touches a layer that the key does not have: {layers}.", layers=", ".join(lacking)
                )
            )

    def require_whole_agent(self) -> None:
        """Requires a key that reaches every layer, for every user of an agent."""
        self.require_layers(*ALL_LAYERS)
        if self.user_id:
            raise Forbidden(
                Message("This affects every user of an agent, and the key is bound to one of them.")
            )

    def require_whole_base(self) -> None:
        """Requires a key that reaches every layer, for every user and agent of a base."""
        self.require_layers(*ALL_LAYERS)
        if self.scope:
            raise Forbidden(
                Message("This affects every user and agent of a base, and the key is bound to one of them.")
            )

    def require_all_text(self) -> None:
        """Requires a key that reaches a whole base, at every level of sensitivity."""
        self.require_whole_base()
        if self.max_sensitivity != Sensitivity.CONFIDENTIAL:
            raise Forbidden(Message("This reaches text of every class, and the key has a max_sensitivity."))

    def require_whole_account(self) -> None:
        """Requires a key that reaches every layer, and is bound to no base, user or agent."""
        self.require_layers(*ALL_LAYERS)
        if self.base_id or self.scope:
            raise Forbidden(Message("This needs a key that is not bound to a base, a user or an agent."))

    def apply_key_scope(self, request: S) -> S:
        """Returns `request` with the key's user and agent filled in. Naming another one is refused."""
        if self.user_id and isinstance(request, ShareableInput) and request.shared:
            raise Forbidden(
                Message("This key is bound to one user, so it cannot share a memory with all of them.")
            )
        for name, bound in self.scope.items():
            if getattr(request, name) not in (None, bound):
                raise Forbidden(Message("This key is bound to another {name}. Leave {name} out.", name=name))
        return request.model_copy(update=self.scope) if self.scope else request

    def bases(self) -> QuerySet[MemoryBase]:
        bases = _all_bases().filter(account_id=self.account_id)
        return bases.filter(id=self.base_id) if self.base_id else bases

    def select_bases(self, base: MemoryBase | None) -> QuerySet[MemoryBase]:
        """Returns `bases()`, narrowed to `base` if one is given."""
        return self.bases().filter(id=base.id) if base else self.bases()

    def base(self, base_id: UUID) -> MemoryBase:
        """Returns one of `bases()`. Asking for anyone else's is audited, and answered as not found."""
        base = next(iter(select_rows(_all_bases().model, "id", [base_id])), None)
        if base is None:
            raise NotFound(Message("There is no such base."))
        if base.account_id != self.account_id or self.base_id not in (None, base.id):
            raise NotVisible(Message("There is no such base."))
        return base

    def bound_base(self) -> MemoryBase:
        """Returns the base that the key is bound to, for an interface whose requests name no base."""
        if self.base_id is None:
            raise Forbidden(
                Message(
                    "This request names no base, so it needs a key that is bound to one. Make one in the "
                    "base's Connect panel."
                )
            )
        return self.base(self.base_id)

    def memories(self, base: MemoryBase) -> MemoryQuerySet:
        """Returns the readable memories, in any state. A bound key reads its own and the shared ones."""
        model: type[Memory] = apps.get_model("bases", "Memory")
        memories = model.objects.filter(self.readable_q, base=base)
        return memories.seen_by(self.user_id, self.agent_id, all_users=not self.user_id)

    def readable_versions_q(self, memory: Memory) -> Q:
        """Matches the memory's earlier versions that the key may read. Sharing it does not share its past."""
        return self.readable_q & (Q(shared=True) if self.user_id and memory.shared else Q())

    def memories_in_scope(self, base: MemoryBase, scope: ScopedInput, *, all_users: bool) -> MemoryQuerySet:
        """Returns the memories that this key's search in the scope would see."""
        if all_users and self.user_id:
            raise Forbidden(Message("This key is bound to one user, so it cannot see all_users."))
        require_no_user_if_all_users(scope.user_id, all_users)
        scope = self.apply_key_scope(scope)
        return self.memories(base).seen_by(scope.user_id, scope.agent_id, all_users=all_users)

    def memory(self, base: MemoryBase, memory_id: UUID) -> Memory:
        for memory in self.memories(base).filter(id=memory_id):
            return memory
        error = NotVisible if base.memories.filter(id=memory_id).exists() else NotFound
        raise error(Message("There is no such memory."))

    def writable_memory(self, base: MemoryBase, memory_id: UUID) -> Memory:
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
        return get_or_404(self.jobs(), Message("job"), id=job_id)
