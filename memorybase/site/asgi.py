"""What uvicorn serves. Django's own ASGI handler would buffer a streamed export whole."""

from typing import Any, cast

from a2wsgi import WSGIMiddleware
from django.conf import settings

from memorybase.site import wsgi

# isort: split
# Importing `wsgi` has set Django up, which this needs.
from memorybase.mcp import door

_django = WSGIMiddleware(cast(Any, wsgi.application), workers=settings.WEB_THREADS)
_mcp = door.Door(_django.executor)


async def application(scope: Any, receive: Any, send: Any) -> None:
    is_mcp = scope["type"] == "http" and scope["path"] in door.PATHS
    await (_mcp if is_mcp else _django)(scope, receive, send)
