from typing_extensions import TypedDict

from memorybase.access.actions import CATEGORIES
from memorybase.access.audit_log import AuditFilters, entries
from memorybase.access.models import AuditEntry
from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.paging import Page, Paging, page
from memorybase.bases.shapes import IdText, TimeText, iso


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


def _describe(entry: AuditEntry) -> EntryBody:
    return {
        "id": entry.id,
        "at": iso(entry.at),
        "category": CATEGORIES[entry.action],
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
    @Operation("List the audit log, newest first", "manage", {200: Page[EntryBody]}, query=AuditListing)
    def get(self, query: AuditListing) -> Page[EntryBody]:
        """An entry names no user or agent, but can be found by their ids."""
        return page(self.request, query, entries(self.caller, query), _describe, order=["-id"])
