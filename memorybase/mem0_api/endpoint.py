"""The base view of mem0's API, and its answers to requests that reach no route."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views import defaults
from django.views.decorators.csrf import csrf_exempt
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from memorybase.accounts.models import Interface, Permission
from memorybase.api import errors, parsers
from memorybase.api.endpoint import Endpoint
from memorybase.core.errors import Forbidden, Invalid, NotFound, Problem
from memorybase.core.inputs import ScopedInput, parse_body
from memorybase.mem0_api.filters import Filter, parse_filter
from memorybase.mem0_api.schemas import FilteredRequest, Mem0Request, PagedRequest, parse_uuid
from memorybase.memories.models import Memory, MemoryBase

RequestT = TypeVar("RequestT", bound=Mem0Request)
T = TypeVar("T")
Body = dict[str, Any]

# The paths that belong to mem0's API. Under them, even a request that reaches no route is answered in JSON.
PATHS = r"(?:v[123]|api/v1/(?:orgs|webhooks|auth))(?:/|$)"
PAGE_SIZE = 100
_UNBOUND_KEY = (
    "mem0's clients name no base, so they need a key that is bound to one. Make one on the dashboard's "
    'API keys page, or POST {"base": BASE_ID, "permission": "write"} to /api/v1/keys/ with this key.'
)
_LIST_PARAMETERS = ("fields", "categories")
_ALTERNATIVES = {
    "exports": "Export the base in the dashboard, or with GET /api/v1/bases/BASE_ID/export.json.",
    "summary": "List the memories with get_all instead.",
    "profile": "List the user's memories with get_all instead.",
    "webhooks": "The server calls no address that a request names. Poll /v1/events/ instead.",
    "members": "Accounts and keys are made in the dashboard.",
    "auth": "Accounts and keys are made in the dashboard.",
    "orgs": "A project is a base. Make one in the dashboard, and a key that is bound to it.",
}


class Mem0Endpoint(Endpoint):
    """A view of mem0's API. It works in the one base that the key is bound to.

    A GET needs the read permission and any other method write, unless `required_permissions` says otherwise.
    """

    # Left out of the OpenAPI schema, which describes our own API.
    schema = None
    interface = Interface.MEM0
    required_permissions: Mapping[str, str] = {}
    base: MemoryBase

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self.caller.base_id is None:
            if request.headers.get("X-Mem0-Source") == "CLI":
                # mem0's command line shows the detail of a 400, and of no other status.
                raise Problem(_UNBOUND_KEY)
            raise Forbidden(_UNBOUND_KEY)
        self.base = self.caller.bound_base()
        default = Permission.READ if request.method in ("GET", "HEAD") else Permission.WRITE
        self.caller.require(self.required_permissions.get(request.method or "", default))
        self.caller.require_layers(*self.layers)

    def parse_request(self, kind: type[RequestT]) -> RequestT:
        """Parses the query string and the body as one object, since clients differ in what goes where."""
        request = self.request._request
        query = request.GET.copy()
        lists = {name: query.pop(name) for name in _LIST_PARAMETERS if name in query}
        given = {**parsers.read_query(query), **lists}
        body = parsers.decode_json(parsers.read_body(request))
        if not isinstance(body, dict):
            raise Invalid.field("body", "Must be a JSON object.")
        for name in given.keys() & body.keys():
            if isinstance(body[name], dict | list) or str(given[name]) != str(body[name]):
                raise Invalid.field(name, "It has one value in the URL and another in the body.")
        return parse_body(kind, {**given, **body}, from_text=True)

    def own_memories(self) -> QuerySet[Memory]:
        """Returns the key's own memories, in any state. For a bound key, shared ones are left out."""
        return self.base.memories.filter(**self.caller.scope)

    def parse_filter(self, request: FilteredRequest) -> Filter:
        """Parses the request's filter. As in our own API, a bound key may not ask for another's id."""
        parsed = parse_filter(self.base.id, request.clauses())
        scope = ScopedInput(user_id=parsed.pinned.get("user_id"), agent_id=parsed.pinned.get("agent_id"))
        self.caller.apply_key_scope(scope)
        return parsed

    def paginate(
        self,
        items: Sequence[T] | QuerySet[Any],
        paged: PagedRequest,
        size: int,
        serialize: Callable[[T], Body],
    ) -> Body:
        """Returns the requested page. `size` is the default size, and a page past the last is empty."""
        number, size = paged.page or 1, paged.page_size or size
        count = items.count() if isinstance(items, QuerySet) else len(items)
        url = self.request.build_absolute_uri()
        if paged.page_size:
            url = replace_query_param(url, "page_size", size)
        return {
            "count": count,
            "next": replace_query_param(url, "page", number + 1) if number * size < count else None,
            "previous": replace_query_param(url, "page", number - 1) if number > 1 else None,
            "results": [serialize(item) for item in items[(number - 1) * size : number * size]],
        }


def uuid_or_404(text: str, what: str) -> UUID:
    if found := parse_uuid(text):
        return found
    raise NotFound(f"There is no such {what}. Its id must be a UUID.")


def select_fields(fields: Collection[str] | None, body: Body, *, known: Collection[str] = ()) -> Body:
    """Narrows an answer to the `fields` that the request asked for, and its id.

    A field that is neither in the answer nor `known` is refused.
    """
    if unknown := {*(fields or ())} - {*body, *known}:
        raise Invalid.field("fields", f"There is no field {min(unknown)}. Choose from {', '.join(body)}.")
    return {name: value for name, value in body.items() if not fields or name in fields or name == "id"}


@csrf_exempt
def not_offered(request: HttpRequest) -> JsonResponse:
    """Answers a route of mem0's that we do not have with a 404 that says what to do instead."""
    advice = (text for word, text in _ALTERNATIVES.items() if f"/{word}" in request.path)
    instead = next(advice, "docs/mem0.md lists those that it does.")
    problem = NotFound(f"Memorybase does not offer this route of mem0's. {instead}", code="not_offered")
    return errors.problem_response(problem)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """The site's handler for Django's own 400s, such as for a host name that the server does not allow."""
    if request.path.startswith("/api/") or re.match(f"/+{PATHS}", request.path):
        return errors.problem_response(errors.as_problem(exception))
    return defaults.bad_request(request, exception)
