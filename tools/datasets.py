"""Finds and reads the model-written sets of sentences, which tests and benchmarks both use."""

from collections.abc import Iterator
from pathlib import Path

SETS = Path(__file__).parents[1] / "benchmarks" / "sets"


def read_pairs(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yields each pair's kind, its old sentence and its new one."""
    for section in path.read_text("utf-8").removeprefix("# ").split("\n# "):
        kind, *lines = section.splitlines()
        for line in lines:
            old, new = line.split(" | ")
            yield kind, old, new
