"""Sends one request to each of the server's interfaces."""

import httpx

from benchmarks.faults.traffic import MARK, Traffic, verdict
from benchmarks.stack import Stack

_PASSWORD = "a long walk by the river"


class Interfaces:
    """A client of every interface. It has a key that is bound to the base, and is signed in."""

    def __init__(self, stack: Stack, traffic: Traffic) -> None:
        self._base = traffic.base
        key = traffic.http.post("keys/", json={"base": traffic.base_id, "permission": "write"}).json()["key"]
        headers = {"Authorization": f"Bearer {key}", "Accept": "application/json, text/event-stream"}
        self._http = httpx.Client(base_url=stack.server.url, headers=headers, timeout=90, trust_env=False)
        link = stack.server.setup_link
        assert link
        self._http.get(link)
        form = {"username": "admin", "password": _PASSWORD, "repeated": _PASSWORD}
        self._http.post(link, data=form | {"csrfmiddlewaretoken": self._http.cookies["memorybase_csrf"]})

    def probe(self) -> dict[str, str]:
        http, search = self._http, {"query": MARK, "user_id": "writer"}
        call = {"name": "search_memory", "arguments": search}
        answers = {
            "REST": http.post(f"/api/v1/{self._base}search/", json=search),
            "mem0's routes": http.post(
                "/v2/memories/search/", json={"query": MARK, "filters": {"user_id": "writer"}}
            ),
            "MCP": http.post(
                "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            ),
            "/healthz": http.get("/healthz"),
            "The dashboard": http.get("/"),
            "A part of a page": http.get("/status/", headers={"HX-Request": "true"}),
        }
        return {name: verdict(answer) for name, answer in answers.items()}
