"""The root of all URLs: each interface's own, and the health check, the metrics and the System page."""

from typing import NoReturn

from django.core.exceptions import BadRequest
from django.http import HttpRequest
from django.urls import include, path, re_path
from django.views.decorators.csrf import csrf_exempt

from memorybase.dashboard import urls
from memorybase.site import views


@csrf_exempt
def _refuse_nul(request: HttpRequest) -> NoReturn:
    """Refuses a path with a NUL. No id holds one, and PostgreSQL fails on being asked for it.

    `handler400` gives the error the format of the interface that the path belongs to.
    """
    raise BadRequest("Its path must not hold a NUL character (%00).")


# The System page is in the dashboard's namespace, but its view is here, where the doctor is.
dashboard_patterns = [*urls.urlpatterns, path("system/", views.system_page, name="system")]
urlpatterns = [
    re_path(r"\x00", _refuse_nul),
    # Before our own API, since a few of mem0's routes are under /api/v1/.
    path("", include("memorybase.mem0_api.urls")),
    path("", include("memorybase.api.urls")),
    path("healthz", views.healthz),
    path("metrics", views.metrics),
    path("", include((dashboard_patterns, "dashboard"))),
]
handler400 = "memorybase.mem0_api.endpoint.bad_request"
