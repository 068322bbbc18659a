"""The MCP reference memory server: a graph of entities with observations, and relations."""

from collections.abc import Iterator

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.fields import Item, as_text, is_absent, memory_row, merged, without
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

_TITLE = "MCP memory server"


@registry.items.register("mcp", _TITLE, when=lambda item: "observations" in item and "name" in item)
def read_entity(item: Item, position: str, this: Pass) -> Iterator[Row]:
    name = None if is_absent(item["name"]) else as_text(item["name"])
    observations = item["observations"] or []
    said = {"entity": name, "topic": [item.get("entityType")]}
    rest = without(item, "type", "name", "entityType", "observations")
    for observation in observations if isinstance(observations, list) else [observations]:
        if not is_absent(observation):
            text = f"{name}: {as_text(observation)}" if name else as_text(observation)
            memory = merged({"text": text, **said}, without(rest, "id"))
            yield memory_row(memory, position, this, raw={**item, "observations": [observation]})


@registry.items.register("mcp", _TITLE, when=lambda item: "relationType" in item)
def read_relation(item: Item, position: str, this: Pass) -> Iterator[Row]:
    parts = [item.get(name) for name in ("from", "relationType", "to")]
    if any(map(is_absent, parts)):
        yield Row(position, item, fault="A relation must have from, relationType and to.")
    else:
        memory = {"text": " ".join(map(as_text, parts)), "topic": "relation"}
        yield memory_row(merged(memory, without(item, "type")), position, this, raw=item)
