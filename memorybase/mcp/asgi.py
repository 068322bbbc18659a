"""`/mcp` as an ASGI application.

It runs beside Django and skips its middleware, so it checks the host, the key and the body's size itself, and
then hands the request to the SDK in `protocol.py`.
"""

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

from memorybase.accounts import audit
from memorybase.accounts.audit import RequestContext, clean_ip_address, use_request_context
from memorybase.accounts.models import Interface
from memorybase.api.endpoint import authenticate_and_count
from memorybase.api.errors import as_problem, problem_headers
from memorybase.api.parsers import check_body_size
from memorybase.core import fairness, limits, request_ids
from memorybase.core.errors import Forbidden, Problem
from memorybase.core.inputs import check_json_value_count

T = TypeVar("T")

PATHS = ("/mcp", "/mcp/")
_INVALID_REQUEST, _INTERNAL_ERROR = -32600, -32603


class McpApplication:
    """Serves `/mcp`. The event loop only moves bytes: whatever needs the database runs on `threads`.

    Those are the threads that serve Django, so all interfaces share one limit on threads and connections.
    """

    def __init__(self, threads: Executor) -> None:
        self._threads = threads
        self._protocol: Any = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        address = clean_ip_address(request.client.host if request.client else None)
        request_id = request.headers.get(request_ids.HEADER)
        with request_ids.log_request(request_id, request.method, address) as log_entry:
            log_entry.route = PATHS[0]

            async def send_with_id(message: Message) -> None:
                if message["type"] == "http.response.start":
                    log_entry.status = message["status"]
                    MutableHeaders(scope=message)[request_ids.HEADER] = log_entry.id
                await send(message)

            await self._respond(request, RequestContext(Interface.MCP, address, PATHS[0]), send_with_id)

    async def _respond(self, request: Request, context: RequestContext, send: Send) -> None:
        on_thread = partial(self._on_thread, context)
        try:
            _check_host_and_origin(request.headers)
            caller = await on_thread(authenticate_and_count, request.headers.get("authorization", ""))
            body = await _read_body(request)
            if len(body) > limits.JSON_VALUES:
                await on_thread(check_json_value_count, body)
            # The SDK takes a second to import, which a server that nobody calls by MCP should not pay.
            self._protocol = self._protocol or await on_thread(import_module, "memorybase.mcp.protocol")
        except ClientDisconnect:
            return
        except Exception as error:  # noqa: BLE001 (`as_problem` logs what it cannot name)
            problem = as_problem(error)
            await on_thread(audit.record_refusal, problem)
            await error_response(problem)(request.scope, request.receive, send)
            return

        # The SDK reads the body too, so it is given what has been read already.
        unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self._protocol.handle_request(caller, on_thread, request.scope, receive, send)

    async def _on_thread(self, context: RequestContext, work: Callable[..., T], *arguments: Any) -> T:
        """Runs `work` on one of the threads, and handles its database connection as Django would."""

        def run() -> T:
            close_old_connections()
            try:
                with use_request_context(context), fairness.track_work(context.key_id, is_request=True):
                    return work(*arguments)
            finally:
                close_old_connections()

        # The copied context variables carry the request's id to the thread's log lines.
        return await asyncio.get_running_loop().run_in_executor(self._threads, copy_context().run, run)


def error_response(problem: Problem) -> JSONResponse:
    """Returns a problem as a JSON-RPC error, which is what MCP clients show."""
    code = _INTERNAL_ERROR if problem.status >= 500 else _INVALID_REQUEST
    error = {"code": code, "message": problem.detail, "data": problem.body()}
    body = {"jsonrpc": "2.0", "id": None, "error": error}
    return JSONResponse(body, problem.status, problem_headers(problem))


def _is_allowed_host(host: str) -> bool:
    domain, _ = split_domain_port(host)
    return bool(domain) and validate_host(domain, settings.ALLOWED_HOSTS)


def _check_host_and_origin(headers: Headers) -> None:
    """Refuses a host name that is not ours, and a call from another site's web page."""
    if not _is_allowed_host(headers.get("host", "")):
        raise DisallowedHost
    scheme, _, host = headers.get("origin", "").lower().partition("://")
    # Desktop clients send origins with schemes of their own, which no web page can have.
    if scheme == "null" or (scheme in ("http", "https") and not _is_allowed_host(host)):
        raise Forbidden("Pages of this origin may not call MCP. Add its host to MEMORYBASE_ALLOWED_HOSTS.")


async def _read_body(request: Request) -> bytes:
    """Reads the body, up to a limit that is over twice what any tool's arguments take.

    The limit is low because the SDK parses the body on the event loop.
    """
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_body_size(len(body), limits.MCP_BODY_BYTES)
    return bytes(body)
