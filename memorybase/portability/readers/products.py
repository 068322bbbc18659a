"""Readers for the JSON of other memory products. Two lists at the end name them all.

To add a product, write a function that recognises it and one that reads it, and list the two.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers.agent_state import SESSION_CONTENTS, find_state_root, read_agent_state
from memorybase.portability.readers.base import (
    ReadContext,
    Row,
    ScratchStore,
    UnreadableFile,
    row_position,
    short_hash,
)
from memorybase.portability.readers.fields import (
    Item,
    as_list,
    as_pairs,
    as_text,
    decode_json_cell,
    is_absent,
    memory_row,
    merge_items,
    without,
)
from memorybase.portability.readers.json_stream import BrokenValue, JsonDocument, JsonPath, parse_json_line
from memorybase.portability.readers.names import KIND_NAMES, normalize_name, owners_in_path, warn_of_no_owner
from memorybase.portability.readers.text import split_date, split_notes


@dataclass(frozen=True)
class Nested:
    """A value that a reader has only unwrapped. `json_lists` reads it like any value of a list."""

    value: Any
    position: str


@dataclass(frozen=True)
class ItemReader:
    """Reads a product whose objects each stand alone, wherever a file lists them."""

    format: str
    title: str
    recognises: Callable[[Item], bool]
    read: Callable[[Item, str, ReadContext], Iterator[Row | Nested]]


@dataclass(frozen=True)
class DocumentReader:
    """Reads a product whose file must be read as a whole."""

    format: str
    title: str
    recognises: Callable[[JsonDocument], bool]
    read: Callable[[JsonDocument, ReadContext], Iterator[Row | Nested]]


# Amazon Bedrock AgentCore: memory records


_ACTOR = re.compile(r"(?:^|/)(?:actors?|users?)/([^/]+)")


def _read_agentcore(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    content, rest = item.get("content"), without(item, "memoryRecordId", "content")
    text = content.get("text") if isinstance(content, dict) else content
    # A preference is JSON inside the text.
    inner = decode_json_cell(text)
    if isinstance(inner, dict) and isinstance(inner.get("preference"), str):
        text = inner["preference"]
        rest = merge_items(rest, {"type": "user-preference", **without(inner, "preference")})
    actors = (_ACTOR.search(str(name)) for name in as_list(item.get("namespaces")))
    known = {"id": item["memoryRecordId"], "user_id": next((actor[1] for actor in actors if actor), None)}
    memory = {**merge_items(known, rest), "content": text}
    yield memory_row(memory, position, context, raw=item, product="agentcore")


# ChatGPT: `conversations.json`. Its memories are the messages to `bio`, and the lists shown to the model


_NUMBERED_LINE = re.compile(r"^\d+\.\s+", re.MULTILINE)
# The newer models write to `bio` to forget, too.
_FORGET = re.compile(r"Forget\b")
# Of two memories with one text, the lower rank wins: a message's time, or else one of these.
_DATED_LINE, _UNDATED = 1e15, 2e15


def _is_chatgpt_export(document: JsonDocument) -> bool:
    chats = (chat for chat in document.samples if isinstance(chat, dict))
    return any("mapping" in chat and ("current_node" in chat or "create_time" in chat) for chat in chats)


def _chatgpt_memories(document: JsonDocument, context: ReadContext) -> Iterator[tuple[int, float, Item]]:
    """Yields each mention of a memory, after the number of its conversation and its rank."""
    is_list, last_list = isinstance(document.outline, list), ""
    for path, node in document.find((..., "mapping", ...) if is_list else ("mapping", ...)):
        if isinstance(node, BrokenValue):
            warning = Message(
                "Messages or lines that could not be read: {count:,}. {cause}", count=1, cause=node.cause
            )
            context.warn_with_count(warning)
        message = node.get("message") if isinstance(node, dict) else None
        if not isinstance(message, dict) or not isinstance(content := message.get("content"), dict):
            continue
        number = path[0] + 1 if is_list else 1
        if message.get("recipient") == "bio":
            parts = content.get("parts") or [content.get("text")]
            texts = [part for part in parts if isinstance(part, str)] if isinstance(parts, list) else []
            text, time = "\n".join(texts).strip(), message.get("create_time")
            if _FORGET.match(text):
                context.warn_with_count(
                    Message(
                        "Requests to forget that were left out: {count:,}. Look for what they name.", count=1
                    )
                )
            elif text:
                rank = time if isinstance(time, int | float) and 0 < time < _DATED_LINE else _UNDATED
                yield number, rank, {"text": text, "created_at": time}
        elif isinstance(memory_list := content.get("model_set_context"), str) and memory_list != last_list:
            last_list = memory_list
            for line in _NUMBERED_LINE.split(memory_list)[1:]:
                if (item := split_date(line.strip()))["text"]:
                    yield number, _DATED_LINE if "date" in item else _UNDATED, item


def _read_chatgpt(document: JsonDocument, context: ReadContext) -> Iterator[Row]:
    with closing(ScratchStore()) as store:
        for number, rank, item in _chatgpt_memories(document, context):
            store.keep_lowest(short_hash(item["text"]), rank, (number, item))
        for number, item in store.values():
            yield memory_row(item, Message("conversation {number}", number=number), context)


# Claude: `memories.json`, whose memories are Markdown


_CLAUDE_PARTS = frozenset(("conversations_memory", "project_memories", "memory_files"))


def _claude_texts(item: Item) -> Iterator[tuple[str, Any, Item]]:
    """Yields the name of each part of the export, its text, and what is known of it."""
    yield "conversations_memory", item.get("conversations_memory"), {}
    projects = item.get("project_memories") or {}
    if isinstance(projects, dict):
        for project, text in projects.items():
            yield Message("project {name}", name=project[:60]), text, {"project": project}
    else:
        yield "project_memories", projects, {}
    for file in as_list(item.get("memory_files") or []):
        file = file if isinstance(file, dict) else {"content": file}
        yield str(file.get("path", "memory_files"))[:60], file.get("content"), without(file, "content")


def _read_claude(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    for name, text, about in _claude_texts(item):
        if isinstance(text, str):
            for number, note in split_notes(enumerate(text.splitlines(), start=1), context, paragraphs=True):
                memory = merge_items(note, merge_items(about, without(item, *_CLAUDE_PARTS)))
                yield memory_row(memory, Message("{name}, line {number}", name=name, number=number), context)
        elif not is_absent(text):
            place = Message("{position}, {name}", position=position, name=name)
            yield Row(place, text, error=Message("Must be text."))


def _is_claude_chats(document: JsonDocument) -> bool:
    return any(isinstance(chat, dict) and "chat_messages" in chat for chat in document.samples)


def _refuse_claude_chats(document: JsonDocument, context: ReadContext) -> Iterator[Row]:
    detail = Message(
        "The file holds Claude's conversations, but no memories. Import the export's "
        "memories.json, or its zip whose name starts with memories."
    )
    raise UnreadableFile(detail, code="no_memories")


# LangGraph: the items of a store, LangMem's among them


_NOT_OWNERS = KIND_NAMES | {"shared", "global", "public", "user", "users", "agents"}


def _langgraph_scope(namespace: list[Any]) -> Item:
    """Returns the owner that a namespace names.

    ("memories", user), (user, "preferences") and ("users", user) are all in LangGraph's guides.
    """
    path = [as_text(part) for part in namespace if part is not None]
    if (named := owners_in_path(path)) or len(path) < 2:
        return named
    first, second = map(normalize_name, path[:2])
    if first in KIND_NAMES and second not in _NOT_OWNERS:
        return {"user_id": path[1]}
    return {"user_id": path[0]} if second in KIND_NAMES and first not in _NOT_OWNERS else {}


def _split_langgraph_value(value: Any) -> tuple[str, Item]:
    """Returns the text, and the rest of the value."""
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


def _read_langgraph(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    text, more = _split_langgraph_value(item["value"])
    rest = merge_items(without(item, "value", "key"), more)
    memory = merge_items({**_langgraph_scope(item["namespace"]), "store_key": item["key"]}, rest)
    row = memory_row({**memory, "content": text}, position, context, raw=item)
    row.source_id = short_hash("langgraph", item["namespace"], item["key"])
    if row.fields and "user_id" not in row.fields:
        known = {*_NOT_OWNERS, normalize_name(row.fields.get("agent_id", "agents"))}
        if any(normalize_name(as_text(part)) not in known for part in item["namespace"]):
            warn_of_no_owner(context, Message("their namespaces name users"))
    yield row


# Letta: agent files. Each block of core memory is a memory


# How Letta runs a block, which says nothing of what it holds.
_LETTA_SETTINGS = ("limit", "is_template", "template_name", "preserve_on_migration", "read_only", "hidden")


def _letta_agents(document: JsonDocument) -> list[Item]:
    agents = document.top.get("agents")
    return [agent for agent in agents if isinstance(agent, dict)] if isinstance(agents, list) else []


def _letta_block_paths(document: JsonDocument) -> list[JsonPath]:
    """Returns the queries that find the file's blocks. There are none if it is not Letta's."""
    top = document.top
    if "agents" in top and isinstance(top.get("blocks"), list):
        inline = any(agent.get("memory_blocks") for agent in _letta_agents(document))
        return [("blocks", ...), *([("agents", ..., "memory_blocks", ...)] if inline else [])]
    if isinstance(top.get("core_memory"), list) and ("agent_type" in top or "llm_config" in top):
        return [("core_memory", ...)]
    return [("memory", "blocks", ...)] if "agent_type" in top and isinstance(top.get("memory"), dict) else []


def _letta_owner(document: JsonDocument, path: JsonPath, block: Item) -> Any:
    """Returns the name of a block's agent. A block that several agents share belongs to none."""
    agents = _letta_agents(document)
    if path[0] == "agents":
        owners = agents[path[1] : path[1] + 1]
    else:
        with_blocks = [agent for agent in agents if isinstance(agent.get("block_ids"), list)]
        owners = [agent for agent in with_blocks if block.get("id") in agent["block_ids"]]
    return owners[0].get("name") if len(owners) == 1 else document.top.get("name")


def _read_letta(document: JsonDocument, context: ReadContext) -> Iterator[Row]:
    for query in _letta_block_paths(document):
        for number, (path, block) in enumerate(document.find(query), start=1):
            position = Message("block {number}", number=number)
            if not isinstance(block, dict):
                error = block.cause if isinstance(block, BrokenValue) else Message("Must be an object.")
                yield Row(position, None, error=error)
            elif not is_absent(block.get("value")):
                known = {"text": block["value"], "topic": [block.get("label")]}
                known["agent_id"] = _letta_owner(document, path, block)
                # Each file numbers its blocks anew, so their ids name nothing.
                rest = {"settings": {name: block[name] for name in _LETTA_SETTINGS if block.get(name)}}
                rest |= without(block, "value", "label", "id", "metadata_", *_LETTA_SETTINGS)
                memory = merge_items(known, {"metadata": block.get("metadata_"), **rest})
                yield memory_row(memory, position, context)


# The MCP reference memory server: a graph of entities with observations, and of relations


def _read_mcp_entity(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    name = None if is_absent(item["name"]) else as_text(item["name"])
    known = {"entity": name, "topic": [item.get("entityType")]}
    rest = without(item, "type", "name", "entityType", "observations", "id")
    for observation in as_list(item["observations"] or []):
        if not is_absent(observation):
            text = f"{name}: {as_text(observation)}" if name else as_text(observation)
            memory = merge_items({"text": text, **known}, rest)
            yield memory_row(memory, position, context, raw={**item, "observations": [observation]})


def _read_mcp_relation(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    parts = [item.get(name) for name in ("from", "relationType", "to")]
    if any(map(is_absent, parts)):
        yield Row(position, item, error=Message("A relation must have from, relationType and to."))
    else:
        memory = {"text": " ".join(map(as_text, parts)), "topic": "relation"}
        yield memory_row(merge_items(memory, without(item, "type")), position, context, raw=item)


# mem0: the answers of `get_all()` and `search()`, the points of its vector store, and its graph's relations


_MEM0_HOSTED_FIELDS = ("categories", "structured_attributes", "expiration_date", "app_id")


def _is_mem0_memory(item: Item) -> bool:
    return "memory" in item and "id" in item and ("hash" in item or "created_at" in item)


def _is_mem0_hosted(item: Item) -> bool:
    return _is_mem0_memory(item) and "hash" not in item and any(name in item for name in _MEM0_HOSTED_FIELDS)


def _read_mem0_memory(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    yield memory_row(item, position, context, product="mem0")


def _is_mem0_point(item: Item) -> bool:
    return isinstance(payload := item.get("payload"), dict) and "data" in payload and "hash" in payload


def _read_mem0_point(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    memory = merge_items(without(item, "payload"), without(item["payload"], "data"))
    memory["content"] = item["payload"]["data"]
    yield memory_row(memory, position, context, raw=item, product="mem0")


def _is_mem0_relation(item: Item) -> bool:
    return "relationship" in item and "source" in item and ("target" in item or "destination" in item)


def _read_mem0_relation(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    parts = (item["source"], item["relationship"], item.get("target") or item.get("destination"))
    text = None if any(map(is_absent, parts)) else " ".join(map(as_text, parts))
    yield memory_row({**item, "text": text, "topic": "relation"}, position, context, raw=item)


# OpenMemory: a backup's `memories.json`, in which rows point at their user, app and categories


_MAX_OPENMEMORY_NAMES = 100_000


def _is_openmemory_backup(document: JsonDocument) -> bool:
    top = document.top
    return "memories" in top and "user" in top and ("export_meta" in top or "memory_categories" in top)


def _openmemory_names(document: JsonDocument, table: str) -> dict[str, Any]:
    rows = zip(document.find((table, ...)), range(_MAX_OPENMEMORY_NAMES), strict=False)
    return {str(row.get("id")): row.get("name") for (_, row), _ in rows if isinstance(row, dict)}


def _read_openmemory(document: JsonDocument, context: ReadContext) -> Iterator[Row | Nested]:
    user = document.top["user"]
    apps, categories = _openmemory_names(document, "apps"), _openmemory_names(document, "categories")
    for number, (_, row) in enumerate(document.find(("memories", ...)), start=1):
        if isinstance(row, dict):
            names = row.get("category_ids")
            if isinstance(names, list):
                names = [categories.get(str(category), category) for category in names]
            resolved = {
                "user_id": user.get("user_id") if isinstance(user, dict) else user,
                "app": apps.get(str(row.get("app_id")), row.get("app_id")),
                "categories": names,
            }
            if row.get("state") == "paused":
                resolved |= {"state": "archived", "paused": True}
            row = without(row, "app_id", "category_ids") | resolved
        yield Nested(row, row_position(number))


# The Redis Agent Memory Server: long-term memories


def _is_redis_memory(item: Item) -> bool:
    marks = ("memory_hash", "discrete_memory_extracted", "persisted_at")
    return "text" in item and any(mark in item for mark in marks)


def _read_redis(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    yield memory_row(item, position, context, product="redis")


# Our own download of an import's rejected rows, once they have been corrected


def _is_rejected_row(item: Item) -> bool:
    return "row" in item and "cause" in item and "position" in item


def _read_rejected_row(item: Item, position: str, context: ReadContext) -> Iterator[Row | Nested]:
    row = item["row"]
    if isinstance(row, dict) and row.keys() >= SESSION_CONTENTS:
        yield Row(position, row, kind="session", fields=row)
    elif isinstance(row, dict) and "more cells" in row:
        error = Message('Move what is under "more cells" to its fields, and remove that name.')
        yield Row(position, row, error=error)
    else:
        # Only a line that was no JSON is kept as a string.
        yield Nested(parse_json_line(row) if isinstance(row, str) else row, position)


# The first that recognises a file or an item reads it.
DOCUMENT_READERS = [
    DocumentReader(
        "agent-state",
        Message("An agent's state"),
        lambda document: find_state_root(document) is not None,
        read_agent_state,
    ),
    DocumentReader(
        "chatgpt", Message("ChatGPT's memories, from its conversations"), _is_chatgpt_export, _read_chatgpt
    ),
    DocumentReader("claude", Message("Claude's conversations"), _is_claude_chats, _refuse_claude_chats),
    DocumentReader(
        "letta", Message("Letta agent file"), lambda document: bool(_letta_block_paths(document)), _read_letta
    ),
    DocumentReader("openmemory", Message("OpenMemory backup"), _is_openmemory_backup, _read_openmemory),
]
ITEM_READERS = [
    ItemReader("agentcore", "AWS AgentCore", lambda item: "memoryRecordId" in item, _read_agentcore),
    ItemReader(
        "claude", Message("Claude's memories"), lambda item: not _CLAUDE_PARTS.isdisjoint(item), _read_claude
    ),
    ItemReader("langgraph", Message("LangGraph store"), _is_langgraph_item, _read_langgraph),
    ItemReader(
        "mcp",
        Message("MCP memory server"),
        lambda item: "observations" in item and "name" in item,
        _read_mcp_entity,
    ),
    ItemReader("mcp", Message("MCP memory server"), lambda item: "relationType" in item, _read_mcp_relation),
    ItemReader("mem0", "mem0 (hosted)", _is_mem0_hosted, _read_mem0_memory),
    ItemReader("mem0", Message("mem0 (open source)"), _is_mem0_memory, _read_mem0_memory),
    ItemReader("mem0", Message("mem0 (its vector store)"), _is_mem0_point, _read_mem0_point),
    ItemReader("mem0", "mem0 (graph)", _is_mem0_relation, _read_mem0_relation),
    ItemReader("redis", "Redis Agent Memory Server", _is_redis_memory, _read_redis),
    ItemReader("rejected", Message("Rejected rows of an import"), _is_rejected_row, _read_rejected_row),
]


def find_document_reader(document: JsonDocument) -> DocumentReader | None:
    return next((reader for reader in DOCUMENT_READERS if reader.recognises(document)), None)


def find_item_reader(item: Item) -> ItemReader | None:
    return next((reader for reader in ITEM_READERS if reader.recognises(item)), None)
