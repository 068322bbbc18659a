"""Measures whether a conversation that is captured again adds memories, on LoCoMo (Maharana et al., 2024)."""

from itertools import groupby, islice
from pathlib import Path
from typing import Any

from benchmarks.capture.run import Run
from benchmarks.locomo import read_conversations
from benchmarks.targets import report

_SESSIONS = 2
_CAPTURES = 10


def measure(run: Run, data: Path) -> None:
    conversations = read_conversations(data)[: run.limit]
    print("\nLoCoMo, captured again and again", flush=True)
    base = run.new_base("Repeats")

    def capture(number: int, conversation: dict[str, Any]) -> tuple[int, int]:
        """Returns how many memories the first capture of each session made, and how many the later ones."""

        def count() -> int:
            listing = f"{base}memories/?user_id={number}&page_size=1&state="
            return sum(run.api.call("GET", listing + state)["count"] for state in ("active", "superseded"))

        first = 0
        for _, turns in islice(groupby(conversation["turns"], lambda turn: turn["session"]), _SESSIONS):
            messages = [{"role": "user", "name": turn["speaker"], "content": turn["text"]} for turn in turns]
            body, before = {"messages": messages, "user_id": str(number)}, count()
            run.job(f"{base}capture/", body)
            first += count() - before
            for _ in range(_CAPTURES - 1):
                run.job(f"{base}capture/", body)
        return first, count() - first

    counts = run.each(capture, conversations)
    report("Memories from capturing each session once", sum(first for first, _ in counts))
    report(f"  added by {_CAPTURES - 1} more captures of each", sum(later for _, later in counts), most=0)
