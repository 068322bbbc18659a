"""What uvicorn serves. Django's own ASGI handler would buffer a streamed export whole."""

from typing import Any, cast

from django.conf import settings

from memorybase.site import wsgi
from memorybase.site.handover import Handover
from memorybase.site.turnstile import Turnstile

# isort: split
# Importing `wsgi` has set Django up, which this needs.
from memorybase.mcp import door

_django = Handover(cast(Any, wsgi.application), workers=settings.WEB_THREADS)
_mcp = door.Door(_django.executor)
# One runs Python while the others are in the encoder or the database.
_turnstile = Turnstile(places=3)


async def application(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] != "http":
        await _django(scope, receive, send)
        return
    async with _turnstile.turn():
        await (_mcp if scope["path"] in door.PATHS else _django)(scope, receive, send)
