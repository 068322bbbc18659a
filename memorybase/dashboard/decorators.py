"""The decorators of the views that need a signed-in account.

They differ only in the methods that they allow: `page_view` shows something, `action_view` takes a POST, and
`dialog_view` does both. Each passes the view a `Caller` after the request, logs its reads of encrypted text,
and shows any `Problem` that it raises.
"""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext_noop
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_htmx.middleware import HtmxDetails

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Account
from memorybase.core.errors import Problem
from memorybase.dashboard.shortcuts import redirect_page, translate

View = Callable[..., HttpResponseBase]
# The heading of an error page is the phrase of its status. These lines put them in the catalogue.
gettext_noop("Bad request")
gettext_noop("Forbidden")
gettext_noop("Not found")
gettext_noop("Conflict")
gettext_noop("Gone")
gettext_noop("Content too large")
gettext_noop("Request entity too large")  # Before Python 3.13.
gettext_noop("Service unavailable")


def set_audit_actor(account: Account) -> None:
    """Names the account in the audit entries of the current request."""
    context = audit.get_request_context()
    context.account_id, context.actor = account.id, account.username


def _signed_in_view(*methods: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return _redirect_to_login(request)
            set_audit_actor(request.user)
            try:
                with audit.log_encrypted_reads():
                    return view(request, Caller(request.user.id), **arguments)
            except Problem as problem:
                audit.record_refusal(problem)
                return _problem_response(request, problem)

        return never_cache(require_http_methods(methods)(wrapper))

    return decorate


page_view = _signed_in_view("GET", "HEAD")
dialog_view = _signed_in_view("GET", "HEAD", "POST")
action_view = _signed_in_view("POST")


def _redirect_to_login(request: HttpRequest) -> HttpResponse:
    """Sends the browser to sign in, and then back to the page that it was on."""
    back = request.get_full_path() if request.method == "GET" else ""
    if htmx := HtmxDetails(request):
        try:
            back = urlsplit(htmx.current_url or "")._replace(scheme="", netloc="").geturl()
        except ValueError:
            back = ""
    query = f"?{urlencode({'next': back})}" if back not in ("", reverse("dashboard:home")) else ""
    return redirect_page(request, reverse("dashboard:login") + query)


def _problem_response(request: HttpRequest, problem: Problem) -> HttpResponse:
    """Shows a problem as an error page, or as plain text, which htmx puts in a toast."""
    detail = translate(problem.detail)
    if HtmxDetails(request):
        return HttpResponse(detail, status=problem.status, content_type="text/plain; charset=utf-8")
    heading = translate(HTTPStatus(problem.status).phrase.capitalize())
    context = {"status": problem.status, "heading": heading, "detail": detail}
    return render(request, "layout/problem.html", context, status=problem.status)
