"""Agents that keep writing, capturing and searching, and remember what the server acknowledged."""

import itertools
import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from benchmarks.stack import Stack

# It is in every text that is sent, and must be in no log.
MARK = "Quince"
NO_ANSWER = "no answer"
SESSION = "sessions/long/"
_IMPORT_ROWS = 1_500
_PATIENCE_SECONDS = 300


def until(condition: Callable[[], object], what: str, seconds: float = _PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {what}.")
        time.sleep(0.2)


def verdict(answer: httpx.Response) -> str:
    """Sums a response up by its status and code, as in "503 disk_full"."""
    code = ""
    with suppress(ValueError, KeyError, TypeError):
        body = answer.json()
        if "jsonrpc" in body and body.get("result", {}).get("isError"):
            return "an error from the tool"
        code = body["error"]["data"]["code"] if "jsonrpc" in body else body["code"]
    hint = " without Retry-After" if answer.status_code == 503 and "Retry-After" not in answer.headers else ""
    return f"{answer.status_code} {code}".strip() + hint


class Traffic:
    """A write that fails is repeated with the same Idempotency-Key, and one that was acknowledged never is.

    Turns and messages may repeat, so the server would keep a second copy of either.
    """

    def __init__(self, stack: Stack, seed: int) -> None:
        self._seed = seed
        self.http = httpx.Client(
            base_url=f"{stack.server.url}/api/v1/",
            headers={"Authorization": f"Bearer {stack.server.create_key()}"},
            timeout=90,
            trust_env=False,
        )
        self.base_id = self.http.post("bases/", json={"name": "Faults", "embedding": "fast"}).json()["id"]
        self.base = f"bases/{self.base_id}/"
        self.turns: list[str] = []
        self.messages: list[str] = []
        self.imported: list[str] = []
        # Each capture has a user of its own. The values are the ids of jobs.
        self.captures: dict[str, str] = {}
        self.imports: dict[str, int] = {}
        self.searches = self.failed_searches = 0
        self.failures: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._ending = threading.Event()
        # Agents send nothing new while this is held.
        self.pause = threading.Lock()
        self._threads: list[threading.Thread] = []

    def read(self, path: str) -> Any:
        return self.http.get(path).raise_for_status().json()

    def _try(self, path: str, **options: Any) -> Any:
        try:
            answer = self.http.post(self.base + path, **options)
            if answer.is_success:
                return answer.json()
            failure = verdict(answer)
        except httpx.TransportError:
            failure = NO_ANSWER
        with self._counting:
            self.failures[failure] += 1
        return None

    def _insist(self, name: str, path: str, **options: Any) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (body := self._try(path, headers={"Idempotency-Key": name}, **options)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{name} was never acknowledged: {dict(self.failures)}")
            time.sleep(0.2)
        return body

    def _turn(self, name: str) -> None:
        text = f"{MARK} crate {name} left the depot."
        self._insist(name, "memories/", json={"content": text, "type": "turn", "user_id": "writer"})
        self.turns.append(text)

    def _message(self, name: str) -> None:
        text = f"{MARK} order {name} is on its way."
        self._insist(name, f"{SESSION}messages/", json={"messages": [{"role": "user", "content": text}]})
        self.messages.append(text)

    def _capture(self, name: str) -> None:
        messages = [{"role": "user", "content": f"I live in {MARK} Street in Lisbon."}]
        self.captures[name] = self._insist(name, "capture/", json={"messages": messages, "user_id": name})[
            "id"
        ]

    def _search(self, name: str) -> None:
        if self._try("search/", json={"query": f"{MARK} crate", "user_id": "writer"}):
            self.searches += 1
        else:
            self.failed_searches += 1

    def start_import(self) -> None:
        name = f"import-{len(self.imports)}"
        texts = [f"{MARK} pallet {number} of {name} was weighed." for number in range(_IMPORT_ROWS)]
        file = json.dumps([{"content": text, "type": "turn", "user_id": "importer"} for text in texts])
        self.imports[self._insist(name, "import/", files={"file": ("rows.json", file)})["id"]] = len(texts)
        self.imported += texts

    def upload_once(self, file: bytes) -> str:
        """Sends an upload that should be refused, and does not repeat it."""
        return verdict(self.http.post(f"{self.base}import/", files={"file": ("large.txt", file)}))

    def _repeat(self, deed: Callable[[str], None], name: str, pause: float) -> None:
        chance = random.Random(f"{self._seed} {name}")
        for number in itertools.count():
            with self.pause:
                pass
            deed(f"{name}-{number}")
            if self._ending.wait(chance.uniform(0, 2 * pause)):
                return

    def start(self) -> None:
        agents = [
            (self._turn, "north", 0.1),
            (self._turn, "south", 0.1),
            (self._message, "chat", 0.2),
            (self._capture, "visitor", 0.5),
            (self._search, "search", 0.4),
        ]
        self._threads = [threading.Thread(target=self._repeat, args=agent, daemon=True) for agent in agents]
        for thread in self._threads:
            thread.start()
        self.wait_for_more()

    def wait_for_more(self) -> None:
        """Waits until every kind of request has succeeded again."""

        def figures() -> list[int]:
            return [len(self.turns), len(self.messages), len(self.captures), self.searches]

        before = figures()
        until(lambda: all(map(int.__gt__, figures(), before)), "every kind of request to succeed")

    def stop(self) -> None:
        self._ending.set()
        for thread in self._threads:
            thread.join()
