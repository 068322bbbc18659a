"""What uvicorn serves. Django's own ASGI handler would buffer a streamed export whole."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, cast
from weakref import WeakValueDictionary

from django.conf import settings
from starlette.requests import HTTPConnection

from memorybase.mcp import asgi
from memorybase.site import wsgi
from memorybase.site.concurrency_limit import ConcurrencyLimit
from memorybase.site.handover import Handover
from memorybase.site.request_bodies import BufferBodyMiddleware

_django = Handover(cast(Any, wsgi.application), workers=settings.WEB_THREADS)
_mcp = asgi.McpApplication(_django.executor)
# One runs Python while the others are in the encoder or the database.
_turnstile = ConcurrencyLimit(places=3, threads=settings.WEB_THREADS)
_signing_in = WeakValueDictionary[str, asyncio.Lock]()


async def _in_turn(scope: Any, receive: Any, send: Any) -> None:
    """A key or a cookie says whose turn a request takes. One that is made up is quickly refused."""
    request = HTTPConnection(scope)
    address = request.client.host if request.client else ""
    key = request.headers.get("authorization", "").partition(" ")[2].strip()
    caller = key or request.cookies.get(settings.SESSION_COOKIE_NAME) or address
    alone: AbstractAsyncContextManager[None] = nullcontext()
    if scope["method"] == "POST" and scope["path"] == "/login/":
        # Anyone may have a password checked, which takes a core for a third of a second.
        caller, alone = address, _signing_in.setdefault(address, asyncio.Lock())
    async with alone, _turnstile.turn(caller):
        await (_mcp if scope["path"] in asgi.PATHS else _django)(scope, receive, send)


_http = BufferBodyMiddleware(_in_turn, _django.executor)


async def application(scope: Any, receive: Any, send: Any) -> None:
    await (_http if scope["type"] == "http" else _django)(scope, receive, send)
