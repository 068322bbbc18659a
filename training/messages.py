"""Reads the marked messages of `messages/`, and puts more together from them and the labelled sentences."""

import random
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from strategies.reader import FACTUAL, Flag, Kind
from strategies.voice import Voice
from training.corpus import HELD_OUT_ONE_IN, Example
from training.tasks import Task

FOLDER = Path(__file__).parent / "messages"
_MARKED = re.compile(r"⟦(\w+)\|([^⟦⟧]+)⟧")
_GAPS = (" ", " ", "\n", "\n\n")

Parts = list[tuple[Voice, str]]


def read_messages(*, hard: bool = False, held_out: bool = False) -> dict[str, list[Parts]]:
    """Returns the messages of each language."""
    found = defaultdict(list)
    for path in sorted(FOLDER.glob("*.txt")):
        for line in path.read_text("utf-8").splitlines() if path.stem.endswith("-hard") == hard else ():
            is_held_out = not hard and zlib.crc32(line.encode()) % HELD_OUT_ONE_IN == 0
            if line.strip() and is_held_out == held_out:
                pieces = [Voice.OWN, *_MARKED.split(line.replace("\\n", "\n"))]
                voices = [Voice.OWN, *(voice for at in pieces[2::3] for voice in (Voice(at), Voice.OWN))]
                texts = [text for at, text in enumerate(pieces[1:]) if at % 3 != 1]
                found[path.name.partition("-")[0]].append(list(zip(voices, texts, strict=True)))
    return found


def as_task(parts: Parts) -> Task:
    return Task(("".join(text for _, text in parts),), voices=tuple(v for v, text in parts for _ in text))


class Composer:
    """Varies messages, so that what stands round a sentence decides its voice, and not its subject."""

    def __init__(self, examples: Sequence[Example], rng: random.Random) -> None:
        self._rng = rng
        lines = [line for head in examples for line in (head, *head.later)]
        plain = [line for line in lines if not line.labels & {*Flag}]
        self._facts = [line.text for line in plain if line.labels & (FACTUAL - {Kind.DETAIL})]
        self._own = list(filter(self._is_own, examples))
        self._cues = [line for line in lines if line.labels & {Kind.FORGET, Kind.PRIVATE, Flag.INTRODUCES}]

    @staticmethod
    def _is_own(line: Example) -> bool:
        return bool(line.labels & {*Kind}) and not line.labels & {Kind.FORGET, Kind.PRIVATE, Flag.INTRODUCES}

    def _closed(self, text: str) -> str:
        return text + ("." if text.isascii() else "。" * (text[-1] > "\u3000")) * text[-1].isalnum()

    def _told(self, most: int) -> str:
        return " ".join(map(self._closed, self._rng.sample(self._facts, self._rng.randint(1, most))))

    def varied(self, parts: Parts) -> Parts:
        """Returns a message with other pasted words, other gaps, another case, or one more own fact."""
        rng, parts = self._rng, [part for part in parts if part[1]]
        is_introduced = parts[0][0] is Voice.OWN and parts[0][1].rstrip().endswith((":", "："))
        if is_introduced and len(parts) > 1 and parts[1][0] is Voice.OTHER and rng.random() < 0.3:
            parts[1] = Voice.OTHER, self._told(2)
        if parts[-1][0] is Voice.OWN and parts[-1][1].strip() and rng.random() < 0.25:
            parts.append((Voice.OWN, rng.choice(_GAPS) + self._told(1)))
        elif parts[0][0] in (Voice.OWN, Voice.FORGET) and rng.random() < 0.15:
            parts.insert(0, (Voice.OWN, self._told(1) + rng.choice(_GAPS)))
        if rng.random() < 0.25:
            gap = rng.choice(("\n", "\n\n"))
            parts = [(voice, re.sub(r"\n+", gap, text)) for voice, text in parts]
        return [(voice, text.lower()) for voice, text in parts] if rng.random() < 0.15 else parts

    def composed(self, count: int) -> Iterator[Parts]:
        """Yields messages of labelled sentences: half with a cue, and half in the user's voice alone."""
        rng = self._rng
        for cue in rng.sample(self._cues, min(count // 2, len(self._cues))):
            gap, is_bare = rng.choice(_GAPS), Flag.BARE in cue.labels
            if Kind.FORGET in cue.labels and not cue.labels & {Flag.RETRACTS}:
                if is_bare and rng.random() < 0.3:
                    yield [(Voice.PRIVATE, self._told(1) + gap + cue.text)]
                else:
                    yield [(Voice.BACK if is_bare else Voice.FORGET, cue.text)]
            elif Kind.PRIVATE in cue.labels:
                covered = gap + self._told(1) if is_bare else ""
                yield [(Voice.PRIVATE, cue.text + covered)]
            elif Flag.INTRODUCES in cue.labels and cue.text.endswith((":", "：")):
                yield [(Voice.OWN, cue.text + gap), (Voice.OTHER, self._told(3))]
        for _ in range(count // 2):
            *first, last = (line.text for line in rng.sample(self._own, rng.choice((1, 1, 1, 2, 2, 3, 6))))
            yield [(Voice.OWN, "".join(self._closed(text) + rng.choice(_GAPS) for text in first) + last)]
