"""Measures whether a later statement replaces an earlier one when it should, and only then."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path

from benchmarks.capture.run import Run, report_share
from benchmarks.capture.sets import LABELS, Pair, read_pairs
from benchmarks.targets import report

LANGUAGES = ("en", "zh", "es", "de", "fr", "ja")
_DAYS_AGO = {"earlier": 45, "later": 3}
_QUIET_SECONDS = 15


class Outcome(StrEnum):
    """What became of a pair's earlier statement."""

    SUPERSEDED = "superseded"
    FLAGGED = "flagged"
    UNTOUCHED = "untouched"
    NOT_KEPT = "not kept"


_NOTICED = (Outcome.SUPERSEDED, Outcome.FLAGGED)


def measure_captures(run: Run, sets: Path, languages: Sequence[str]) -> None:
    english: dict[str, float] = {}
    multilingual = ""
    for language in sorted(languages, key=LANGUAGES.index):
        print(f"\nChanges, captured: {language}", flush=True)
        pairs = _limited_pairs(run, sets / f"changes_{language}.txt")
        if language == "en":
            base = run.new_base("Changes")
        else:
            base = multilingual = multilingual or run.new_base("Languages", embedding="multilingual")
        changes, both = _by_label(
            run, pairs, _outcomes(run, base, _capture_pairs(run, base, language, pairs))
        )
        # Where nothing was kept, nothing can be wrongly superseded, and counting that would flatter.
        kept = [outcome for outcome in both if outcome != Outcome.NOT_KEPT]
        measures: list[tuple[str, list[bool], dict[str, float]]] = [
            ("Changes superseded", [each == Outcome.SUPERSEDED for each in changes], {"least": 70}),
            ("Changes superseded or flagged", [each in _NOTICED for each in changes], {"least": 90}),
            ("Both true, but superseded", [each == Outcome.SUPERSEDED for each in kept], {"most": 2}),
            ("Both true, but flagged", [each == Outcome.FLAGGED for each in kept], {"most": 15}),
        ]
        for measure, outcomes, target in measures:
            share = report_share(measure, outcomes, **(target if language == "en" else {}))
            if language == "en":
                english[measure] = share
            elif english:
                behind = english[measure] - share if "least" in target else share - english[measure]
                report("  points behind English", behind, most=15)
        report_share("Earlier texts not kept", [each == Outcome.NOT_KEPT for each in (*changes, *both)])


def measure_writes(run: Run, sets: Path) -> None:
    print("\nChanges, written directly: en", flush=True)
    pairs, base = _limited_pairs(run, sets / "changes_en.txt"), run.new_base("Writes")

    def write(number: int, pair: Pair) -> set[str]:
        earlier, _ = (
            run.api.call("POST", f"{base}memories/", {"content": text, "user_id": str(number)})
            for text in (pair.earlier, pair.later)
        )
        return {earlier["id"]}

    earlier_ids = run.each(write, pairs)
    # Writes are weighed after they are answered, so wait until no job is left and the outcomes hold still.
    outcomes, changed_at = _outcomes(run, base, earlier_ids), time.monotonic()
    while time.monotonic() - changed_at < _QUIET_SECONDS:
        time.sleep(_QUIET_SECONDS / 5)
        run.api.reconnect()
        busy = any(run.api.call("GET", f"jobs/?state={state}")["count"] for state in ("queued", "running"))
        latest = outcomes if busy else _outcomes(run, base, earlier_ids)
        if busy or latest != outcomes:
            outcomes, changed_at = latest, time.monotonic()
    changes, both = _by_label(run, pairs, outcomes)
    report_share("Changes superseded or flagged", [each in _NOTICED for each in changes], least=85)
    report_share("Both true, but superseded", [each == Outcome.SUPERSEDED for each in both], most=2)
    report_share("Both true, but flagged", [each == Outcome.FLAGGED for each in both], most=15)


def _limited_pairs(run: Run, path: Path) -> list[Pair]:
    pairs = read_pairs(path)
    return [pair for label in LABELS for pair in [each for each in pairs if each.label == label][: run.limit]]


def _capture_pairs(run: Run, base: str, language: str, pairs: Sequence[Pair]) -> list[set[str]]:
    """Captures each pair as two conversations of a new user, and returns the ids of the first's memories."""

    def capture(user: str, which: str, text: str) -> set[str]:
        said_at = datetime.now(UTC) - timedelta(days=_DAYS_AGO[which])
        message = {"role": "user", "content": text, "created_at": said_at.isoformat()}
        body = {"messages": [message], "user_id": user, "session_id": f"{user}-{which}"}
        return {memory["id"] for memory in run.job(f"{base}capture/", body)}

    def capture_both(number: int, pair: Pair) -> set[str]:
        earlier_ids = capture(f"{language}-{number}", "earlier", pair.earlier)
        if earlier_ids:
            capture(f"{language}-{number}", "later", pair.later)
        return earlier_ids

    return run.each(capture_both, pairs)


def _outcomes(run: Run, base: str, earlier_ids: Sequence[set[str]]) -> list[Outcome]:
    """A text may have made several memories. What happened to any of them counts."""
    memories = run.listing(f"{base}memories/")
    active = {memory["id"] for memory in memories}
    flagged = {memory["id"] for memory in memories if memory.get("outdated_by")}
    flagged |= {review["old"]["id"] for review in run.listing(f"{base}review/")}

    def outcome(ids: set[str]) -> Outcome:
        if not ids:
            return Outcome.NOT_KEPT
        if ids - active:
            return Outcome.SUPERSEDED
        return Outcome.FLAGGED if ids & flagged else Outcome.UNTOUCHED

    return [outcome(ids) for ids in earlier_ids]


def _by_label(run: Run, pairs: Sequence[Pair], outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """Lists the failures, and returns the outcomes of the changes, and those of the pairs that both hold."""
    by_label: dict[str, list[Outcome]] = {label: [] for label in LABELS}
    for pair, outcome in zip(pairs, outcomes, strict=True):
        by_label[pair.label].append(outcome)
        if outcome != (Outcome.SUPERSEDED if pair.label == "change" else Outcome.UNTOUCHED):
            run.failure(f"{pair.label}, but {outcome}: {pair.earlier!r} | {pair.later!r}")
    return list(by_label.values())
