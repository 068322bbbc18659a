"""Fills a base on PostgreSQL by SQL, with more memories and logged searches than the API could in minutes.

Each row is a copy of one that the server wrote, so that it has whatever the server's own rows have.
"""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psycopg

from benchmarks.client import Api
from tools.server import Server

Database = psycopg.Connection[Any]

_DIMENSIONS = 384
_BUCKET = "date_bin('5 minutes', {}, '2000-01-01T00:00Z')"


def inside(server: Server, *arguments: str) -> str:
    """Runs `benchmarks.inside` with the server's settings, and returns what it prints."""
    command = [sys.executable, "-m", "benchmarks.inside", *arguments]
    return subprocess.run(command, env=server.env, check=True, stdout=subprocess.PIPE, text=True).stdout


def _multiply(database: Database, table: str, where: str, source: str, values: Mapping[str, str]) -> None:
    """Replaces the one row that `where` names with a copy for each row of `source`, changed by `values`."""
    columns = (
        "SELECT column_name FROM information_schema.columns WHERE table_name = %s AND is_identity = 'NO'"
    )
    kept = {name: f'one."{name}"' for (name,) in database.execute(columns, [table])} | dict(values)
    names = ", ".join(f'"{name}"' for name in kept)
    database.execute(
        f"WITH one AS (DELETE FROM {table} WHERE {where} RETURNING *) "
        f"INSERT INTO {table} ({names}) SELECT {', '.join(kept.values())} FROM one, {source}"
    )


def _add_texts(database: Database, texts: Sequence[str]) -> None:
    vectors = np.random.default_rng(1).normal(size=(len(texts), _DIMENSIONS))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    database.execute("CREATE TEMP TABLE texts (number int PRIMARY KEY, content text, vectors bytea)")
    with database.cursor().copy("COPY texts FROM STDIN") as copy:
        for number, (text, vector) in enumerate(zip(texts, vectors.astype("<f2"), strict=True)):
            copy.write_row((number, text, vector.tobytes()))
    database.execute("ANALYZE texts")


def _add_memories(database: Database, base: str, texts: int, memories: int, users: int) -> None:
    """Adds the memories. Users take turns, so each one's rows lie all over the table.

    `user-7` has the same memories in every base.
    """
    found = database.execute('SELECT "row" FROM bases_memory WHERE base_id = %s', [base]).fetchone()
    assert found
    first = found[0]
    text = f"(n % {users} * {memories // users} + n / {users}) % {texts}"
    source = f"generate_series(0, {memories - 1}) n"
    written = f"now() - interval '30 days' * (1 - n::float / {memories})"
    memory = {
        "row": f"{first} + 1 + n",
        "id": "gen_random_uuid()",
        "user_id": f"'user-' || n % {users}",
        "content": f"(SELECT content FROM texts WHERE number = {text})",
        "fingerprint": "md5(n::text)",
        "created_at": written,
        "updated_at": written,
    }
    vectors = f"(SELECT vectors FROM texts WHERE number = {text})"
    _multiply(database, "bases_memory", f'"row" = {first}', source, memory)
    embedding = {"memory_id": memory["row"], "vectors": vectors}
    _multiply(database, "bases_embedding", f"memory_id = {first}", source, embedding)
    database.execute("SELECT setval(pg_get_serial_sequence('bases_memory', 'row'), %s)", [first + memories])


def _add_searches(database: Database, base: str, searches: int, users: int) -> None:
    """Logs searches evenly over 30 days. Those of closed buckets are folded, as beat leaves them."""
    at = f"now() - interval '30 days' * (1 - n::float / {searches})"
    source, ours = f"generate_series(1, {searches}) n", f"base_id = '{base}'"
    retrieval = {
        "id": "md5(n::text)::uuid",
        "at": at,
        "bucket": _BUCKET.format(at),
        "best_score": "CASE WHEN n % 5 = 0 THEN 0.2 ELSE 0.8 END",
        "successful": "n % 5 <> 0",
        "folded": f"{at} < {_BUCKET.format('now()')}",
    }
    _multiply(database, "metrics_retrieval", ours, source, retrieval)
    query = {"retrieval_id": retrieval["id"], "user_id": f"'user-' || n % {users}", "created_at": at}
    _multiply(database, "memories_loggedquery", ours, source, query)
    database.execute(f"DELETE FROM metrics_recallmetrics WHERE {ours}")
    database.execute(
        "INSERT INTO metrics_recallmetrics "
        '(base_id, "timestamp", total_retrievals, successful_retrievals, empty_scope) '
        "SELECT base_id, bucket, count(*), count(*) FILTER (WHERE successful), 0 "
        f"FROM metrics_retrieval WHERE {ours} AND folded GROUP BY base_id, bucket"
    )


def load(api: Api, server: Server, texts: Sequence[str], *, memories: int, users: int, searches: int) -> str:
    """Makes a base whose users are `user-0` and up, with random vectors, and returns its id."""
    base = api.base("Crowd", "fast", [{"content": "Likes green tea"}])
    api.search(base, "What do they like to drink?")
    with psycopg.connect(server.env["DATABASE_URL"], autocommit=True) as database:
        # Foreign keys would be checked row by row, which takes longer than the load.
        database.execute("SET session_replication_role = replica")
        _add_texts(database, texts)
        with database.transaction():
            _add_memories(database, base, len(texts), memories, users)
        if searches:
            with database.transaction():
                _add_searches(database, base, searches, users)
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")
    inside(server, "recount", base)
    # It has an index of the memory that was copied.
    server.restart()
    api.reconnect()
    return base
