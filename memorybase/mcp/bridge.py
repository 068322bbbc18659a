"""`memorybase mcp`: passes each line of standard input to a server's `/mcp`, and prints the answer.

It is for MCP clients that can only start a command. The server keeps no state between requests, so it can
restart under a running bridge. Messages are passed on as they are, without the SDK, which would take a second
to import. Nor does this import Django.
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

from memorybase.client import (
    DEFAULT_URL,
    KEY_VARIABLE,
    URL_VARIABLE,
    connect,
    unexpected_response_error,
    unreachable_error,
)
from memorybase.core.errors import Problem

HELP = "Bridge MCP from standard input and output to a running server. For clients that only start commands."

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
_MAX_CONCURRENT_CALLS = 8

RpcMessage = dict[str, Any]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--url", help=f"the server's address (default: ${URL_VARIABLE}, or {DEFAULT_URL})")
    parser.add_argument(
        "--key",
        help=f"a key that is bound to a base (default: ${KEY_VARIABLE}, which other users cannot see)",
    )
    parser.add_argument(
        "--wait",
        type=float,
        default=15,
        metavar="SECONDS",
        help="how long a call waits for a server that has gone away to come back (default: 15)",
    )


def _get_nested(message: object, *names: str) -> Any:
    """Returns the value at a path of keys, or None. The message may have any shape."""
    for name in names:
        message = message.get(name) if isinstance(message, dict) else None
    return message


def _encode_header(text: str) -> str:
    """Encodes a value that an HTTP header cannot hold as it is, as MCP prescribes."""
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def _error(code: int, text: str) -> RpcMessage:
    return {"error": {"code": code, "message": text}}


def _error_answer(request: RpcMessage, text: str) -> RpcMessage:
    """Prints an error to stderr, and returns it as an answer. After a tool call, the model reads it."""
    with suppress(OSError):
        print(f"memorybase mcp: {text}", file=sys.stderr, flush=True)
    if request.get("method") != "tools/call":
        return _error(_INTERNAL_ERROR, text)
    content = [{"type": "text", "text": text}]
    return {"result": {"resultType": "complete", "content": content, "isError": True}}


class _Bridge:
    """Relays messages to one server.

    Several threads call `relay` at once, so that a slow call holds up no other. Answers may then be printed
    out of order, which JSON-RPC's ids allow, and a lock keeps their lines from mixing.
    """

    def __init__(self, client: httpx.Client, wait: float) -> None:
        self._client, self._wait = client, wait
        self._has_answered = False
        self._agreed_version: str | None = None
        self._stdout_lock = threading.Lock()

    def _headers(self, message: RpcMessage) -> dict[str, str]:
        """Returns the headers that repeat what stdio says only in the message, or only at the start."""
        agreed = None if message.get("method") == "initialize" else self._agreed_version
        repeated = {
            "MCP-Protocol-Version": _get_nested(message, "params", "_meta", _VERSION_KEY) or agreed,
            "Mcp-Method": message.get("method"),
            "Mcp-Name": _get_nested(message, "params", "name") or _get_nested(message, "params", "uri"),
        }
        headers = {name: _encode_header(value) for name, value in repeated.items() if isinstance(value, str)}
        return headers | {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def _post(self, line: bytes, message: RpcMessage) -> httpx.Response:
        """Sends a message, and waits for a server that seems to be restarting."""
        # A server that has never answered is not restarting, and the client should hear of it at once.
        deadline = time.monotonic() + (self._wait if self._has_answered else 0)
        while True:
            try:
                return self._client.post("mcp", content=line, headers=self._headers(message))
            except httpx.RequestError as error:
                # Only a request that was never sent is sure to be safe to send again.
                if not (isinstance(error, httpx.ConnectError) and time.monotonic() < deadline):
                    raise unreachable_error(self._client, error) from error
                time.sleep(0.2)

    def _forward(self, line: bytes, message: RpcMessage) -> RpcMessage:
        """Sends a message, and returns the server's answer. Raises Problem if there is none to pass on."""
        response = self._post(line, message)
        self._has_answered = True
        if response.status_code == 202 and "id" not in message:
            return {}
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if _get_nested(answer, "jsonrpc") is None:
            raise unexpected_response_error(self._client, response)
        if response.status_code == 401:
            remedy = f"Make a key in the base's Connect panel, and give it as {KEY_VARIABLE} or --key."
            raise Problem(f"Memorybase refused the key. {_get_nested(answer, 'error', 'message')} {remedy}")
        if detail := _get_nested(answer, "error", "data", "detail"):
            raise Problem(detail)
        if message.get("method") == "initialize":
            self._agreed_version = _get_nested(answer, "result", "protocolVersion")
        return dict(answer)

    def _print(self, answer: RpcMessage, request_id: object) -> None:
        line = json.dumps({"jsonrpc": "2.0", **answer, "id": request_id}).encode() + b"\n"
        # If the client has gone, standard input ends too.
        with self._stdout_lock, suppress(OSError):
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    def relay(self, line: bytes) -> None:
        """Handles one line of input. Only a request gets an answer, and a notification none."""
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            self._print(_error(_PARSE_ERROR, "Each line must be one JSON-RPC message, in UTF-8."), None)
            return
        if not isinstance(message, dict):
            self._print(_error(_INVALID_REQUEST, "Send one JSON-RPC object a line, and no batch."), None)
            return
        try:
            answer = self._forward(line, message)
        except Problem as problem:
            answer = _error_answer(message, problem.detail)
        if "id" in message and "method" in message:
            self._print(answer, message["id"])


def run(url: str | None, key: str | None, wait: float) -> None:
    """Relays messages until standard input ends and the calls in progress are answered."""
    with connect(url, key) as client, ThreadPoolExecutor(_MAX_CONCURRENT_CALLS) as threads:
        bridge = _Bridge(client, wait)
        for line in sys.stdin.buffer:
            if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                threads.submit(bridge.relay, line)


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("memorybase mcp", description=HELP)
    add_arguments(parser)
    run(**vars(parser.parse_args(arguments)))
