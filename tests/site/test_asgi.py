"""Requests and responses pass whole between the event loop and Django's threads, and streams stay streams."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from memorybase.site import asgi, request_bodies

pytestmark = pytest.mark.urls(__name__)


@csrf_exempt
def run_view(request):
    exchange = request.META["asgi.scope"]["exchange"]
    response = exchange.view(request)
    response.close = lambda: setattr(exchange, "closed", True)
    return response


urlpatterns = [path("", run_view)]


class Exchange:
    """One request to `view`, through the whole ASGI application. The body arrives in `parts`."""

    def __init__(self, view, parts=(b"",), **headers):
        self.view, self.unread, self.sent, self.closed = view, list(parts), [], False
        self._headers = {"host": "localhost", "content-length": str(sum(map(len, parts))), **headers}

    async def _receive(self):
        return {"type": "http.request", "body": self.unread.pop(0), "more_body": bool(self.unread)}

    async def _send(self, message):
        await asyncio.sleep(0)
        self.sent.append(message)

    def run(self):
        headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
        scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "http_version": "1.1"}
        scope |= {"headers": headers, "exchange": self}
        asyncio.run(asgi.application(scope, self._receive, self._send))
        return self

    @property
    def response(self):
        """The status and the body of a response that was sent to its end."""
        head, *parts = self.sent
        assert not parts[-1].get("more_body")
        return head["status"], b"".join(part["body"] for part in parts)


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_body_in_parts_is_read_whole_and_a_response_in_parts_is_sent_whole(size):
    parts = [letter * size for letter in (b"a", b"b", b"c")]

    def echo(request):
        response = HttpResponse(status=201)
        response.writelines(iter(lambda: request.read(size), b""))
        return response

    exchange = Exchange(echo, parts).run()

    assert exchange.response == (201, b"".join(parts))
    assert (b"content-length", b"%d" % (3 * size)) in exchange.sent[0]["headers"]
    assert exchange.closed


@pytest.mark.parametrize("headers", [{}, {"expect": "100-continue"}])
def test_a_strangers_large_body_can_be_refused_unread(headers, monkeypatch):
    monkeypatch.setattr(request_bodies, "_identify", lambda request: None)
    body = b"a" * 200_000

    exchange = Exchange(lambda _: HttpResponse(status=401), [body], **headers).run()

    assert (exchange.response, exchange.unread) == ((401, b""), [body])


def test_a_response_that_is_ready_before_the_loop_waits_for_it_is_sent(monkeypatch):
    # Python 3.13 goes straight on from a thread that has finished, without giving other tasks a turn.
    async def finished_at_once(loop, executor, function, *arguments):
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(function, *arguments)
            while not future.done():
                await asyncio.sleep(0)
            return future.result()

    monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", finished_at_once)

    assert Exchange(lambda _: HttpResponse(b"quick")).run().response == (200, b"quick")


def test_a_stream_is_made_only_as_fast_as_it_is_sent():
    ahead = []

    def parts():
        for number in range(200):
            ahead.append(number - len(exchange.sent))
            yield b"%d," % number

    exchange = Exchange(lambda _: StreamingHttpResponse(parts()))
    exchange.run()

    assert [message["body"] for message in exchange.sent[1:]] == [*(b"%d," % n for n in range(200)), b""]
    assert max(ahead) < 20
    assert exchange.closed


def test_a_stream_that_fails_is_closed_and_never_ends_as_if_whole():
    def parts():
        yield b"first"
        raise OSError

    exchange = Exchange(lambda _: StreamingHttpResponse(parts()))
    with pytest.raises(OSError):
        exchange.run()

    assert all(message["more_body"] for message in exchange.sent[1:])
    assert exchange.closed
