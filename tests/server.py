"""Fixtures that run the real server as a process."""

import pytest

from benchmarks.server import Server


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
