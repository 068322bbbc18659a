"""Fits the built-in profiles' scores, and writes `memorybase/search/weights.py`.

    python -m benchmarks.fit_score --data FOLDER

FOLDER holds `locomo.json`, from LoCoMo (Maharana et al., 2024). The sets in `benchmarks/sets` are not read.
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

from memorybase.search import weights
from memorybase.search.calibration import (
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
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import CachingEncoder, Encoder
from memorybase.search.score import Calibration
from memorybase.search.segment import IndexEntry, Segment
from memorybase.search.windows import split_windows

_STIFFNESS = 0.0003
# The say of answerable, swapped and off-topic questions, over all the conversations.
_SAY = {"facts": (1.0, 0.3, 1.0), "turns": (0.3, 0.15, 0.3)}


@dataclass(frozen=True)
class Conversation:
    speakers: list[str]
    questions: list[str]
    stores: dict[str, Segment]


def _segment(encoder: Encoder, items: Sequence[dict[str, Any]]) -> Segment:
    entries = []
    for row, item in enumerate(items):
        is_turn = "speaker" in item
        text = f"{item['speaker']}: {item['text']}" if is_turn else item["text"]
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


def fit_profile(encoder: Encoder, data: Sequence[dict[str, Any]], *, multilingual: bool) -> Calibration:
    conversations = [_conversation(encoder, given) for given in data]
    folds = [_conversation_groups(encoder, conversations, index) for index in range(len(conversations))]
    common = [*built_in_trials(encoder, multilingual=multilingual), *_haystack_groups(encoder, conversations)]
    start = measure_scale(encoder, english_pairs())

    def fitted(chosen: Sequence[list[TrialGroup]]) -> Calibration:
        share = len(folds) / len(chosen)
        groups = [replace(group, weight=group.weight * share) for fold in chosen for group in fold]
        return fit_weights([*common, *groups], start, stiffness=_STIFFNESS)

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
    for group in common:
        _report(group.name, [(share_over_half(group.trials, calibration), len(group.trials))])
    return calibration


def source(fitted: dict[str, Calibration]) -> str:
    lines = [
        '"""The weights of the built-in profiles. `python -m benchmarks.fit_score` writes this file."""',
        "",
        "from memorybase.search.score import Calibration",
        "",
    ]
    for name, calibration in fitted.items():
        fields = [f"    {field}={round(value, 3)}," for field, value in asdict(calibration).items()]
        lines += [f"{name.upper()} = Calibration(", *fields, ")"]
    return "\n".join([*lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds locomo.json")
    parser.add_argument("--output", type=Path, default=Path(weights.__file__), help="the file to write")
    options = parser.parse_args()
    if not (path := options.data / "locomo.json").is_file():
        parser.error(f"{path} does not exist")
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")
    data = json.loads(path.read_text("utf-8"))
    fitted = {}
    for name, profile in profiles.BUILT_IN_PROFILES.items():
        print(name)
        fitted[name] = fit_profile(
            CachingEncoder(profile.encoder), data, multilingual=not profile.english_only
        )
    options.output.write_text(source(fitted), "utf-8")


if __name__ == "__main__":
    main()
