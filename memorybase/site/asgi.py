"""What uvicorn serves. Django's own ASGI handler would buffer a streamed export whole."""

from typing import Any, cast

from a2wsgi import WSGIMiddleware
from django.conf import settings

from memorybase.site import wsgi

application = WSGIMiddleware(cast(Any, wsgi.application), workers=settings.WEB_THREADS)
