"""Measures the built-in extractors: `python -m benchmarks.extraction --data FOLDER`.

The folder holds `prefeval.json` (Zhao et al., 2025) and `locomo.json` (Maharana et al., 2024). The sets in
`sets/` are model-written, and are measured with or without it.
"""

import argparse
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from memorybase.capture.readers import new_reader
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import Floats
from strategies.conversation import Brief, Kept, Utterance
from strategies.extractors import extract
from tools.datasets import SETS

AT = datetime(2025, 1, 1, tzinfo=UTC)
READER = new_reader()
ORDER = ("user-preferences", "facts", "summarization")


@dataclass(frozen=True)
class Figure:
    measure: str
    part: int
    whole: int
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        return (self.least or 0) <= self.part / self.whole <= (1 if self.most is None else self.most)

    def __str__(self) -> str:
        target = f">= {self.least:.0%}" if self.least else "" if self.most is None else f"<= {self.most:.0%}"
        verdict = target and ("met" if self.met else "MISSED")
        count = f"{self.part}/{self.whole}"
        return f"{self.measure:<58}{self.part / self.whole:>7.1%}{count:>15}  {target:<8}{verdict}".rstrip()


@cache
def embed(text: str) -> Floats:
    return profiles.FAST.encoder.passage(text)


def load(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def keeps(strategy: str, texts: Sequence[str], *, prompt: str | None = None) -> tuple[int, int]:
    """How many of the texts yield a memory, each as a conversation of its own, and out of how many."""
    briefs = (Brief([Utterance("user", text, AT)], READER, embed, prompt) for text in texts)
    return sum(bool(extract(strategy, brief).kept) for brief in briefs), len(texts)


def prefeval(rows: list[dict[str, str]]) -> Iterator[Figure]:
    stated, asked = ([row[column] for row in rows] for column in ("preference", "question"))
    yield Figure("PrefEval: preferences captured", *keeps("user-preferences", stated), least=0.92)
    yield Figure("PrefEval: questions captured by mistake", *keeps("user-preferences", asked), most=0.03)


def cited_turns(conversations: list[Any]) -> Figure:
    texts = []
    for conversation in conversations:
        cited = {turn for question in conversation["questions"] for turn in question["evidence"]}
        texts += [turn["text"] for turn in conversation["turns"] if turn["id"] in cited]
    return Figure("LoCoMo: cited turns yielding a fact", *keeps("facts", texts), least=0.85)


def sessions(conversation: Any) -> dict[int, list[Utterance]]:
    return {
        number: [Utterance("user", turn["text"], AT, turn["speaker"]) for turn in turns]
        for number, turns in groupby(conversation["turns"], lambda turn: turn["session"])
    }


def long_words(texts: Iterable[str]) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", " ".join(texts).lower()))


def summaries(conversations: list[Any]) -> Iterator[Figure]:
    size = spoken = found = wanted = 0
    for conversation in conversations:
        turns = {turn["id"]: turn for turn in conversation["turns"]}
        summary = {
            number: "\n".join(kept.text for kept in extract("summarization", Brief(said, READER, embed)).kept)
            for number, said in sessions(conversation).items()
        }
        size += sum(map(len, summary.values()))
        spoken += sum(len(turn["text"]) for turn in turns.values())
        for question in (each for each in conversation["questions"] if each["category"] == 4):
            evidence = [turns[cited] for cited in question["evidence"] if cited in turns]
            answer = long_words([str(question["answer"])]) & long_words(turn["text"] for turn in evidence)
            wanted += len(answer)
            found += len(answer & long_words(summary[turn["session"]] for turn in evidence))
    yield Figure("LoCoMo: summary size, speakers' names included", size, spoken, most=0.3)
    yield Figure("LoCoMo: answer words still in the summary", found, wanted, least=0.72)


def capture(said: Sequence[Utterance]) -> set[str]:
    taken: list[Kept] = []
    for strategy in ORDER:
        taken += extract(strategy, Brief(said, READER, embed, taken=tuple(taken))).kept
    return {kept.text for kept in taken}


def repeats(conversations: list[Any]) -> Figure:
    said = [next(iter(sessions(conversation).values())) for conversation in conversations]
    once = {text for session in said for text in capture(session)}
    again = {text for _ in range(9) for session in said for text in capture(session)}
    return Figure("LoCoMo: texts added by nine more captures", len(again - once), len(once), most=0)


def written(language: str) -> Iterator[Figure]:
    rows, name = load(SETS / f"capture_{language}.json"), language.capitalize()
    negatives = [text for texts in rows["hard_negatives"].values() for text in texts]
    idle = rows["small_talk"] + rows["questions"]
    yield Figure(f"{name}: preferences captured", *keeps("user-preferences", rows["preferences"]))
    yield Figure(
        f"{name}: hard negatives captured by mistake", *keeps("user-preferences", negatives), most=0.1
    )
    yield Figure(f"{name}: facts captured", *keeps("facts", rows["facts"]))
    yield Figure(f"{name}: small talk and questions yielding a fact", *keeps("facts", idle), most=0.1)


def subjects() -> Iterator[Figure]:
    rows = load(SETS / "capture_subjects.json")
    for label, on_subject in (("on", True), ("off", False)):
        counts = [
            keeps("custom-prompt", texts, prompt=row["prompt"])
            for row in rows["prompts"]
            for subject, texts in rows["sentences"].items()
            if (subject == row["subject"]) == on_subject
        ]
        kept, offered = map(sum, zip(*counts, strict=True))
        yield Figure(f"Custom prompt: sentences {label} its subject kept", kept, offered)


def figures(data: Path | None) -> Iterator[Figure]:
    if data:
        conversations = load(data / "locomo.json")
        yield from prefeval(load(data / "prefeval.json"))
        yield cited_turns(conversations)
        yield from summaries(conversations)
        yield repeats(conversations)
    yield from written("english")
    yield from written("chinese")
    yield from subjects()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with prefeval.json and locomo.json")
    options = parser.parse_args()
    for name in ("prefeval.json", "locomo.json") if options.data else ():
        if not (options.data / name).is_file():
            parser.error(f"{options.data} has no {name}")
    # The settings say where the models are.
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")
    met = True
    for figure in figures(options.data):
        print(figure, flush=True)
        met &= figure.met
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
