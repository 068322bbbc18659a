"""Django's WSGI application."""

import os
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from django.core.wsgi import get_wsgi_application

from memorybase import limits

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")

_django = get_wsgi_application()


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    if "HTTP_TRANSFER_ENCODING" in environ:
        # Django reads only as much as Content-Length says, and so would take a chunked body for an empty one.
        environ["CONTENT_LENGTH"] = str(limits.UPLOAD_BYTES + limits.MIB)
    return _django(environ, start_response)
