"""One user's search and the dashboard's pages, in a base of very many users and in a small one."""

import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

import httpx

from benchmarks import crowd
from benchmarks.client import Api
from benchmarks.targets import report
from tools.server import Server
from tools.services import Postgres

EACH_USER = 100
_ACCOUNT = "agent"
_MOST_USERS_TIMED, _LATER_SEARCHES, _PAGE_LOADS = 100, 4, 40


@dataclass(frozen=True)
class Installation:
    server: Server
    api: Api
    base: str
    memories: int
    searches: int


@contextmanager
def installation(
    postgres: Postgres, name: str, texts: Sequence[str], *, memories: int, searches: int
) -> Iterator[Installation]:
    """Starts a server with a database of its own, so that a small base is not timed in large tables."""
    with Server(env={"DATABASE_URL": postgres.database(name), "MEMORYBASE_RATE_LIMIT": "off"}) as server:
        api, start = Api(server), time.monotonic()
        users = memories // EACH_USER
        base = crowd.load(api, server, texts, memories=memories, users=users, searches=searches)
        if (count := api.call("GET", f"bases/{base}/")["memory_count"]) != memories:
            raise RuntimeError(f"The base holds {count} memories, not {memories}.")
        report(f"Loading {memories:,} memories and {searches:,} searches", time.monotonic() - start, " s")
        yield Installation(server, api, base, memories, searches)


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def _in_turns(small: Sequence[Callable[[], object]], large: Sequence[Callable[[], object]]) -> list[float]:
    """Returns the median time of each call. They take turns, so that a slow moment hits them alike."""
    pairs = [(_milliseconds(one), _milliseconds(other)) for one, other in zip(small, large, strict=True)]
    return [median(times) for times in zip(*pairs, strict=True)]


def _compare(measure: str, small: Installation, large: Installation, times: Sequence[float]) -> None:
    report(f"{measure}, at {large.memories:,} memories", times[1], " ms")
    report(f"  at {small.memories:,}", times[0], " ms")
    report("  large against small", times[1] / times[0], "x", most=2)


def _search(site: Installation, user: int, query: str) -> None:
    hits = site.api.search(site.base, query, user_id=f"user-{user}", threshold=0)
    if [hit["user_id"] for hit in hits] != [f"user-{user}"] * 10:
        raise RuntimeError(f"user-{user} was not given ten memories of their own.")


def searches(small: Installation, large: Installation, queries: Sequence[str]) -> None:
    """Times users' first searches, which load their memories, and later ones, which use the cache."""
    users = range(min(small.memories // EACH_USER, _MOST_USERS_TIMED))
    for site in (small, large):
        site.api.reconnect()
        site.api.search(site.base, "warming up")
    for measure, asking in ("first search", [*users]), ("later searches", [*users] * _LATER_SEARCHES):
        calls = [
            [partial(_search, site, user, queries[n % len(queries)]) for n, user in enumerate(asking)]
            for site in (small, large)
        ]
        _compare(f"One user's {measure}", small, large, _in_turns(*calls))


@contextmanager
def _signed_in(server: Server) -> Iterator[httpx.Client]:
    password = secrets.token_hex()
    crowd.inside(server, "password", _ACCOUNT, password)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=120) as browser:
        token = re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get("/login/").text)[0]
        browser.post(
            "/login/", data={"username": _ACCOUNT, "password": password, "csrfmiddlewaretoken": token}
        )
        yield browser


def _open(browser: httpx.Client, site: Installation, path: str) -> None:
    if f"{site.memories:,}" not in browser.get(path).raise_for_status().text:
        raise RuntimeError(f"{path} does not show the base's {site.memories:,} memories.")


def pages(small: Installation, large: Installation) -> None:
    with _signed_in(small.server) as one, _signed_in(large.server) as other:
        for name, path in ("The Memory page", "/"), ("A base's first page", "/bases/{}/"):
            visits = [(b, site, path.format(site.base)) for b, site in ((one, small), (other, large))]
            counts = [int(crowd.inside(site.server, "queries", _ACCOUNT, at)) for _, site, at in visits]
            _compare(name, small, large, _in_turns(*([partial(_open, *v)] * _PAGE_LOADS for v in visits)))
            report("  queries", counts[1])
            report("  more queries than when small", counts[1] - counts[0], most=0)
