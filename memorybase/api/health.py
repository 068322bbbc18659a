"""What a load balancer and a monitor ask."""

from django.db import Error
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from memorybase.access import audit, visits
from memorybase.access.actions import Door
from memorybase.api.authentication import admit
from memorybase.api.failures import as_problem, refusal
from memorybase.bases.models import MemoryBase
from memorybase.errors import Problem, Unavailable
from memorybase.operations import prometheus
from memorybase.retrieval.profiles import ENGLISH

_RETRY_SECONDS = 5


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    try:
        MemoryBase.objects.exists()
    except Error:
        return refusal(Unavailable("The database cannot be read.", retry_after=_RETRY_SECONDS))
    if not ENGLISH.is_ready():
        return refusal(Unavailable("The models are not downloaded yet.", retry_after=_RETRY_SECONDS))
    return JsonResponse({"status": "ok"})


@csrf_exempt
@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    visits.current().door = Door.API
    try:
        text = prometheus.scrape(admit(request.headers.get("Authorization", "")))
    except (Problem, Error) as error:
        problem = as_problem(error)
        audit.record_refusal(problem)
        return refusal(problem)
    return HttpResponse(text, content_type=CONTENT_TYPE_PLAIN_0_0_4)
