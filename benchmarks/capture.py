"""Measures how capture keeps a base clean with no LLM: `python -m benchmarks.capture [--data FOLDER]`.

The pairs in `sets/` are model-written. The folder holds `locomo.json` (Maharana et al., 2024). Everything
runs through the real capture job, on a scratch database.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import django
from django.core.management import call_command

from tools.datasets import SETS, read_pairs

if TYPE_CHECKING:
    from memorybase.memories.models import MemoryBase

OUTCOMES = ("confirmed", "superseded", "review", "both kept", "not captured")
REPEATS = 10


def new_base() -> "MemoryBase":
    from memorybase.accounts.models import Account
    from memorybase.memories.bases import BaseRequest, create_base

    account, _ = Account.objects.get_or_create(username="benchmark")
    return create_base(account.id, BaseRequest(name="Benchmark", embedding="fast"))


def capture(base: "MemoryBase", messages: list[dict[str, str]], user_id: str) -> dict[str, Any]:
    from memorybase.capture.schemas import CaptureRequest
    from memorybase.capture.start import start_capture
    from memorybase.core.inputs import parse
    from memorybase.jobs.worker import run_job

    job = start_capture(base, parse(CaptureRequest, {"messages": messages, "user_id": user_id}))
    run_job(str(job.id))
    job.refresh_from_db()
    if job.error:
        raise SystemExit(job.error["detail"])
    return dict(job.result)


def outcome(base: "MemoryBase", old: str, new: str, user_id: str) -> str:
    """Stores the old text as written, says the new one in a conversation, and returns what capture did."""
    from memorybase.memories.schemas import Draft
    from memorybase.memories.write import remember

    remember(base, [Draft(content=old, user_id=user_id)])
    name, _, text = new.rpartition(": ")
    result = capture(base, [{"role": "user", "content": text} | ({"name": name} if name else {})], user_id)
    found = (kind for kind in ("superseded", "review") if result[kind])
    return next(
        found, "both kept" if result["memories"] else "confirmed" if result["confirmed"] else "not captured"
    )


def measure_pairs(path: Path, *, verbose: bool) -> int:
    """Prints the outcomes of the pairs, and returns the number of wrong merges and supersessions."""
    base, table = new_base(), Counter[tuple[str, str]]()
    expected = dict(zip(("restatement", "replacement", "doubtful", "unrelated"), OUTCOMES, strict=False))
    for number, (kind, old, new) in enumerate(read_pairs(path)):
        found = outcome(base, old, new, str(number))
        table[kind, found] += 1
        if verbose and found != expected[kind]:
            print(f"  {kind}, but {found}: {old} | {new}")
    print(f"\n{path.name:<28}{''.join(f'{name:>14}' for name in OUTCOMES)}")
    for kind in expected:
        print(f"{kind:<28}{''.join(f'{table[kind, name]:>14}' for name in OUTCOMES)}")
    wrong = {
        name: sum(table[kind, name] for kind in expected if expected[kind] != name) for name in OUTCOMES[:2]
    }
    print(f"Wrong merges: {wrong['confirmed']}. Wrong supersessions: {wrong['superseded']}.")
    return sum(wrong.values())


def measure_repeats(path: Path, sessions: int) -> int:
    """Captures each session nine more times, and returns the number of memories that this added."""
    base, once = new_base(), 0
    for number, conversation in enumerate(json.loads(path.read_text("utf-8"))):
        by_session = groupby(conversation["turns"], lambda turn: turn["session"])
        for _, turns in islice(by_session, sessions):
            messages = [{"role": "user", "name": turn["speaker"], "content": turn["text"]} for turn in turns]
            before = base.memories.count()
            capture(base, messages, str(number))
            once += base.memories.count() - before
            for _ in range(REPEATS - 1):
                capture(base, messages, str(number))
    print(f"\nLoCoMo, each session captured once: {once} memories. {REPEATS} times: {base.memories.count()}.")
    return base.memories.count() - once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds locomo.json")
    parser.add_argument("--sessions", type=int, default=2, help="of each LoCoMo conversation")
    parser.add_argument("--verbose", action="store_true", help="list the pairs that came out otherwise")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            dict.fromkeys(["DATABASE_URL", "REDIS_URL", "MEMORYBASE_LLM_PROVIDER"], ""),
            MEMORYBASE_DATA_DIR=folder,
            DJANGO_SETTINGS_MODULE="memorybase.site.settings",
        )
        django.setup()
        call_command("migrate", verbosity=0)
        faults = measure_pairs(SETS / "capture_pairs.txt", verbose=options.verbose)
        if options.data:
            faults += measure_repeats(options.data / "locomo.json", options.sessions)
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
