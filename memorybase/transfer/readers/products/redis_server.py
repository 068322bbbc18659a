"""Long-term memories of the Redis Agent Memory Server."""

from collections.abc import Iterator

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.fields import Item, memory_row
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

_MARKS = ("memory_hash", "discrete_memory_extracted", "persisted_at")


def _is_memory(item: Item) -> bool:
    return "text" in item and any(mark in item for mark in _MARKS)


@registry.items.register("redis", "Redis Agent Memory Server", when=_is_memory)
def read(item: Item, position: str, this: Pass) -> Iterator[Row]:
    yield memory_row(item, position, this, product="redis")
