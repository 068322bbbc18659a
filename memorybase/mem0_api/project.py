"""The ping, and the project that it names: the key's base."""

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
from memorybase.mem0_api.fields import ID_FIELDS
from memorybase.mem0_api.filters import Filter
from memorybase.mem0_api.memories import BulkDeleteEndpoint
from memorybase.mem0_api.models import Project
from memorybase.mem0_api.schemas import Mem0Request, PagedRequest, ProjectQuery, ProjectUpdateRequest
from memorybase.memories.models import State, unexpired_q
from memorybase.memories.schemas import format_time

_ORGANIZATION = "memorybase"
_INSTRUCTIONS = ("custom_instructions", "agent_custom_instructions")
# What mem0's other settings are here, for good.
_FIXED = {"custom_categories": None, "retrieval_criteria": None, "enable_graph": False, "decay": False}


class Ping(Mem0Endpoint):
    def get(self, request: Request) -> Response:
        """Given an email, mem0's command line would write the key to its config file."""
        return Response(
            {"status": "ok", "org_id": _ORGANIZATION, "project_id": str(self.base.id), "user_email": None}
        )


class ProjectDetail(Mem0Endpoint):
    needs = {"PATCH": Permission.MANAGE}

    def _require_own(self, project_id: str) -> None:
        if project_id.lower() != str(self.base.id):
            raise NotFound("There is no such project. /v1/ping/ gives the id of this key's.")

    def get(self, request: Request, project_id: str) -> Response:
        self._require_own(project_id)
        base = self.base
        project = Project.of(base)
        body = {
            "id": str(base.id),
            "name": base.name,
            "description": base.description,
            **{name: getattr(project, name) for name in _INSTRUCTIONS},
            **_FIXED,
            "multilingual": base.embedding == "multilingual",
            "created_at": format_time(base.created_at),
            "updated_at": format_time(base.updated_at),
        }
        return Response(select_fields(self.read(ProjectQuery).fields, body))

    def patch(self, request: Request, project_id: str) -> Response:
        """An empty string removes instructions."""
        self._require_own(project_id)
        self.caller.require_whole_base()
        given = self.read(ProjectUpdateRequest).explicit_fields()
        changes = {name: (given[name] or "").strip() or None for name in _INSTRUCTIONS if name in given}
        with transaction.atomic():
            Project.objects.update_or_create(base=self.base, defaults=changes)
            audit.record(Action.BASE_UPDATE, self.base, detail=", ".join(changes))
        return Response({"message": "Updated the project's settings."})

    def delete(self, request: Request, project_id: str) -> Response:
        raise NotFound("A project is a base. Delete it in the dashboard.", code="not_offered")


_ENTITY_TYPES = {name.removesuffix("_id"): column for name, column in ID_FIELDS.items()}
_GUARD_TYPE = "project"
# The Python client cannot ask for a second page.
_ENTITIES_PER_PAGE = 10_000
_WOULD_DELETE_ALL = (
    "Nothing was deleted: with an empty id or none, this would delete everything. "
    "To empty the base, call delete_all with all four ids as `*`."
)


class _EntityName(Input):
    name: Label


class EntityDetail(BulkDeleteEndpoint):
    def get(self, request: Request, kind: str, name: str) -> HttpResponse:
        """A user's profile is at the same path, and an id may end in "/profile"."""
        return not_offered(request._request)

    def delete(self, request: Request, kind: str, name: str) -> Response:
        """One that has no memories is no error: deleting a user may have emptied a run that is next."""
        self.read(Mem0Request)
        if not request.path.endswith("/"):
            # The older Python client does not escape ids, so "ada#1" would arrive as "ada".
            raise Invalid.field(
                "name", "Nothing was deleted: the id may be cut short at a # or ?. Use delete_all."
            )
        if kind == _GUARD_TYPE:
            raise Forbidden(_WOULD_DELETE_ALL)
        if kind not in _ENTITY_TYPES:
            raise NotFound(f"There is no such type of entity. Use one of {', '.join(_ENTITY_TYPES)}.")
        ids = {_ENTITY_TYPES[kind]: parse(_EntityName, {"name": name}).name}
        self.caller.apply_key_scope(ScopedInput(user_id=ids.get("user_id"), agent_id=ids.get("agent_id")))
        return self.clear(Filter(Q(**ids), pinned=ids, only_ids=True, only_pinned=True))


class EntityList(Mem0Endpoint):
    def _of_type(self, kind: str) -> list[Body]:
        column = _ENTITY_TYPES[kind]
        named = self.own_memories().filter(self.caller.readable_q).exclude(Q((column, None))).values(column)
        live = Count("row", filter=Q(state=State.ACTIVE) & unexpired_q())
        rows = named.annotate(first=Min("created_at"), last=Max("updated_at"), total=live).order_by(column)
        return [
            self._entity(kind, row[column], row["first"], row["last"]) | {"total_memories": row["total"]}
            for row in rows
        ]

    def _entity(self, kind: str, name: str, first: datetime, last: datetime) -> Body:
        times = {"created_at": format_time(first), "updated_at": format_time(last)}
        return {"id": name, "name": name, "type": kind, "owner": self.base.name, "metadata": {}, **times}

    def get(self, request: Request) -> Response:
        """Given an empty id, the clients' `delete_users` deletes all that this lists, in order.

        Nothing tells those requests from any others. So for a key that may delete, the list
        opens with an entry whose deletion is refused, and the client stops there.
        """
        paged = self.read(PagedRequest)
        by_type = {kind: self._of_type(kind) for kind in _ENTITY_TYPES}
        page = self.page(
            [entity for each in by_type.values() for entity in each], paged, _ENTITIES_PER_PAGE, dict
        )
        if self.caller.has_permission(Permission.WRITE) and page["results"] and not page["previous"]:
            base = self.base
            page["results"].insert(
                0, self._entity(_GUARD_TYPE, str(base.id), base.created_at, base.updated_at)
            )
        return Response({**page, **{f"total_{kind}s": len(each) for kind, each in by_type.items()}})
