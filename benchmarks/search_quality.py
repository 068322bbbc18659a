"""Whether the right memory comes back, and whether the score says so."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.client import Api
from benchmarks.stock_mem0 import StockMem0
from benchmarks.targets import report
from tools.datasets import SETS, Mark, read_stores

Conversation = dict[str, Any]
Hits = list[dict[str, Any]]


def _percent(values: Iterable[float]) -> float:
    return 100 * mean(values)


def _passes(hits: Hits) -> bool:
    return bool(hits) and hits[0]["score"] > 0.5


def _memories(conversation: Conversation, kind: str) -> list[dict[str, Any]]:
    """Returns a conversation's memories. Each one's metadata names the turns that it stands for."""
    if kind == "turns":
        return [
            {
                "content": f"{turn['speaker']}: {turn['text']}",
                "type": "turn",
                "session_id": str(turn["session"]),
                "created_at": turn["at"],
                "metadata": {"turns": [turn["id"]]},
            }
            for turn in conversation["turns"]
        ]
    times = {turn["id"]: turn["at"] for turn in conversation["turns"]}
    return [
        {
            "content": fact["text"],
            "created_at": next((times[turn] for turn in fact["turns"] if turn in times), None),
            "metadata": {"turns": fact["turns"]},
        }
        for fact in conversation["facts"]
    ]


def _recall(conversations: list[Conversation], ask: Callable[[int, str], Hits]) -> float:
    """The share of each question's evidence turns among the memories returned, on average."""
    shares = []
    for number, conversation in enumerate(conversations):
        for question in conversation["questions"]:
            returned = {
                turn for hit in ask(number, question["question"]) for turn in hit["metadata"]["turns"]
            }
            shares.append(len(returned & set(question["evidence"])) / len(set(question["evidence"])))
    return _percent(shares)


def _swapped(conversations: list[Conversation], number: int) -> list[str]:
    """The next conversation's questions, about this one's speakers: plausible, but mostly unanswerable."""
    other = conversations[(number + 1) % len(conversations)]
    names = dict(zip(other["speakers"], conversations[number]["speakers"], strict=True))
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b")
    return [pattern.sub(lambda found: names[found[0]], row["question"]) for row in other["questions"]]


def _stock(conversations: list[Conversation], kind: str) -> None:
    stores = [StockMem0() for _ in conversations]
    for store, conversation in zip(stores, conversations, strict=True):
        for memory in _memories(conversation, kind):
            store.add(memory["content"], memory["metadata"])
    recall = _recall(conversations, lambda number, query: stores[number].search(query, threshold=0))
    report(f"Recall@10 on {kind}, stock mem0", recall)


def _locomo(api: Api, conversations: list[Conversation], kind: str, profile: str) -> None:
    bases = [
        api.imported_base(f"{kind} {number}, {profile}", profile, _memories(conversation, kind))
        for number, conversation in enumerate(conversations)
    ]

    def recall(**options: object) -> float:
        return _recall(conversations, lambda number, query: api.search(bases[number], query, **options))

    at_ten = recall(threshold=0)
    target = {"turns": 85, "facts": 70}[kind] if profile == "english" else None
    report(f"Recall@10 on {kind}, {profile}", at_ten, least=target)
    if profile != "english":
        return
    report("  lost to the default threshold", at_ten - recall(), most=3)
    report("  with rerank", recall(threshold=0, rerank=True))
    if kind == "facts":
        _scores(api, conversations, bases)


def _scores(api: Api, conversations: list[Conversation], bases: list[str]) -> None:
    off_topic = json.loads((SETS / "search_off_topic.json").read_bytes())["queries"]

    def passing(queries: Callable[[int], list[str]]) -> float:
        return _percent(
            _passes(api.search(base, query)) for n, base in enumerate(bases) for query in queries(n)
        )

    passes: dict[bool, list[bool]] = {True: [], False: []}
    for base, conversation in zip(bases, conversations, strict=True):
        for question in conversation["questions"]:
            hits = api.search(base, question["question"])
            returned = {turn for hit in hits for turn in hit["metadata"]["turns"]}
            passes[not returned.isdisjoint(question["evidence"])].append(_passes(hits))
    report("  over 0.5: some evidence was returned", _percent(passes[True]), "%")
    report("  over 0.5: none was", _percent(passes[False]), "%")
    report("  over 0.5: names swapped", passing(lambda number: _swapped(conversations, number)), "%", most=38)
    report("  over 0.5: off-topic", passing(lambda _: off_topic), "%", most=2)


def _small_stores(api: Api, name: str, profile: str, *, least_passing: float | None) -> None:
    first, passing, off_topic = [], [], []
    for store in json.loads((SETS / f"search_{name}.json").read_bytes())["stores"]:
        base = api.base(name, profile, [{"content": fact} for fact in store["facts"]])
        for question in store["questions"]:
            hits = api.search(base, question["query"], threshold=0)
            first.append(bool(hits) and hits[0]["content"] == store["facts"][question["fact"]])
            passing.append(_passes(hits))
        off_topic += [_passes(api.search(base, query)) for query in store["off_topic"]]
    report(
        f"The {name} set ({len(first)} questions), {profile}: right fact first",
        _percent(first),
        "%",
        least=85,
    )
    report("  over 0.5", _percent(passing), "%", least=least_passing)
    report(f"  off-topic ({len(off_topic)}) over 0.5", _percent(off_topic), "%", most=5)


def near_misses(api: Api, path: Path, profile: str) -> None:
    """Asks small stores what they answer, and what they only seem to. Each store is one user's."""
    stores = read_stores(path)
    memories = [
        {"content": text, "user_id": str(n)} for n, store in enumerate(stores) for text in store.memories
    ]
    base = api.imported_base(f"stores, {profile}", profile, memories)
    passes: dict[Mark, list[bool]] = {mark: [] for mark in Mark}
    first, related = [], []
    for number, store in enumerate(stores):
        for query in store.queries:
            hits = api.search(base, query.text, user_id=str(number))
            passes[query.mark].append(_passes(hits))
            under, found = {store.memories[at] for at in query.under}, [hit["content"] for hit in hits]
            if query.answers:
                first.append(bool(under.intersection(found[:1])))
            else:
                related.append(bool(under.intersection(found)))
    questions, tasks, misses = passes.values()
    least, most = (None, None) if profile == "fast" else (88, 15)
    report(f"Small stores, {profile}: the right memory first", _percent(first), "%")
    report(f"  over 0.5: answerable questions ({len(questions)})", _percent(questions), "%", least=least)
    report(f"  over 0.5: tasks that need a memory ({len(tasks)})", _percent(tasks), "%")
    report(f"  over 0.5: near misses ({len(misses)})", _percent(misses), "%", most=most)
    report("  near misses that still return their related memory", _percent(related), "%")


def run(api: Api, conversations: list[Conversation], stores: Path) -> None:
    for profile in ("english", "multilingual", "fast"):
        near_misses(api, stores, profile)
    _small_stores(api, "tiny", "english", least_passing=80)
    _small_stores(api, "chinese", "multilingual", least_passing=None)
    for kind in ("turns", "facts"):
        _stock(conversations, kind)
        for profile in ("fast", "multilingual", "english"):
            _locomo(api, conversations, kind, profile)
