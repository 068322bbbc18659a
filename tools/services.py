"""A real PostgreSQL or Redis of one's own, on a free loopback port and a scratch folder."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psycopg
import redis
from psycopg import sql

# For tests, which never cut the power.
UNSAFE = ("fsync=off", "full_page_writes=off")


class Missing(RuntimeError):
    """A program that is needed is not installed."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def _program(name: str, package: str) -> str:
    if path := shutil.which(name):
        return path
    raise Missing(f"{name} is not on the PATH. Install {package}.")


class _Service:
    """A program on a port of its own. `start` and `stop` may alternate, and the port stays the same."""

    process: "subprocess.Popen[bytes] | None" = None

    def __init__(self, parent: Path | None = None) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="memorybase-service-", dir=parent)
        self.folder, self.port = Path(self._scratch.name), free_port()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def output(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def _launch(self, log: Any) -> "subprocess.Popen[bytes]":
        raise NotImplementedError

    def _answers(self) -> bool:
        raise NotImplementedError

    def start(self) -> Self:
        with (self.folder / "log").open("ab") as log:
            self.process = self._launch(log)
        deadline = time.monotonic() + 120
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"It did not start:\n{self.output}")
            time.sleep(0.05)
        return self

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait(120)
        self.process = None

    def close(self) -> None:
        self.stop()
        self._scratch.cleanup()


class Postgres(_Service):
    """A PostgreSQL cluster. `options` are settings such as "shared_buffers=1GB".

    `stop(signal.SIGQUIT)` is a crash.
    """

    def __init__(
        self, options: Sequence[str] = (), *, parent: Path | None = None, password: str = ""
    ) -> None:
        initdb = _program("initdb", "PostgreSQL with pgvector, and put its bin folder on the PATH")
        super().__init__(parent)
        self._options = [
            *options,
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "max_connections=300",
        ]
        # PostgreSQL refuses to run as root.
        self._user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        if self._user is not None:
            os.chown(self.folder, self._user, -1)
        command = [
            initdb,
            "-D",
            "data",
            "-U",
            "memorybase",
            "-A",
            "scram-sha-256" if password else "trust",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]
        self._login = f"memorybase:{password}" if password else "memorybase"
        if password:
            (self.folder / "password").write_text(password)
            command.append("--pwfile=password")
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, capture_output=True)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{self._login}@127.0.0.1:{self.port}/{database}"

    def _launch(self, log: Any) -> "subprocess.Popen[bytes]":
        command = [_program("postgres", "PostgreSQL"), "-D", "data", "-p", str(self.port)]
        command += [f"--{option}" for option in self._options]
        return subprocess.Popen(command, cwd=self.folder, user=self._user, stdout=log, stderr=log)

    def _answers(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=2):
            return True
        return False

    def database(self, name: str) -> str:
        """Returns the address of a database, which is made if it is missing."""
        with (
            psycopg.connect(self.url(), autocommit=True) as admin,
            suppress(psycopg.errors.DuplicateDatabase),
        ):
            admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url(name)


class Redis(_Service):
    """A Redis that keeps nothing on disk, so a restart empties it."""

    def __init__(self) -> None:
        self._program = _program("redis-server", "Redis")
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def _launch(self, log: Any) -> "subprocess.Popen[bytes]":
        command = [
            self._program,
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--appendonly",
            "no",
        ]
        return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def _answers(self) -> bool:
        with suppress(redis.RedisError), redis.Redis.from_url(self.url, socket_timeout=2) as client:
            return bool(client.ping())
        return False
