"""Items of a LangGraph store, LangMem's among them."""

from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.fields import Item, as_pairs, as_text, memory_row, merged, without
from memorybase.transfer.readers.ledger import digest
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

_OF_USERS = ("memories", "memory", "users", "user")


def _user(namespace: list[Any]) -> Any:
    """Both ("memories", user) and (user, "memories") are in LangGraph's guides."""
    if len(namespace) > 1 and as_text(namespace[0]).lower() in _OF_USERS:
        return namespace[1]
    return namespace[0] if len(namespace) == 2 and namespace[1] == "memories" else None


def _split(value: Any) -> tuple[str, Item]:
    """The text, and the rest of the value."""
    if not isinstance(value, dict):
        return "" if value is None else as_text(value), {}
    content = value.get("content")
    if isinstance(content, dict) and isinstance(content.get("content"), str):
        return content["content"], merged(without(value, "content"), without(content, "content"))
    for name in ("content", "text"):
        if isinstance(value.get(name), str):
            return value[name], without(value, name)
    if isinstance(content, dict) and "kind" in value:
        return as_pairs(content), without(value, "content")
    return as_pairs(value), {}


def _is_item(item: Item) -> bool:
    return isinstance(item.get("namespace"), list) and "value" in item and "key" in item


@registry.items.register("langgraph", "LangGraph store", when=_is_item)
def read(item: Item, position: str, this: Pass) -> Iterator[Row]:
    text, more = _split(item["value"])
    rest = merged(without(item, "value", "key"), more)
    memory = merged({"user_id": _user(item["namespace"]), "store_key": item["key"]}, rest)
    row = memory_row({**memory, "content": text}, position, this, raw=item)
    row.source_id = digest("langgraph", item["namespace"], item["key"])
    yield row
