"""How many bytes a row of each growing table takes in PostgreSQL, with its indexes."""

import argparse
import random
import time

import psycopg
from psycopg import sql

from benchmarks.client import Api
from benchmarks.load import some_memory, some_search
from tools.server import Server
from tools.services import UNSAFE, Postgres

_TABLES = {
    "bases_memory": "A memory",
    "bases_embedding": "Its vector",
    "bases_change": "A line of the change log",
    "retrieval_indexedwindow": "A memory in the index of a large scope",
    "access_auditentry": "An audit entry",
    "metrics_retrieval": "A logged search",
    "memories_loggedquery": "Its query",
}


def _fill(api: Api, count: int) -> float:
    """Fills a base, searches it, and returns the memories' mean length."""
    chance = random.Random(1)
    memories = [some_memory(chance) for _ in range(count)]
    for memory in memories:
        memory["content"] += f" {some_memory(chance)['content']}"
    singly = count // 10
    base = api.base("Sizing", "english", memories[singly:])
    for memory in memories[:singly]:
        api.call("POST", f"bases/{base}/memories/", memory)
        api.call("POST", f"bases/{base}/search/", some_search(chance))
    # All users' memories together overflow the small cache, which starts the job that indexes them.
    api.search(base, "a kayak", all_users=True)
    while any(job["state"] in ("queued", "running") for job in api.call("GET", "jobs/")["results"]):
        time.sleep(0.5)
    return sum(len(memory["content"]) for memory in memories) / count


def _report(database: psycopg.Connection, table: str) -> None:
    query = sql.SQL("SELECT COUNT(*), pg_table_size({name}), pg_indexes_size({name}) FROM {table}")
    [(rows, heap, indexes)] = database.execute(query.format(name=table, table=sql.Identifier(table)))
    print(f"{_TABLES[table]:<42}{rows:>8}{heap / rows:>8.0f}{indexes / rows:>9.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memories", type=int, default=5_000)
    count = parser.parse_args().memories
    if count < 2_000:
        parser.error("--memories must be at least 2000, to make a large scope")
    with Postgres(UNSAFE) as postgres:
        env = {"DATABASE_URL": postgres.url(), "MEMORYBASE_INDEX_CACHE_MB": "1"}
        with Server(env=env) as server:
            length = _fill(Api(server), count)
        print(f"Memories of {length:.0f} characters, in the english profile. Bytes for each row:")
        print(f"{'':<42}{'rows':>8}{'table':>8}{'indexes':>9}")
        with psycopg.connect(postgres.url(), autocommit=True) as database:
            for table in _TABLES:
                _report(database, table)


if __name__ == "__main__":
    main()
