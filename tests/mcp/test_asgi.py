"""What `/mcp` checks before the SDK sees a request."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest
from django.db import connection

from memorybase.core import limits
from memorybase.mcp.asgi import McpApplication

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def post(served, key, *, path="/mcp", content=None, **headers):
    usual = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers = usual | ({"Authorization": f"Bearer {key}"} if key else {}) | headers
    return httpx.post(served.url + path, content=content or json.dumps(PING), headers=headers, timeout=60)


def test_both_paths_answer_without_a_redirect_or_a_session(served):
    for path in ("/mcp", "/mcp/"):
        answer = post(served, served.key(), path=path)
        assert (answer.status_code, answer.json()["result"]) == (200, {})
        assert "mcp-session-id" not in answer.headers
    assert (
        httpx.get(f"{served.url}/mcp", headers={"Authorization": f"Token {served.key()}"}).status_code == 405
    )


def test_a_missing_wrong_or_revoked_key_is_a_401_that_says_so(served):
    made = served.call("POST", "keys/", {"base": served.id})
    assert post(served, made["key"]).status_code == 200
    served.call("DELETE", f"keys/{made['id']}/")

    for key, cause in [(None, "Authorization: Bearer"), ("mb_wrong", "unknown"), (made["key"], "revoked")]:
        answer = post(served, key)
        assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert cause in answer.json()["error"]["message"]


def test_only_the_allowed_hosts_are_answered(served):
    key = served.key()

    for allowed in [{"Host": "a.memory.test:443"}, {"Origin": served.url}, {"Origin": "app://desktop"}]:
        assert post(served, key, **allowed).status_code == 200
    for headers, status in [({"Host": "other.test"}, 400), ({"Origin": "https://other.test"}, 403)]:
        answer = post(served, key, **headers)
        assert (
            answer.status_code == status and "MEMORYBASE_ALLOWED_HOSTS" in answer.json()["error"]["message"]
        )


@pytest.mark.parametrize("send", [bytes, lambda body: iter([body])], ids=["sized", "chunked"])
def test_a_body_has_a_limit(served, send):
    largest = json.dumps(PING).encode().ljust(limits.MCP_BODY_BYTES)

    assert post(served, served.key(), content=send(largest)).status_code == 200
    refused = post(served, served.key(), content=send(largest + b" "))
    assert refused.status_code == 413 and "1 MiB" in refused.json()["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"\xff", b"[" * 100_000, b'{"jsonrpc": "2.0", "id": 1}'], ids=len
)
def test_a_broken_message_is_a_json_rpc_error(served, body):
    answer = post(served, served.key(), content=body)

    assert answer.status_code == 400 and answer.json()["error"]["message"]


def test_many_calls_at_once_each_get_their_own_answer(served, assistant):
    results = assistant().at_once("save_memory", [{"content": "Tea", "user_id": f"u{n}"} for n in range(50)])

    assert [result.structured_content["user_id"] for result in results] == [f"u{n}" for n in range(50)]
    assert len(served.memories()) == 50


@pytest.fixture
def ping(make_agent, base):
    """Pings the MCP application in this process, which has one thread."""
    agent = make_agent(base=str(base.id))

    async def send():
        headers = {"Authorization": f"Bearer {agent.key}"}
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(McpApplication(thread)), headers=headers
        ) as client:
            return await client.post("http://localhost/mcp", json=PING)

    with ThreadPoolExecutor(1) as thread:
        yield agent, thread, lambda: anyio.run(send)
        thread.submit(lambda: connection.close()).result()


def test_mcp_and_rest_share_a_keys_rate_limit(ping, settings):
    agent, _, send = ping
    settings.RATE_LIMIT = (2, 10**9)

    assert [agent.get("bases/").status_code, send().status_code] == [200, 200]
    refused = send()
    assert (refused.status_code, agent.get("bases/").status_code) == (429, 429)
    assert f"Try again in {refused.headers['Retry-After']} s" in refused.json()["error"]["message"]


def test_a_connection_that_is_past_its_age_is_closed(ping, monkeypatch):
    _, thread, send = ping
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 0)

    assert send().status_code == 200
    assert thread.submit(lambda: connection.connection).result() is None


def test_the_server_starts_without_importing_the_sdk():
    code = "import sys, memorybase.site.asgi; assert not {'mcp', 'mcp_types'} & set(sys.modules)"

    subprocess.run([sys.executable, "-c", code], check=True)
