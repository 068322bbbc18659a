"""A server under measurement, and the calls that the benchmark's parts share."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.client import Api
from benchmarks.targets import report
from tools.server import Server

# How much recalled text is scored.
BUDGET = 4_000
_CLIENTS = 2
_LOG_SHOWN = 8_000
_LLM_SETTINGS = ("MEMORYBASE_LLM_", "OPENAI_")

Case = TypeVar("Case")
Result = TypeVar("Result")


class Run:
    """`limit` is the most cases of a kind that a part takes, and with `verbose` it lists its failures."""

    def __init__(self, api: Api, *, limit: int | None, verbose: bool) -> None:
        self.api, self.limit, self.verbose = api, limit, verbose
        self.failed_jobs = 0

    def new_base(self, name: str, **settings: str) -> str:
        """Makes a base with the default strategies, and returns its path."""
        self.api.reconnect()
        return f"bases/{self.api.call('POST', 'bases/', {'name': name, **settings})['id']}/"

    def each(self, function: Callable[[int, Case], Result], cases: Sequence[Case]) -> list[Result]:
        """Calls `function` with each case's number and the case, two at a time."""
        self.api.reconnect()
        with ThreadPoolExecutor(_CLIENTS) as pool:
            return list(pool.map(function, range(len(cases)), cases))

    def job(self, path: str, body: object) -> list[dict[str, Any]]:
        """Starts a capture job, waits for it, and returns the memories that it made.

        A job that fails, as one with an LLM may, is counted and has made none, so a long run still ends.
        """
        job = self.api.call("POST", f"{path}?wait=60", body)
        while job["state"] in ("queued", "running"):
            job = self.api.call("GET", f"jobs/{job['id']}/?wait=60")
        if job["state"] == "succeeded":
            return list(job["result"]["memories"])
        self.failed_jobs += 1
        print(f"  A capture failed: {job['error']}", flush=True)
        return []

    def listing(self, path: str) -> list[dict[str, Any]]:
        """Returns the rows of all the pages of a list."""
        page = self.api.call("GET", f"{path}?page_size=1000")
        rows = list(page["results"])
        while page["next"]:
            page = self.api.call("GET", page["next"].partition("/api/v1/")[2])
            rows += page["results"]
        return rows

    def failure(self, summary: str, details: Iterable[str] = ()) -> None:
        if self.verbose:
            print(f"  {summary}", *(f"      {line!r}" for line in details), sep="\n", flush=True)


@contextmanager
def serve(checkout: Path, *, limit: int | None, verbose: bool) -> Iterator[Run]:
    """Runs the code in `checkout` on a scratch data folder, with the LLM that the environment names."""
    if not (checkout / "memorybase").is_dir():
        raise SystemExit(f"{checkout} is not a checkout of Memorybase.")
    env = {name: value for name, value in os.environ.items() if name.startswith(_LLM_SETTINGS)}
    env |= {"PYTHONPATH": str(checkout.absolute()), "MEMORYBASE_RATE_LIMIT": "off"}
    with Server(env=env) as server:
        try:
            yield Run(Api(server), limit=limit, verbose=verbose)
        except RuntimeError:
            print(server.logs[-_LOG_SHOWN:], file=sys.stderr)
            raise


def report_share(
    measure: str, outcomes: Sequence[bool], *, least: float | None = None, most: float | None = None
) -> float:
    """Prints and returns the percentage of the outcomes that are true."""
    if not outcomes:
        print(f"{measure}: no cases")
        return 0
    share = 100 * sum(outcomes) / len(outcomes)
    report(f"{measure} ({sum(outcomes)} of {len(outcomes)})", share, "%", least=least, most=most)
    return share
