"""The views of mem0's API for a project as a whole: the ping, its settings and its entities.

The project is the key's base. Its entities are the users, agents, apps and runs that have memories in it.
"""

from datetime import datetime

from django.db import transaction
from django.db.models import Count, Max, Min, Q
from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from memorybase.accounts import audit
from memorybase.accounts.models import Action, Permission
from memorybase.core.errors import Forbidden, Invalid, NotFound
from memorybase.core.inputs import Input, Label, ScopedInput, parse
from memorybase.mem0_api.endpoint import Body, Mem0Endpoint, not_offered, select_fields
from memorybase.mem0_api.filters import Filter
from memorybase.mem0_api.memories import BulkDeleteEndpoint
from memorybase.mem0_api.models import Project
from memorybase.mem0_api.schemas import (
    ID_FIELDS,
    Mem0Request,
    PagedRequest,
    ProjectQuery,
    ProjectUpdateRequest,
)
from memorybase.memories.models import State, unexpired_q
from memorybase.memories.schemas import format_time

_INSTRUCTIONS = ("custom_instructions", "agent_custom_instructions")
# mem0's other project settings, which cannot be changed here.
_FIXED_SETTINGS = {
    "custom_categories": None,
    "retrieval_criteria": None,
    "enable_graph": False,
    "decay": False,
}

_ENTITY_TYPES = {name.removesuffix("_id"): column for name, column in ID_FIELDS.items()}
# The type of the entry that stops a client from deleting every entity. See `EntityList.get`.
_GUARD_TYPE = "project"
# The Python client cannot ask for a second page.
_ENTITIES_PER_PAGE = 10_000
_WOULD_DELETE_ALL = (
    "Nothing was deleted: with an empty id or none, this would delete everything. "
    "To empty the base, call delete_all with all four ids as `*`."
)


class Ping(Mem0Endpoint):
    def get(self, request: Request) -> Response:
        """Tells a client that its key works, and the id of its project.

        There is no email: given one, mem0's command line would write the key to its config file.
        """
        return Response(
            {"status": "ok", "org_id": "memorybase", "project_id": str(self.base.id), "user_email": None}
        )


class ProjectDetail(Mem0Endpoint):
    required_permissions = {"PATCH": Permission.MANAGE}

    def _require_own(self, project_id: str) -> None:
        if project_id.lower() != str(self.base.id):
            raise NotFound("There is no such project. /v1/ping/ gives the id of this key's.")

    def get(self, request: Request, project_id: str) -> Response:
        self._require_own(project_id)
        base = self.base
        project = Project.for_base(base)
        body = {
            "id": str(base.id),
            "name": base.name,
            "description": base.description,
            **{name: getattr(project, name) for name in _INSTRUCTIONS},
            **_FIXED_SETTINGS,
            "multilingual": base.embedding == "multilingual",
            "created_at": format_time(base.created_at),
            "updated_at": format_time(base.updated_at),
        }
        return Response(select_fields(self.parse_request(ProjectQuery).fields, body))

    def patch(self, request: Request, project_id: str) -> Response:
        """Changes the custom instructions. An empty string removes them."""
        self._require_own(project_id)
        self.caller.require_whole_base()
        given = self.parse_request(ProjectUpdateRequest).explicit_fields()
        changes = {name: (given[name] or "").strip() or None for name in _INSTRUCTIONS if name in given}
        with transaction.atomic():
            Project.objects.update_or_create(base=self.base, defaults=changes)
            audit.record(Action.BASE_UPDATE, self.base, detail=", ".join(changes))
        return Response({"message": "Updated the project's settings."})

    def delete(self, request: Request, project_id: str) -> Response:
        raise NotFound("A project is a base. Delete it in the dashboard.", code="not_offered")


class EntityList(Mem0Endpoint):
    def _list_entities(self, kind: str) -> list[Body]:
        column = _ENTITY_TYPES[kind]
        named = self.own_memories().filter(self.caller.readable_q).exclude(Q((column, None))).values(column)
        live = Count("row", filter=Q(state=State.ACTIVE) & unexpired_q())
        rows = named.annotate(first=Min("created_at"), last=Max("updated_at"), total=live).order_by(column)
        return [
            self._serialize_entity(kind, row[column], row["first"], row["last"])
            | {"total_memories": row["total"]}
            for row in rows
        ]

    def _serialize_entity(self, kind: str, name: str, first: datetime, last: datetime) -> Body:
        times = {"created_at": format_time(first), "updated_at": format_time(last)}
        return {"id": name, "name": name, "type": kind, "owner": self.base.name, "metadata": {}, **times}

    def get(self, request: Request) -> Response:
        """Lists the entities, after a guard entry if the key may delete.

        Given an empty id, the clients' `delete_users` deletes everything that this lists, in order, and
        those requests look like any others. Deleting the guard is refused, so the client stops there.
        """
        paged = self.parse_request(PagedRequest)
        by_type = {kind: self._list_entities(kind) for kind in _ENTITY_TYPES}
        entities = [entity for of_type in by_type.values() for entity in of_type]
        page = self.paginate(entities, paged, _ENTITIES_PER_PAGE, dict)
        if self.caller.has_permission(Permission.WRITE) and page["results"] and not page["previous"]:
            base = self.base
            guard = self._serialize_entity(_GUARD_TYPE, str(base.id), base.created_at, base.updated_at)
            page["results"].insert(0, guard)
        return Response({**page, **{f"total_{kind}s": len(each) for kind, each in by_type.items()}})


class _EntityName(Input):
    name: Label


class EntityDetail(BulkDeleteEndpoint):
    def get(self, request: Request, kind: str, name: str) -> HttpResponse:
        """Answers a request for a user's profile. It lands here because an id may end in "/profile" too."""
        return not_offered(request._request)

    def delete(self, request: Request, kind: str, name: str) -> Response:
        """Deletes an entity's memories. It may have none: deleting a user just before may empty a run."""
        self.parse_request(Mem0Request)
        if not request.path.endswith("/"):
            # The older Python client does not escape ids, so "ada#1" would arrive as "ada".
            detail = "Nothing was deleted: the id may be cut short at a # or ?. Use delete_all."
            raise Invalid.field("name", detail)
        if kind == _GUARD_TYPE:
            raise Forbidden(_WOULD_DELETE_ALL)
        if kind not in _ENTITY_TYPES:
            raise NotFound(f"There is no such type of entity. Use one of {', '.join(_ENTITY_TYPES)}.")
        ids = {_ENTITY_TYPES[kind]: parse(_EntityName, {"name": name}).name}
        self.caller.apply_key_scope(ScopedInput(user_id=ids.get("user_id"), agent_id=ids.get("agent_id")))
        return self.delete_matching(Filter(Q(**ids), pinned=ids, only_ids=True, only_pinned=True))
