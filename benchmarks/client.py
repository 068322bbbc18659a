"""A lean client of the REST API, on one kept connection, so that timings are the server's."""

import json
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection
from typing import Any

from benchmarks.server import Server

_BATCH = 500


class Api:
    def __init__(self, server: Server) -> None:
        self._headers = {"Authorization": f"Bearer {server.create_key()}", "Content-Type": "application/json"}
        self._connection = HTTPConnection("127.0.0.1", server.port, timeout=600)

    def reconnect(self) -> None:
        """After a long pause, in which the server has closed the connection."""
        self._connection.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        self._connection.request(method, f"/api/v1/{path}", data, self._headers)
        response = self._connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} answered {response.status}: {answer.decode()}")
        return json.loads(answer) if answer else None

    def base(
        self, name: str, embedding: str, memories: Sequence[Mapping[str, Any]], *, reuse: bool = False
    ) -> str:
        """A base that holds `memories`. With `reuse`, one of that name from an earlier run is completed."""
        self.reconnect()
        bases = self.call("GET", "bases/?page_size=1000")["results"] if reuse else []
        base = next((base for base in bases if base["name"] == name), None)
        base = base or self.call("POST", "bases/", {"name": name, "embedding": embedding})
        for start in range(base["memory_count"], len(memories), _BATCH):
            self.call("POST", f"bases/{base['id']}/memories/", {"memories": memories[start : start + _BATCH]})
        return str(base["id"])

    def search(self, base: str, query: str, **options: object) -> list[dict[str, Any]]:
        return list(self.call("POST", f"bases/{base}/search/", {"query": query, **options})["results"])
