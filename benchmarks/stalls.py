"""One key sends a costly request in a loop, while another account searches. It needs Linux."""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import random
import re
import shutil
import signal
import socket
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.faults import disk
from benchmarks.load import some_memory, some_search
from tools.server import Server
from tools.services import Missing

_ENV = {"MEMORYBASE_RATE_LIMIT": "1000000/min"}
_SEARCH_EVERY_SECONDS = 0.05
_LAST_ANSWER_SECONDS = 5
_MOST_SLOWDOWN, _MOST_GROWTH = 5, 1.5
_VERBS = ("like", "love", "own", "bought", "collect", "prefer", "repair", "often use")
_KINDS = ("red", "old", "Italian", "wooden", "small", "electric", "handmade", "Japanese", "folding", "blue")
_THINGS = ("bicycles", "kettles", "tents", "cellos", "printers", "kayaks", "lamps", "clocks", "chairs")
_TOWNS = ("Lisbon", "Osaka", "Quito", "Nairobi", "Perth", "Leeds", "Austin", "Turin", "Lyon", "Pune")


@dataclass(frozen=True)
class Client:
    """A key, and the base that it uses."""

    port: int
    key: str
    base: str = ""

    def send(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """A path that does not start with a slash is under the base. Bytes are sent as they are."""
        path = path if path.startswith("/") else f"/api/v1/bases/{self.base}/{path}"
        data = (
            body if body is None or isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        )
        connection = HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            answer = response.read()
        finally:
            connection.close()
        # Parsing a large answer would take the server's cores.
        return response.status, json.loads(answer) if 0 < len(answer) < 20_000 else None

    def head(self, path: str, length: int) -> bytes:
        return (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.key}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
        ).encode()

    def narrower(self, **bounds: str) -> "Client":
        return Client(
            self.port, self.send("POST", "/api/v1/keys/", {"base": self.base, **bounds})[1]["key"], self.base
        )

    def capture(self, text: str, user: str, *, wait: int = 60) -> tuple[int, Any]:
        body = {"user_id": user, "messages": [{"role": "user", "content": text}]}
        return self.send("POST", f"capture/?wait={wait}", body)


def _statements(chance: random.Random, length: int) -> str:
    text = ""
    while len(text) < length:
        verb, kind, thing, town = map(chance.choice, (_VERBS, _KINDS, _THINGS, _TOWNS))
        text += f"I {verb} {kind} {thing} from shop {chance.randrange(10_000)} in {town}. "
    return text[:length]


# Each scenario sends its request without end, and yields the status of each answer.


def unknown_fields(client: Client, chance: random.Random) -> Iterator[int]:
    reader = client.narrower(permission="read")
    body = b'{"query":"tea",%b}' % b",".join(b'"%d":0' % number for number in range(1_300_000))
    while True:
        yield reader.send("POST", "search/", body)[0]


def stopped_senders(client: Client, chance: random.Random) -> Iterator[int]:
    login = (
        f"POST /login/ HTTP/1.1\r\nHost: localhost\r\nCookie: memorybase_csrf={'a' * 32}\r\n"
        "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 20000\r\n\r\n"
    ).encode()
    while True:
        with ExitStack() as held:
            for head in [login, client.head(f"/api/v1/bases/{client.base}/search/", 20_000)] * 32:
                sender = held.enter_context(socket.create_connection(("127.0.0.1", client.port)))
                sender.sendall(head + b"{")
            yield int(sender.recv(12)[9:] or 0)


def one_key(client: Client, chance: random.Random) -> Iterator[int]:
    while True:
        memories = [{"content": _statements(chance, 50), "key": "latest"} for _ in range(1_000)]
        yield client.send("POST", "memories/", {"memories": memories})[0]


def numeric_metadata(client: Client, chance: random.Random) -> Iterator[int]:
    while True:
        memories = [
            {"content": _statements(chance, 50), "metadata": {"readings": chance.sample(range(10**7), 2_000)}}
            for _ in range(120)
        ]
        yield client.send("POST", "memories/", {"memories": memories})[0]


def long_memories(client: Client, chance: random.Random) -> Iterator[int]:
    """A body of 500, and then one of 10, which is within the limit on a request's text."""
    too_many = json.dumps(
        {"memories": [{"content": _statements(chance, 32_000)} for _ in range(500)]}
    ).encode()
    while True:
        yield client.send("POST", "memories/", too_many)[0]
        memories = [{"content": _statements(chance, 32_000)} for _ in range(10)]
        yield client.send("POST", "memories/", {"memories": memories})[0]


def long_message(client: Client, chance: random.Random) -> Iterator[int]:
    for number in itertools.count():
        yield client.capture(_statements(chance, 256_000), f"talker-{number}")[0]


def queued_captures(client: Client, chance: random.Random) -> Iterator[int]:
    for number in itertools.count(1):
        yield client.capture(_statements(chance, 4_000), f"talker-{number}", wait=0 if number % 20 else 60)[0]


def clearing(client: Client, chance: random.Random) -> Iterator[int]:
    own = client.narrower(permission="write", user_id="leaver")
    while True:
        yield own.send("POST", "memories/", {"content": _statements(chance, 50), "agent_id": "helper"})[0]
        yield own.send("DELETE", "/api/agents/helper/memory/ltm")[0]


def chinese_searches(client: Client, chance: random.Random) -> Iterator[int]:
    characters = [chr(code) for code in range(0x4E00, 0x5E00)]
    while True:
        query = "，".join("".join(chance.choices(characters, k=39)) for _ in range(200))
        yield client.send("POST", "search/", {"query": query, "user_id": "user-1"})[0]


def full_disk(client: Client, chance: random.Random) -> Iterator[int]:
    while True:
        yield client.send("POST", "memories/", some_memory(chance))[0]


Scenario = Callable[[Client, random.Random], Iterator[int]]
SCENARIOS: dict[str, Scenario] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        unknown_fields,
        stopped_senders,
        one_key,
        numeric_metadata,
        long_memories,
        long_message,
        queued_captures,
        clearing,
        chinese_searches,
        full_disk,
    )
}


def _play(scenario: Scenario, client: Client, statuses: Path, seed: int) -> None:
    with statuses.open("a", buffering=1) as file:
        for status in scenario(client, random.Random(seed)):
            print(status, file=file)


async def _search_for(client: Client, seconds: float) -> tuple[list[float], int]:
    """The milliseconds of each search, and how many failed.

    Each starts on time, whether or not the last has been answered. Otherwise a long stall would count as one
    slow search.
    """
    chance, times, failed = random.Random(2), list[float](), 0
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    end = time.monotonic() + seconds

    async def search() -> None:
        nonlocal failed
        body, began, is_answered = json.dumps(some_search(chance)).encode(), time.monotonic(), False
        with suppress(OSError, EOFError):
            async with asyncio.timeout(end + _LAST_ANSWER_SECONDS - began):
                reader, writer = (
                    idle.pop() if idle else await asyncio.open_connection("127.0.0.1", client.port)
                )
                writer.write(client.head(f"/api/v1/bases/{client.base}/search/", len(body)) + body)
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
                idle.append((reader, writer))
                is_answered = head[9:12] == b"200"
        times.append(1000 * (time.monotonic() - began))
        failed += not is_answered

    async with asyncio.TaskGroup() as searches:
        while time.monotonic() < end:
            searches.create_task(search())
            await asyncio.sleep(_SEARCH_EVERY_SECONDS)
    for _, writer in idle:
        writer.close()
    return times, failed


def _megabytes(server: Server, figure: str) -> float:
    status = Path(f"/proc/{server.process.popen.pid}/status").read_text()
    return int(re.findall(rf"{figure}:\s+(\d+)", status)[0]) / 1024


def _capture_seconds(client: Client, name: str) -> float:
    began = time.monotonic()
    client.capture("I live in Lisbon, and I work as a nurse.", name)
    return time.monotonic() - began


def _prepare(server: Server) -> list[Client]:
    """Two accounts, each with a base of 500 memories."""
    clients, chance = [], random.Random(3)
    with ExitStack() as running:
        running.callback(server.start().stop)
        for name in ("searcher", "hog"):
            key = server.create_key(name)
            base = Client(server.port, key).send("POST", "/api/v1/bases/", {"name": name})[1]["id"]
            clients.append(Client(server.port, key, base))
            clients[-1].send("POST", "memories/", {"memories": [some_memory(chance) for _ in range(500)]})
    return clients


def measure(name: str, prepared: Server, clients: list[Client], options: argparse.Namespace) -> None:
    """Runs a scenario on a new server with a copy of the prepared data, so that it inherits no work."""
    scenario = SCENARIOS[name]
    with ExitStack() as parts:
        small_disk = parts.enter_context(disk.small_disk()) if scenario is full_disk else None
        server = Server(env=_ENV, programs=options.programs, data_dir=small_disk and small_disk / "data")
        parts.callback(server.close)
        shutil.copytree(prepared.data_dir, server.data_dir)
        parts.callback(server.start().stop, signal.SIGKILL)
        searcher, hog = (Client(server.port, client.key, client.base) for client in clients)

        _capture_seconds(searcher, "first")
        for user in range(100):
            searcher.send("POST", "search/", {"query": "a lamp", "user_id": f"user-{user}"})
        idle = statistics.median(asyncio.run(_search_for(searcher, 3))[0])
        idle_capture = _capture_seconds(searcher, "idle")
        idle_size = _megabytes(server, "VmRSS")
        # The peak counts from here.
        Path(f"/proc/{server.process.popen.pid}/clear_refs").write_text("5")

        if small_disk:
            # Or the room in SQLite's write-ahead log would last for the whole run.
            disk.fill(small_disk / "ballast")
            while hog.send("POST", "memories/", some_memory(random.Random()))[0] == 201:
                disk.fill(small_disk / "ballast")
        statuses = server.folder / "statuses"
        players = [
            multiprocessing.get_context("fork").Process(target=_play, args=[scenario, hog, statuses, seed])
            for seed in range(options.senders)
        ]
        for player in players:
            player.start()
            parts.callback(player.join)
            parts.callback(player.kill)
        time.sleep(0.5)
        times, failed = asyncio.run(_search_for(searcher, options.seconds))
        if not all(player.is_alive() for player in players):
            raise RuntimeError(f"The scenario {name} stopped early.")

        p99, growth = float(np.percentile(times, 99)), _megabytes(server, "VmHWM") / idle_size
        is_met = p99 <= _MOST_SLOWDOWN * idle and growth <= _MOST_GROWTH and not failed
        answers = ", ".join(f"{n} of {status}" for status, n in Counter(statuses.read_text().split()).items())
        print(
            f"{name:<18}{idle:>6.1f}{statistics.median(times):>8.1f}{p99:>8.1f}{max(times):>8.1f}"
            f"{p99 / idle:>9.1f}x{failed:>7}{idle_size:>8.0f}{growth:>7.2f}x  "
            f"{'met' if is_met else 'MISSED':<8}{answers or 'none yet'}",
            flush=True,
        )
        if scenario is queued_captures:
            busy = statistics.median(_capture_seconds(searcher, f"busy-{number}") for number in range(3))
            print(f"  The other account's capture took {busy:.2f} s, and {idle_capture:.2f} s when idle.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--seconds", type=float, default=20, help="for each scenario (default: 20)")
    parser.add_argument("--senders", type=int, default=1, help="loops that the key runs at once (default: 1)")
    parser.add_argument(
        "--programs",
        type=lambda path: Path(path).absolute(),
        default=Path(sys.executable).parent,
        help="the folder that holds the `memorybase` to run, such as another installation's bin",
    )
    options = parser.parse_args()
    if min(options.seconds, options.senders) <= 0:
        parser.error("--seconds and --senders must be above 0")
    with ExitStack() as parts:
        prepared = Server(env=_ENV, programs=options.programs)
        parts.callback(prepared.close)
        clients = _prepare(prepared)
        print(f"Times in ms. Targets: p99 ≤ {_MOST_SLOWDOWN}x the idle median, peak ≤ {_MOST_GROWTH}x.")
        print(f"{'':<18}  idle  median     p99 slowest  p99/idle failed idle MB    peak  target  its answers")
        for name in options.only or SCENARIOS:
            try:
                measure(name, prepared, clients, options)
            except Missing as missing:
                print(f"{name:<18}Not run. {missing}")


if __name__ == "__main__":
    main()
