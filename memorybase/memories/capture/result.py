"""A capture's result. Each list is cut to a size, and `counts` says how long it really is."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from memorybase.bases.models import Memory, State
from memorybase.bases.shapes import MemoryBody, describe_memory
from memorybase.memories.capture.ledger import Entry, Ledger
from memorybase.memories.models import TokenUsage
from memorybase.privacy.inspection import clean_cut
from strategies.conversation import Skipped
from strategies.statements.wording import tokens

_MOST_LISTED = 1_000
_MOST_CHARACTERS = 2_000_000
_EXCERPT = 1_000
_MOST_LOOKED_AT = 50


def _words(text: str) -> list[str]:
    return tokens(text[: _EXCERPT * 4])


def left_out(skipped: Iterable[Skipped], kept: Iterable[str]) -> list[Skipped]:
    """Each text once, with its first reason, unless a strategy kept it."""
    holding: defaultdict[str, list[str]] = defaultdict(list)
    for text in set(kept):
        words = _words(text)
        line = f" {' '.join(words)} "
        for word in set(words):
            holding[word].append(line)

    def is_kept(text: str) -> bool:
        words = _words(text)
        lines: list[str] = min((holding.get(word, []) for word in words), key=len, default=[])
        return any(f" {' '.join(words)} " in line for line in lines[:_MOST_LOOKED_AT])

    return [item for item in _once(skipped) if not is_kept(item.text)]


def _once(skipped: Iterable[Skipped]) -> list[Skipped]:
    first: dict[str, Skipped] = {}
    for item in skipped:
        first.setdefault(item.text, item)
    return list(first.values())


def _excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT else f"{text[: clean_cut(text, _EXCERPT)]}…"


def _brief(memory: Memory) -> dict[str, Any]:
    return {"id": str(memory.id), "content": _excerpt(memory.content)}


def _described(entries: Sequence[Entry]) -> list[MemoryBody]:
    bodies, size = [], 0
    for entry in entries[:_MOST_LISTED]:
        bodies.append(describe_memory(entry.memory))
        if (size := size + len(str(bodies[-1]))) > _MOST_CHARACTERS:
            break
    return bodies


def report(ledger: Ledger, skipped: Iterable[Skipped]) -> dict[str, Any]:
    entries = ledger.entries.values()
    # A memory that came back is as new to a search as one that was added.
    added = [e for e in entries if e.was is None or (e.was == State.SUPERSEDED and e.is_active)]
    lists: dict[str, list[dict[str, Any]]] = {
        "skipped": [{"content": _excerpt(item.text), "reason": item.reason} for item in _once(skipped)],
        "confirmed": [
            {**_brief(e.memory), "confirmations": e.memory.confirmations}
            for e in entries
            if e.confirmed and e.is_active
        ],
        "superseded": [
            {**_brief(e.memory), "superseded_by": str(e.memory.superseded_by)}
            for e in entries
            if not e.is_active and e.was != State.SUPERSEDED
        ],
        "review": [
            {
                "id": str(review.id),
                "old": _brief(review.old),
                "new": _brief(review.new),
                "reason": review.reason,
            }
            for review in ledger.reviews
        ],
    }
    return {
        "memories": _described(added),
        **{name: items[:_MOST_LISTED] for name, items in lists.items()},
        "counts": {"memories": len(added), **{name: len(items) for name, items in lists.items()}},
    }


def describe_usage(usage: Sequence[TokenUsage]) -> dict[str, Any]:
    figures = ("calls", "prompt_tokens", "completion_tokens")
    rows = [
        {"strategy": row.strategy_id and str(row.strategy_id), "purpose": row.purpose}
        | {name: getattr(row, name) for name in figures}
        for row in usage
    ]
    return {**{name: sum(getattr(row, name) for row in usage) for name in figures}, "by_strategy": rows}
