"""Django's WSGI application, which `asgi.py` serves. Importing this module sets Django up."""

import os
from collections.abc import Iterable
from http import HTTPStatus
from io import BytesIO
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import django
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from memorybase.core import limits, outages

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")
django.setup(set_prefix=False)


class _Handler(WSGIHandler):
    def process_exception_by_middleware(self, exception: Exception, request: HttpRequest) -> Any:
        """Answers with a 503 when a page meets an outage, as the APIs do."""
        outage = outages.as_unavailable(exception)
        if outage is None:
            return super().process_exception_by_middleware(exception, request)
        status, headers = HTTPStatus(outage.status), {"Retry-After": str(outage.retry_after)}
        if "HX-Request" in request.headers:
            return HttpResponse(outage.detail, "text/plain; charset=utf-8", status, headers=headers)
        # Without the request, since its session is in the database.
        page = render_to_string("layout/problem.html", {"status": status, "detail": outage.detail})
        return HttpResponse(page, status=status, headers=headers)


_django = _Handler()


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    if body := environ.get("asgi.scope", {}).get("small_body"):
        environ["wsgi.input"] = BytesIO(body)
    if "HTTP_TRANSFER_ENCODING" in environ:
        # Django reads only as much as Content-Length says, and so would take a chunked body for an empty one.
        environ["CONTENT_LENGTH"] = str(limits.UPLOAD_BYTES + limits.MIB)
    return _django(environ, start_response)
