"""ChatGPT's `conversations.json`. Memories are the messages to `bio`, and the lists shown to the model."""

import re
from collections.abc import Iterator
from contextlib import closing

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.document import Broken, Document
from memorybase.transfer.readers.fields import Item, memory_row
from memorybase.transfer.readers.ledger import Ledger, digest
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.prose import split_date
from memorybase.transfer.readers.reading import Row

_NUMBERED = re.compile(r"^\d+\.\s+", re.MULTILINE)
# The newer models write to `bio` to forget, too.
_FORGET = re.compile(r"Forget\b")
# A message's exact time wins over a line's date, and the earlier of two messages wins.
_DATED_LINE, _UNDATED = 1e15, 2e15


def _is_export(document: Document) -> bool:
    chats = (chat for chat in document.samples if isinstance(chat, dict))
    return any("mapping" in chat and ("current_node" in chat or "create_time" in chat) for chat in chats)


def _saved(message: Item, content: Item) -> Iterator[tuple[float, Item]]:
    parts = content.get("parts") or [content.get("text")]
    text = (
        "\n".join(part for part in parts if isinstance(part, str)).strip() if isinstance(parts, list) else ""
    )
    if text:
        time = message.get("create_time")
        is_timed = isinstance(time, int | float) and 0 < time < _DATED_LINE
        yield time if time and is_timed else _UNDATED, {"text": text, "created_at": time}


def _listed(context: str) -> Iterator[tuple[float, Item]]:
    for line in _NUMBERED.split(context)[1:]:
        if (item := split_date(line.strip()))["text"]:
            yield _DATED_LINE if "date" in item else _UNDATED, item


def _memories(document: Document, this: Pass) -> Iterator[tuple[str, float, Item]]:
    is_list, last_context = isinstance(document.outline, list), ""
    for trail, node in document.find((..., "mapping", ...) if is_list else ("mapping", ...)):
        if isinstance(node, Broken):
            this.warn(f"Messages or lines that could not be read: {{count}}. {node.cause}")
        message = node.get("message") if isinstance(node, dict) else None
        if not isinstance(message, dict) or not isinstance(content := message.get("content"), dict):
            continue
        position = f"conversation {trail[0] + 1 if is_list else 1}"
        if message.get("recipient") == "bio":
            for rank, item in _saved(message, content):
                if _FORGET.match(item["text"]):
                    this.warn("Requests to forget that were left out: {count}. Look for what they name.")
                else:
                    yield position, rank, item
        elif isinstance(context := content.get("model_set_context"), str) and context != last_context:
            last_context = context
            yield from ((position, rank, item) for rank, item in _listed(context))


@registry.documents.register("chatgpt", "ChatGPT's memories, from its conversations", when=_is_export)
def read(document: Document, position: str, this: Pass) -> Iterator[Row]:
    with closing(Ledger()) as ledger:
        for position, rank, item in _memories(document, this):
            ledger.keep_lowest(digest(item["text"]), rank, (position, item))
        for position, item in ledger.kept():
            yield memory_row(item, position, this)
