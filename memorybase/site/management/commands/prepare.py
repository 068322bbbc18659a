import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connection

from memorybase.access.models import Account
from memorybase.errors import Conflict
from memorybase.site import database, startup
from memorybase.site.management.base import MemorybaseCommand

_ACCOUNTS = Account._meta.db_table


def _holds_an_installation(path: Path) -> bool:
    """A file that cannot be read may hold one."""
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(path)) as file:
            has_table = file.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_ACCOUNTS]).fetchone()
            return bool(has_table and file.execute(f"SELECT 1 FROM {_ACCOUNTS}").fetchone())
    except sqlite3.Error:
        return True


def _refuse_to_leave_sqlite_behind() -> None:
    path = settings.DATA_DIR / "memorybase.sqlite3"
    if connection.vendor != "postgresql" or not _holds_an_installation(path):
        return
    with database.alone():
        if _ACCOUNTS in connection.introspection.table_names() and Account.objects.exists():
            return
    raise Conflict(
        f"Your data is in {path}, and the PostgreSQL database is empty. To stay on SQLite, put "
        f"DATABASE_URL=sqlite:///{path} in .env. To move, use `memorybase backup` and `memorybase restore`, "
        "as docs/deployment.md shows. Nothing was changed."
    )


class Command(MemorybaseCommand):
    help = "Migrate the database, make the secrets and download the models, then exit. For deployments."

    def handle(self, **options: Any) -> None:
        _refuse_to_leave_sqlite_behind()
        startup.prepare()
        self.say("The database and the models are ready.")
