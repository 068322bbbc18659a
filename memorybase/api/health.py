from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from memorybase.bases.models import MemoryBase
from memorybase.errors import Unavailable
from memorybase.retrieval.profiles import ENGLISH


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    try:
        MemoryBase.objects.exists()
    except DatabaseError:
        return JsonResponse(Unavailable("The database cannot be read.").body(), status=503)
    if not ENGLISH.is_ready():
        return JsonResponse(Unavailable("The models are not downloaded yet.").body(), status=503)
    return JsonResponse({"status": "ok"})
