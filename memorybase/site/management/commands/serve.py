"""`memorybase serve` runs the web server, and without Redis also the worker and beat."""

import logging
import os
import signal
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from typing import Any, NoReturn

from django.conf import settings
from django.db import DatabaseError
from django.urls import get_resolver

from memorybase import __version__
from memorybase.accounts import accounts
from memorybase.core import deferred
from memorybase.core.errors import Unavailable
from memorybase.jobs.run import stopping
from memorybase.search.preload import preload_recent_scopes
from memorybase.site import demo, doctor, server, startup
from memorybase.site.cli import freeze_loaded_objects
from memorybase.site.management.base import MemorybaseCommand
from memorybase.site.models import Pulse

_GRACE_SECONDS = 4


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


class Command(MemorybaseCommand):
    help = "Run the dashboard and the API. Migrates the database and downloads the models first, if need be."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)"
        )
        parser.add_argument("--port", type=_port, default=8000, help="0 takes any free port (default: 8000)")
        parser.add_argument(
            "--demo", action="store_true", help="add a sample base, and an agent that searches it"
        )

    def handle(self, **options: Any) -> None:
        web = server.WebServer(options["host"], options["port"])
        if settings.REDIS_URL:
            redis = doctor.ping_redis()
            if redis.level == doctor.Level.FAULT:
                raise Unavailable(f"{redis.detail} {redis.remedy}")
        startup.prepare_process()
        # Imports every view now, so that the first request need not.
        with freeze_loaded_objects():
            get_resolver().check()
        preload_recent_scopes()
        if options["demo"]:
            demo.start()
        # A full disk must not keep the server from answering what it still can.
        with suppress(DatabaseError):
            Pulse.record(Pulse.Of.START)
        status = 1
        try:
            if not settings.REDIS_URL:
                server.start_embedded_worker()
            web.start()
            self._announce(web)
            while web.is_running:
                time.sleep(0.2)
        except KeyboardInterrupt:
            status = 0
        self._stop(web, status)

    def _announce(self, web: server.WebServer) -> None:
        self.say(f"Data folder: {settings.DATA_DIR}")
        if web.on_every_address:
            names = ", ".join(dict.fromkeys(settings.ALLOWED_HOSTS))
            self.say(
                f"Listening on every address, and answering to {names}. "
                "Add any other name or IP address that people will use to MEMORYBASE_ALLOWED_HOSTS."
            )
        if settings.REDIS_URL:
            self.say(
                "REDIS_URL is set, so jobs run in processes of their own. Start both with these settings:\n"
                "  celery -A memorybase.site worker\n"
                "  celery -A memorybase.site beat"
            )
        # A full disk must not keep the server from starting. `memorybase setuplink` prints one later.
        with suppress(DatabaseError):
            if accounts.needs_setup():
                link = f"{web.url}/setup/{accounts.create_setup_token()}/"
                self.say(f"Create the first account within an hour, with this one-time link: {link}")
        self.say(f"Memorybase {__version__} is running at {web.url} (Ctrl-C stops it)")

    def _stop(self, web: server.WebServer, status: int) -> NoReturn:
        """Gives requests and jobs a moment to end, then exits. A second signal cuts the wait short."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: os._exit(status))
        stopping.set()
        web.stop()
        deadline = time.monotonic() + _GRACE_SECONDS
        while (web.is_running or server.is_worker_busy()) and time.monotonic() < deadline:
            time.sleep(0.02)
        deferred.flush_at_shutdown(_GRACE_SECONDS)
        if server.is_worker_busy():
            with suppress(DatabaseError):
                server.requeue_running_jobs()
        if not settings.REDIS_URL:
            # With no start on record, the embedded worker and beat are not missed while they are stopped.
            with suppress(DatabaseError):
                Pulse.objects.filter(name=Pulse.Of.START).delete()
        with suppress(BrokenPipeError):
            self.say("Stopped.")
        logging.shutdown()
        sys.stderr.flush()
        # Python would wait for every pool's threads, and one may be in a long call to an LLM.
        os._exit(status)
