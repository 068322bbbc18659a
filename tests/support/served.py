"""One real server for all the tests of outside clients, with a base for each test."""

import httpx
import pytest

from tests.support.server import Server


class Served:
    """A new base on a running server. `rest` calls its routes with the account's manage key."""

    def __init__(self, server, manage_key):
        self.server, self.url, self.manage_key = server, server.url, manage_key
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1/", headers={"Authorization": f"Bearer {manage_key}"}, timeout=60
        )
        self.id = self.call("POST", "bases/", {"name": "Clients"})["id"]

    def call(self, method, path, body=None):
        response = self.http.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def rest(self, method, path="", body=None):
        return self.call(method, f"bases/{self.id}/{path}", body)

    def key(self, permission="write", **bounds):
        return self.call("POST", "keys/", {"permission": permission, "base": self.id, **bounds})["key"]

    def memories(self, filters=""):
        return self.rest("GET", f"memories/?order=oldest&page_size=1000&{filters}")["results"]

    def contents(self, filters=""):
        return [memory["content"] for memory in self.memories(filters)]


@pytest.fixture(scope="session")
def shared_server():
    """A server that runs until the last test, and a manage key of its one account."""
    with Server(env={"MEMORYBASE_RATE_LIMIT": "off", "MEMORYBASE_ALLOWED_HOSTS": ".memory.test"}) as server:
        yield server, server.create_key()


@pytest.fixture
def served(shared_server):
    made = Served(*shared_server)
    yield made
    made.http.close()


@pytest.fixture
def no_tracing(monkeypatch):
    """LangGraph would send each run to LangSmith if the developer's environment said so."""
    from langsmith import utils

    for prefix in ("LANGSMITH", "LANGCHAIN"):
        for name in ("TRACING", "TRACING_V2"):
            monkeypatch.setenv(f"{prefix}_{name}", "false")
    utils.get_env_var.cache_clear()
    assert not utils.tracing_is_enabled()
