"""Many clients at once, 80% searches and 20% writes, against the real server on loopback."""

import argparse
import asyncio
import json
import random
import re
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from benchmarks.client import Api
from benchmarks.stack import STACKS, Stack
from benchmarks.targets import report

_USERS = 100
_SEARCH_SHARE = 0.8
_PEOPLE = ("Ada", "Bo", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "June")
_DEEDS = ("ordered", "returned", "asked about", "repaired", "recommended", "lost", "borrowed", "painted")
_THINGS = ("a bicycle", "the blue kettle", "two tents", "a cello", "the old printer", "a kayak", "a lamp")
_PLACES = ("Lisbon", "Osaka", "Quito", "Tromsø", "Nairobi", "Perth", "Leeds", "Austin")


def some_memory(chance: random.Random) -> dict[str, str]:
    who, deed, thing, place = (chance.choice(words) for words in (_PEOPLE, _DEEDS, _THINGS, _PLACES))
    content = f"{who} {deed} {thing} in {place}, under ticket {chance.randrange(10**9)}."
    return {"content": content, "user_id": f"user-{chance.randrange(_USERS)}"}


def some_search(chance: random.Random) -> dict[str, str]:
    query = f"Who {chance.choice(_DEEDS)} {chance.choice(_THINGS)} in {chance.choice(_PLACES)}?"
    return {"query": query, "user_id": f"user-{chance.randrange(_USERS)}"}


@dataclass
class Phase:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    statuses: Counter[int] = field(default_factory=Counter)
    megabytes: list[float] = field(default_factory=list)

    @property
    def throughput(self) -> float:
        return (self.statuses[200] + self.statuses[201]) / self.seconds


@dataclass(frozen=True)
class Load:
    """Each client keeps one connection, and asks again as soon as it is answered. They share one thread."""

    stack: Stack
    key: str
    base: str
    chance: random.Random

    def _request(self) -> bytes:
        route, make = (
            ("search", some_search) if self.chance.random() < _SEARCH_SHARE else ("memories", some_memory)
        )
        body = json.dumps(make(self.chance))
        return (
            f"POST /api/v1/bases/{self.base}/{route}/ HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {self.key}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    async def _client(self, phase: Phase, until: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.stack.server.port)
        while (began := time.monotonic()) < until:
            writer.write(self._request())
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            assert length, head
            await reader.readexactly(int(length[1]))
            phase.latencies.append(1000 * (time.monotonic() - began))
            phase.statuses[int(head[9:12])] += 1
        writer.close()

    def _megabytes(self) -> float:
        ids = ",".join(str(process.popen.pid) for process in self.stack.processes)
        return sum(map(int, subprocess.check_output(["ps", "-o", "rss=", "-p", ids]).split())) / 1024

    async def _watch_memory(self, phase: Phase, seconds: float) -> None:
        for _ in range(5):
            await asyncio.sleep(seconds / 5)
            phase.megabytes.append(await asyncio.to_thread(self._megabytes))

    async def run(self, clients: int, seconds: float) -> Phase:
        phase, began = Phase(), time.monotonic()
        watching = asyncio.create_task(self._watch_memory(phase, seconds))
        await asyncio.gather(*(self._client(phase, began + seconds) for _ in range(clients)))
        phase.seconds = time.monotonic() - began
        await watching
        return phase


def measure(name: str, options: argparse.Namespace) -> None:
    print(f"\n{name}: {options.clients} clients for {options.seconds:g} s", flush=True)
    with Stack(name) as stack:
        chance, api = random.Random(options.seed), Api(stack.server)
        base = api.base("Load", "english", [some_memory(chance) for _ in range(options.memories)])
        load = Load(stack, api.key, base, chance)
        # The base grows under the load, so one client is measured on either side of it.
        steps = [(options.clients, 3), (1, options.baseline / 2), (options.clients, options.seconds)]
        phases = [asyncio.run(load.run(*step)) for step in [*steps, steps[1]]]
        api.reconnect()
        stored = api.call("GET", f"bases/{base}/")["memory_count"] - options.memories
        locked = stack.server.logs.count("database is locked")
    _, before, many, after = phases
    statuses = sum((phase.statuses for phase in phases), Counter[int]())
    alone = (before.throughput + after.throughput) / 2
    median, p99 = map(float, np.percentile(many.latencies, [50, 99]))
    report("Answers other than 200 and 201", statuses.total() - statuses[200] - statuses[201], most=0)
    report('"database is locked" in the logs', locked, most=0)
    report("Writes acknowledged, less memories stored", abs(statuses[201] - stored), most=0)
    report("Requests a second, one client", alone)
    report(f"Requests a second, {options.clients} clients", many.throughput)
    report("Their ratio", many.throughput / alone, "x", least=1)
    report("Median latency", median, " ms")
    report("99th percentile", p99, " ms")
    report("Their ratio", p99 / median, "x", most=5)
    print("Resident memory after each fifth of the run, in MB:", *(f"{size:.0f}" for size in many.megabytes))
    report("The last against the first", many.megabytes[-1] / many.megabytes[0], "x", most=1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", choices=STACKS, help="default: both")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--baseline", type=float, default=30, help="seconds with one client")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--memories", type=int, default=10_000, help="in the base at the start")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if min(options.seconds, options.baseline, options.clients) <= 0:
        parser.error("--seconds, --baseline and --clients must be above 0")
    for name in [options.stack] if options.stack else STACKS:
        measure(name, options)


if __name__ == "__main__":
    main()
