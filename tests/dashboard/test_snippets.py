"""What people paste, from the Connect panel and from the manual, run against a real server."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from django.test import RequestFactory
from mcp import Client, StdioServerParameters

from memorybase.accounts.models import ApiKey
from memorybase.dashboard.snippets import build_examples
from memorybase.memories.models import MemoryBase
from tests.support.mcp_client import over_http
from tests.support.mem0_clients import CLIENTS, installed

DOCS = Path(__file__).parents[2] / "docs"
SAMPLE = "Ada prefers email to phone calls."
# By each client's documentation: the key that holds the servers, and the fields of one.
MCP_CLIENTS = {
    "Claude Code": ("mcpServers", {"type", "url", "headers"}),
    "Claude Desktop": ("mcpServers", {"command", "args", "env"}),
    "Cursor": ("mcpServers", {"url", "headers"}),
    "VS Code": ("servers", {"type", "url", "headers"}),
}

has_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl must be on the PATH")
OFFERED = [
    pytest.param("memories", "curl", marks=has_curl),
    ("memories", "Python"),
    pytest.param("session", "curl", marks=has_curl),
    ("session", "Python"),
    ("mem0", "Python"),
    pytest.param("mem0", "npm", marks=installed),
    pytest.param("mem0", "CLI", marks=installed),
    *(("mcp", client) for client in MCP_CLIENTS),
    ("langgraph", "Python"),
]


@pytest.fixture
def base(served):
    return served


@pytest.fixture
def paste(tmp_path, no_tracing):
    """Runs code in a home of its own, and gives what it printed."""

    def run(language, code, **variables):
        env = {
            "HOME": str(tmp_path),
            "MEM0_TELEMETRY": "false",
            "LANGSMITH_TRACING": "false",
            "COLUMNS": "300",
        }
        env |= {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")} | variables
        if language == "CLI":
            env["PYTHONPATH"] = str(CLIENTS / "python-cli")
            env["PATH"] = os.pathsep.join([str(CLIENTS / "python-cli" / "bin"), env["PATH"]])
        if language == "npm" and not (tmp_path / "node_modules").exists():
            (tmp_path / "node_modules").symlink_to(CLIENTS / "node" / "node_modules")
        shell = ["sh", "-ec"]
        command = {"Python": [sys.executable, "-c"], "npm": ["node", "--input-type=module", "-e"]}
        done = subprocess.run(
            [*command.get(language, shell), code],
            env=env,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


async def search_by(config, client):
    """As that MCP client would use the config."""
    section, fields = MCP_CLIENTS[client]
    server = json.loads(config)[section]["memorybase"]
    assert server.keys() == fields and server.get("type", "http") == "http"
    if "url" in server:
        opening = over_http(server["url"], server["headers"]["Authorization"].removeprefix("Bearer "))
    else:
        server["env"] |= {"PATH": os.defpath, "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        opening = Client(StdioServerParameters(**server))
    async with opening as session:
        return (
            (await session.call_tool("search_memory", {"query": "email", "user_id": "ada"})).content[0].text
        )


def offered(base, key=None, secret=None):
    request = RequestFactory().get("/", headers={"Host": base.url.removeprefix("http://")})
    found = build_examples(request, MemoryBase(id=base.id), key, secret)
    return {(example.name, each.language): each.code for example in found for each in example.snippets}


def test_the_panel_shows_every_snippet_that_is_run_here_with_the_servers_address(visitor, make_base):
    page = visitor.get(f"/bases/{make_base().id}/", headers={"Host": "testserver:8123"}).text

    shown = [
        (name, language, unescape(code))
        for name, tabs in re.findall(r'data-example="(\w+)"(.*?)(?=data-example=|$)', page, re.DOTALL)
        for language, code in re.findall(r'data-language="([\w ]+)">(.*?)</code>', tabs, re.DOTALL)
    ]
    assert [each[:2] for each in shown] == [getattr(each, "values", each) for each in OFFERED]
    assert all("http://testserver:8123" in code for _, _, code in shown)


@pytest.mark.parametrize(("name", "language"), OFFERED)
def test_each_snippet_runs_as_the_panel_and_as_a_new_key_give_it(base, paste, name, language):
    writer, reader = base.key(), base.key("read", user_id="ada")
    of_panel = offered(base)[name, language]
    of_reader = offered(base, ApiKey(permission="read", user_id="ada"), reader).get((name, language))

    if name == "mcp":
        base.rest("POST", "memories/", {"content": SAMPLE, "user_id": "ada"})
        for config in (of_panel.replace("YOUR_KEY", writer), of_reader):
            assert SAMPLE in asyncio.run(search_by(config, language))
    elif name == "session":
        assert "succeeded" in paste(language, of_panel, MEMORYBASE_KEY=writer) and of_reader is None
    else:
        assert SAMPLE in paste(language, of_panel, MEMORYBASE_KEY=writer)
        assert base.contents("user_id=ada") == [SAMPLE]
        assert SAMPLE in paste(language, of_reader)


@pytest.mark.parametrize(("name", "language"), [OFFERED[4], OFFERED[5], OFFERED[6], OFFERED[-1]])
def test_a_key_bound_to_a_user_gets_snippets_that_write_without_an_id(base, paste, name, language):
    code = offered(base, ApiKey(permission="write", user_id="o'hara"), base.key(user_id="o'hara"))[
        name, language
    ]

    assert SAMPLE in paste(language, code) and "hara" not in code
    assert [memory["user_id"] for memory in base.memories()] == ["o'hara"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_manuals_mcp_snippets_run(base, paste):
    [code], key = blocks("mcp.md", "python"), base.key()

    assert paste("Python", code, MEMORYBASE_URL=base.url, MEMORYBASE_KEY=key) == "Ada lives in Oslo.\n"
    base.rest("POST", "memories/", {"content": SAMPLE, "user_id": "ada"})
    for client, config in zip(
        ["Claude Code", "VS Code", "Claude Desktop"], blocks("mcp.md", "json"), strict=True
    ):
        assert "http://127.0.0.1:8000" in config
        filled = config.replace("http://127.0.0.1:8000", base.url).replace("YOUR_KEY", key)
        filled = filled.replace("/path/to/memorybase/.venv/bin/python", sys.executable)
        assert SAMPLE in asyncio.run(search_by(filled, client))


def test_the_manuals_graph_runs(base, paste):
    [code] = blocks("langgraph.md", "python")

    printed = paste("Python", code, MEMORYBASE_URL=base.url, MEMORYBASE_KEY=base.key())

    assert printed.splitlines() == ["ada Noted.", "ada I live in Oslo.", "bob I don't know."]
