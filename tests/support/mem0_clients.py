"""Requests as mem0's clients send them, and where the real clients are installed."""

import json
import os
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.support.agent import ok


class Wire:
    """Sends what mem0's clients send."""

    def __init__(self, agent):
        self.client = agent.client

    def send(self, method, path, body=None, **query):
        path = f"{path}?{urlencode(query)}" if query else path
        return self.client.generic(method, path, "" if body is None else json.dumps(body), "application/json")

    def get(self, path, **query):
        return ok(self.send("GET", path, **query))

    def try_add(self, messages, **fields):
        return self.send("POST", "/v3/memories/add/", {"messages": messages, **fields})

    def add(self, messages, **fields):
        return ok(self.try_add(messages, **fields))

    def store(self, text, **fields):
        return self.add(text, infer=False, **fields)["results"][0]["id"]

    def try_list(self, filters, **fields):
        return self.send("POST", "/v3/memories/", {"filters": filters, **fields})

    def listed(self, filters, **fields):
        return sorted(texts(ok(self.try_list(filters, **fields))))

    def try_search(self, query, filters, **fields):
        return self.send("POST", "/v3/memories/search/", {"query": query, "filters": filters, **fields})

    def found(self, query, filters, **fields):
        return texts(ok(self.try_search(query, filters, **fields)))

    def delete_all(self, **query):
        return self.send("DELETE", "/v1/memories/", **query)


def texts(reply):
    return [item["memory"] for item in reply["results"]]


CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CLIENTS = Path(os.environ.get("MEM0CLIENTS_DIR") or CACHE / "memorybase" / "mem0-clients")

installed = pytest.mark.skipif(
    not ((CLIENTS / "installed").exists() and shutil.which("node")),
    reason="mem0's other clients are not installed. Install Node.js and npm, then run .ci/mem0-clients.",
)
