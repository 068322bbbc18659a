"""What every signed-in view shares: who is asking, how a problem is shown, and how an action ends."""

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

from memorybase.accounts import audit, request_context
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Account
from memorybase.core.errors import Problem
from memorybase.core.messages import translate
from memorybase.dashboard.shortcuts import redirect_page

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
    visit = request_context.get_request_context()
    visit.account_id, visit.actor = account.id, account.username


View = Callable[..., HttpResponseBase]


def _signed_in_view(*methods: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return _redirect_to_login(request)
            set_audit_actor(request.user)
            try:
                with audit.log_encrypted_reads():
                    return view(request, Caller(request.user.id), **arguments)
            except Problem as problem:
                audit.record_refusal(problem)
                return _problem_response(request, problem)

        return never_cache(require_http_methods(methods)(guarded))

    return decorate


# Each takes a view of (request, caller, **the URL's arguments).
page_view = _signed_in_view("GET", "HEAD")
dialog_view = _signed_in_view("GET", "HEAD", "POST")
action_view = _signed_in_view("POST")


def _redirect_to_login(request: HttpRequest) -> HttpResponse:
    back = request.get_full_path() if request.method == "GET" else ""
    if HtmxDetails(request):
        back = _current_page(request)
    query = f"?{urlencode({'next': back})}" if back not in ("", reverse("dashboard:home")) else ""
    return redirect_page(request, reverse("dashboard:login") + query)


def _current_page(request: HttpRequest) -> str:
    try:
        return urlsplit(HtmxDetails(request).current_url or "")._replace(scheme="", netloc="").geturl()
    except ValueError:
        return ""


def _problem_response(request: HttpRequest, problem: Problem) -> HttpResponse:
    detail = translate(problem.detail)
    if HtmxDetails(request):
        return HttpResponse(detail, status=problem.status, content_type="text/plain; charset=utf-8")
    heading = translate(HTTPStatus(problem.status).phrase.capitalize())
    context = {"status": problem.status, "heading": heading, "detail": detail}
    return render(request, "layout/problem.html", context, status=problem.status)
