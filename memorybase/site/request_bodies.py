"""Receives a request's whole body before the request takes a thread, so that a slow sender holds none.

Anyone may send a small body, which stays in memory. A larger one needs a valid key or a sign-in, goes to a
temporary file, and counts against its caller's allowance. A body that does not fit the allowance waits unread
until one of the same caller's requests ends, so nobody else waits for it.

The counters belong to one event loop, and no `await` comes between reading one and changing it, so they need
no lock. Every release wakes all the bodies that wait, and each looks again at its own caller's allowance.
"""

import asyncio
import io
import time
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.db import Error, close_old_connections
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memorybase.api import parsers
from memorybase.api.endpoint import authenticate_header
from memorybase.api.errors import as_problem, problem_headers
from memorybase.core import fairness, limits, request_ids
from memorybase.core.errors import Problem, Unavailable
from memorybase.mcp import asgi

# A body may pause for this long, and must otherwise keep up this speed on average.
MAX_PAUSE_SECONDS = 30
MIN_BYTES_PER_SECOND = limits.KIB
# The size of a small body, and of all the small bodies that are still arriving.
_SMALL_BYTES = 64 * limits.KIB
_ALL_SMALL_BYTES = 16 * limits.MIB
# The allowance for one caller's larger bodies, from their first byte to their response. Each counts for about
# what it takes once parsed, but any two fit.
_CALLER_BYTES, _PARSED_FACTOR = 32 * limits.MIB, 8
_IN_MEMORY_BYTES = limits.MIB
_CHUNK_BYTES = 256 * limits.KIB
# While short requests are being served, a large body is received no faster than this.
_BUSY_BYTES_PER_SECOND = 32 * limits.MIB


class RequestTimeout(Problem):
    status = 408
    code = "request_timeout"


class _UnknownCaller(Exception):
    """The body is large, and the request has no valid key or session."""


def _identify(request: Request) -> str | None:
    """Names the owner of the request's valid key or session, if any. The interface still checks access."""
    close_old_connections()
    try:
        if account_id := SessionStore(request.cookies.get(settings.SESSION_COOKIE_NAME)).get(SESSION_KEY):
            return f"account {account_id}"
        return f"key {authenticate_header(request.headers.get('authorization', '')).key_id}"
    except (Problem, Error):
        return None
    finally:
        close_old_connections()


def _check_size(request: Request, size: int) -> None:
    """Refuses a body that is past the limit for this kind of request."""
    if request.scope["path"] in asgi.PATHS:
        parsers.check_body_size(size, most=limits.MCP_BODY_BYTES)
    elif request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        parsers.check_form_size(size)
    else:
        parsers.check_body_size(size)


async def _timed_chunks(request: Request) -> AsyncIterator[bytes]:
    """Yields the body's chunks, or raises RequestTimeout. Only time spent waiting for the sender counts."""
    seconds_left, more = float(MAX_PAUSE_SECONDS), True
    while more:
        began = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                message = await request.receive()
        except TimeoutError:
            raise RequestTimeout(
                f"The body paused for {MAX_PAUSE_SECONDS} seconds, or came slower than "
                f"{MIN_BYTES_PER_SECOND // limits.KIB} KiB a second. Send it again."
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        earned, waited = len(chunk) / MIN_BYTES_PER_SECOND, time.monotonic() - began
        seconds_left = min(seconds_left - waited + earned, MAX_PAUSE_SECONDS)
        yield chunk


def _replay(body: IO[bytes], receive: Receive) -> Receive:
    """Returns an ASGI `receive` that gives the buffered body, and after it whatever the real one gives."""
    size = body.tell()
    body.seek(0)

    async def replay() -> Message:
        if body.closed:
            return await receive()
        chunk = await asyncio.to_thread(body.read, _CHUNK_BYTES) if size > _IN_MEMORY_BYTES else body.read()
        if body.tell() == size:
            body.close()
        return {"type": "http.request", "body": chunk, "more_body": not body.closed}

    return replay


def _discard(body: IO[bytes]) -> None:
    # On a full disk, closing tries the write that failed again.
    with suppress(OSError):
        body.close()


async def _unreadable() -> Message:
    """The ASGI `receive` of a request whose body was left unread."""
    raise OSError("A body of this size needs a valid key or a sign-in.")


class BufferBodyMiddleware:
    """ASGI middleware that buffers bodies. For a large one it first asks, on one of `threads`, who sent it.

    An unknown caller's request goes on with its body unread, for its interface to refuse in its own way.
    """

    def __init__(self, app: ASGIApp, threads: Executor) -> None:
        self._app, self._threads = app, threads
        self._small_bytes = 0
        self._caller_bytes = Counter[str]()
        self._released = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        async with AsyncExitStack() as cleanup:
            try:
                body = await self._receive(request, cleanup)
                if isinstance(body, io.BytesIO):
                    # `wsgi.py` reads a small body from here, which spares its thread a wait for this loop.
                    scope["small_body"] = body.getvalue()
                receive = _replay(body, receive)
            except ClientDisconnect:
                return
            except _UnknownCaller:
                receive = _unreadable
            except (Problem, OSError) as error:
                await cleanup.aclose()
                await self._refuse(request, as_problem(error), send)
                return
            await self._app(scope, receive, send)

    async def _receive(self, request: Request, cleanup: AsyncExitStack) -> IO[bytes]:
        """Returns the whole body. Closing `cleanup` gives back its file and its share of the allowance."""
        length = request.headers.get("content-length", "")
        declared = int(length) if length.isdecimal() else None
        chunks, start = _timed_chunks(request), io.BytesIO()
        may_be_small = (declared or 0) <= _SMALL_BYTES
        if may_be_small and await self._receive_small(chunks, start, declared):
            return start

        caller = await asyncio.get_running_loop().run_in_executor(self._threads, _identify, request)
        if caller is None and may_be_small and start.tell() <= _SMALL_BYTES:
            raise Unavailable(
                "Too many requests are still arriving. Try again.", retry_after=MAX_PAUSE_SECONDS
            )
        if caller is None:
            raise _UnknownCaller
        _check_size(request, declared or 0)
        share = min(_PARSED_FACTOR * (declared or limits.BODY_BYTES), _CALLER_BYTES // 2)
        await cleanup.enter_async_context(self._reserve(caller, share))
        # The file has no name, so not even a crash leaves it behind.
        body = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(settings.UPLOAD_DIR))  # noqa: SIM115
        cleanup.callback(_discard, body)
        size = body.write(start.getvalue())
        async for chunk in chunks:
            size += len(chunk)
            _check_size(request, size)
            if size > _IN_MEMORY_BYTES:
                await asyncio.to_thread(body.write, chunk)
                if fairness.is_serving_short_request():
                    await asyncio.sleep(len(chunk) / _BUSY_BYTES_PER_SECOND)
            else:
                body.write(chunk)
        body.flush()
        return body

    async def _receive_small(
        self, chunks: AsyncIterator[bytes], body: IO[bytes], declared: int | None
    ) -> bool:
        """Reads a small body. Returns False if it is not small after all, or too many are unfinished."""
        try:
            async for chunk in chunks:
                self._small_bytes += body.write(chunk)
                is_unfinished = body.tell() not in (0, declared)
                if body.tell() > _SMALL_BYTES or (is_unfinished and self._small_bytes > _ALL_SMALL_BYTES):
                    return False
            return True
        finally:
            self._small_bytes -= body.tell()

    @asynccontextmanager
    async def _reserve(self, caller: str, size: int) -> AsyncIterator[None]:
        """Waits until `size` fits in the caller's allowance, and holds it inside the block."""
        while self._caller_bytes[caller] + size > _CALLER_BYTES:
            await self._released.wait()
        self._caller_bytes[caller] += size
        try:
            yield
        finally:
            self._caller_bytes -= Counter({caller: size})
            self._released.set()
            self._released.clear()

    async def _refuse(self, request: Request, problem: Problem, send: Send) -> None:
        """Sends and logs an error, in the format of the interface that the request was for."""
        response: Response
        if request.scope["path"] in asgi.PATHS:
            response = asgi.error_response(problem)
        elif "authorization" in request.headers or "/api/" in request.scope["path"]:
            response = JSONResponse(problem.body(), problem.status, problem_headers(problem))
        else:
            response = PlainTextResponse(problem.detail, problem.status, problem_headers(problem))
        address = request.client.host if request.client else None
        given_id = request.headers.get(request_ids.HEADER)
        with request_ids.log_request(given_id, request.method, address) as entry:
            entry.status = problem.status
            response.headers[request_ids.HEADER] = entry.id
            if isinstance(problem, RequestTimeout):
                response.headers["Connection"] = "close"
            await response(request.scope, request.receive, send)
