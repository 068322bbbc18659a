"""Claude's export: `memories.json`, whose memories are Markdown."""

from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.document import Document
from memorybase.transfer.readers.fields import Item, is_absent, memory_row, merged, without
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.prose import notes_in
from memorybase.transfer.readers.reading import Row, Unreadable

_PARTS = frozenset(("conversations_memory", "project_memories", "memory_files"))


def _texts(item: Item) -> Iterator[tuple[str, Any, Item]]:
    """The name of each part, its text, and what is known of it."""
    yield "conversations_memory", item.get("conversations_memory"), {}
    projects = item.get("project_memories") or {}
    if isinstance(projects, dict):
        for project, text in projects.items():
            yield f"project {project[:60]}", text, {"project": project}
    else:
        yield "project_memories", projects, {}
    files = item.get("memory_files") or []
    for file in files if isinstance(files, list) else [files]:
        file = file if isinstance(file, dict) else {"content": file}
        yield str(file.get("path", "memory_files"))[:60], file.get("content"), without(file, "content")


@registry.items.register("claude", "Claude's memories", when=lambda item: not _PARTS.isdisjoint(item))
def read(item: Item, position: str, this: Pass) -> Iterator[Row]:
    for name, text, about in _texts(item):
        if isinstance(text, str):
            for number, note in notes_in(enumerate(text.splitlines(), start=1), this.warn, paragraphs=True):
                memory = merged(note, merged(about, without(item, *_PARTS)))
                yield memory_row(memory, f"{name}, line {number}", this)
        elif not is_absent(text):
            yield Row(f"{position}, {name}", text, fault="Must be text.")


def _is_chats(document: Document) -> bool:
    return any(isinstance(chat, dict) and "chat_messages" in chat for chat in document.samples)


@registry.documents.register("claude", "Claude's conversations", when=_is_chats)
def refuse_chats(document: Document, position: str, this: Pass) -> Iterator[Row]:
    raise Unreadable(
        "The file holds Claude's conversations, but no memories. Import the export's memories.json, "
        "or its zip whose name starts with memories.",
        code="no_memories",
    )
