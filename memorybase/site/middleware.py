"""What every request passes through, beside Django's own middleware."""

import logging
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.utils import translation
from django.utils.cache import patch_vary_headers

from memorybase.accounts import request_context
from memorybase.accounts.models import Interface
from memorybase.core import fairness, request_ids
from memorybase.site.logs import get_route

logger = logging.getLogger(__name__)

GetResponse = Callable[[HttpRequest], HttpResponseBase]


def client_address(request: HttpRequest) -> str | None:
    """uvicorn has put a trusted proxy's word for it in place of the proxy's own."""
    return request_context.clean_ip_address(request.META.get("REMOTE_ADDR"))


def request_id_middleware(answer: GetResponse) -> GetResponse:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        given = request.META.get("HTTP_X_REQUEST_ID")
        with request_ids.log_request(given, request.method or "", client_address(request)) as exchange:
            response = answer(request)
            exchange.route, exchange.status = get_route(request), response.status_code
        response[request_ids.HEADER] = exchange.id
        return response

    return middleware


def untrusted_proxy_middleware(answer: GetResponse) -> GetResponse:
    """A proxy that is not trusted shows only as endless redirects, or as forms that are refused."""
    warned = False

    def middleware(request: HttpRequest) -> HttpResponseBase:
        nonlocal warned
        if not warned and request.META.get("HTTP_X_FORWARDED_PROTO") == "https" and not request.is_secure():
            warned = True
            logger.warning(
                "A request from %s says X-Forwarded-Proto: https, which is ignored. "
                "If that is your proxy, add its address to FORWARDED_ALLOW_IPS.",
                client_address(request),
            )
        return answer(request)

    return middleware


class RequestContextMiddleware:
    """Tells the audit log where a request came from. The door that takes it adds who is asking."""

    def __init__(self, answer: GetResponse) -> None:
        self._answer = answer

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        visit = request_context.RequestContext(Interface.DASHBOARD, client_address(request))
        with request_context.use_request_context(visit), fairness.track_work(is_request=True):
            return self._answer(request)

    def process_view(
        self, request: HttpRequest, view: object, positional: object, named: dict[str, Any]
    ) -> None:
        assert request.resolver_match
        visit = request_context.get_request_context()
        visit.route = f"{(request.method or '')[:10]} /{request.resolver_match.route}"
        visit.base_id = named.get("base_id")


def _is_for_dashboard(request: HttpRequest) -> bool:
    return request.resolver_match is not None and request.resolver_match.app_name == "dashboard"


class DashboardLocaleMiddleware:
    """Django's LocaleMiddleware would also translate what DRF says to agents."""

    def __init__(self, answer: GetResponse) -> None:
        self._answer = answer

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        try:
            response = self._answer(request)
            if _is_for_dashboard(request):
                response["Content-Language"] = translation.get_language_from_request(request)
                patch_vary_headers(response, ["Accept-Language", "Cookie"])
            return response
        finally:
            # The thread's next request may be an agent's.
            if _is_for_dashboard(request):
                translation.deactivate()

    def process_view(self, request: HttpRequest, *view_and_arguments: object) -> None:
        if _is_for_dashboard(request):
            translation.activate(translation.get_language_from_request(request))


def plain_http_cookies_middleware(answer: GetResponse) -> GetResponse:
    """Cookies are secure. But over plain HTTP a browser would drop those, and nobody could sign in."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = answer(request)
        if not (request.is_secure() or settings.SECURE_SSL_REDIRECT):
            for cookie in response.cookies.values():
                cookie["secure"] = ""
        return response

    return middleware
