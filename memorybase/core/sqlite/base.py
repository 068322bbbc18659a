"""Django's SQLite backend, with cursors that are closed as soon as their statement fails.

A cursor that met a taken lock keeps its statement, and the error's traceback keeps the cursor until some
thread collects garbage. Freeing the statement then waits until the cursor's connection is idle. If the
collecting thread has the write lock, and that connection is waiting for it, every writer stalls until the
wait runs out. Django closes most cursors itself, but not the one that begins a transaction.
"""

import sqlite3
from typing import Any

from django.db.backends.sqlite3 import base


class _Cursor(base.SQLiteCursorWrapper):
    def execute(self, query: str, params: Any = None) -> Any:
        try:
            return super().execute(query, params)
        except sqlite3.OperationalError:
            self.close()
            raise


class DatabaseWrapper(base.DatabaseWrapper):
    def create_cursor(self, name: str | None = None) -> Any:
        return self.connection.cursor(factory=_Cursor)
