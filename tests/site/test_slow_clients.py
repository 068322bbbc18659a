"""A client that is slow, silent or sends too much holds no thread, and little memory or disk."""

import http.client
import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
import uvicorn

from memorybase.core import limits
from memorybase.site import request_bodies, server
from tests.support.agent import PASSWORD
from tests.support.remote import until


@pytest.fixture
def begin():
    """Opens a connection and sends the start of a POST."""
    with ExitStack() as sockets:

        def begin(port, path, start=b"", **headers):
            client = sockets.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
            lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
            client.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{lines}\r\n".encode() + start)
            return client

        yield begin


def answer(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, response.read()


def is_answered(client, seconds=0):
    return bool(select.select([client], [], [], seconds)[0])


@pytest.mark.parametrize("size", [20_000, 200_000])
def test_senders_who_stop_hold_no_thread_at_any_door(served, begin, size):
    key, port = f"Bearer {served.key()}", served.server.port
    body = json.dumps({"query": "tea"}).encode().ljust(size)
    paths = ["/mcp", "/v3/memories/search/", f"/api/v1/bases/{served.id}/search/"]
    stopped = [begin(port, path, body[:9], Content_Length=size, Authorization=key) for path in paths * 33]
    for _ in range(33):
        begin(port, "/login/", b"a=b", Content_Length=size, Cookie=f"memorybase_csrf={'a' * 32}")

    assert httpx.get(f"{served.url}/healthz", timeout=20).status_code == 200
    assert not any(map(is_answered, stopped))
    stopped[2].sendall(body[9:])
    assert answer(stopped[2])[0] == 200


@pytest.mark.parametrize(
    ("path", "status"),
    [("/api/v1/bases/import/", 401), ("/v3/memories/add/", 401), ("/mcp", 401), ("/login/", 403)],
)
def test_a_strangers_large_body_is_refused_before_it_is_sent(served, begin, path, status):
    headers = {
        "Authorization": "Bearer mb_made_up",
        "Cookie": f"memorybase_csrf={'a' * 32}; memorybase_session={'a' * 32}",
        "Content_Type": "multipart/form-data; boundary=b",
    }
    declared = begin(served.server.port, path, Content_Length=500 * limits.MIB, **headers)
    endless = begin(
        served.server.port, path, b"fffffff\r\n" + b"a" * 70_000, Transfer_Encoding="chunked", **headers
    )

    assert (answer(declared)[0], answer(endless)[0]) == (status, status)


@pytest.mark.parametrize(
    ("path", "kind", "size", "named"),
    [
        ("/api/v1/bases/", "application/json", 17 * limits.MIB, b"16 MiB"),
        ("/api/v1/bases/import/", "multipart/form-data; boundary=b", 2 * limits.GIB, b"1 GiB"),
        ("/mcp", "application/json", 2 * limits.MIB, b"1 MiB"),
    ],
)
def test_a_body_past_its_limit_is_refused_before_it_is_sent(served, begin, path, kind, size, named):
    headers = {"Authorization": f"Bearer {served.manage_key}", "Content_Type": kind, "Content_Length": size}

    status, body = answer(begin(served.server.port, path, **headers))

    assert status == 413 and named in body and b"too_large" in body


def test_an_upload_too_large_for_memory_arrives_whole(served):
    rows = [json.dumps({"content": f"Fact number {n}"}) + " " * 300_000 for n in range(12)]
    file = {"file": ("facts.jsonl", "\n".join(rows).encode())}

    job = served.http.post(f"bases/{served.id}/import/?wait=60", files=file).json()

    assert job["state"] == "succeeded"
    assert served.contents() == [f"Fact number {n}" for n in range(12)]


def test_a_browser_that_is_signed_in_may_send_a_large_body(server):
    with httpx.Client(timeout=60) as browser:
        browser.get(server.setup_link)
        form = {"username": "ada", "password": PASSWORD, "repeated": PASSWORD}
        browser.post(
            server.setup_link, data=form | {"csrfmiddlewaretoken": browser.cookies["memorybase_csrf"]}
        )
        large = {"padding": "a" * 2 * limits.MIB, "csrfmiddlewaretoken": browser.cookies["memorybase_csrf"]}

        assert [browser.post(f"{server.url}/logout/", data=large).status_code for _ in "ab"] == [302, 403]


def test_headers_without_end_are_refused(served):
    with socket.create_connection(("127.0.0.1", served.server.port), timeout=60) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nX: ".ljust(server.HEADER_BYTES + 1, b"a"))

        assert answer(client)[0] == 431


async def count_or_flood(scope, receive, send):
    size, more = 0, True
    while more:
        message = await receive()
        size, more = size + len(message["body"]), message["more_body"]
    await send({"type": "http.response.start", "status": 200})
    body = b"a" * (64 * limits.MIB) if scope["path"] == "/flood" else b"%d" % size
    await send({"type": "http.response.body", "body": body})


@pytest.fixture
def small_server(monkeypatch):
    """Our limits around a bare application, in this process, so that a test can shorten them."""
    monkeypatch.setattr(request_bodies, "_identify", lambda request: request.headers.get("authorization"))
    with ThreadPoolExecutor(1) as threads, socket.create_server(("127.0.0.1", 0)) as listener:
        app = request_bodies.BufferBodyMiddleware(count_or_flood, threads)
        running = uvicorn.Server(
            uvicorn.Config(app, http=server.HttpProtocol, lifespan="off", log_config=None)
        )
        thread = threading.Thread(target=running.run, args=[[listener]], daemon=True)
        running.port, running.bodies = listener.getsockname()[1], app
        thread.start()
        until(lambda: running.started)
        yield running
        running.should_exit = running.force_exit = True
        thread.join()


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_body_that_stops_or_drips_gets_a_408(small_server, begin, monkeypatch, size):
    monkeypatch.setattr(request_bodies, "MAX_PAUSE_SECONDS", 0.3)
    stopped, dripping = (begin(small_server.port, "/", Content_Length=size, Authorization="a") for _ in "ab")
    for _ in range(99):
        if not is_answered(dripping, 0.07):
            dripping.sendall(b"a")

    assert is_answered(dripping)
    for status, body in map(answer, [stopped, dripping]):
        assert (status, json.loads(body)["code"]) == (408, "request_timeout")


def test_a_slow_body_that_keeps_coming_has_all_the_time_it_needs(small_server, begin, monkeypatch):
    monkeypatch.setattr(request_bodies, "MAX_PAUSE_SECONDS", 1)
    client = begin(small_server.port, "/", Content_Length=100_000, Authorization="a")
    for _ in range(20):
        assert not is_answered(client, 0.1)
        client.sendall(b"a" * 5_000)

    assert answer(client) == (200, b"100000")


def test_a_callers_large_bodies_wait_for_each_other_and_for_nobody_elses(small_server, begin):
    port, body = small_server.port, b"a" * 70_000
    largest = [begin(port, "/", Content_Length=limits.BODY_BYTES, Authorization="a") for _ in range(2)]
    until(lambda: small_server.bodies._caller_bytes["a"] == 2 * limits.BODY_BYTES)
    own, other = (begin(port, "/", body, Content_Length=len(body), Authorization=key) for key in "ab")

    assert answer(other) == (200, b"70000")
    assert not is_answered(own, 0.2)
    largest[0].close()
    assert answer(own) == (200, b"70000")


def test_strangers_unfinished_bodies_share_one_allowance(small_server, begin, monkeypatch):
    monkeypatch.setattr(request_bodies, "_ALL_SMALL_BYTES", 1_000)
    port, half = small_server.port, b"a" * 1_000
    begin(port, "/", half, Content_Length=2_000)
    until(lambda: small_server.bodies._small_bytes)
    stranger, known = (
        begin(port, "/", half, Content_Length=2_000, **key) for key in ({}, {"Authorization": "a"})
    )

    assert answer(stranger)[0] == 503
    assert answer(begin(port, "/", half, Content_Length=1_000)) == (200, b"1000")
    known.sendall(half)
    assert answer(known) == (200, b"2000")


@pytest.mark.parametrize("sent", [b"", b"GET / HT", b"GET / HTTP/1.1\r\n\r\nGET / HT"])
def test_a_connection_whose_headers_never_end_is_dropped(small_server, monkeypatch, sent):
    monkeypatch.setattr(server, "HEADER_SECONDS", 0.3)
    with socket.create_connection(("127.0.0.1", small_server.port)) as client:
        client.sendall(sent)
        until(lambda: small_server.server_state.connections, 10)

        assert until(lambda: not small_server.server_state.connections, 4)


def test_a_client_that_stops_reading_is_dropped_and_a_slow_one_is_not(small_server, begin, monkeypatch):
    monkeypatch.setattr(server, "READING_SECONDS", 1)
    stopped, slow = (http.client.HTTPResponse(begin(small_server.port, "/flood")) for _ in "ab")
    stopped.begin()
    slow.begin()
    size = 0
    while chunk := slow.read(2 * limits.MIB):
        size += len(chunk)
        threading.Event().wait(0.08)

    assert size == 64 * limits.MIB
    until(lambda: len(small_server.server_state.connections) < 2, 4)
    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        stopped.read()
