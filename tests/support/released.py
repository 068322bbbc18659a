"""One installation as the released commit, 753f836, left it.

Its folder holds a dump of its database, its backup, the four exports of its base, and what its API answered.
The keys in it were made for it, and open nothing else.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

RELEASE_DIR = Path(__file__).parents[1] / "released" / "753f836"
ANSWERS = json.loads((RELEASE_DIR / "answers.json").read_text())
MEMORIES = json.loads((RELEASE_DIR / "export.json").read_text())


def install_database(server):
    """Gives a server that has not started yet the release's SQLite database and its encryption key."""
    server.data_dir.mkdir()
    (server.data_dir / "encryption_key").write_text(ANSWERS["encryption_key"])
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3")) as database:
        database.executescript((RELEASE_DIR / "database.sql").read_text())


def without_additions(now, then):
    """Returns the JSON value `now` without the fields that were added since `then`."""
    if isinstance(then, dict):
        return {name: without_additions(now[name], then[name]) for name in then}
    if isinstance(then, list):
        return [without_additions(*pair) for pair in zip(now, then, strict=True)]
    return now
