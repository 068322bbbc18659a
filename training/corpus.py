"""Reads the files of `examples/`, whose format `README.md` describes."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from strategies.reader import PAIR_OUTPUTS, SENTENCE_OUTPUTS

FOLDER = Path(__file__).parent / "examples"
_LABELS = {*SENTENCE_OUTPUTS, *PAIR_OUTPUTS, "asks", "person"}
HELD_OUT_ONE_IN = 14


@dataclass(frozen=True)
class Example:
    """A labelled text. `later` are the indented lines below it."""

    text: str
    labels: frozenset[str]
    language: str
    later: list["Example"] = field(default_factory=list, compare=False)

    @property
    def is_held_out(self) -> bool:
        """Says whether it is kept from training, with its later lines, to measure each epoch on."""
        return zlib.crc32(self.text.encode()) % HELD_OUT_ONE_IN == 0


def read_examples(*, hard: bool = False) -> list[Example]:
    """Returns the unindented lines of the ordinary files, or of those whose names end in `-hard.txt`."""
    paths = [path for path in sorted(FOLDER.glob("*.txt")) if path.stem.endswith("-hard") == hard]
    return [example for path in paths for example in _read_file(path)]


def _read_file(path: Path) -> Iterator[Example]:
    head = None
    for number, line in enumerate(path.read_text("utf-8").splitlines(), start=1):
        if not line.strip() or line.startswith("#"):
            continue
        labels, _, text = line.partition(" | ")
        example = Example(text.strip(), frozenset(labels.split()), path.name.partition("-")[0])
        if not example.text or example.labels - _LABELS:
            raise ValueError(f"{path.name}, line {number}: expected known labels, ' | ' and a text")
        if head and line.startswith(" "):
            head.later.append(example)
        else:
            head = example
            yield head
