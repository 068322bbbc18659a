"""The routes for API keys and the audit log."""

from uuid import UUID

from typing_extensions import TypedDict

from memorybase.accounts.audit import AuditFilters, list_entries
from memorybase.accounts.caller import get_or_404
from memorybase.accounts.keys import KeyRequest, create_key, list_keys, revoke_key
from memorybase.accounts.models import ACTION_CATEGORIES, AuditEntry
from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.idempotency import SecretResponse
from memorybase.api.pagination import Page, Paging, paginate
from memorybase.api.schemas import KeyBody, NewKeyBody, serialize_key
from memorybase.memories.schemas import IdText, TimeText, format_time


class Keys(Endpoint):
    tag = "keys"
    layers = ()

    @Operation("List the keys", "manage")
    def get(self, query: Paging) -> Page[KeyBody]:
        return paginate(self.request, query, list_keys(self.caller), serialize_key)

    @Operation("Make a key", "manage", answers={201: NewKeyBody})
    def post(self, body: KeyRequest) -> SecretResponse:
        """`key` is shown only in this answer. No key can make a wider one."""
        key, secret = create_key(self.caller, body)
        return SecretResponse({**serialize_key(key), "key": secret}, 201, secret="key")


class Key(Endpoint):
    tag = "keys"
    layers = ()

    @Operation("Revoke a key", "manage")
    def delete(self, key_id: UUID) -> None:
        revoke_key(get_or_404(list_keys(self.caller), "key", id=key_id))


class AuditListing(AuditFilters, Paging):
    pass


class EntryBody(TypedDict):
    id: int
    at: TimeText
    category: str
    action: str
    door: str
    actor: str | None
    key: IdText | None
    address: str | None
    base: IdText | None
    job: IdText | None
    session_id: str | None
    targets: list[IdText]
    count: int
    detail: str


def _serialize_entry(entry: AuditEntry) -> EntryBody:
    return {
        "id": entry.id,
        "at": format_time(entry.at),
        "category": ACTION_CATEGORIES[entry.action],
        "action": entry.action,
        "door": entry.door,
        "actor": entry.actor or None,
        "key": str(entry.key_id) if entry.key_id else None,
        "address": entry.address,
        "base": str(entry.base_id) if entry.base_id else None,
        "job": str(entry.job_id) if entry.job_id else None,
        "session_id": entry.session_id,
        "targets": entry.targets,
        "count": entry.count,
        "detail": entry.detail,
    }


class Audit(Endpoint):
    tag = "audit"

    @Operation("List the audit log, newest first", "manage")
    def get(self, query: AuditListing) -> Page[EntryBody]:
        """An entry names no user or agent, but can be found by their ids."""
        entries = list_entries(self.caller, query)
        return paginate(self.request, query, entries, _serialize_entry, order=["-id"])
