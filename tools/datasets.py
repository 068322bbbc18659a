"""Finds the model-written sets, and reads the format in which they give stores and queries."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

SETS = Path(__file__).parents[1] / "benchmarks" / "sets"


class Mark(StrEnum):
    """How a query relates to the memory that it stands under."""

    QUESTION = "?"
    TASK = "!"
    NEAR_MISS = "-"


@dataclass
class StoreQuery:
    """`under` are the positions of the memories that it stands under."""

    text: str
    mark: Mark
    under: list[int] = field(default_factory=list)

    @property
    def answers(self) -> list[int]:
        return [] if self.mark is Mark.NEAR_MISS else self.under


@dataclass
class Store:
    memories: list[str]
    queries: list[StoreQuery]


def read_stores(path: Path) -> list[Store]:
    """Reads stores, which empty lines part. A line is a memory, or if indented a mark and a query."""
    stores = []
    for block in path.read_text("utf-8").strip().split("\n\n"):
        memories: list[str] = []
        queries: dict[tuple[str, Mark], StoreQuery] = {}
        for line in block.strip("\n").splitlines():
            if line.startswith(" "):
                mark, text = line.split(maxsplit=1)
                key = text, Mark(mark)
                queries.setdefault(key, StoreQuery(*key)).under.append(len(memories) - 1)
            else:
                memories.append(line)
        stores.append(Store(memories, list(queries.values())))
    return stores
