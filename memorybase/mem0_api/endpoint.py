"""What every route of mem0's protocol does first: the key, its base, and the request as one object.

Under mem0's paths, even a request that reaches no route is answered in JSON.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from memorybase.accounts import models
from memorybase.accounts.models import Permission
from memorybase.api import errors, parsers
from memorybase.api.endpoint import Endpoint
from memorybase.core.errors import Forbidden, Invalid, NotFound, Problem
from memorybase.core.inputs import ScopedInput, parse_body
from memorybase.mem0_api.fields import parse_uuid
from memorybase.mem0_api.filters import Filter
from memorybase.mem0_api.schemas import FilteredRequest, Mem0Request, PagedRequest
from memorybase.memories.models import Memory, MemoryBase

C = TypeVar("C", bound=Mem0Request)
T = TypeVar("T")
Body = dict[str, Any]

_UNBOUND = (
    "mem0's clients name no base, so they need a key that is bound to one. Make one on the dashboard's "
    'API keys page, or POST {"base": BASE_ID, "permission": "write"} to /api/v1/keys/ with this key.'
)
_REPEATABLE = ("fields", "categories")


def uuid_or_404(text: str, what: str) -> UUID:
    if found := parse_uuid(text):
        return found
    raise NotFound(f"There is no such {what}. Its id must be a UUID.")


def select_fields(fields: Collection[str] | None, body: Body, *, known: Collection[str] = ()) -> Body:
    if unknown := {*(fields or ())} - {*body, *known}:
        raise Invalid.field("fields", f"There is no field {min(unknown)}. Choose from {', '.join(body)}.")
    return {name: value for name, value in body.items() if not fields or name in fields or name == "id"}


class Mem0Endpoint(Endpoint):
    """A GET needs the read permission and any other method write, unless `needs` says otherwise."""

    # The OpenAPI schema describes our own API.
    schema = None
    interface = models.Interface.MEM0
    needs: Mapping[str, str] = {}
    base: MemoryBase

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self.caller.base_id is None:
            # mem0's command line shows the detail of a 400, and of no other status.
            raise (Problem if request.headers.get("X-Mem0-Source") == "CLI" else Forbidden)(_UNBOUND)
        self.base = self.caller.bound_base()
        usual = Permission.READ if request.method in ("GET", "HEAD") else Permission.WRITE
        self.caller.require(self.needs.get(request.method or "", usual))
        self.caller.require_layers(*self.layers)

    def read(self, kind: type[C]) -> C:
        """The clients differ in what they put in the URL and what in the body, so either will do."""
        request = self.request._request
        query = request.GET.copy()
        lists = {name: query.pop(name) for name in _REPEATABLE if name in query}
        given = {**parsers.read_query(query), **lists}
        body = parsers.decode_json(parsers.read_body(request))
        if not isinstance(body, dict):
            raise Invalid.field("body", "Must be a JSON object.")
        for name in given.keys() & body.keys():
            if isinstance(body[name], dict | list) or str(given[name]) != str(body[name]):
                raise Invalid.field(name, "It has one value in the URL and another in the body.")
        return parse_body(kind, {**given, **body}, from_text=True)

    def own_memories(self) -> QuerySet[Memory]:
        """Of every state. For a bound key, the shared ones are not among them."""
        return self.base.memories.filter(**self.caller.scope)

    def filter(self, selection: FilteredRequest) -> Filter:
        """As in our own API, a bound key may not ask for another's id."""
        found = selection.filter(self.base.id)
        self.caller.apply_key_scope(
            ScopedInput(user_id=found.pinned.get("user_id"), agent_id=found.pinned.get("agent_id"))
        )
        return found

    def page(
        self,
        items: Sequence[T] | QuerySet[Any],
        paged: PagedRequest,
        size: int,
        describe: Callable[[T], Body],
    ) -> Body:
        """`size` is the page's, unless the request names one. A page past the last is empty."""
        number, size = paged.page or 1, paged.page_size or size
        count = items.count() if isinstance(items, QuerySet) else len(items)
        url = self.request.build_absolute_uri()
        if paged.page_size:
            url = replace_query_param(url, "page_size", size)
        return {
            "count": count,
            "next": replace_query_param(url, "page", number + 1) if number * size < count else None,
            "previous": replace_query_param(url, "page", number - 1) if number > 1 else None,
            "results": [describe(item) for item in items[(number - 1) * size : number * size]],
        }


PATHS = r"(?:v[123]|api/v1/(?:orgs|webhooks|auth))(?:/|$)"

_INSTEAD = {
    "exports": "Export the base in the dashboard, or with GET /api/v1/bases/BASE_ID/export.json.",
    "summary": "List the memories with get_all instead.",
    "profile": "List the user's memories with get_all instead.",
    "webhooks": "The server calls no address that a request names. Poll /v1/events/ instead.",
    "members": "Accounts and keys are made in the dashboard.",
    "auth": "Accounts and keys are made in the dashboard.",
    "orgs": "A project is a base. Make one in the dashboard, and a key that is bound to it.",
}


@csrf_exempt
def not_offered(request: HttpRequest) -> JsonResponse:
    advice = (text for word, text in _INSTEAD.items() if f"/{word}" in request.path)
    instead = next(advice, "docs/mem0.md lists those that it does.")
    problem = NotFound(f"Memorybase does not offer this route of mem0's. {instead}", code="not_offered")
    return errors.problem_response(problem)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django's own 400, such as for a host name that the server does not answer to."""
    if not re.match(f"/+{PATHS}", request.path):
        return errors.handle_bad_request(request, exception)
    return errors.problem_response(errors.as_problem(exception))
