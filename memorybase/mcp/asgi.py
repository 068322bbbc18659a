"""`/mcp` as an ASGI application. It skips Django's middleware, so it checks the host, key and size itself."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.db import close_old_connections
from django.http.request import split_domain_port, validate_host
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from memorybase.accounts import audit, models, request_context
from memorybase.api.authentication import authenticate_and_count
from memorybase.api.errors import as_problem, problem_headers
from memorybase.api.parsers import check_body_size
from memorybase.core import fairness, limits, request_ids
from memorybase.core.errors import Forbidden, Problem
from memorybase.core.inputs import check_json_value_count

T = TypeVar("T")

PATHS = ("/mcp", "/mcp/")
_INVALID_REQUEST, _INTERNAL_ERROR = -32600, -32603


def _is_ours(host: str) -> bool:
    domain, _ = split_domain_port(host)
    return bool(domain) and validate_host(domain, settings.ALLOWED_HOSTS)


def _check_names(headers: Headers) -> None:
    if not _is_ours(headers.get("host", "")):
        raise DisallowedHost
    scheme, _, host = headers.get("origin", "").lower().partition("://")
    # Desktop clients send origins of their own schemes, which no web page can have.
    if scheme == "null" or (scheme in ("http", "https") and not _is_ours(host)):
        raise Forbidden("Pages of this origin may not call MCP. Add its host to MEMORYBASE_ALLOWED_HOSTS.")


async def _read(request: Request) -> bytes:
    """The SDK parses a body on the event loop, so it must be small. No tool's arguments take half of it."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_body_size(len(body), limits.MCP_BODY_BYTES)
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def error_response(problem: Problem) -> JSONResponse:
    """As a JSON-RPC error, which is what clients show."""
    code = _INTERNAL_ERROR if problem.status >= 500 else _INVALID_REQUEST
    error = {"code": code, "message": problem.detail, "data": problem.body()}
    return JSONResponse(
        {"jsonrpc": "2.0", "id": None, "error": error}, problem.status, problem_headers(problem)
    )


def _as_a_request(visit: request_context.RequestContext, work: Callable[..., T], *arguments: Any) -> T:
    """Does for the thread's database connection what Django does around each request."""
    close_old_connections()
    try:
        with request_context.use_request_context(visit), fairness.track_work(visit.key_id, is_request=True):
            return work(*arguments)
    finally:
        close_old_connections()


def _naming(exchange: request_ids.RequestLogEntry, send: Send) -> Send:
    async def named(message: Message) -> None:
        if message["type"] == "http.response.start":
            exchange.status = message["status"]
            MutableHeaders(scope=message)[request_ids.HEADER] = exchange.id
        await send(message)

    return named


class McpApplication:
    """`threads` are those that serve Django, so both doors share one bound on threads and connections."""

    def __init__(self, threads: Executor) -> None:
        self._threads = threads
        self._protocol: Any = None

    async def _on_thread(
        self, visit: request_context.RequestContext, work: Callable[..., T], *arguments: Any
    ) -> T:
        loop = asyncio.get_running_loop()
        # The context takes the request's id along.
        call = partial(copy_context().run, _as_a_request, visit, work, *arguments)
        return await loop.run_in_executor(self._threads, call)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        address = request_context.clean_ip_address(request.client.host if request.client else None)
        with request_ids.log_request(
            request.headers.get(request_ids.HEADER), request.method, address
        ) as exchange:
            exchange.route = PATHS[0]
            visit = request_context.RequestContext(models.Interface.MCP, address, PATHS[0])
            await self._answer(request, visit, _naming(exchange, send))

    async def _answer(self, request: Request, visit: request_context.RequestContext, send: Send) -> None:
        scope, receive = request.scope, request.receive
        on_thread = partial(self._on_thread, visit)
        try:
            _check_names(request.headers)
            caller = await on_thread(authenticate_and_count, request.headers.get("authorization", ""))
            body = await _read(request)
            if len(body) > limits.JSON_VALUES:
                await on_thread(check_json_value_count, body)
            # The SDK takes a second to import, which a server that nobody calls by MCP never pays.
            self._protocol = self._protocol or await on_thread(import_module, "memorybase.mcp.protocol")
        except ClientDisconnect:
            return
        except Exception as error:  # noqa: BLE001 (`as_problem` logs what it cannot name)
            problem = as_problem(error)
            await on_thread(audit.record_refusal, problem)
            await error_response(problem)(scope, receive, send)
            return
        await self._protocol.handle_request(caller, on_thread, scope, _replaying(body, receive), send)
