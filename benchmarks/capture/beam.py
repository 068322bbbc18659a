"""Measures capture's time, and what a search then finds and how quickly, on BEAM (Tavakoli et al., 2025)."""

import json
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.capture.run import BUDGET, Run, report_share
from benchmarks.targets import report

_WORD = re.compile(r"[a-z]{4,}|\d+")
_COMMON = (
    "about also been from have into that their them then there they this were what when which will with your"
)
_RETURNED, _NOT_RETURNED, _NO_ANSWER = "the answer was returned", "it was missed", "the chat has none"
# An answer counts as returned with this percentage of its key words.
_RETURNED_FROM = 50
_CLIENTS, _ROUNDS = 32, 3


class _Figures:
    """One server's base, and what has been measured on it."""

    def __init__(self, run: Run) -> None:
        self.run, self.base = run, run.new_base("BEAM")
        self.seconds: list[float] = []
        self.shares = defaultdict[str, list[float]](list)
        self.successes: dict[str, list[bool]] = {_RETURNED: [], _NOT_RETURNED: [], _NO_ANSWER: []}
        self.reranked: list[float] = []
        # The first capture loads the models, which is not what is timed.
        messages = [{"role": "user", "content": text} for text in ("I live in Oslo.", "I moved to Bergen.")]
        run.job(f"{self.base}capture/", {"messages": messages, "user_id": "warm-up"})

    def capture(self, user: str, chat: dict[str, Any]) -> None:
        self.run.api.reconnect()
        started = time.perf_counter()
        for session, group in groupby(chat["messages"], lambda message: message["session"]):
            messages = [{"role": m["role"], "content": m["text"], "created_at": m["at"]} for m in group]
            body = {
                "messages": messages[: self.run.limit],
                "user_id": user,
                "session_id": f"{user}-{session}",
            }
            self.run.job(f"{self.base}capture/", body)
        self.seconds.append(time.perf_counter() - started)

    def search(self, user: str, question: str, **options: bool) -> list[dict[str, Any]]:
        body = {"query": question, "user_id": user, "limit": 30, **options}
        return list(self.run.api.call("POST", f"{self.base}search/", body)["results"])

    def ask(self, user: str, chat: dict[str, Any]) -> None:
        texts = {message["id"]: message["text"] for message in chat["messages"]}
        for question in chat["questions"][: self.run.limit]:
            results = self.search(user, question["question"])
            is_success = bool(results) and results[0]["score"] > 0.5
            if not question["answer"]:
                self.successes[_NO_ANSWER].append(is_success)
                continue
            evidence = "\n".join(texts[id_] for id_ in question["evidence"])
            key_words = (_words(question["answer"]) & _words(evidence)) - _words(question["question"])
            if not key_words:
                continue
            missing = key_words - _first_words(results)
            self.shares[question["kind"]].append(share := 100 * (1 - len(missing) / len(key_words)))
            self.successes[_RETURNED if share >= _RETURNED_FROM else _NOT_RETURNED].append(is_success)
            reranked = self.search(user, question["question"], rerank=True)
            self.reranked.append(100 * len(key_words & _first_words(reranked)) / len(key_words))
            if missing:
                lack = f"lacks {sorted(missing)} of {len(key_words)} key words"
                self.run.failure(f"{question['kind']}: {question['question']!r} {lack}")

    def searches_a_second(self, asked: list[tuple[str, str]]) -> float:
        with ThreadPoolExecutor(_CLIENTS) as pool:
            started = time.perf_counter()
            list(pool.map(lambda each: self.search(*each), asked))
            return len(asked) / (time.perf_counter() - started)

    def report_successes(self) -> None:
        returned, not_returned, no_answer = self.successes.values()
        report_share(f"Over 0.5 when {_RETURNED}", returned, least=85)
        report_share("Over 0.5 when it was not, for either reason", not_returned + no_answer, most=50)
        report_share(f"  {_NOT_RETURNED}", not_returned)
        report_share(f"  {_NO_ANSWER}", no_answer)

    def report_shares(self, measure: str, least: float | None = None) -> None:
        shares = [share for shares in self.shares.values() for share in shares]
        report(f"{measure} ({len(shares)} questions)", mean(shares or [0]), "%", least=least)
        for kind, shares in sorted(self.shares.items()):
            report(f"  {kind} ({len(shares)})", mean(shares), "%")
        report("  all, with rerank", mean(self.reranked or [0]), "%")


def measure(run: Run, other: Run | None, data: Path, chats: int | None) -> None:
    """With `other`, the two servers take each chat in turn, so a busy spell of the machine slows both."""
    if not (path := data / "beam.json").is_file():
        raise SystemExit(f"{path} is missing. Name its folder with --data.")
    print("\nBEAM", flush=True)
    ours, theirs = _Figures(run), _Figures(other) if other else None
    asked = []
    for number, chat in enumerate(json.loads(path.read_bytes())[:chats], 1):
        asked += [(str(number), each["question"]) for each in chat["questions"][: run.limit]]
        size = sum(len(message["text"].encode()) for message in chat["messages"]) // 1000
        for figures in filter(None, [ours, theirs]):
            figures.capture(str(number), chat)
            figures.ask(str(number), chat)
        report(f"Capture of chat {number}, {size} KB", ours.seconds[-1], " s")
        if theirs:
            report("  by the other checkout", theirs.seconds[-1], " s")
    ours.report_shares("Key words found", least=88)
    ours.report_successes()
    if theirs:
        theirs.report_shares("Key words found by the other checkout")
        theirs.report_successes()
        _compare_searches(ours, theirs, asked)
        ratio = sum(ours.seconds) / sum(theirs.seconds)
        report("Time to capture, against the other checkout", ratio, "x", most=0.75)


def _compare_searches(ours: _Figures, theirs: _Figures, asked: list[tuple[str, str]]) -> None:
    """`asked` are pairs of a user and a question."""
    both = ours, theirs
    times: list[list[float]] = [[], []]
    for each in both:
        each.run.api.reconnect()
    for user, question in asked * _ROUNDS:
        for figures, taken in zip(both, times, strict=True):
            started = time.perf_counter()
            figures.search(user, question)
            taken.append(1000 * (time.perf_counter() - started))
    report("Median search", median(times[0]), " ms")
    report("  against the other checkout", median(times[0]) / median(times[1]), "x", most=2.5)
    rates = [[each.searches_a_second(asked * 2) for each in both] for _ in range(_ROUNDS)]
    report(f"Searches a second, with {_CLIENTS} clients", median(own for own, _ in rates))
    report("  against the other checkout", median(own / other for own, other in rates), "x", least=0.5)


def _first_words(results: list[dict[str, Any]]) -> set[str]:
    return _words("\n".join(result["content"] for result in results)[:BUDGET])


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower())).difference(_COMMON.split())
