"""`memorybase mcp`, started as an MCP client starts it."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support.served import Served

COMMAND = str(Path(sys.executable).parent / "memorybase")
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    },
}
LIST = {"jsonrpc": "2.0", "id": "two", "method": "tools/call", "params": {"name": "list_memories"}}


@pytest.fixture
def env(tmp_path):
    return {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), "HOME": str(tmp_path)}


@pytest.fixture
def pipe(env, tmp_path):
    def run(lines, *flags, **more):
        sent = b"".join((ln if isinstance(ln, bytes) else json.dumps(ln).encode()) + b"\r\n" for ln in lines)
        done = subprocess.run(
            [COMMAND, "mcp", *flags],
            input=sent,
            env=env | more,
            cwd=tmp_path,
            capture_output=True,
            timeout=60,
        )
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode(), done.returncode

    return run


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_sdks_client_works_through_the_bridge(served, enter, env, mode):
    env |= {"MEMORYBASE_URL": served.url, "MEMORYBASE_KEY": served.key(user_id="ada")}
    ada = enter(Client(StdioServerParameters(command=COMMAND, args=["mcp"], env=env), mode=mode))

    assert len(ada.tools()) == 6
    assert ada.client.protocol_version.startswith("2026" if mode == "auto" else "2025")
    ada.at_once("save_memory", [{"content": f"Line {n}\n第二行\u2028😀"} for n in range(20)])
    assert sorted(served.contents("user_id=ada")) == sorted(f"Line {n}\n第二行\u2028😀" for n in range(20))
    assert "no such tool" in ada.refused("工具")


def test_it_prints_only_protocol_and_needs_neither_django_nor_a_data_folder(served, pipe, tmp_path):
    lines = [b"\xef\xbb\xbf" + json.dumps(HELLO).encode(), b"", b"{broken", b"[]", LIST]
    lines.append({"jsonrpc": "2.0", "method": "notifications/initialized"})
    flags = ["--url", f"{served.url}/mcp/", "--key", served.key()]

    answers, errors, status = pipe(lines, *flags, PYTHONPROFILEIMPORTTIME="1", DATABASE_URL="nonsense")

    assert {answer["id"] for answer in answers if "result" in answer} == {1, "two"}
    assert sorted(answer["error"]["code"] for answer in answers if "error" in answer) == [-32700, -32600]
    imported = {line.rpartition("|")[2].strip() for line in errors.splitlines()}
    assert "httpx" in imported and not {"django.conf", "mcp", "mem0"} & imported
    assert (status, list(tmp_path.iterdir())) == (0, [])


def test_it_explains_a_wrong_key_a_wrong_address_and_a_server_that_is_down(served, pipe):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for url, key, cause in [
            (served.url, "mb_wrong", "refused the key"),
            (f"{served.url}/elsewhere", served.key(), "Check the address"),
            (f"http://127.0.0.1:{silent.getsockname()[1]}", served.key(), "memorybase serve"),
        ]:
            answers, errors, _ = pipe([HELLO, LIST], "--url", url, "--key", key)

            hello, call = sorted(answers, key=lambda answer: str(answer["id"]))
            assert cause in hello["error"]["message"] and cause in errors and key not in errors
            assert call["result"]["isError"] and cause in call["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "MEMORYBASE_KEY"),
        (["--key", "mb_é"], "characters"),
        (["--key", "k", "--url", "host:80"], "http://"),
    ],
)
def test_it_stops_with_one_line_if_it_is_not_told_where_to_go(pipe, flags, cause):
    answers, errors, status = pipe([], *flags)

    assert (answers, status, len(errors.splitlines())) == ([], 1, 1) and cause in errors


def test_it_outlives_a_restart_of_the_server(server, enter, env):
    flags = ["mcp", "--url", server.url, "--key", Served(server, server.create_key()).key(), "--wait"]
    patient, hasty = (
        enter(Client(StdioServerParameters(command=COMMAND, args=[*flags, wait], env=env)))
        for wait in ("600", "0")
    )
    patient.call("save_memory", content="The office serves tea")

    server.stop()
    assert "Cannot reach Memorybase" in hasty.refused("list_memories")
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(patient.contents, "list_memories")
        server.start()

        assert waiting.result() == hasty.contents("list_memories") == ["The office serves tea"]
