"""What every request passes through, beside Django's own middleware."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from memorybase.access import visits
from memorybase.access.actions import Door

Answer = Callable[[HttpRequest], HttpResponseBase]


class Visits:
    """Tells the audit log where a request came from. The door that takes it adds who is asking."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        with visits.visiting(visits.Visit(Door.DASHBOARD, visits.address(request.META.get("REMOTE_ADDR")))):
            return self._answer(request)

    def process_view(
        self, request: HttpRequest, view: object, positional: object, named: dict[str, Any]
    ) -> None:
        assert request.resolver_match
        visit = visits.current()
        visit.route = f"{(request.method or '')[:10]} /{request.resolver_match.route}"
        visit.base_id = named.get("base_id")


def cookies_for_plain_http(answer: Answer) -> Answer:
    """Cookies are secure. But over plain HTTP a browser would drop those, and nobody could sign in."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = answer(request)
        if not (request.is_secure() or settings.SECURE_SSL_REDIRECT):
            for cookie in response.cookies.values():
                cookie["secure"] = ""
        return response

    return middleware
