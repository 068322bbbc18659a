"""One real server, as a proxy that ends TLS would call it: what it answers, and what it logs."""

import re

import httpx
import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher

from tests.support.agent import PASSWORD
from tests.support.databases import ON_POSTGRES
from tests.support.remote import sign_in, sql, until

SITE = "https://memory.test:8443"
FORWARDED = {"Host": "memory.test:8443", "X-Forwarded-Proto": "https", "X-Forwarded-For": "203.0.113.7"}
SECRET = "Quillfeather"


@pytest.fixture(scope="module")
def server(make_module_server):
    env = {"MEMORYBASE_HTTPS": "1", "MEMORYBASE_ALLOWED_HOSTS": "memory.test", "MEMORYBASE_LOG_REQUESTS": "1"}
    server = make_module_server(env=env).start()
    server.key = server.create_key("ada")
    password = PBKDF2PasswordHasher().encode(PASSWORD, "a salt of enough characters", iterations=10)
    sql(server, "UPDATE access_account SET password = ?", password)
    return server


@pytest.fixture
def proxy(server):
    with httpx.Client(base_url=server.url, headers=FORWARDED, timeout=60) as client:
        yield client


@pytest.fixture
def api(server):
    headers = FORWARDED | {"Authorization": f"Bearer {server.key}"}
    with httpx.Client(base_url=f"{server.url}/api/v1/", headers=headers, timeout=60) as client:
        yield client


@pytest.fixture
def base(api):
    return api.post("bases/", json={"name": "Support"}).json()["id"]


def call_tool(server, api, base, arguments, **headers):
    key = api.post("keys/", json={"permission": "write", "base": base}).json()["key"]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments}
    headers |= {"Authorization": f"Bearer {key}", "Accept": "application/json, text/event-stream"}
    return api.post(f"{server.url}/mcp", json=call, headers=headers)


def test_links_and_the_audit_log_have_the_clients_view(api, base):
    api.post(f"bases/{base}/memories/", json={"memories": [{"content": "One"}, {"content": "Two"}]})

    page = api.get(f"bases/{base}/memories/?page_size=1")

    assert page.json()["next"].startswith(f"{SITE}/api/v1/bases/{base}/memories/")
    assert "max-age" in page.headers["Strict-Transport-Security"]
    assert api.get("audit/").json()["results"][0]["address"] == "203.0.113.7"


def test_signing_in_checks_the_origin_and_sets_secure_cookies(proxy):
    assert sign_in(proxy, "ada", PASSWORD, {"Origin": "https://elsewhere.test"}).status_code == 403

    answer = sign_in(proxy, "ada", PASSWORD, {"Origin": SITE}, path=f"/login/?next={SITE}/keys/")

    assert answer.headers["Location"] == f"{SITE}/keys/"
    cookies = answer.headers.get_list("Set-Cookie")
    assert len(cookies) == 2 and all("Secure" in cookie for cookie in cookies)


def test_wrong_passwords_pause_the_client_and_not_the_proxy(proxy):
    def status(password, chain):
        return sign_in(proxy, "ada", password, {"Origin": SITE, "X-Forwarded-For": chain}).status_code

    # Only the last address is the proxy's word. The client may have written those before it.
    assert [status("wrong", f"192.0.2.{n}, 198.51.100.1") for n in range(5)] == [200] * 4 + [429]
    assert (status(PASSWORD, "198.51.100.1"), status(PASSWORD, "198.51.100.2")) == (429, 302)
    assert status("wrong", "unknown") == 200


def test_plain_http_is_redirected_but_for_health_and_metrics(server, proxy):
    assert proxy.get("/keys/", headers={"X-Forwarded-Proto": "http"}).headers["Location"] == f"{SITE}/keys/"
    assert httpx.get(f"{server.url}/healthz").json() == {"status": "ok"}
    scrape = httpx.get(f"{server.url}/metrics", headers={"Authorization": f"Bearer {server.key}"})
    assert "memorybase_jobs" in scrape.text


def test_a_proxy_that_is_not_trusted_is_named_once(client, caplog, db):
    for _ in range(2):
        client.get("/healthz", headers={"X-Forwarded-Proto": "https"}, REMOTE_ADDR="192.0.2.9")
    (line,) = caplog.messages
    assert "192.0.2.9" in line and "FORWARDED_ALLOW_IPS" in line


def test_each_answer_and_its_line_carry_the_requests_id(server, api, base):
    kept = api.get(f"bases/{base}/", headers={"X-Request-ID": "edge-17"}).headers["X-Request-ID"]
    made = api.get("nowhere/", headers={"X-Request-ID": "two words] ERROR"}).headers["X-Request-ID"]
    by_mcp = call_tool(server, api, base, {"name": "list_memories"}, **{"X-Request-ID": "edge-18"})

    assert (kept, by_mcp.headers["X-Request-ID"]) == ("edge-17", "edge-18") and re.fullmatch(r"\w{16}", made)
    until(lambda: "[request edge-18]: POST /mcp 200" in server.output)
    assert re.search(
        r"\[request edge-17\]: GET /api/v1/bases/<id:base_id>/ 200 \d+ ms 203.0.113.7", server.output
    )
    assert f"[request {made}]" in server.output


def refuse_memories(server, base):
    """With errors that quote the memory: in PostgreSQL's DETAIL, and in SQLite's complaint of a bad path."""
    if ON_POSTGRES:
        sql(server, f"ALTER TABLE bases_memory ADD CHECK (base_id != '{base}') NOT VALID")
    else:
        when = f"WHEN NEW.base_id = '{base.replace('-', '')}'"
        fail = "BEGIN SELECT json_extract('{}', NEW.content); END"
        sql(server, f"CREATE TRIGGER refusing BEFORE INSERT ON bases_memory {when} {fail}")


def test_no_memory_text_reaches_the_log(server, api, base):
    text = f"My name is {SECRET}, and I live in {SECRET} Street."
    api.post(f"bases/{base}/search/", json={"query": text}).raise_for_status()
    api.get(f"bases/{base}/sessions/{SECRET}/?q={SECRET}")
    call_tool(server, api, base, {"name": [SECRET], "arguments": text})
    refuse_memories(server, base)

    write = api.post(f"bases/{base}/memories/", json={"content": text}, headers={"X-Request-ID": "write"})
    saving = {"name": "save_memory", "arguments": {"content": text}}
    call_tool(server, api, base, saving, **{"X-Request-ID": "tool"})
    job = api.post(f"bases/{base}/capture/", json={"messages": [{"role": "user", "content": text}]}).json()

    until(lambda: f"ERROR memorybase.jobs.worker [job {job['id']}]" in server.output)
    assert write.status_code >= 500
    for request in ("write", "tool"):
        assert f"ERROR memorybase.api.errors [request {request}]" in server.output
    assert "in insert" in server.output and ("23514" if ON_POSTGRES else "SQLITE_ERROR") in server.output
    assert SECRET not in server.output
