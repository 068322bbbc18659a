"""What `memorybase serve` runs on its threads: uvicorn, and without Redis also Celery's worker and beat."""

import asyncio
import errno
import ipaddress
import socket
import sys
import threading
import time
from typing import Any, cast

import uvicorn
from celery import beat
from celery.worker import state
from django.conf import settings
from django.db.models import F
from django.utils import timezone
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from memorybase.core import limits
from memorybase.core.errors import Unavailable
from memorybase.engine import adapter
from memorybase.jobs.models import Job
from memorybase.jobs.worker import STALE_AFTER
from memorybase.site.celery import app

# The limits on a request's headers, and how long a client may go without reading any of its response.
HEADER_SECONDS = 30
HEADER_BYTES = 128 * limits.KIB
READING_SECONDS = 60
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
# Longer than clients and proxies keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 95
# How long a thread that computes may keep another from running Python. A search gives up its turn at each
# query and each use of a model, some hundred times, and with Python's own 5 ms would take half a second.
_SWITCH_SECONDS = 0.0001


class HttpProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, made to drop a client that is slow with its headers or has stopped reading.

    uvicorn has no limit on either, nor on the size of the headers. Only the public callbacks of asyncio and
    of httptools are extended here.
    """

    _header_timer: asyncio.TimerHandle | None = None
    _reading_timer: asyncio.TimerHandle | None = None
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, [self._header_timer, self._reading_timer]):
            timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_timer:
            self._header_bytes += len(data)
            if self._header_bytes > HEADER_BYTES:
                self.transport.write(_TOO_LARGE)
                self.transport.close()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._start_header_timer()

    def on_headers_complete(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer, self._header_bytes = None, 0
        super().on_headers_complete()

    def _start_header_timer(self) -> None:
        if self._header_timer is None:
            self._header_timer = asyncio.get_running_loop().call_later(HEADER_SECONDS, self.transport.abort)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reading(unsent_before=None)

    def resume_writing(self) -> None:
        if self._reading_timer:
            self._reading_timer.cancel()
        super().resume_writing()

    def _check_reading(self, unsent_before: int | None) -> None:
        """Drops the connection if nothing was read since the last look. Otherwise it looks again later."""
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()
        else:
            loop = asyncio.get_running_loop()
            self._reading_timer = loop.call_later(READING_SECONDS, self._check_reading, unsent)


def _listen(host: str, port: int) -> socket.socket:
    """Opens the listening socket, or says what to do if that fails."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        remedy = {
            errno.EADDRINUSE: f"Port {port} is in use. Stop what is using it, or choose another with --port.",
            errno.EACCES: f"This user may not listen on port {port}. Choose one above 1023 with --port.",
        }.get(getattr(error, "errno", 0), f"Cannot listen on {host}. Give --host an address of this machine.")
        raise Unavailable(remedy) from error
    # Connections inherit this. Without it, each answer on a kept connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebServer:
    """uvicorn on a thread of its own, which leaves signals to the main thread.

    Making one takes the port at once, so that a port in use is reported before anything slow is done.
    """

    def __init__(self, host: str, port: int) -> None:
        self._listener = _listen(host, port)
        bound, port = self._listener.getsockname()[:2]
        self.on_every_address = ipaddress.ip_address(bound).is_unspecified
        if self.on_every_address:
            name = "localhost"
            settings.ALLOWED_HOSTS += [name, socket.gethostname()]
        else:
            name = f"[{host}]" if ":" in host else host
            settings.ALLOWED_HOSTS += [name]
        self.url = f"http://{name}:{port}"
        config = uvicorn.Config(
            "memorybase.site.asgi:application",
            http=HttpProtocol,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            forwarded_allow_ips=settings.FORWARDED_ALLOW_IPS,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=[[self._listener]], name="web", daemon=True
        )

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        """Starts serving, and returns once requests are taken."""
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._server.config.load()
        self._thread.start()
        while self.is_running and not self._server.started:
            time.sleep(0.01)

    def stop(self) -> None:
        """Takes no more requests. The thread runs on until those in hand are answered."""
        self._server.should_exit = True


def start_embedded_worker() -> None:
    """Starts Celery's worker and beat on threads of this process, for when there is no Redis."""
    # The open jobs' messages and their worker went with the last process. Marked as stale, they are sent
    # again by the first sweep.
    Job.objects.filter(state__in=Job.OPEN).update(seen_at=timezone.now() - STALE_AFTER)
    adapter.release_leases()
    ready = threading.Event()
    worker: Any = app.WorkController(
        ready_callback=lambda _: ready.set(),
        # No limit. Acknowledgements wait for the end of a 2 s poll, so a full window would stall that long.
        prefetch_multiplier=0,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    thread = threading.Thread(target=worker.start, name="worker", daemon=True)
    thread.start()
    while not ready.wait(0.05):
        if not thread.is_alive():
            raise Unavailable("The worker could not start. The lines above say why.")
    # Unlike the command, this service ignores the setting, and would write a file into the working folder.
    service = beat.EmbeddedService(app, thread=True, scheduler_cls=app.conf.beat_scheduler)
    cast(threading.Thread, service).start()


def is_worker_busy() -> bool:
    return bool(state.active_requests)


def requeue_running_jobs() -> None:
    """Queues the jobs that a stop cuts off, without counting the attempt against them."""
    Job.objects.filter(state=Job.State.RUNNING).update(
        state=Job.State.QUEUED, claim=None, attempts=F("attempts") - 1
    )
