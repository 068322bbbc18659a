"""Measures capture's time, and how much of an answer a search then finds, on BEAM (Tavakoli et al., 2025)."""

import json
import re
import time
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.capture.run import BUDGET, Run
from benchmarks.targets import report

_WORD = re.compile(r"[a-z]{4,}|\d+")
_COMMON = (
    "about also been from have into that their them then there they this were what when which will with your"
)


class _Figures:
    """One server's base, and what has been measured on it."""

    def __init__(self, run: Run) -> None:
        self.run, self.base = run, run.new_base("BEAM")
        self.seconds: list[float] = []
        self.shares = defaultdict[str, list[float]](list)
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

    def ask(self, user: str, chat: dict[str, Any]) -> None:
        texts = {message["id"]: message["text"] for message in chat["messages"]}
        for question in [each for each in chat["questions"] if each["answer"]][: self.run.limit]:
            evidence = "\n".join(texts[id_] for id_ in question["evidence"])
            key_words = (_words(question["answer"]) & _words(evidence)) - _words(question["question"])
            if not key_words:
                continue
            search = {"query": question["question"], "user_id": user, "limit": 30}
            results = self.run.api.call("POST", f"{self.base}search/", search)["results"]
            missing = key_words - _words("\n".join(result["content"] for result in results)[:BUDGET])
            self.shares[question["kind"]].append(100 * (1 - len(missing) / len(key_words)))
            if missing:
                lack = f"lacks {sorted(missing)} of {len(key_words)} key words"
                self.run.failure(f"{question['kind']}: {question['question']!r} {lack}")

    def report_shares(self, measure: str, least: float | None = None) -> None:
        shares = [share for shares in self.shares.values() for share in shares]
        report(f"{measure} ({len(shares)} questions)", mean(shares or [0]), "%", least=least)
        for kind, shares in sorted(self.shares.items()):
            report(f"  {kind} ({len(shares)})", mean(shares), "%")


def measure(run: Run, other: Run | None, data: Path, chats: int | None) -> None:
    """With `other`, the two servers take each chat in turn, so a busy spell of the machine slows both."""
    if not (path := data / "beam.json").is_file():
        raise SystemExit(f"{path} is missing. Name its folder with --data.")
    print("\nBEAM", flush=True)
    ours, theirs = _Figures(run), _Figures(other) if other else None
    for number, chat in enumerate(json.loads(path.read_bytes())[:chats], 1):
        size = sum(len(message["text"].encode()) for message in chat["messages"]) // 1000
        for figures in filter(None, [ours, theirs]):
            figures.capture(str(number), chat)
            figures.ask(str(number), chat)
        report(f"Capture of chat {number}, {size} KB", ours.seconds[-1], " s")
        if theirs:
            report("  by the other checkout", theirs.seconds[-1], " s")
    ours.report_shares("Key words found", least=85)
    if theirs:
        theirs.report_shares("Key words found by the other checkout")
        ratio = sum(ours.seconds) / sum(theirs.seconds)
        report("Time to capture, against the other checkout", ratio, "x", most=0.75)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower())).difference(_COMMON.split())
