"""Fits the ranking and the built-in profiles' scores, and writes `memorybase/search/weights.py`.

    python -m benchmarks.fit_score --data FOLDER

FOLDER holds `locomo.json`, from LoCoMo (Maharana et al., 2024). Of `benchmarks/sets`, only
`development/search_stores.txt` is read.
"""

import argparse
import json
import os
import random
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fit_ranking import Search, fit_answer, fit_signals
from memorybase.search import weights
from memorybase.search.calibration import (
    Trial,
    TrialGroup,
    build_segment,
    built_in_trials,
    english_pairs,
    fit_weights,
    load_calibration_set,
    measure_scale,
    run_trial,
    share_over_half,
)
from memorybase.search.candidates import Candidates
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import CachingEncoder, Encoder
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.score import Calibration
from memorybase.search.segment import IndexEntry, Segment
from memorybase.search.windows import split_windows
from tools.datasets import SETS, Mark, read_stores

_STIFFNESS = 0.0003
# The say of answerable, swapped and off-topic questions, over all the conversations.
_SAY = {"facts": (1.0, 0.3, 1.0), "turns": (0.3, 0.15, 0.3)}
_STORES = SETS / "development" / "search_stores.txt"
# The say of the small stores' queries: on a profile that is not judged, and with the judge.
_SAY_UNJUDGED = {Mark.QUESTION: 0.5, Mark.NEAR_MISS: 0.55}
_SAY_JUDGED = {Mark.QUESTION: 1.68, Mark.TASK: 0.4, Mark.NEAR_MISS: 1.05}
# The say of LoCoMo's own questions with the judge, and of the swapped ones. It reads one in so many.
_SAY_ANSWERABLE, _SAY_SWAPPED, _JUDGED_ONE_IN = 0.5, 1.0, 3
_SAY_STRANGERS_TASKS = 0.12


@dataclass(frozen=True)
class Conversation:
    speakers: list[str]
    questions: list[str]
    stores: dict[str, Segment]


def _text(item: dict[str, Any]) -> str:
    return f"{item['speaker']}: {item['text']}" if "speaker" in item else str(item["text"])


def _segment(encoder: Encoder, items: Sequence[dict[str, Any]]) -> Segment:
    entries = []
    for row, item in enumerate(items):
        is_turn, text = "speaker" in item, _text(item)
        vectors = np.stack([encoder.passage(window) for window in split_windows(text)])
        at = datetime.fromisoformat(item["at"]).timestamp()
        thread = (None, str(item["session"])) if is_turn else None
        entries.append(IndexEntry(row, text, vectors, created_at=at, thread=thread))
    segment = Segment()
    segment.add(entries)
    return segment


def _conversation(encoder: Encoder, given: dict[str, Any]) -> Conversation:
    questions = [question["question"] for question in given["questions"]]
    return Conversation(given["speakers"], questions, {kind: _segment(encoder, given[kind]) for kind in _SAY})


def _swapped(theirs: Conversation, ours: Conversation) -> list[str]:
    """Plausible questions with no answer: another conversation's, asked about our speakers."""
    names = dict(zip(theirs.speakers, ours.speakers, strict=True))
    pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\b")
    return [pattern.sub(lambda match: names[match[0]], question) for question in theirs.questions]


def _conversation_groups(
    encoder: Encoder, conversations: Sequence[Conversation], index: int
) -> list[TrialGroup]:
    ours = conversations[index]
    asked = {
        "answerable": ours.questions,
        "swapped": _swapped(conversations[(index + 1) % len(conversations)], ours),
        "off-topic": load_calibration_set("english").off_topic,
    }
    return [
        TrialGroup(
            f"{kind}: {name}",
            [run_trial(encoder, [segment], query) for query in queries],
            name == "answerable",
            say / len(conversations),
        )
        for kind, segment in ours.stores.items()
        for (name, queries), say in zip(asked.items(), _SAY[kind], strict=True)
    ]


def _haystack_groups(encoder: Encoder, conversations: Sequence[Conversation]) -> list[TrialGroup]:
    """Short facts among a few hundred strangers, and among thousands, to show what size alone does."""
    given, chance = load_calibration_set("english"), random.Random(0)
    everything = [segment for conversation in conversations for segment in conversation.stores.values()]
    needles = build_segment(encoder, (fact for fact, _ in given.facts))
    answerable, off_topic = [], []
    for hay in ([chance.choice(conversations).stores["facts"]], everything):
        answerable += [run_trial(encoder, [needles, *hay], query) for _, query in english_pairs()]
        off_topic += [run_trial(encoder, [needles, *hay], query) for query in given.off_topic]
    return [
        TrialGroup("large stores: answerable", answerable, True, 0.3),
        TrialGroup("large stores: off-topic", off_topic, False, 0.3),
    ]


def _report(name: str, shares: Sequence[tuple[float, int]]) -> None:
    mean = sum(share * count for share, count in shares) / sum(count for _, count in shares)
    each = " ".join(f"{share:.0%}" for share, _ in shares) if len(shares) > 1 else ""
    print(f"  {name:40} {mean:6.1%}  {each}")


def _search(encoder: Encoder, segment: Segment, query: str) -> Candidates:
    """Gathers the candidates as `english` does, with its adapter."""
    found = run_trial(encoder, [segment], query).found
    return replace(found, probe=replace(found.probe, adapted=profiles.ENGLISH.adapt(found.probe.vector)))


def _store_searches(encoder: Encoder) -> dict[Mark, list[Search]]:
    searches: dict[Mark, list[Search]] = {mark: [] for mark in Mark}
    for store in read_stores(_STORES):
        segment = build_segment(encoder, store.memories)
        for query in store.queries:
            found = _search(encoder, segment, query.text)
            searches[query.mark].append(Search(found, query.answers, store.memories, has_every_answer=True))
    return searches


def _strangers_tasks(encoder: Encoder) -> list[Search]:
    """Gives each small store the tasks of one far down the file, which it seldom can help with."""
    stores, searches = read_stores(_STORES), []
    for number, store in enumerate(stores):
        segment, far = build_segment(encoder, store.memories), stores[number - len(stores) // 2]
        tasks = [query.text for query in far.queries if query.mark is Mark.TASK]
        searches += [Search(_search(encoder, segment, task), [], store.memories) for task in tasks]
    return searches


def _near_miss_groups(encoder: Encoder) -> list[TrialGroup]:
    trials: dict[Mark, list[Trial]] = {mark: [] for mark in Mark}
    for store in read_stores(_STORES):
        segments = [build_segment(encoder, store.memories)]
        for query in store.queries:
            trials[query.mark].append(run_trial(encoder, segments, query.text))
    return [
        TrialGroup(f"stores: {mark.name.lower()}", trials[mark], mark is Mark.QUESTION, say)
        for mark, say in _SAY_UNJUDGED.items()
    ]


def _conversation_searches(
    encoder: Encoder, data: Sequence[dict[str, Any]]
) -> tuple[list[Search], list[Search]]:
    """Returns the searches for the conversations' own questions, and for some swapped ones."""
    conversations = [_conversation(encoder, given) for given in data]
    own, swapped = [], []
    for number, (given, ours) in enumerate(zip(data, conversations, strict=True)):
        others = _swapped(conversations[(number + 1) % len(data)], ours)[::_JUDGED_ONE_IN]
        for kind, segment in ours.stores.items():
            texts = list(map(_text, given[kind]))
            turns = [{*item.get("turns", [item.get("id")])} for item in given[kind]]
            for question in given["questions"]:
                if answers := [
                    row for row, ids in enumerate(turns) if ids.intersection(question["evidence"])
                ]:
                    own.append(Search(_search(encoder, segment, question["question"]), answers, texts))
            swapped += [Search(_search(encoder, segment, query), [], texts) for query in others]
    return own, swapped


def fit_ranking(encoder: Encoder, data: Sequence[dict[str, Any]], calibration: Calibration) -> None:
    """Sets `weights.RANKING` and `weights.ANSWER`, which all profiles share. They are fitted on `english`."""
    own, swapped = _conversation_searches(encoder, data)
    weights.RANKING = fit_signals(own, calibration)
    groups = [(searches, _SAY_JUDGED[mark]) for mark, searches in _store_searches(encoder).items()]
    groups += [(own[::_JUDGED_ONE_IN], _SAY_ANSWERABLE), (swapped, _SAY_SWAPPED)]
    groups.append((_strangers_tasks(encoder), _SAY_STRANGERS_TASKS))
    weights.ANSWER = fit_answer(groups, calibration)


def fit_profile(profile: Profile, encoder: Encoder, data: Sequence[dict[str, Any]]) -> Calibration:
    multilingual = not profile.english_only
    conversations = [_conversation(encoder, given) for given in data]
    folds = [_conversation_groups(encoder, conversations, index) for index in range(len(conversations))]
    common = [*built_in_trials(encoder, multilingual=multilingual), *_haystack_groups(encoder, conversations)]
    near_misses = [] if profile.judged else _near_miss_groups(encoder)
    start = measure_scale(encoder, english_pairs())

    def fitted(chosen: Sequence[list[TrialGroup]]) -> Calibration:
        share = len(folds) / len(chosen)
        groups = [replace(group, weight=group.weight * share) for fold in chosen for group in fold]
        calibration = fit_weights([*common, *groups], start, stiffness=_STIFFNESS)
        if not near_misses:
            return calibration
        strict = fit_weights([*common, *groups, *near_misses], start, stiffness=_STIFFNESS)
        return replace(calibration, strict=strict.weights)

    print(" Share over 0.5, each conversation judged by a fit on the others:")
    held_out = [fitted([other for other in folds if other is not fold]) for fold in folds]
    for alike in zip(*folds, strict=True):
        pairs = zip(alike, held_out, strict=True)
        _report(
            alike[0].name,
            [(share_over_half(group.trials, weights), len(group.trials)) for group, weights in pairs],
        )
    calibration = fitted(folds)
    print(" Share over 0.5 on the model-written set that was fitted:")
    for group in [*common, *near_misses]:
        _report(group.name, [(share_over_half(group.trials, calibration), len(group.trials))])
    return calibration


def source(fitted: dict[str, Calibration]) -> str:
    lines = [
        '"""The weights of the scores and signals. `python -m benchmarks.fit_score` writes this file."""',
        "",
        "from memorybase.search.score import Calibration",
        "",
    ]
    for name, calibration in fitted.items():
        values = {field: np.round(value, 3).tolist() for field, value in asdict(calibration).items()}
        fields = [f"    {field}={value}," for field, value in values.items() if value != []]
        lines += [f"{name.upper()} = Calibration(", *fields, ")"]
    signals = [f'    "{name}": {weight},' for name, weight in weights.RANKING.items()]
    return "\n".join([*lines, "RANKING = {", *signals, "}", f"ANSWER = {weights.ANSWER}", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds locomo.json")
    parser.add_argument("--output", type=Path, default=Path(weights.__file__), help="the file to write")
    parts = [*profiles.BUILT_IN_PROFILES, "ranking"]
    parser.add_argument(
        "--only", nargs="+", choices=parts, default=parts, help="the others keep their weights"
    )
    options = parser.parse_args()
    if not (path := options.data / "locomo.json").is_file():
        parser.error(f"{path} does not exist")
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")
    data = json.loads(path.read_text("utf-8"))
    fitted = {}
    for name, profile in profiles.BUILT_IN_PROFILES.items():
        encoder, fitted[name] = CachingEncoder(profile.encoder), profile.calibration
        if name in options.only:
            print(name)
            fitted[name] = fit_profile(profile, encoder, data)
        if profile is profiles.ENGLISH and "ranking" in options.only:
            fit_ranking(encoder, data, fitted[name])
    options.output.write_text(source(fitted), "utf-8")


if __name__ == "__main__":
    main()
