"""A lean client of the REST API. Each thread keeps one connection, so that timings are the server's."""

import json
import shutil
import tempfile
import threading
import uuid
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

from tools.server import Server

_BATCH = 500


class Api:
    def __init__(self, server: Server) -> None:
        self.key = server.create_key()
        self._headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        self._port = server.port
        self._thread = threading.local()

    @property
    def _connection(self) -> HTTPConnection:
        if not hasattr(self._thread, "connection"):
            self._thread.connection = HTTPConnection("127.0.0.1", self._port, timeout=600)
        connection: HTTPConnection = self._thread.connection
        return connection

    def reconnect(self) -> None:
        """Opens a new connection. It is needed after a long pause, in which the server closes the old."""
        self._connection.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        answer = self._send(method, path, data, {}).read()
        return json.loads(answer) if answer else None

    def _send(self, method: str, path: str, data: bytes | None, headers: dict[str, str]) -> HTTPResponse:
        self._connection.request(method, f"/api/v1/{path}", data, self._headers | headers)
        response = self._connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} answered {response.status}: {response.read().decode()}")
        return response

    def upload(self, path: str, file: Path) -> Any:
        boundary = uuid.uuid4().hex
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="{file.name}"\r\n\r\n'
        form = head.encode() + file.read_bytes() + f"\r\n--{boundary}--\r\n".encode()
        return json.load(
            self._send("POST", path, form, {"Content-Type": f"multipart/form-data; boundary={boundary}"})
        )

    def download(self, path: str, target: Path) -> None:
        with target.open("wb") as file:
            shutil.copyfileobj(self._send("GET", path, None, {}), file)

    def base(self, name: str, embedding: str, memories: Sequence[Mapping[str, Any]]) -> str:
        """Makes a base, writes `memories` to it, and returns its id."""
        self.reconnect()
        base = self.call("POST", "bases/", {"name": name, "embedding": embedding})
        for start in range(0, len(memories), _BATCH):
            self.call("POST", f"bases/{base['id']}/memories/", {"memories": memories[start : start + _BATCH]})
        return str(base["id"])

    def imported_base(self, name: str, embedding: str, memories: Sequence[Mapping[str, Any]]) -> str:
        """Like `base`, but leaves the worker no writes to weigh. One from an earlier run is used again."""
        self.reconnect()
        for base in self.call("GET", "bases/?page_size=1000")["results"]:
            if base["name"] == name and base["memory_count"] == len(memories):
                return str(base["id"])
        base = self.base(name, embedding, [])
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(memories, file)
            file.flush()
            job = self.upload(f"bases/{base}/import/", Path(file.name))
        while job["state"] in ("queued", "running"):
            job = self.call("GET", f"jobs/{job['id']}/?wait=60")
        if job["state"] != "succeeded":
            raise RuntimeError(f"The import failed: {job['error']}")
        return base

    def search(self, base: str, query: str, **options: object) -> list[dict[str, Any]]:
        return list(self.call("POST", f"bases/{base}/search/", {"query": query, **options})["results"])
