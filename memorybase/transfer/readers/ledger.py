"""Remembers what a file has said so far, in a temporary database, so that memory stays flat."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from typing import Any


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


class Ledger:
    def __init__(self) -> None:
        # SQLite removes a database with no name by itself. An abandoned reading is closed by any thread.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("PRAGMA cache_size = -16000")
        self._db.execute("CREATE TABLE kept (key TEXT UNIQUE, rank REAL, value TEXT)")

    def first(self, key: str, value: str) -> str:
        """The first value that was given for the key."""
        if self._db.execute("INSERT OR IGNORE INTO kept VALUES (?, 0, ?)", (key, value)).rowcount:
            return value
        return str(self._db.execute("SELECT value FROM kept WHERE key = ?", (key,)).fetchone()[0])

    def keep_lowest(self, key: str, rank: float, value: object) -> None:
        self._db.execute(
            "INSERT INTO kept VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE "
            "SET rank = excluded.rank, value = excluded.value WHERE excluded.rank < rank",
            (key, rank, json.dumps(value)),
        )

    def kept(self) -> Iterator[Any]:
        """In the order in which their keys first came."""
        for (value,) in self._db.execute("SELECT value FROM kept ORDER BY rowid"):
            yield json.loads(value)

    def close(self) -> None:
        self._db.close()
