"""Our Django middleware. `settings.MIDDLEWARE` gives the order."""

import logging
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.utils import translation
from django.utils.cache import patch_vary_headers
from django.utils.deprecation import MiddlewareMixin

from memorybase.accounts import audit
from memorybase.accounts.models import Interface
from memorybase.core import fairness, request_ids
from memorybase.site.logs import get_route

logger = logging.getLogger(__name__)

GetResponse = Callable[[HttpRequest], HttpResponseBase]


def client_address(request: HttpRequest) -> str | None:
    """Returns the client's IP address. Behind a trusted proxy, uvicorn has put the forwarded one in place."""
    return audit.clean_ip_address(request.META.get("REMOTE_ADDR"))


def request_id_middleware(get_response: GetResponse) -> GetResponse:
    """Gives each request an id, which its response and its lines in the log carry."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        given = request.META.get("HTTP_X_REQUEST_ID")
        with request_ids.log_request(given, request.method or "", client_address(request)) as entry:
            response = get_response(request)
            entry.route, entry.status = get_route(request), response.status_code
        response[request_ids.HEADER] = entry.id
        return response

    return middleware


class UntrustedProxyMiddleware(MiddlewareMixin):
    """Warns once if requests seem to come through a proxy that is not in FORWARDED_ALLOW_IPS.

    Otherwise that mistake shows only as endless redirects, or as forms that are refused.
    """

    _warned = False

    def process_request(self, request: HttpRequest) -> None:
        says_https = request.META.get("HTTP_X_FORWARDED_PROTO") == "https"
        if says_https and not request.is_secure() and not self._warned:
            self._warned = True
            logger.warning(
                "A request from %s says X-Forwarded-Proto: https, which is ignored. "
                "If that is your proxy, add its address to FORWARDED_ALLOW_IPS.",
                client_address(request),
            )


class RequestContextMiddleware:
    """Opens the request context, which tells the audit log where a request came from.

    The interface that takes the request adds who is asking. Jobs give way to the request while it runs.
    """

    def __init__(self, get_response: GetResponse) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        context = audit.RequestContext(Interface.DASHBOARD, client_address(request))
        with audit.use_request_context(context), fairness.track_work(is_request=True):
            return self._get_response(request)

    def process_view(self, request: HttpRequest, view: object, args: object, kwargs: dict[str, Any]) -> None:
        assert request.resolver_match
        context = audit.get_request_context()
        context.route = f"{(request.method or '')[:10]} /{request.resolver_match.route}"
        context.base_id = kwargs.get("base_id")


def _is_for_dashboard(request: HttpRequest) -> bool:
    return request.resolver_match is not None and request.resolver_match.app_name == "dashboard"


class DashboardLocaleMiddleware:
    """Activates the browser's language for the dashboard's pages alone.

    Django's LocaleMiddleware would also translate what DRF says to agents.
    """

    def __init__(self, get_response: GetResponse) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        try:
            response = self._get_response(request)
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


class PlainHttpCookiesMiddleware(MiddlewareMixin):
    """Takes the `Secure` flag off cookies that are sent over plain HTTP, unless HTTPS is required.

    A browser would drop them, and nobody could sign in.
    """

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        if not (request.is_secure() or settings.SECURE_SSL_REDIRECT):
            for cookie in response.cookies.values():
                cookie["secure"] = ""
        return response
