"""Fixtures that run the real server as a process."""

import hashlib

import pytest

from benchmarks import server as processes
from tests.databases import ON_POSTGRES, cluster


class Server(processes.Server):
    """On PostgreSQL, each data folder has a database of its own."""

    def __init__(self, *flags, **options):
        super().__init__(*flags, **options)
        if ON_POSTGRES and "DATABASE_URL" not in self.env:
            name = f"served_{hashlib.sha256(bytes(self.data_dir)).hexdigest()[:16]}"
            self.env["DATABASE_URL"] = cluster().database(name)


@pytest.fixture
def make_server():
    """Takes `Server`'s arguments. The server is not started yet, and is cleared away after the test."""
    servers = []

    def make(*flags, **options):
        servers.append(Server(*flags, **options))
        return servers[-1]

    yield make
    for server in servers:
        server.close()


@pytest.fixture
def server(make_server):
    return make_server().start()
