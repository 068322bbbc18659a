"""The views that report on the server itself: /healthz, /metrics and the dashboard's System page."""

from django.db import Error
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from memorybase import __version__
from memorybase.accounts import audit
from memorybase.accounts.accounts import require_administrator
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Interface
from memorybase.api.endpoint import authenticate_and_count
from memorybase.api.errors import as_problem, problem_response
from memorybase.capture.readers import has_english_models
from memorybase.core.errors import Problem, Unavailable
from memorybase.core.messages import Message
from memorybase.dashboard.decorators import dialog_view
from memorybase.memories.models import MemoryBase
from memorybase.search.embeddings.profiles import ENGLISH, RELEVANCE_JUDGE
from memorybase.site.doctor import Level, run_checks
from memorybase.site.metrics import CallerCollector

_RETRY_SECONDS = 5


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    """Tells a load balancer whether this process can answer a search. It needs no key."""
    try:
        MemoryBase.objects.exists()
    except Error:
        return problem_response(Unavailable("The database cannot be read.", retry_after=_RETRY_SECONDS))
    if not (ENGLISH.is_ready() and RELEVANCE_JUDGE.is_ready() and has_english_models()):
        return problem_response(Unavailable("The models are not downloaded yet.", retry_after=_RETRY_SECONDS))
    return JsonResponse({"status": "ok"})


@csrf_exempt
@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    """Gives Prometheus the metrics of what the request's key may see."""
    audit.get_request_context().interface = Interface.API
    try:
        caller = authenticate_and_count(request.headers.get("Authorization", ""))
        caller.require_whole_base()
        text = generate_latest(CallerCollector(caller))
    except (Problem, Error) as error:
        problem = as_problem(error)
        audit.record_refusal(problem)
        return problem_response(problem)
    return HttpResponse(text, content_type=CONTENT_TYPE_PLAIN_0_0_4)


@dialog_view
def system_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Shows an administrator the doctor's findings.

    A POST runs the slow checks too. They may spend a few tokens, which no link should be able to.
    """
    require_administrator(caller.account_id, Message("see the system's state"))
    thorough = request.method == "POST"
    findings = dict(run_checks(thorough=thorough))
    faults = sum(finding.level == Level.FAULT for finding in findings.values())
    context = {"findings": findings, "faults": faults, "thorough": thorough, "version": __version__}
    return render(request, "system/page.html", context)
