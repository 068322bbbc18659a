"""How long a search takes from socket to socket, and how much memory the server needs for it."""

import random
import re
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import count, cycle, islice
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from benchmarks.client import Api
from benchmarks.stock_mem0 import StockMem0
from benchmarks.targets import report
from tools.server import Server
from tools.services import Postgres

LARGE = 100_000
_SPEED_UPS = {10_000: 3, LARGE: 5}
# So that mem0's table and its index stay in memory, as our index does.
_POSTGRESQL = ("shared_buffers=1GB", "maintenance_work_mem=1GB")
_ROUNDS = 10

Ask = Callable[[str], object]


def corpus(conversations: list[dict[str, Any]], size: int) -> list[dict[str, Any]]:
    """Distinct sentences of real words: halves of two facts, some with a code."""
    facts = [fact["text"].split() for conversation in conversations for fact in conversation["facts"]]
    chance = random.Random(1)
    texts: dict[str, None] = {}
    while len(texts) < size:
        first, second = chance.sample(facts, 2)
        code = [f"Ref {chance.randrange(10**6)}."] if chance.random() < 0.2 else []
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :] + code)] = None
    return [{"content": text} for text in texts]


def labelled(memories: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Gives all the memories one tag, and each one of ten teams and a number of its own as metadata."""
    return [
        {**memory, "tags": ["all"], "metadata": {"team": number % 10, "number": number}}
        for number, memory in enumerate(memories)
    ]


def _milliseconds(ask: Ask, query: str) -> float:
    start = time.perf_counter()
    ask(query)
    return 1000 * (time.perf_counter() - start)


def medians(asks: Sequence[Ask], queries: Sequence[str]) -> list[float]:
    """Returns each search's median time. They take turns, so that a slow moment hits them alike."""
    times: list[list[float]] = [[] for _ in asks]
    for number in range(_ROUNDS):
        for ask, taken in zip(asks, times, strict=True):
            ask("warming up")
            taken += [_milliseconds(ask, query) for query in queries[number::_ROUNDS]]
    return [median(taken) for taken in times]


def _stored_vectors(server: Server, base: str) -> Iterator[tuple[str, list[float]]]:
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3")) as database:
        rows = database.execute(
            "SELECT content, vectors FROM bases_memory JOIN bases_embedding ON memory_id = row "
            "WHERE base_id = ?",
            [uuid.UUID(base).hex],
        )
        yield from ((str(text), np.frombuffer(data, "<f2")[:384].tolist()) for text, data in rows)


def _against_mem0(api: Api, server: Server, base: str, size: int, queries: list[str]) -> None:
    """Times mem0 on its HNSW index, and also reading every vector, as our search does.

    PostgreSQL's planner picks either, by its statistics and by how often a statement has run.
    """
    with Postgres(_POSTGRESQL) as postgres, ExitStack() as stores:
        database = postgres.database("mem0")
        hnsw, exact = (
            stores.enter_context(closing(StockMem0(f"{database}?options=-c%20enable_{plan}%3Doff")))
            for plan in ("seqscan", "indexscan")
        )
        hnsw.load(_stored_vectors(server, base))
        api.reconnect()
        ours, *theirs = medians([lambda query: api.search(base, query), hnsw.search, exact.search], queries)
        found = [{hit["id"] for hit in store.search(query)} for query in queries for store in (hnsw, exact)]
    report(f"Median search of {size:,} memories, over HTTP", ours, " ms")
    for name, taken in zip(["on its HNSW index", "reading every vector"], theirs, strict=True):
        report(f"  mem0 on pgvector, in-process, {name}", taken, " ms")
        report("    times as fast", taken / ours, "x", least=_SPEED_UPS[size])
    shares = [
        len(near & true) / len(true) for near, true in zip(found[::2], found[1::2], strict=True) if true
    ]
    report("  of mem0's exact first ten, its HNSW index finds", 100 * mean(shares), "%")


def _with_filters(api: Api, base: str, queries: list[str]) -> None:
    """Times filters that all, a tenth and one of the memories pass. The last is another in each search."""
    numbers = count()
    asks: dict[str, Ask] = {
        "": lambda query: api.search(base, query),
        "a tag that all have": lambda query: api.search(base, query, filters={"tag": "all"}),
        "metadata that a tenth have": lambda query: api.search(
            base, query, filters={"metadata": {"team": 3}}
        ),
        "metadata that one has": lambda q: api.search(
            base, q, filters={"metadata": {"number": next(numbers)}}
        ),
    }
    plain, *filtered = medians(list(asks.values()), queries)
    for name, taken in zip(list(asks)[1:], filtered, strict=True):
        report(f"A filter for {name}, against none", taken / plain, "x", most=1.5)


def _after_a_start(api: Api, server: Server, base: str, queries: list[str]) -> None:
    api.search(base, "recently used")
    server.stop()
    started = time.perf_counter()
    server.start()
    report("A start, until it serves", time.perf_counter() - started, " s")
    api.reconnect()
    first, *warm = [_milliseconds(lambda text: api.search(base, text), query) for query in queries]
    report("  the first search", first, " ms")
    report("  against a warm one", first / median(warm), "x", most=10)


def _after_a_write(api: Api, base: str, queries: list[str]) -> None:
    warm, fresh = [], []
    for query in queries:
        warm.append(_milliseconds(lambda text: api.search(base, text), query))
        memory = api.call("POST", f"bases/{base}/memories/", {"content": f"Someone asked: {query}"})
        fresh.append(_milliseconds(lambda text: api.search(base, text), query))
        api.call("DELETE", f"bases/{base}/memories/{memory['id']}/")
        api.search(base, "warming up")
    report(f"Right after a write, at {LARGE:,}", median(fresh), " ms")
    report("  against a warm search", median(fresh) / median(warm), "x", most=1.5)


def _one_user(api: Api, memories: list[dict[str, Any]], queries: list[str]) -> None:
    """Times one user's search. The user's memories are spread through the base, as they would be."""
    owned = [{**memory, "user_id": f"user-{n % (LARGE // 100)}"} for n, memory in enumerate(memories)]
    crowd = api.imported_base("many users", "fast", owned)
    alone = api.imported_base("one user", "fast", owned[:: LARGE // 100])
    among, apart = medians(
        [
            lambda text: api.search(crowd, text, user_id="user-0"),
            lambda text: api.search(alone, text, user_id="user-0"),
        ],
        queries,
    )
    report(f"One user's 100 memories in a base of {LARGE:,}", among, " ms")
    report("  against a base of 100", among / apart, "x", most=1.5)


def _english(api: Api, server: Server, base: str, queries: list[str]) -> None:
    _after_a_start(api, server, base, queries)
    asks: list[Ask] = [lambda query: api.search(base, query), lambda q: api.search(base, q, rerank=True)]
    for name, taken in zip(["warm", "with rerank"], medians(asks, queries), strict=True):
        report(f"Median search of {LARGE:,} english memories, {name}", taken, " ms")
    status = Path(f"/proc/{server.process.popen.pid}/status").read_text()
    peak = re.search(r"VmHWM:\s+(\d+) kB", status)
    assert peak
    report("  the server's peak resident memory", int(peak[1]) / 1024, " MiB", most=1024)


def _queries(conversations: list[dict[str, Any]]) -> list[str]:
    questions = [row["question"] for conversation in conversations for row in conversation["questions"]]
    return list(islice(cycle(random.Random(1).sample(questions, len(questions))), 400))


def run(api: Api, server: Server, conversations: list[dict[str, Any]], *, largest: int) -> None:
    """Times the `fast` profile."""
    queries, memories = _queries(conversations), labelled(corpus(conversations, largest))
    for size in [size for size in _SPEED_UPS if size <= largest]:
        base = api.imported_base(f"fast {size}", "fast", memories[:size])
        _against_mem0(api, server, base, size, queries[: 100 if size == LARGE else None])
    if largest == LARGE:
        _with_filters(api, base, queries[:200])
        _after_a_write(api, base, queries[:100])
        _after_a_start(api, server, base, queries[:100])


def run_large(api: Api, server: Server, conversations: list[dict[str, Any]]) -> None:
    """Times one user among many, and the `english` profile. Each needs a large base of its own."""
    queries, memories = _queries(conversations), corpus(conversations, LARGE)
    _one_user(api, memories, queries)
    _english(api, server, api.imported_base("english", "english", memories), queries[:100])
