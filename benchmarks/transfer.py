"""Measures import and export through a real server, on the `english` profile. It needs Linux's /proc."""

import json
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.client import Api
from benchmarks.in_process import set_up_django
from benchmarks.locomo import data_option, read_conversations
from benchmarks.search_speed import corpus
from benchmarks.targets import report
from tools.server import Server

_SAMPLE = 1_000
_MOST_MIB = 150
_SEARCHES, _BETWEEN_SEARCHES = 150, 0.05
# Searches would slow the timed import down, so they go on during a short one of their own.
_SHORT_IMPORT = 2_000

Rows = list[dict[str, Any]]


def _bare_rate(rows: Rows) -> float:
    """Texts a second, on all cores, with nothing but the encoder at work."""
    from memorybase.search.embeddings.profiles import ENGLISH

    texts = [row["content"] for row in random.Random(1).sample(rows, min(_SAMPLE, len(rows)))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ENGLISH.embed("warming up")
        start = time.perf_counter()
        list(pool.map(ENGLISH.embed, texts))
        return len(texts) / (time.perf_counter() - start)


@dataclass
class _Cost:
    seconds: float = 0
    mib: float = 0


def _mib(server: Server, name: str) -> float:
    found = re.search(rf"{name}:\s+(\d+) kB", Path(f"/proc/{server.process.popen.pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


@contextmanager
def _measured(server: Server, api: Api) -> Iterator[_Cost]:
    """Measures a step in a fresh process, so that no memory which an earlier one freed can hide its use."""
    server.restart()
    api.reconnect()
    # This sets the peak back to what is in use now.
    Path(f"/proc/{server.process.popen.pid}/clear_refs").write_text("5")
    cost, before, start = _Cost(), _mib(server, "VmRSS"), time.perf_counter()
    yield cost
    cost.seconds, cost.mib = time.perf_counter() - start, _mib(server, "VmHWM") - before


def _ended(api: Api, job: dict[str, Any], expected: int) -> str:
    while job["state"] in ("queued", "running"):
        job = api.call("GET", f"jobs/{job['id']}/?wait=60")
    if job["state"] != "succeeded" or job["result"]["imported"] != expected:
        raise RuntimeError(f"The import did not add {expected:,} memories: {job}")
    return str(job["result"]["base"])


def _saved(path: Path, rows: Rows) -> Path:
    path.write_text(json.dumps(rows), encoding="utf-8")
    return path


def _median_search(api: Api, base: str, queries: list[str], going: Callable[[], bool]) -> tuple[float, int]:
    """Returns the median search in milliseconds, and how many searches ended while it was `going`."""
    taken: list[float] = []
    for query in cycle(queries):
        start = time.perf_counter()
        api.search(base, query)
        took = 1000 * (time.perf_counter() - start)
        if len(taken) == _SEARCHES or not going():
            break
        taken.append(took)
        time.sleep(_BETWEEN_SEARCHES)
    return median(taken), len(taken)


def _searches(api: Api, base: str, queries: list[str], imports: dict[str, tuple[str, Path]]) -> None:
    api.search(base, "warming up")
    idle, _ = _median_search(api, base, queries, lambda: True)
    report("Median search, idle", idle, " ms")
    for name, (route, path) in imports.items():
        job = f"jobs/{api.upload(route, path)['id']}/"

        def going(job: str = job) -> bool:
            return api.call("GET", job)["state"] in ("queued", "running")

        while going() and not api.call("GET", job)["progress"]["done"]:
            api.search(base, "waiting for the first batch")
            time.sleep(_BETWEEN_SEARCHES)
        busy, count = _median_search(api, base, queries, going)
        report(f"  during {name} ({count} searches)", busy / idle, "x", most=3)
        if going():
            api.call("POST", f"{job}cancel/", {})


def _run(rows: Rows, more: Rows, queries: list[str]) -> dict[str, float]:
    """Returns the seconds that each step took for one memory."""
    size, costs = len(rows), {}
    print(f"\n{size:,} memories")
    with Server(env={"MEMORYBASE_RATE_LIMIT": "off"}) as server:
        api, source = Api(server), _saved(server.folder / "rows.json", rows)
        before = _bare_rate(rows)
        with _measured(server, api) as costs["Import of JSON"]:
            base = _ended(api, api.upload("bases/import/", source), size)
        bare = (before + _bare_rate(rows)) / 2
        for format in ("json", "csv", "zip"):
            with _measured(server, api) as costs[f"Export as .{format}"]:
                api.download(f"bases/{base}/export.{format}", server.folder / f"export.{format}")
        with _measured(server, api) as costs["Import of the zip"]:
            _ended(api, api.upload("bases/import/", server.folder / "export.zip"), size)

        report("The bare encoder, on all cores", bare, " /s")
        for name, cost in costs.items():
            report(name, size / cost.seconds, " /s")
            if least := {"Import of JSON": 0.8, "Import of the zip": 10}.get(name):
                report("  against the bare encoder", size / cost.seconds / bare, "x", least=least)
            report("  memory added", cost.mib, " MiB", most=_MOST_MIB)
        imports = {
            "an import of JSON into that base": (f"bases/{base}/import/", _saved(source, more)),
            "an import of the zip as a new base": ("bases/import/", server.folder / "export.zip"),
        }
        _searches(api, base, queries, imports)
    return {name: cost.seconds / size for name, cost in costs.items()}


def main() -> None:
    parser = data_option(__doc__)
    parser.add_argument("--size", type=int, nargs="+", default=[10_000, 100_000], help="how many memories")
    options = parser.parse_args()
    set_up_django()
    conversations, sizes = read_conversations(options.data), sorted(options.size)
    queries = [row["question"] for conversation in conversations for row in conversation["questions"]]
    rows = corpus(conversations, sizes[-1] + _SHORT_IMPORT)
    each = [_run(rows[:size], rows[-_SHORT_IMPORT:], queries) for size in sizes]
    if len(sizes) > 1:
        print(f"\nTime for each memory at {sizes[-1]:,}, against that at {sizes[0]:,}")
        for name, seconds in each[-1].items():
            report(name, seconds / each[0][name], "x", most=1.25)


if __name__ == "__main__":
    main()
