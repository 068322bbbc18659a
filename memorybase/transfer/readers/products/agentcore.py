"""Memory records of Amazon Bedrock AgentCore."""

import re
from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.fields import Item, decoded, memory_row, merged, without
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

_ACTOR = re.compile(r"(?:^|/)(?:actors?|users?)/([^/]+)")


def _split(content: Any) -> tuple[Any, Item]:
    """The text, and what else the content says. A preference is JSON inside the text."""
    text = content.get("text") if isinstance(content, dict) else content
    inner = decoded(text)
    if isinstance(inner, dict) and isinstance(inner.get("preference"), str):
        return inner["preference"], {"type": "user-preference", **without(inner, "preference")}
    return text, {}


@registry.items.register("agentcore", "AWS AgentCore", when=lambda item: "memoryRecordId" in item)
def read(item: Item, position: str, this: Pass) -> Iterator[Row]:
    text, more = _split(item.get("content"))
    namespaces = item.get("namespaces")
    actors = (
        _ACTOR.search(str(name)) for name in (namespaces if isinstance(namespaces, list) else [namespaces])
    )
    said = {"id": item["memoryRecordId"], "user_id": next((actor[1] for actor in actors if actor), None)}
    memory = merged(said, merged(without(item, "memoryRecordId", "content"), more))
    yield memory_row({**memory, "content": text}, position, this, raw=item, product="agentcore")
