"""The pgvector path against the exact one: the same base and questions, with a large cache and a tiny one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import mean, median
from typing import Any

import psycopg

from benchmarks.client import Api
from benchmarks.search_quality import Conversation, Hits, _memories, _recall
from benchmarks.search_speed import corpus
from benchmarks.targets import report
from tools.server import Server
from tools.services import Postgres

_LONGEST_BUILD = 900
_HNSW_SCANS = "SELECT sum(idx_scan) FROM pg_stat_user_indexes WHERE indexrelname LIKE 'window_hnsw_%'"
_HNSW_ROWS = _HNSW_SCANS.replace("idx_scan", "idx_tup_read")
_BUILT = "SELECT count(*) FROM retrieval_largescope WHERE built_to IS NULL"
_CONNECTED = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"


def _renamed(conversation: Conversation, number: int, every: int) -> Conversation:
    """Returns a conversation with ids that no other has, since all go into one scope."""
    turns = [
        turn | {"id": f"{number} {turn['id']}", "session": f"{number} {turn['session']}"}
        for turn in conversation["turns"]
    ]
    questions = [
        question | {"evidence": [f"{number} {turn}" for turn in question["evidence"]]}
        for question in conversation["questions"][::every]
    ]
    return {"turns": turns, "questions": questions}


def _number(url: str, query: str) -> int:
    with psycopg.connect(url) as database:
        return int(database.execute(query).fetchall()[0][0])


def _wait_until(url: str, query: str, value: int, what: str) -> None:
    deadline = time.monotonic() + _LONGEST_BUILD
    while _number(url, query) != value:
        if time.monotonic() > deadline:
            raise RuntimeError(f"Waited {_LONGEST_BUILD} seconds in vain for {what}.")
        time.sleep(0.5)


@contextmanager
def _stopped(server: Server, api: Api) -> Iterator[None]:
    """Stops the server for the block. PostgreSQL's statistics are whole only once its connections close."""
    server.stop()
    _wait_until(server.env["DATABASE_URL"], _CONNECTED, 1, "the server's connections to close")
    yield
    server.start()
    api.reconnect()


def _ask_all(api: Api, base: str, talks: list[Conversation], path: str) -> tuple[float, list[set[str]]]:
    answers: list[set[str]] = []
    times: list[float] = []

    def ask(_: int, query: str) -> Hits:
        start = time.perf_counter()
        hits = api.search(base, query, threshold=0)
        times.append(1000 * (time.perf_counter() - start))
        answers.append({hit["id"] for hit in hits})
        return hits

    report(f"  recall@10, {path}", recall := _recall(talks, ask))
    report("    median search", median(times), " ms")
    return recall, answers


def _build(api: Api, base: str, url: str) -> None:
    start = time.monotonic()
    api.search(base, "This search starts the job")
    report("  a search before the index is built", time.monotonic() - start, " s")
    _wait_until(url, _BUILT, 1, "the index")
    report("  building the index", time.monotonic() - start, " s")
    api.reconnect()


def run(
    postgres: Postgres, conversations: list[Conversation], *, size: int, profile: str, every: int
) -> None:
    talks = [_renamed(conversation, number, every) for number, conversation in enumerate(conversations)]
    memories: list[dict[str, Any]] = [memory for talk in talks for memory in _memories(talk, "turns")]
    memories += [
        filler | {"metadata": {"turns": []}} for filler in corpus(conversations, size - len(memories))
    ]
    asked, url = sum(len(talk["questions"]) for talk in talks), postgres.database("recall")
    print(f"One scope of {len(memories):,} memories in {profile}, and {asked:,} questions", flush=True)
    with Server(env={"DATABASE_URL": url, "MEMORYBASE_RATE_LIMIT": "off"}) as server:
        api = Api(server)
        base = api.base("LoCoMo", profile, memories)
        exact, exact_answers = _ask_all(api, base, talks, "exact")
        with _stopped(server, api):
            report("    HNSW scans", _number(url, _HNSW_SCANS), most=0)
            server.env["MEMORYBASE_INDEX_CACHE_MB"] = "1"
        _build(api, base, url)
        indexed, answers = _ask_all(api, base, talks, "pgvector")
        server.stop()
        _wait_until(url, _CONNECTED, 1, "the server's connections to close")
    report("    HNSW scans for each question", _number(url, _HNSW_SCANS) / asked, least=1)
    report("    rows that they gave for each question", _number(url, _HNSW_ROWS) / asked, least=100)
    shared = mean(len(one & other) / len(one) for one, other in zip(exact_answers, answers, strict=True))
    report("  the exact path's ten that pgvector's returns", 100 * shared, "%")
    report("  points of recall@10 between them", abs(exact - indexed), most=2)
