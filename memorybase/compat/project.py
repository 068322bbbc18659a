"""The ping, and the project that it names: the key's base."""

from django.db import transaction
from rest_framework.request import Request
from rest_framework.response import Response

from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.access.models import Permission
from memorybase.bases.shapes import iso
from memorybase.compat.door import Door, only
from memorybase.compat.models import Project
from memorybase.compat.requests import ProjectEdit, ProjectQuery
from memorybase.errors import NotFound

_ORGANIZATION = "memorybase"
_INSTRUCTIONS = ("custom_instructions", "agent_custom_instructions")
# What mem0's other settings are here, for good.
_FIXED = {"custom_categories": None, "retrieval_criteria": None, "enable_graph": False, "decay": False}


class Ping(Door):
    def get(self, request: Request) -> Response:
        """Given an email, mem0's command line would write the key to its config file."""
        return Response(
            {"status": "ok", "org_id": _ORGANIZATION, "project_id": str(self.base.id), "user_email": None}
        )


class OneProject(Door):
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
            "created_at": iso(base.created_at),
            "updated_at": iso(base.updated_at),
        }
        return Response(only(self.read(ProjectQuery).fields, body))

    def patch(self, request: Request, project_id: str) -> Response:
        """An empty string removes instructions."""
        self._require_own(project_id)
        self.caller.require_whole_base()
        given = self.read(ProjectEdit).given()
        changes = {name: (given[name] or "").strip() or None for name in _INSTRUCTIONS if name in given}
        with transaction.atomic():
            Project.objects.update_or_create(base=self.base, defaults=changes)
            audit.record(Action.BASE_UPDATE, self.base, detail=", ".join(changes))
        return Response({"message": "Updated the project's settings."})

    def delete(self, request: Request, project_id: str) -> Response:
        raise NotFound("A project is a base. Delete it in the dashboard.", code="not_offered")
