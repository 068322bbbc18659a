"""A stand-in for mem0's service on loopback, written from its documented protocol, with scripted faults."""

import json
import re
import socket
import struct
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

KEY = "m0-test-key"
IDS = ("user_id", "agent_id", "app_id", "run_id")
_ROUTES = {
    "ping": "GET /v1/ping/",
    "add": "POST /v3/memories/add/",
    "search": "POST /v3/memories/search/",
    "list": "POST /v3/memories/",
    "update": "PUT /v1/memories/([^/]+)/",
    "delete": "DELETE /v1/memories/([^/]+)/",
    "batch_delete": "DELETE /v1/batch/",
    "event": "GET /v1/event/([^/]+)/",
    "events": "GET /v1/events/",
}
NOT_FOUND = 404, {"error": "Not found."}

Json = dict[str, Any]
Reply = tuple[int, Json]


@dataclass
class Call:
    """A request that the server received. `name` is its key in `_ROUTES`."""

    name: str
    body: Json
    query: dict[str, str]
    at: float


@dataclass(frozen=True)
class Refusal:
    """A fault that answers with an HTTP error."""

    status: int
    retry_after: object = None
    detail: str = "No."


# A hang that is never applied; one that is applied after the caller has left; and two replies that are lost
# after the request was applied.
HANG, LATE, RESET, EMPTY = "hang", "late", "reset", "empty"


def _matches(row: Json, filters: Json) -> bool:
    def holds(name: str, wanted: Any) -> Any:
        if name in ("AND", "OR"):
            return {"AND": all, "OR": any}[name](_matches(row, part) for part in wanted)
        if name == "metadata":
            return wanted.items() <= (row["metadata"] or {}).items()
        assert name in IDS, name
        if wanted == "*":
            return row[name] is not None
        return row[name] in wanted["in"] if isinstance(wanted, dict) else row[name] == wanted

    return all(holds(*item) for item in filters.items())


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


class Mem0Server(ThreadingHTTPServer):
    """The service. Use it as a context manager, and point MEM0_BASE_URL at its `url`.

    `fault` is given each call, and returns a fault, or None to serve it. `faults[name]` scripts the next few.
    """

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key, self.project = KEY, "project-one"
        self.rows: dict[str, Json] = {}
        # Each event, with the call that made it and those that have polled it.
        self.events: dict[str, tuple[Json, Call, list[Call]]] = {}
        self.calls: list[Call] = []
        self.fault: Callable[[Call], object] = lambda call: None
        self.faults: dict[str, list[object]] = {}
        self.hang_seconds, self.page_size, self.polls_per_event = 5, 200, 2
        self.merges_repeats, self.obeys_filters = True, True
        # Each is given a new text and an older one of the same owner. By default, the same words merge.
        self.merges: Callable[[str, str], bool] = lambda new, old: new != old and _words(new) == _words(old)
        self.supersedes: Callable[[str, str], bool] = lambda new, old: False
        # What an add's answer has for a row that it merged: "itself", "canonical" or "nothing".
        self.answers_a_merge_with = "nothing"
        self.extract: Callable[[Call], list[str] | None] = lambda call: [
            m["content"] for m in call.body["messages"] if m["role"] == "user"
        ]
        self.lock, self.woken = threading.RLock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.woken.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Says nothing, since the only error is a client that timed out and hung up."""

    def texts(self, base: Any = None) -> list[str]:
        """Returns the stored texts, of one base if it is given, in the order that they were made."""
        with self.lock:
            return [
                row["memory"] for row in self.rows.values() if not base or str(base.id) in str(row["app_id"])
            ]

    def row(self, text: str) -> Json:
        (row,) = [row for row in self.rows.values() if row["memory"] == text]
        return row

    def made(self, name: str) -> list[Call]:
        """Returns the calls that were made to one route."""
        return [call for call in self.calls if call.name == name]

    def store(
        self, text: str, timestamp: float | None = None, metadata: Json | None = None, **fields: Any
    ) -> Json:
        at = datetime.fromtimestamp(timestamp or time.time(), UTC).isoformat()
        row: Json = {"id": str(uuid.uuid4()), "memory": text.strip(), "metadata": metadata, "created_at": at}
        row |= {"lifecycle_state": "active", "replaced_by": None, "synthesized": False}
        self.rows[row["id"]] = row = {**dict.fromkeys(IDS), **row, "updated_at": at, **fields}
        return row

    def _store_all(self, texts: list[str], body: Json) -> list[Json]:
        scope = {name: body.get(name) for name in IDS}
        existing = {row["memory"] for row in self.rows.values() if scope.items() <= row.items()}
        new = [text for text in texts if not (self.merges_repeats and text.strip() in existing)]
        rows: list[Json] = []
        for text in new:
            older = [
                row for row in self.rows.values() if scope.items() <= row.items() and not row["replaced_by"]
            ]
            row = self.store(text, body.get("timestamp"), body.get("metadata"), **scope)
            if canonical := next((old for old in older if self.merges(row["memory"], old["memory"])), None):
                row.update(lifecycle_state="merged", replaced_by=canonical["id"])
                rows += {"itself": [row], "canonical": [canonical], "nothing": []}[self.answers_a_merge_with]
                continue
            rows.append(row)
            for old in older:
                if self.supersedes(row["memory"], old["memory"]):
                    old.update(lifecycle_state="superseded", replaced_by=row["id"])
        return [{"id": row["id"], "event": "ADD", "data": {"memory": row["memory"]}} for row in rows]

    def _found(self, call: Call) -> list[Json]:
        hidden = [] if call.body.get("include_merged") else ["merged"]
        hidden = ["merged", "superseded"] if call.body.get("latest_only") else hidden
        rows = [row for row in self.rows.values() if row["lifecycle_state"] not in hidden]
        return [row for row in rows if not self.obeys_filters or _matches(row, call.body["filters"])]

    def _page(self, call: Call, items: list[Json]) -> Reply:
        number, size = (
            int(call.query.get("page", 1)),
            min(int(call.query.get("page_size", 100)), self.page_size),
        )
        if number > 1 and (number - 1) * size >= len(items):
            return NOT_FOUND
        more = f"{self.url}/never-follow/" if number * size < len(items) else None
        return 200, {"count": len(items), "next": more, "results": items[(number - 1) * size : number * size]}

    def on_ping(self, call: Call) -> Reply:
        return 200, {
            "status": "ok",
            "org_id": "org",
            "project_id": self.project,
            "user_email": "a@example.com",
        }

    def on_add(self, call: Call) -> Reply:
        event: Json = {"id": str(uuid.uuid4()), "status": "PENDING", "payload": call.body, "results": []}
        if call.body.get("infer", True):
            self.events[event["id"]] = (event, call, [])
            return 200, {"event_id": event["id"], "status": "PENDING"}
        results = self._store_all([message["content"] for message in call.body["messages"]], call.body)
        return 200, {"event_id": event["id"], "status": "SUCCEEDED", "results": results}

    def on_event(self, call: Call, event_id: str) -> Reply:
        if event_id not in self.events:
            return NOT_FOUND
        event, add, polls = self.events[event_id]
        polls.append(call)
        if len(polls) < self.polls_per_event:
            event["status"] = "RUNNING"
        else:
            self.finish(event, add)
        return 200, event

    def finish(self, event: Json, add: Call) -> None:
        """Ends an add's event, and stores what was extracted from its messages."""
        if event["status"] in ("PENDING", "RUNNING"):
            texts = self.extract(add)
            event["status"] = "FAILED" if texts is None else "SUCCEEDED"
            event["results"] = self._store_all(texts or [], add.body)

    def on_events(self, call: Call) -> Reply:
        return self._page(call, [event for event, _, _ in reversed(self.events.values())])

    def on_search(self, call: Call) -> Reply:
        asked = _words(call.body["query"])
        hits = [
            {**row, "score": round(len(asked & _words(row["memory"])) / len(asked), 4)}
            for row in self._found(call)
        ]
        hits = [hit for hit in hits if hit["score"] >= call.body.get("threshold", 0.1)]
        return 200, {"results": sorted(hits, key=lambda hit: -hit["score"])[: call.body.get("top_k", 10)]}

    def on_list(self, call: Call) -> Reply:
        rows = [{**row, "session_id": row["run_id"]} for row in self._found(call)]
        return self._page(call, [{k: v for k, v in row.items() if k != "run_id"} for row in rows])

    def on_update(self, call: Call, row_id: str) -> Reply:
        if row_id not in self.rows:
            return NOT_FOUND
        self.rows[row_id].update(memory=call.body["text"].strip(), metadata=call.body["metadata"])
        return 200, self.rows[row_id]

    def on_delete(self, call: Call, row_id: str) -> Reply:
        return (200, {"message": "Deleted."}) if self.rows.pop(row_id, None) else NOT_FOUND

    def on_batch_delete(self, call: Call) -> Reply:
        ids = [item["memory_id"] for item in call.body["memories"]]
        if not all(row_id in self.rows for row_id in ids):
            return NOT_FOUND
        for row_id in ids:
            del self.rows[row_id]
        return 200, {"message": "Deleted."}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Mem0Server

    def _serve(self) -> None:
        server, address = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        for name, route in _ROUTES.items():  # noqa: B007 (it is used after the loop)
            if found := re.fullmatch(route, f"{self.command} {address.path}"):
                break
        else:
            return self._send(*NOT_FOUND)
        call = Call(name, body, dict(parse_qsl(address.query)), time.monotonic())
        with server.lock:
            server.calls.append(call)
            fault = server.faults[name].pop(0) if server.faults.get(name) else server.fault(call)
        if self.headers["Authorization"] != f"Token {server.key}":
            fault = Refusal(401, detail=f"Invalid API key {self.headers['Authorization']}")
        if isinstance(fault, Refusal):
            return self._send(fault.status, {"detail": fault.detail}, fault.retry_after)
        if fault in (HANG, LATE):
            server.woken.wait(server.hang_seconds)
        if fault != HANG:
            with server.lock:
                status, reply = getattr(server, f"on_{name}")(call, *found.groups())
                reply = json.loads(json.dumps(reply))
        if fault not in (HANG, LATE, RESET):
            return self._send(status, None if fault == EMPTY else reply)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        return None

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _send(self, status: int, reply: object, retry_after: object = None) -> None:
        data = b"" if reply is None else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if retry_after is not None:
            self.send_header("Retry-After", str(retry_after))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the output."""
