"""Writes to a hosted base through a real server while mem0's stand-in fails, then compares the two sides."""

import argparse
import random
import signal
import sys
import time
from collections import Counter
from statistics import median
from typing import Any

from benchmarks.client import Api
from benchmarks.targets import report
from tools.mem0_server import EMPTY, HANG, KEY, LATE, RESET, Mem0Server, Refusal
from tools.server import Server
from tools.workload import Workload

_FAILING = 0.3
_FAULTS = {Refusal(503): 35, Refusal(429): 15, RESET: 25, EMPTY: 20, Refusal(429, 1): 2, HANG: 2, LATE: 1}
_TIMEOUT = 3


def _settle(api: Api, base: str, most: int = 0) -> None:
    while api.call("GET", f"bases/{base}/hosted/")["waiting"] > most:
        time.sleep(0.05)


def _differences(found: list[str], expected: dict[str, str]) -> tuple[int, int]:
    there, wanted = Counter(found), Counter(expected.values())
    return (wanted - there).total(), (there - wanted).total()


def _run(server: Server, mem0: Any, writes: int) -> bool:
    api, work, chance = Api(server), Workload(1), random.Random(2)
    base = api.call("POST", "bases/", {"name": "Faults", "engine": "hosted"})["id"]
    outage, seconds, degraded, faults = range(writes * 4 // 10, writes * 6 // 10), [], 0, 0

    def flaky(call: object) -> object:
        nonlocal faults
        if chance.random() >= _FAILING:
            return None
        faults += 1
        return chance.choices(list(_FAULTS), list(_FAULTS.values()))[0]

    for number in range(writes):
        mem0.fault = (lambda call: HANG) if number in outage else flaky
        work.step(api.call, base, number)
        if number % 4 == 0:
            began = time.perf_counter()
            found = api.call(
                "POST", f"bases/{base}/search/", {"query": f"Parcel {number}", "all_users": True}
            )
            seconds.append(time.perf_counter() - began)
            degraded += found["degraded"]
            assert all(work.expected[hit["id"]] == hit["content"] for hit in found["results"])
        if number == writes * 8 // 10:
            server.stop(signal.SIGKILL)
            server.start()
            api.reconnect()
        # Writes come no faster than they can be sent, or most edits and deletes would never reach mem0.
        if number not in outage:
            _settle(api, base, most=2)
    _settle(api, base)
    time.sleep(mem0.hang_seconds)
    report("Calls that reached mem0", len(mem0.calls))
    report("  failed by chance, besides the outage", faults)
    report(f"Median of {len(seconds)} searches, {degraded} of them degraded", 1000 * median(seconds), " ms")
    report("  the slowest", max(seconds), " s", most=3)
    lost, extra = _differences(mem0.texts(), work.expected)
    report("Before reconciling: lost there", lost)
    report("  left over from requests applied after their time-out", extra)
    while api.call("POST", f"bases/{base}/reconcile/?wait=60")["state"] != "succeeded":
        time.sleep(1)
    _settle(api, base)
    here = [
        memory["content"] for memory in api.call("GET", f"bases/{base}/memories/?page_size=1000")["results"]
    ]
    counts = [*_differences(mem0.texts(), work.expected), *_differences(here, work.expected)]
    for name, count in zip(["Lost there", "Doubled there", "Lost here", "Doubled here"], counts, strict=True):
        report(name, count, most=0)
    return not any(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, choices=[100, 1_000], default=1_000)
    writes = parser.parse_args().writes
    with Mem0Server() as mem0:
        mem0.merges_repeats, mem0.hang_seconds = False, _TIMEOUT + 1
        env = {"MEM0_API_KEY": KEY, "MEM0_BASE_URL": mem0.url, "MEMORYBASE_MEM0_TIMEOUT": str(_TIMEOUT)}
        with Server(env={**env, "MEMORYBASE_RATE_LIMIT": "off"}) as server:
            sys.exit(not _run(server, mem0, writes))


if __name__ == "__main__":
    main()
