"""An installation as processes: SQLite with the built-in worker, or PostgreSQL, Redis, worker and beat."""

import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import psycopg

from tools.server import Process, Server
from tools.services import Postgres, Redis

STACKS = ("sqlite", "postgresql")
_CELERY = ("celery", "-A", "memorybase.site")


class Stack:
    """A running installation. `disk` is a folder for the database and the data folder.

    Only PostgreSQL's stack has `postgres`, `redis`, `worker` and `beat`.
    """

    server: Server
    postgres: Postgres
    redis: Redis
    worker: Process
    beat: Process

    def __init__(self, name: str, *, env: Mapping[str, str] | None = None, disk: Path | None = None) -> None:
        self.name, self.is_split, self._disk = name, name == "postgresql", disk
        # The limiter does its work, and refuses nobody.
        self._env = {"MEMORYBASE_RATE_LIMIT": "1000000/min", **(env or {})}

    def __enter__(self) -> Self:
        with ExitStack() as parts:
            if self.is_split:
                self.postgres = parts.enter_context(Postgres(parent=self._disk))
                self.redis = parts.enter_context(Redis())
                self._env |= {
                    "DATABASE_URL": self.postgres.database("memorybase"),
                    "REDIS_URL": self.redis.url,
                }
            self.server = Server(env=self._env, data_dir=self._disk / "data" if self._disk else None)
            parts.callback(self.server.close)
            self.server.start()
            if self.is_split:
                self.beat = self.server.spawn(*_CELERY, "beat")
                self.start_worker()
            self._parts = parts.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()

    def start_worker(self) -> None:
        self.worker = self.server.spawn(*_CELERY, "worker")
        self.worker.wait_for(r"\[queues\]")

    @property
    def processes(self) -> list[Process]:
        """Memorybase's own processes, without PostgreSQL and Redis."""
        return [self.server.process, *([self.worker, self.beat] if self.is_split else [])]

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        if self.is_split:
            with psycopg.connect(self._env["DATABASE_URL"]) as database:
                cursor = database.execute(statement)
                return cursor.fetchall() if cursor.description else []
        with closing(sqlite3.connect(self.server.data_dir / "memorybase.sqlite3", timeout=60)) as file, file:
            return file.execute(statement).fetchall()
