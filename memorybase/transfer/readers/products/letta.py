"""Letta's agent files. Each block of core memory is a memory."""

from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.document import Broken, Document, Trail
from memorybase.transfer.readers.fields import Item, is_absent, memory_row, merged, without
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

# How Letta runs a block, which says nothing of what it holds.
_SETTINGS = ("limit", "is_template", "template_name", "preserve_on_migration", "read_only", "hidden")


def _agents(document: Document) -> list[Item]:
    agents = document.top.get("agents")
    return [agent for agent in agents if isinstance(agent, dict)] if isinstance(agents, list) else []


def _lists_of_blocks(document: Document) -> list[Trail]:
    top = document.top
    if "agents" in top and isinstance(top.get("blocks"), list):
        inline = any(agent.get("memory_blocks") for agent in _agents(document))
        return [("blocks", ...), *([("agents", ..., "memory_blocks", ...)] if inline else [])]
    if isinstance(top.get("core_memory"), list) and ("agent_type" in top or "llm_config" in top):
        return [("core_memory", ...)]
    return [("memory", "blocks", ...)] if "agent_type" in top and isinstance(top.get("memory"), dict) else []


def _owner(document: Document, trail: Trail, block: Item) -> Any:
    """A block that several agents share belongs to none."""
    agents = _agents(document)
    if trail[0] == "agents":
        owners = agents[trail[1] : trail[1] + 1]
    else:
        owners = [
            a for a in agents if isinstance(a.get("block_ids"), list) and block.get("id") in a["block_ids"]
        ]
    return owners[0].get("name") if len(owners) == 1 else document.top.get("name")


@registry.documents.register("letta", "Letta agent file", when=lambda file: bool(_lists_of_blocks(file)))
def read(document: Document, position: str, this: Pass) -> Iterator[Row]:
    for query in _lists_of_blocks(document):
        for number, (trail, block) in enumerate(document.find(query), start=1):
            position = f"block {number}"
            if not isinstance(block, dict):
                yield Row(
                    position, None, fault=block.cause if isinstance(block, Broken) else "Must be an object."
                )
            elif not is_absent(block.get("value")):
                said = {"text": block["value"], "topic": [block.get("label")]}
                said["agent_id"] = _owner(document, trail, block)
                # Each file numbers its blocks anew, so their ids name nothing.
                rest = {"settings": {name: block[name] for name in _SETTINGS if block.get(name)}}
                rest |= without(block, "value", "label", "id", "metadata_", *_SETTINGS)
                yield memory_row(merged(said, {"metadata": block.get("metadata_"), **rest}), position, this)
