"""Items of a LangGraph store, LangMem's among them."""

from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers import owners, registry
from memorybase.transfer.readers.fields import Item, as_pairs, as_text, memory_row, merged, without
from memorybase.transfer.readers.ledger import digest
from memorybase.transfer.readers.names import KINDS, bare
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

_NO_ONE = KINDS | {"shared", "global", "public", "user", "users", "agents"}


def _scope(namespace: list[Any]) -> Item:
    """("memories", user), (user, "preferences") and ("users", user) are all in LangGraph's guides."""
    path = [as_text(part) for part in namespace if part is not None]
    if (named := owners.in_path(path, KINDS)) or len(path) < 2:
        return named
    first, second = map(bare, path[:2])
    if first in KINDS and second not in _NO_ONE:
        return {"user_id": path[1]}
    return {"user_id": path[0]} if second in KINDS and first not in _NO_ONE else {}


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
    memory = merged({**_scope(item["namespace"]), "store_key": item["key"]}, rest)
    row = memory_row({**memory, "content": text}, position, this, raw=item)
    row.source_id = digest("langgraph", item["namespace"], item["key"])
    if row.fields and "user_id" not in row.fields:
        said = {*_NO_ONE, bare(row.fields.get("agent_id", "agents"))}
        if any(bare(as_text(part)) not in said for part in item["namespace"]):
            owners.warn_of_none(this, "their namespaces name users")
    yield row
