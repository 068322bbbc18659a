"""Requests and answers pass whole between the event loop and Django's threads, and streams stay streams."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.http import HttpResponse, StreamingHttpResponse

from memorybase.site.handover import Handover


class Exchange:
    """One request to `view`, which takes the request's input. The body arrives in `parts`."""

    def __init__(self, view, parts=(), **headers):
        self.unread, self.sent, self.closed = list(parts), [], False
        self._view = view
        self._headers = {"content-length": str(sum(map(len, parts))), **headers}

    def _django(self, environ, start_response):
        response = self._view(environ["wsgi.input"])
        response.close = lambda: setattr(self, "closed", True)
        start_response(f"{response.status_code} {response.reason_phrase}", list(response.items()))
        return response

    async def _receive(self):
        return {"type": "http.request", "body": self.unread.pop(0), "more_body": bool(self.unread)}

    async def _send(self, message):
        await asyncio.sleep(0)
        self.sent.append(message)

    def run(self):
        headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
        scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "http_version": "1.1"}
        asyncio.run(Handover(self._django)(scope | {"headers": headers}, self._receive, self._send))
        return self


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_body_in_parts_is_read_whole_and_an_answer_in_parts_is_sent_as_one(size):
    parts = [letter * size for letter in (b"a", b"b", b"c")]

    def echo(body):
        response = HttpResponse(status=201)
        response.writelines(iter(lambda: body.read(size), b""))
        return response

    exchange = Exchange(echo, parts).run()

    head, body = exchange.sent
    assert (head["status"], body["body"], body.get("more_body")) == (201, b"".join(parts), None)
    assert exchange.closed


@pytest.mark.parametrize(("body", "headers"), [(b"a" * 20_000, {}), (b"a", {"expect": "100-continue"})])
def test_a_large_body_or_one_that_waits_for_leave_can_be_refused_unread(body, headers):
    exchange = Exchange(lambda _: HttpResponse(status=401), [body], **headers).run()

    assert (exchange.sent[0]["status"], exchange.unread) == (401, [body])


def test_an_answer_that_is_ready_before_the_loop_waits_for_it_is_sent(monkeypatch):
    # Python 3.13 goes straight on from a thread that has finished, ahead of all that the thread scheduled.
    async def finished_at_once(loop, executor, function, *arguments):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments).result()

    monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", finished_at_once)

    head, body = Exchange(lambda _: HttpResponse(b"quick")).run().sent

    assert (head["status"], body["body"]) == (200, b"quick")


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
