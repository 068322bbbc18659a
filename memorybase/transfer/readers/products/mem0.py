"""mem0: the answers of `get_all()` and `search()`, open source and hosted, and its graph's relations."""

from collections.abc import Iterator

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.fields import Item, as_text, is_absent, memory_row, merged, without
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

_HOSTED = ("categories", "structured_attributes", "expiration_date", "app_id")


def _is_memory(item: Item) -> bool:
    return "memory" in item and "id" in item and ("hash" in item or "created_at" in item)


def _is_hosted(item: Item) -> bool:
    return _is_memory(item) and "hash" not in item and any(name in item for name in _HOSTED)


@registry.items.register("mem0", "mem0 (open source)", when=_is_memory)
@registry.items.register("mem0", "mem0 (hosted)", when=_is_hosted)
def read_memory(item: Item, position: str, this: Pass) -> Iterator[Row]:
    yield memory_row(item, position, this, product="mem0")


def _is_point(item: Item) -> bool:
    return isinstance(payload := item.get("payload"), dict) and "data" in payload and "hash" in payload


@registry.items.register("mem0", "mem0 (its vector store)", when=_is_point)
def read_point(item: Item, position: str, this: Pass) -> Iterator[Row]:
    memory = merged(without(item, "payload"), without(item["payload"], "data"))
    yield memory_row({**memory, "content": item["payload"]["data"]}, position, this, raw=item, product="mem0")


def _is_relation(item: Item) -> bool:
    return "relationship" in item and "source" in item and ("target" in item or "destination" in item)


@registry.items.register("mem0", "mem0 (graph)", when=_is_relation)
def read_relation(item: Item, position: str, this: Pass) -> Iterator[Row]:
    parts = (item["source"], item["relationship"], item.get("target") or item.get("destination"))
    text = None if any(map(is_absent, parts)) else " ".join(map(as_text, parts))
    yield memory_row({**item, "text": text, "topic": "relation"}, position, this, raw=item)
