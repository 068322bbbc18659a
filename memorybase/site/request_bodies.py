"""Receives a request's whole body before the request takes a thread, so that a slow sender holds none."""

import asyncio
import io
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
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
from memorybase.api.authentication import authenticate_header
from memorybase.api.errors import as_problem, problem_headers
from memorybase.core import fairness, limits, request_ids
from memorybase.core.errors import Problem, Unavailable
from memorybase.mcp import asgi

# A body may pause for this long, and must otherwise keep up this speed on average.
MAX_PAUSE_SECONDS = 30
MIN_BYTES_PER_SECOND = limits.KIB
# Anyone may send this much, as long as all such bodies that are still arriving fit in the second figure.
_SMALL_BYTES = 64 * limits.KIB
_ALL_SMALL_BYTES = 16 * limits.MIB
# One caller's larger bodies, from their first byte to their answer. More of them wait unread.
# Each counts for about what it takes once parsed, but any two fit.
_CALLER_BYTES, _PARSED_FACTOR = 32 * limits.MIB, 8
_IN_MEMORY_BYTES = limits.MIB
_CHUNK_BYTES = 256 * limits.KIB
# While short requests are being served, a large body is received no faster than this.
_BUSY_BYTES_A_SECOND = 32 * limits.MIB


class RequestTimeout(Problem):
    status = 408
    code = "request_timeout"


class _UnknownCaller(Exception):
    pass


def _identify(request: Request) -> str | None:
    """Whose valid key or session the request has. The door still makes every check of its own."""
    close_old_connections()
    try:
        if account_id := SessionStore(request.cookies.get(settings.SESSION_COOKIE_NAME)).get(SESSION_KEY):
            return f"account {account_id}"
        return f"key {authenticate_header(request.headers.get('authorization', '')).key_id}"
    except (Problem, Error):
        return None
    finally:
        close_old_connections()


def _size_check(request: Request) -> Callable[[int], None]:
    if request.scope["path"] in asgi.PATHS:
        return partial(parsers.check_body_size, most=limits.MCP_BODY_BYTES)
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    return parsers.check_form_size if is_form else parsers.check_body_size


def _refusal(request: Request, problem: Problem) -> Response:
    if request.scope["path"] in asgi.PATHS:
        return asgi.error_response(problem)
    if "authorization" in request.headers or "/api/" in request.scope["path"]:
        return JSONResponse(problem.body(), problem.status, problem_headers(problem))
    return PlainTextResponse(problem.detail, problem.status, problem_headers(problem))


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    """Only the time spent waiting for the sender counts against it."""
    left, more = float(MAX_PAUSE_SECONDS), True
    while more:
        began = time.monotonic()
        try:
            async with asyncio.timeout(left):
                message = await request.receive()
        except TimeoutError:
            raise RequestTimeout(
                f"The body paused for {MAX_PAUSE_SECONDS} seconds, or came slower than "
                f"{MIN_BYTES_PER_SECOND // limits.KIB} KiB a second. Send it again."
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        left = min(left - (time.monotonic() - began) + len(chunk) / MIN_BYTES_PER_SECOND, MAX_PAUSE_SECONDS)
        yield chunk


def _replaying(body: IO[bytes], receive: Receive) -> Receive:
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
    raise OSError("A body of this size needs a valid key or a sign-in.")


class BufferBodyMiddleware:
    """ASGI middleware. Beyond a small body, it asks on one of `threads` who the caller is.

    An unknown caller's request goes on with its body unread, for the door to refuse in its own way.
    """

    def __init__(self, app: ASGIApp, threads: Executor) -> None:
        self._app, self._threads = app, threads
        self._small_bytes = 0
        self._caller_bytes = Counter[str]()
        self._room_made = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        async with AsyncExitStack() as held:
            try:
                receive = _replaying(await self._receive(request, held), receive)
            except ClientDisconnect:
                return
            except _UnknownCaller:
                receive = _unreadable
            except (Problem, OSError) as error:
                await held.aclose()
                await self._refuse(request, as_problem(error), send)
                return
            await self._app(scope, receive, send)

    async def _receive(self, request: Request, held: AsyncExitStack) -> IO[bytes]:
        """`held` gives back what the body takes."""
        length = request.headers.get("content-length", "")
        declared = int(length) if length.isdecimal() else None
        chunks, start = _chunks(request), io.BytesIO()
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
        check_size = _size_check(request)
        check_size(declared or 0)
        share = min(_PARSED_FACTOR * (declared or limits.BODY_BYTES), _CALLER_BYTES // 2)
        await held.enter_async_context(self._room(caller, share))
        # The file has no name, so not even a crash leaves it behind.
        body = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(settings.UPLOAD_DIR))  # noqa: SIM115
        held.callback(_discard, body)
        size = body.write(start.getvalue())
        async for chunk in chunks:
            check_size(size := size + len(chunk))
            if size > _IN_MEMORY_BYTES:
                await asyncio.to_thread(body.write, chunk)
                if fairness.is_serving_short_request():
                    await asyncio.sleep(len(chunk) / _BUSY_BYTES_A_SECOND)
            else:
                body.write(chunk)
        body.flush()
        return body

    async def _receive_small(
        self, chunks: AsyncIterator[bytes], body: IO[bytes], declared: int | None
    ) -> bool:
        """False if it stopped early, since the body is not small or too many are unfinished."""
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
    async def _room(self, caller: str, size: int) -> AsyncIterator[None]:
        while self._caller_bytes[caller] + size > _CALLER_BYTES:
            await self._room_made.wait()
        self._caller_bytes[caller] += size
        try:
            yield
        finally:
            self._caller_bytes -= Counter({caller: size})
            self._room_made.set()
            self._room_made.clear()

    async def _refuse(self, request: Request, problem: Problem, send: Send) -> None:
        response, address = _refusal(request, problem), request.client.host if request.client else None
        with request_ids.log_request(
            request.headers.get(request_ids.HEADER), request.method, address
        ) as exchange:
            exchange.status = problem.status
            response.headers[request_ids.HEADER] = exchange.id
            if isinstance(problem, RequestTimeout):
                response.headers["Connection"] = "close"
            await response(request.scope, request.receive, send)
