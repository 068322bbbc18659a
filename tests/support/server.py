"""Fixtures that run the real server as a process."""

import atexit
import hashlib
import shutil
from functools import cache

import psycopg
import pytest

from tests.support.databases import ON_POSTGRES, cluster
from tests.support.forks import ENTRY_POINTS, Fork
from tests.support.remote import sql
from tools import server as tools_server

_SQLITE = "memorybase.sqlite3"
_MIGRATING = ("serve", "createkey", "import", "export", "upkeep")


@cache
def _migrated():
    """An empty database with every table and no key. Migrating one for each server would take minutes."""
    blank = Server()
    atexit.register(blank.close)
    blank.run("migrate")
    sql(blank, "DELETE FROM privacy_datakey")
    return blank


class Server(tools_server.Server):
    """On PostgreSQL, each data folder has a database of its own. With `blank`, `serve` must migrate it.

    Such a server, and one with settings for Python itself, starts from nothing. The others are forks.
    """

    def __init__(self, *flags, blank=False, **options):
        super().__init__(*flags, **options)
        self._may_fork = not (blank or any(name.startswith("PYTHON") for name in options.get("env") or ()))
        self._database = f"served_{hashlib.sha256(bytes(self.data_dir)).hexdigest()[:16]}"
        self._may_copy = not blank and "DATABASE_URL" not in self.env
        if ON_POSTGRES and "DATABASE_URL" not in self.env:
            self.env["DATABASE_URL"] = cluster().database(self._database)

    def _launch(self, program, arguments, output, errors):
        if self._may_fork and program == "memorybase" and arguments[0] in _MIGRATING:
            self._copy_migrated()
        if self._may_fork and program in ENTRY_POINTS:
            return Fork([program, *arguments], self.env, self.folder, output, errors)
        return super()._launch(program, arguments, output, errors)

    def _copy_migrated(self):
        if self._may_copy and self.data_dir.parent == self.folder and not self.data_dir.exists():
            self.data_dir.mkdir(mode=0o700)
            if ON_POSTGRES:
                with psycopg.connect(cluster().url(), autocommit=True) as admin:
                    admin.execute(f"DROP DATABASE {self._database}")
                    admin.execute(f"CREATE DATABASE {self._database} TEMPLATE {_migrated()._database}")
            else:
                shutil.copy(_migrated().data_dir / _SQLITE, self.data_dir)


def _making_servers():
    servers = []

    def make(*flags, **options):
        servers.append(Server(*flags, **options))
        return servers[-1]

    yield make
    for server in servers:
        server.close()


@pytest.fixture
def make_server():
    """Takes `Server`'s arguments. The server is not started yet, and is cleared away after the test."""
    yield from _making_servers()


@pytest.fixture(scope="module")
def make_module_server():
    yield from _making_servers()


@pytest.fixture
def server(make_server):
    return make_server().start()
