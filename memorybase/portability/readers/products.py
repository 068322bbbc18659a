"""One reader for each product. A module here registers itself with `registry.items` or `documents`.

Memory records of Amazon Bedrock AgentCore.

ChatGPT's `conversations.json`. Memories are the messages to `bio`, and the lists shown to the model.

Claude's export: `memories.json`, whose memories are Markdown.

Items of a LangGraph store, LangMem's among them.

Letta's agent files. Each block of core memory is a memory.

The MCP reference memory server: a graph of entities with observations, and relations.

mem0: the answers of `get_all()` and `search()`, open source and hosted, and its graph's relations.

OpenMemory's backup: `memories.json`, in which rows point at their user, app and categories.

Long-term memories of the Redis Agent Memory Server.

The rejected rows of an import, to be imported again once they are corrected.
"""

import importlib
import pkgutil
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers import names, registry
from memorybase.portability.readers.agent_state import SESSION_CONTENTS
from memorybase.portability.readers.base import ReadContext, Row, ScratchStore, UnreadableFile, short_hash
from memorybase.portability.readers.fields import (
    Item,
    as_pairs,
    as_text,
    decode_json_cell,
    is_absent,
    memory_row,
    merge_items,
    without,
)
from memorybase.portability.readers.json_lists import item_rows
from memorybase.portability.readers.json_stream import BrokenValue, JsonDocument, JsonPath, parse_json_line
from memorybase.portability.readers.names import KIND_NAMES, normalize_name
from memorybase.portability.readers.text import split_date, split_notes


def load() -> None:
    for module in pkgutil.iter_modules([]):
        importlib.import_module(f"{__name__}.{module.name}")


_ACTOR = re.compile(r"(?:^|/)(?:actors?|users?)/([^/]+)")


def _split_agentcore_content(content: Any) -> tuple[Any, Item]:
    """The text, and what else the content says. A preference is JSON inside the text."""
    text = content.get("text") if isinstance(content, dict) else content
    inner = decode_json_cell(text)
    if isinstance(inner, dict) and isinstance(inner.get("preference"), str):
        return inner["preference"], {"type": "user-preference", **without(inner, "preference")}
    return text, {}


@registry.items.register("agentcore", "AWS AgentCore", when=lambda item: "memoryRecordId" in item)
def _read_agentcore(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    text, more = _split_agentcore_content(item.get("content"))
    namespaces = item.get("namespaces")
    actors = (
        _ACTOR.search(str(name)) for name in (namespaces if isinstance(namespaces, list) else [namespaces])
    )
    said = {"id": item["memoryRecordId"], "user_id": next((actor[1] for actor in actors if actor), None)}
    memory = merge_items(said, merge_items(without(item, "memoryRecordId", "content"), more))
    yield memory_row({**memory, "content": text}, position, this, raw=item, product="agentcore")


_NUMBERED = re.compile(r"^\d+\.\s+", re.MULTILINE)
# The newer models write to `bio` to forget, too.
_FORGET = re.compile(r"Forget\b")
# A message's exact time wins over a line's date, and the earlier of two messages wins.
_DATED_LINE, _UNDATED = 1e15, 2e15


def _is_chatgpt_export(document: JsonDocument) -> bool:
    chats = (chat for chat in document.samples if isinstance(chat, dict))
    return any("mapping" in chat and ("current_node" in chat or "create_time" in chat) for chat in chats)


def _chatgpt_saved(message: Item, content: Item) -> Iterator[tuple[float, Item]]:
    parts = content.get("parts") or [content.get("text")]
    text = (
        "\n".join(part for part in parts if isinstance(part, str)).strip() if isinstance(parts, list) else ""
    )
    if text:
        time = message.get("create_time")
        is_timed = isinstance(time, int | float) and 0 < time < _DATED_LINE
        yield time if time and is_timed else _UNDATED, {"text": text, "created_at": time}


def _chatgpt_listed(context: str) -> Iterator[tuple[float, Item]]:
    for line in _NUMBERED.split(context)[1:]:
        if (item := split_date(line.strip()))["text"]:
            yield _DATED_LINE if "date" in item else _UNDATED, item


def _chatgpt_memories(document: JsonDocument, this: ReadContext) -> Iterator[tuple[str, float, Item]]:
    is_list, last_context = isinstance(document.outline, list), ""
    for trail, node in document.find((..., "mapping", ...) if is_list else ("mapping", ...)):
        if isinstance(node, BrokenValue):
            this.warn(
                Message("Messages or lines that could not be read: {{count}}. {cause}", cause=node.cause)
            )
        message = node.get("message") if isinstance(node, dict) else None
        if not isinstance(message, dict) or not isinstance(content := message.get("content"), dict):
            continue
        position = Message("conversation {value}", value=trail[0] + 1 if is_list else 1)
        if message.get("recipient") == "bio":
            for rank, item in _chatgpt_saved(message, content):
                if _FORGET.match(item["text"]):
                    this.warn(
                        Message("Requests to forget that were left out: {count}. Look for what they name.")
                    )
                else:
                    yield position, rank, item
        elif isinstance(context := content.get("model_set_context"), str) and context != last_context:
            last_context = context
            yield from ((position, rank, item) for rank, item in _chatgpt_listed(context))


@registry.documents.register(
    "chatgpt", Message("ChatGPT's memories, from its conversations"), when=_is_chatgpt_export
)
def _read_chatgpt(document: JsonDocument, position: str, this: ReadContext) -> Iterator[Row]:
    with closing(ScratchStore()) as ledger:
        for position, rank, item in _chatgpt_memories(document, this):
            ledger.keep_lowest(short_hash(item["text"]), rank, (position, item))
        for position, item in ledger.kept():
            yield memory_row(item, position, this)


_CLAUDE_PARTS = frozenset(("conversations_memory", "project_memories", "memory_files"))


def _claude_texts(item: Item) -> Iterator[tuple[str, Any, Item]]:
    """The name of each part, its text, and what is known of it."""
    yield "conversations_memory", item.get("conversations_memory"), {}
    projects = item.get("project_memories") or {}
    if isinstance(projects, dict):
        for project, text in projects.items():
            yield Message("project {project}", project=project[:60]), text, {"project": project}
    else:
        yield "project_memories", projects, {}
    files = item.get("memory_files") or []
    for file in files if isinstance(files, list) else [files]:
        file = file if isinstance(file, dict) else {"content": file}
        yield str(file.get("path", "memory_files"))[:60], file.get("content"), without(file, "content")


@registry.items.register(
    "claude", Message("Claude's memories"), when=lambda item: not _CLAUDE_PARTS.isdisjoint(item)
)
def _read_claude(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    for name, text, about in _claude_texts(item):
        if isinstance(text, str):
            for number, note in split_notes(
                enumerate(text.splitlines(), start=1), this.warn, paragraphs=True
            ):
                memory = merge_items(note, merge_items(about, without(item, *_CLAUDE_PARTS)))
                yield memory_row(memory, Message("{name}, line {number}", name=name, number=number), this)
        elif not is_absent(text):
            yield Row(f"{position}, {name}", text, fault=Message("Must be text."))


def _is_claude_chats(document: JsonDocument) -> bool:
    return any(isinstance(chat, dict) and "chat_messages" in chat for chat in document.samples)


@registry.documents.register("claude", Message("Claude's conversations"), when=_is_claude_chats)
def _refuse_claude_chats(document: JsonDocument, position: str, this: ReadContext) -> Iterator[Row]:
    raise UnreadableFile(
        Message(
            "The file holds Claude's conversations, but no memories. Import the export's "
            "memories.json, or its zip whose name starts with memories."
        ),
        code="no_memories",
    )


_NO_ONE = KIND_NAMES | {"shared", "global", "public", "user", "users", "agents"}


def _langgraph_scope(namespace: list[Any]) -> Item:
    """("memories", user), (user, "preferences") and ("users", user) are all in LangGraph's guides."""
    path = [as_text(part) for part in namespace if part is not None]
    if (named := names.owners_in_path(path, KIND_NAMES)) or len(path) < 2:
        return named
    first, second = map(normalize_name, path[:2])
    if first in KIND_NAMES and second not in _NO_ONE:
        return {"user_id": path[1]}
    return {"user_id": path[0]} if second in KIND_NAMES and first not in _NO_ONE else {}


def _split_langgraph_value(value: Any) -> tuple[str, Item]:
    """The text, and the rest of the value."""
    if not isinstance(value, dict):
        return "" if value is None else as_text(value), {}
    content = value.get("content")
    if isinstance(content, dict) and isinstance(content.get("content"), str):
        return content["content"], merge_items(without(value, "content"), without(content, "content"))
    for name in ("content", "text"):
        if isinstance(value.get(name), str):
            return value[name], without(value, name)
    if isinstance(content, dict) and "kind" in value:
        return as_pairs(content), without(value, "content")
    return as_pairs(value), {}


def _is_langgraph_item(item: Item) -> bool:
    return isinstance(item.get("namespace"), list) and "value" in item and "key" in item


@registry.items.register("langgraph", Message("LangGraph store"), when=_is_langgraph_item)
def _read_langgraph(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    text, more = _split_langgraph_value(item["value"])
    rest = merge_items(without(item, "value", "key"), more)
    memory = merge_items({**_langgraph_scope(item["namespace"]), "store_key": item["key"]}, rest)
    row = memory_row({**memory, "content": text}, position, this, raw=item)
    row.source_id = short_hash("langgraph", item["namespace"], item["key"])
    if row.fields and "user_id" not in row.fields:
        said = {*_NO_ONE, normalize_name(row.fields.get("agent_id", "agents"))}
        if any(normalize_name(as_text(part)) not in said for part in item["namespace"]):
            names.warn_of_no_owner(this, Message("their namespaces name users"))
    yield row


# How Letta runs a block, which says nothing of what it holds.
_LETTA_SETTINGS = ("limit", "is_template", "template_name", "preserve_on_migration", "read_only", "hidden")


def _letta_agents(document: JsonDocument) -> list[Item]:
    agents = document.top.get("agents")
    return [agent for agent in agents if isinstance(agent, dict)] if isinstance(agents, list) else []


def _letta_block_paths(document: JsonDocument) -> list[JsonPath]:
    top = document.top
    if "agents" in top and isinstance(top.get("blocks"), list):
        inline = any(agent.get("memory_blocks") for agent in _letta_agents(document))
        return [("blocks", ...), *([("agents", ..., "memory_blocks", ...)] if inline else [])]
    if isinstance(top.get("core_memory"), list) and ("agent_type" in top or "llm_config" in top):
        return [("core_memory", ...)]
    return [("memory", "blocks", ...)] if "agent_type" in top and isinstance(top.get("memory"), dict) else []


def _letta_owner(document: JsonDocument, trail: JsonPath, block: Item) -> Any:
    """A block that several agents share belongs to none."""
    agents = _letta_agents(document)
    if trail[0] == "agents":
        owners = agents[trail[1] : trail[1] + 1]
    else:
        owners = [
            a for a in agents if isinstance(a.get("block_ids"), list) and block.get("id") in a["block_ids"]
        ]
    return owners[0].get("name") if len(owners) == 1 else document.top.get("name")


@registry.documents.register(
    "letta", Message("Letta agent file"), when=lambda file: bool(_letta_block_paths(file))
)
def _read_letta(document: JsonDocument, position: str, this: ReadContext) -> Iterator[Row]:
    for query in _letta_block_paths(document):
        for number, (trail, block) in enumerate(document.find(query), start=1):
            position = Message("block {number}", number=number)
            if not isinstance(block, dict):
                yield Row(
                    position,
                    None,
                    fault=block.cause if isinstance(block, BrokenValue) else Message("Must be an object."),
                )
            elif not is_absent(block.get("value")):
                said = {"text": block["value"], "topic": [block.get("label")]}
                said["agent_id"] = _letta_owner(document, trail, block)
                # Each file numbers its blocks anew, so their ids name nothing.
                rest = {"settings": {name: block[name] for name in _LETTA_SETTINGS if block.get(name)}}
                rest |= without(block, "value", "label", "id", "metadata_", *_LETTA_SETTINGS)
                yield memory_row(
                    merge_items(said, {"metadata": block.get("metadata_"), **rest}), position, this
                )


_TITLE = Message("MCP memory server")


@registry.items.register("mcp", _TITLE, when=lambda item: "observations" in item and "name" in item)
def _read_mcp_entity(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    name = None if is_absent(item["name"]) else as_text(item["name"])
    observations = item["observations"] or []
    said = {"entity": name, "topic": [item.get("entityType")]}
    rest = without(item, "type", "name", "entityType", "observations")
    for observation in observations if isinstance(observations, list) else [observations]:
        if not is_absent(observation):
            text = f"{name}: {as_text(observation)}" if name else as_text(observation)
            memory = merge_items({"text": text, **said}, without(rest, "id"))
            yield memory_row(memory, position, this, raw={**item, "observations": [observation]})


@registry.items.register("mcp", _TITLE, when=lambda item: "relationType" in item)
def _read_mcp_relation(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    parts = [item.get(name) for name in ("from", "relationType", "to")]
    if any(map(is_absent, parts)):
        yield Row(position, item, fault=Message("A relation must have from, relationType and to."))
    else:
        memory = {"text": " ".join(map(as_text, parts)), "topic": "relation"}
        yield memory_row(merge_items(memory, without(item, "type")), position, this, raw=item)


_MEM0_HOSTED_FIELDS = ("categories", "structured_attributes", "expiration_date", "app_id")


def _is_mem0_memory(item: Item) -> bool:
    return "memory" in item and "id" in item and ("hash" in item or "created_at" in item)


def _is_mem0_hosted(item: Item) -> bool:
    return _is_mem0_memory(item) and "hash" not in item and any(name in item for name in _MEM0_HOSTED_FIELDS)


@registry.items.register("mem0", Message("mem0 (open source)"), when=_is_mem0_memory)
@registry.items.register("mem0", "mem0 (hosted)", when=_is_mem0_hosted)
def _read_mem0_memory(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    yield memory_row(item, position, this, product="mem0")


def _is_mem0_point(item: Item) -> bool:
    return isinstance(payload := item.get("payload"), dict) and "data" in payload and "hash" in payload


@registry.items.register("mem0", Message("mem0 (its vector store)"), when=_is_mem0_point)
def _read_mem0_point(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    memory = merge_items(without(item, "payload"), without(item["payload"], "data"))
    yield memory_row({**memory, "content": item["payload"]["data"]}, position, this, raw=item, product="mem0")


def _is_mem0_relation(item: Item) -> bool:
    return "relationship" in item and "source" in item and ("target" in item or "destination" in item)


@registry.items.register("mem0", "mem0 (graph)", when=_is_mem0_relation)
def _read_mem0_relation(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    parts = (item["source"], item["relationship"], item.get("target") or item.get("destination"))
    text = None if any(map(is_absent, parts)) else " ".join(map(as_text, parts))
    yield memory_row({**item, "text": text, "topic": "relation"}, position, this, raw=item)


_MAX_OPENMEMORY_NAMES = 100_000


def _is_openmemory_backup(document: JsonDocument) -> bool:
    top = document.top
    return "memories" in top and "user" in top and ("export_meta" in top or "memory_categories" in top)


def _openmemory_names(document: JsonDocument, table: str) -> dict[str, Any]:
    rows = zip(document.find((table, ...)), range(_MAX_OPENMEMORY_NAMES), strict=False)
    return {str(row.get("id")): row.get("name") for (_, row), _ in rows if isinstance(row, dict)}


@registry.documents.register("openmemory", Message("OpenMemory backup"), when=_is_openmemory_backup)
def _read_openmemory(document: JsonDocument, position: str, this: ReadContext) -> Iterator[Row]:
    user = document.top["user"]
    apps, categories = _openmemory_names(document, "apps"), _openmemory_names(document, "categories")
    for number, (_, row) in enumerate(document.find(("memories", ...)), start=1):
        if isinstance(row, dict):
            ids = row.get("category_ids")
            resolved = {
                "user_id": user.get("user_id") if isinstance(user, dict) else user,
                "app": apps.get(str(row.get("app_id")), row.get("app_id")),
                "categories": [categories.get(str(id_), id_) for id_ in ids]
                if isinstance(ids, list)
                else ids,
            }
            if row.get("state") == "paused":
                resolved |= {"state": "archived", "paused": True}
            row = without(row, "app_id", "category_ids") | resolved
        yield from item_rows(row, Message("row {number}", number=number), this)


_REDIS_FIELDS = ("memory_hash", "discrete_memory_extracted", "persisted_at")


def _is_redis_memory(item: Item) -> bool:
    return "text" in item and any(mark in item for mark in _REDIS_FIELDS)


@registry.items.register("redis", "Redis Agent Memory Server", when=_is_redis_memory)
def _read_redis(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    yield memory_row(item, position, this, product="redis")


def _is_rejected_row(item: Item) -> bool:
    return "row" in item and "cause" in item and "position" in item


@registry.items.register("rejected", Message("Rejected rows of an import"), when=_is_rejected_row)
def _read_rejected_row(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    row = item["row"]
    if isinstance(row, dict) and row.keys() >= SESSION_CONTENTS:
        yield Row(position, row, kind="session", fields=row)
    elif isinstance(row, dict) and "more cells" in row:
        yield Row(
            position,
            row,
            fault=Message('Move what is under "more cells" to its fields, and remove that name.'),
        )
    else:
        # Only a line that was no JSON is kept as a string.
        yield from item_rows(parse_json_line(row) if isinstance(row, str) else row, position, this)
