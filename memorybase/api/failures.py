"""Whatever goes wrong under /api/, the answer is JSON with a code and a detail."""

import logging
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.db import OperationalError
from django.http import HttpRequest, JsonResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.urls import resolve
from django.views.decorators.csrf import csrf_exempt
from rest_framework.exceptions import APIException
from rest_framework.response import Response

from memorybase.errors import NotFound, Problem, Unavailable

logger = logging.getLogger(__name__)


def _as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, SuspiciousOperation | MultiPartParserError | UnreadablePostError):
        return Problem(f"The request could not be read: {error}")
    if isinstance(error, APIException):
        problem = Problem(str(error.detail), code=error.default_code)
        problem.status = error.status_code
        return problem
    logger.error("A request failed", exc_info=error)
    if isinstance(error, OperationalError):
        return Unavailable(
            f"The database failed: {error}. Try again.", code="database_unavailable", retry_after=5
        )
    problem = Problem("The server failed unexpectedly. Its log has the details.", code="internal_error")
    problem.status = 500
    return problem


def answer(error: Exception, context: dict[str, Any]) -> Response:
    problem = _as_problem(error)
    response = Response(problem.body(), problem.status)
    if problem.retry_after:
        response["Retry-After"] = str(problem.retry_after)
    if problem.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


@csrf_exempt
def no_route(request: HttpRequest) -> JsonResponse:
    # A redirect would turn a POST into a GET in most clients.
    lacks_slash = resolve(f"{request.path_info}/").func is not no_route
    advice = (
        "Add a slash to the end of the path." if lacks_slash else "The routes are listed at /api/v1/docs/."
    )
    return JsonResponse(NotFound(f"There is no such route or object. {advice}").body(), status=404)
