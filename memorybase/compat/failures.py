"""Under mem0's paths, even a request that reaches no route is answered in JSON."""

import re

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt

from memorybase.api import failures
from memorybase.errors import NotFound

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
    return failures.refusal(problem)


def unreadable(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django's own 400, such as for a host name that the server does not answer to."""
    if not re.match(f"/+{PATHS}", request.path):
        return failures.unreadable(request, exception)
    return failures.refusal(failures.as_problem(exception))
