"""`memorybase mcp`: passes each line of standard input to a server's `/mcp`, and prints the answer.

The server keeps no state between requests, so it can restart under a running bridge. Messages are passed on
as they are, without the SDK, which would take a second to import.
"""

import base64
import json
import sys
import threading
import time
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import httpx

from memorybase.client import connection
from memorybase.core.errors import Problem

HELP = "Bridge MCP from standard input and output to a running server. For clients that only start commands."

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
_CALLS_AT_ONCE = 8

RpcMessage = dict[str, Any]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--url",
        help=f"the server's address (default: ${connection.URL_VARIABLE}, or {connection.DEFAULT_URL})",
    )
    parser.add_argument(
        "--key",
        help=f"a key that is bound to a base (default: ${connection.KEY_VARIABLE}, which other users cannot see)",
    )
    parser.add_argument(
        "--wait",
        type=float,
        default=15,
        metavar="SECONDS",
        help="how long a call waits for a server that has gone away to come back (default: 15)",
    )


def _part(message: object, *names: str) -> Any:
    for name in names:
        message = message.get(name) if isinstance(message, dict) else None
    return message


def _header(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def _error(code: int, text: str) -> RpcMessage:
    return {"error": {"code": code, "message": text}}


def _failure(request: RpcMessage, text: str) -> RpcMessage:
    """A failed call is a tool error, so that the model reads why."""
    with suppress(OSError):
        print(f"memorybase mcp: {text}", file=sys.stderr, flush=True)
    if request.get("method") != "tools/call":
        return _error(_INTERNAL_ERROR, text)
    return {
        "result": {"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": True}
    }


class _Bridge:
    def __init__(self, client: httpx.Client, wait: float) -> None:
        self._client, self._wait = client, wait
        self._has_answered = False
        self._agreed_version: str | None = None
        self._printing = threading.Lock()

    def _headers(self, message: RpcMessage) -> dict[str, str]:
        """HTTP repeats in headers what stdio says only in the message, or only at the start."""
        agreed = None if message.get("method") == "initialize" else self._agreed_version
        repeated = {
            "MCP-Protocol-Version": _part(message, "params", "_meta", _VERSION_KEY) or agreed,
            "Mcp-Method": message.get("method"),
            "Mcp-Name": _part(message, "params", "name") or _part(message, "params", "uri"),
        }
        headers = {name: _header(value) for name, value in repeated.items() if isinstance(value, str)}
        return headers | {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def _post(self, line: bytes, message: RpcMessage) -> httpx.Response:
        # A server that has never answered is not restarting, and the client should hear of it at once.
        deadline = time.monotonic() + (self._wait if self._has_answered else 0)
        while True:
            try:
                return self._client.post("mcp", content=line, headers=self._headers(message))
            except httpx.RequestError as error:
                # Only a request that was never sent is sure to be safe to send again.
                if not (isinstance(error, httpx.ConnectError) and time.monotonic() < deadline):
                    raise connection.unreachable_error(self._client, error) from error
                time.sleep(0.2)

    def _ask(self, line: bytes, message: RpcMessage) -> RpcMessage:
        response = self._post(line, message)
        self._has_answered = True
        if response.status_code == 202 and "id" not in message:
            return {}
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if _part(answer, "jsonrpc") is None:
            raise connection.unexpected_response_error(self._client, response)
        if response.status_code == 401:
            remedy = (
                f"Make a key in the base's Connect panel, and give it as {connection.KEY_VARIABLE} or --key."
            )
            raise Problem(f"Memorybase refused the key. {_part(answer, 'error', 'message')} {remedy}")
        if detail := _part(answer, "error", "data", "detail"):
            raise Problem(detail)
        if message.get("method") == "initialize":
            self._agreed_version = _part(answer, "result", "protocolVersion")
        return dict(answer)

    def _print(self, answer: RpcMessage, request_id: object) -> None:
        line = json.dumps({"jsonrpc": "2.0", **answer, "id": request_id}).encode() + b"\n"
        # If the client has gone, standard input ends too.
        with self._printing, suppress(OSError):
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    def relay(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            self._print(_error(_PARSE_ERROR, "Each line must be one JSON-RPC message, in UTF-8."), None)
            return
        if not isinstance(message, dict):
            self._print(_error(_INVALID_REQUEST, "Send one JSON-RPC object a line, and no batch."), None)
            return
        try:
            answer = self._ask(line, message)
        except Problem as problem:
            answer = _failure(message, problem.detail)
        if "id" in message and "method" in message:
            self._print(answer, message["id"])


def run(url: str | None, key: str | None, wait: float) -> None:
    """Until standard input ends, and the calls in hand are answered."""
    with connection.connect(url, key) as client, ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
        bridge = _Bridge(client, wait)
        for line in sys.stdin.buffer:
            if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                threads.submit(bridge.relay, line)


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("memorybase mcp", description=HELP)
    add_arguments(parser)
    run(**vars(parser.parse_args(arguments)))
