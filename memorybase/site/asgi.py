"""The ASGI application that uvicorn serves.

A request's body is received first (`request_bodies`), then the request waits for its turn
(`concurrency_limit`), and then it runs on a thread, in Django or in the MCP server.

Django runs as a WSGI application behind a2wsgi, because its own ASGI handler would buffer a streamed export
whole. a2wsgi queues only a few parts of an answer, so a slow client holds its export back.
"""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, cast
from weakref import WeakValueDictionary

from a2wsgi import WSGIMiddleware
from django.conf import settings
from starlette.requests import HTTPConnection

# Importing it sets Django up, which the modules below need.
from memorybase.site import wsgi

# isort: split
from memorybase.mcp import asgi as mcp_asgi
from memorybase.site.concurrency_limit import ConcurrencyLimit
from memorybase.site.request_bodies import BufferBodyMiddleware

_django = WSGIMiddleware(cast(Any, wsgi.application), workers=settings.WEB_THREADS)
_mcp = mcp_asgi.McpApplication(_django.executor)
# Three places: one request runs Python while the others are in the encoder or the database.
_limit = ConcurrencyLimit(places=3, threads=settings.WEB_THREADS)
_login_locks = WeakValueDictionary[str, asyncio.Lock]()


async def _dispatch(scope: Any, receive: Any, send: Any) -> None:
    """Waits for the caller's turn, then passes the request to the MCP server or to Django.

    Callers are told apart by their key or cookie, which is not checked here. A request with a made-up one is
    quickly refused once it runs.
    """
    request = HTTPConnection(scope)
    address = request.client.host if request.client else ""
    key = request.headers.get("authorization", "").partition(" ")[2].strip()
    caller = key or request.cookies.get(settings.SESSION_COOKIE_NAME) or address
    login_lock: AbstractAsyncContextManager[None] = nullcontext()
    if scope["method"] == "POST" and scope["path"] == "/login/":
        # Anyone may have a password checked, which takes a core for a third of a second. So each address
        # gets one check at a time.
        caller = address
        login_lock = _login_locks.setdefault(address, asyncio.Lock())
    target = _mcp if scope["path"] in mcp_asgi.PATHS else _django
    async with login_lock, _limit.turn(caller):
        await target(scope, receive, send)


_http = BufferBodyMiddleware(_dispatch, _django.executor)


async def application(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "http":
        await _http(scope, receive, send)
    else:
        # a2wsgi answers the lifespan events.
        await _django(scope, receive, send)
