"""Turns every error under /api/ into a JSON answer with a code and a detail."""

import logging
from typing import Any

from django.core.exceptions import BadRequest, DisallowedHost, SuspiciousOperation
from django.db import IntegrityError, OperationalError
from django.http import HttpRequest, JsonResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.urls import resolve
from django.views.decorators.csrf import csrf_exempt
from rest_framework.exceptions import APIException
from rest_framework.response import Response

from memorybase.accounts import audit
from memorybase.core import outages
from memorybase.core.errors import NotFound, Problem, Unavailable

logger = logging.getLogger(__name__)


def as_problem(error: Exception) -> Problem:
    """Returns the `Problem` to report for any exception. An unexpected one is logged, and not described."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, DisallowedHost):
        return Problem("The server does not answer to this host name. Add it to MEMORYBASE_ALLOWED_HOSTS.")
    if isinstance(error, BadRequest | SuspiciousOperation | MultiPartParserError | UnreadablePostError):
        return Problem(f"The request could not be read: {error}")
    if isinstance(error, IntegrityError) and "foreign key" in str(error).lower():
        return NotFound("The base or the key was deleted while this request ran.")
    if isinstance(error, APIException):
        problem = Problem(str(error.detail), code=error.default_code)
        problem.status = error.status_code
        return problem
    if outage := outages.as_unavailable(error):
        return outage
    logger.error("A request failed", exc_info=error)
    if isinstance(error, OperationalError):
        detail = "The database failed, and the server's log says how. Try again."
        return Unavailable(detail, code="database_unavailable", retry_after=5)
    problem = Problem("The server failed unexpectedly. Its log has the details.", code="internal_error")
    problem.status = 500
    return problem


def problem_headers(problem: Problem) -> dict[str, str]:
    headers = {"Retry-After": str(problem.retry_after)} if problem.retry_after else {}
    return headers | ({"WWW-Authenticate": "Bearer"} if problem.status == 401 else {})


def problem_response(problem: Problem) -> JsonResponse:
    """Returns the answer to a problem, for a view that is not an `Endpoint`."""
    return JsonResponse(problem.body(), status=problem.status, headers=problem_headers(problem))


def exception_handler(error: Exception, context: dict[str, Any]) -> Response:
    """DRF's exception handler. It also records refused access in the audit log."""
    problem = as_problem(error)
    audit.record_refusal(problem)
    return Response(problem.body(), problem.status, headers=problem_headers(problem))


@csrf_exempt
def route_not_found(request: HttpRequest) -> JsonResponse:
    """Answers 404 for a path under /api/ that no route matches, and says if it only lacks a slash."""
    # A redirect would turn a POST into a GET in most clients.
    lacks_slash = resolve(f"{request.path_info}/").func is not route_not_found
    hint = "Add a slash to the end of the path." if lacks_slash else "The routes are listed at /api/v1/docs/."
    return problem_response(NotFound(f"There is no such route or object. {hint}"))
