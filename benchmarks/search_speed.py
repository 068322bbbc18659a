"""How long a search takes from socket to socket, and how much memory the server needs for it."""

import random
import re
import sqlite3
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.client import Api
from benchmarks.stock_mem0 import StockMem0
from benchmarks.targets import report
from tools.server import Server

LARGE = 100_000
_SPEED_UPS = {500: 1, 10_000: 10, LARGE: 50}
_ROUNDS = 10

Ask = Callable[[str], object]


def corpus(conversations: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """Distinct sentences of real words: halves of two facts, some with a code."""
    facts = [fact["text"].split() for conversation in conversations for fact in conversation["facts"]]
    chance = random.Random(1)
    texts: dict[str, None] = {}
    while len(texts) < count:
        first, second = chance.sample(facts, 2)
        code = [f"Ref {chance.randrange(10**6)}."] if chance.random() < 0.2 else []
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :] + code)] = None
    return [{"content": text} for text in texts]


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


def _stock_copy(server: Server, base: str) -> StockMem0:
    stock = StockMem0()
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3")) as database:
        rows = database.execute(
            "SELECT content, vectors FROM bases_memory JOIN bases_embedding ON memory_id = row "
            "WHERE base_id = ?",
            [uuid.UUID(base).hex],
        )
        while batch := rows.fetchmany(5000):
            vectors = [np.frombuffer(data, "<f2")[:384].tolist() for _, data in batch]
            stock.load([text for text, _ in batch], vectors)
    return stock


def _against_mem0(api: Api, server: Server, base: str, size: int, queries: list[str]) -> None:
    stock = _stock_copy(server, base)
    api.reconnect()
    ours, theirs = medians([lambda query: api.search(base, query), stock.search], queries)
    report(f"Median search of {size:,} memories, over HTTP", ours, " ms")
    report("  stock mem0, in-process", theirs, " ms")
    report("  times as fast", theirs / ours, "x", least=_SPEED_UPS[size])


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
    crowd = api.base("many users", "fast", owned, reuse=True)
    alone = api.base("one user", "fast", owned[:: LARGE // 100], reuse=True)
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
    server.restart()
    api.reconnect()
    report(
        f"First search of {LARGE:,} english memories",
        _milliseconds(lambda q: api.search(base, q), "cold"),
        " ms",
    )
    asks: list[Ask] = [
        lambda query: api.search(base, query),
        lambda query: api.search(base, query, rerank=True),
        lambda query: api.search(base, query, filters={"type": "fact"}),
    ]
    for name, taken in zip(["warm", "with rerank", "with a filter"], medians(asks, queries), strict=True):
        report(f"  median, {name}", taken, " ms")
    status = Path(f"/proc/{server.process.popen.pid}/status").read_text()
    peak = re.search(r"VmHWM:\s+(\d+) kB", status)
    assert peak
    report("  the server's peak resident memory", int(peak[1]) / 1024, " MiB", most=1024)


def run(api: Api, server: Server, conversations: list[dict[str, Any]], *, largest: int) -> None:
    questions = [row["question"] for conversation in conversations for row in conversation["questions"]]
    queries = list(islice(cycle(random.Random(1).sample(questions, len(questions))), 400))
    memories = corpus(conversations, largest)
    for size in [size for size in _SPEED_UPS if size <= largest]:
        base = api.base(f"fast {size}", "fast", memories[:size], reuse=True)
        _against_mem0(api, server, base, size, queries[: 50 if size == LARGE else None])
    if largest == LARGE:
        _after_a_write(api, base, queries[:100])
        _one_user(api, memories, queries)
        _english(api, server, api.base("english", "english", memories, reuse=True), queries[:100])
