"""Reads a JSON object in which each name and its value is a memory, as in many a `memory.json`.

It also tells such an object from one memory, from a wrapper around a list, and from a program's settings.
"""

import re
from collections.abc import Iterator
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers.base import ReadContext, Row, row_position, unrecognised_error
from memorybase.portability.readers.fields import (
    Item,
    as_list,
    as_text,
    field_names_in,
    has_text,
    is_absent,
    memory_row,
    merge_items,
)
from memorybase.portability.readers.json_stream import BrokenValue, JsonDocument, JsonPath
from memorybase.portability.readers.names import (
    ENVELOPE_NAMES,
    KIND_NAMES,
    LIST_NAMES,
    OWNER_ID_NAMES,
    SCOPE_FIELDS,
    TEXT_NAMES,
    field_of,
    normalize_name,
    owners_in_metadata,
    warn_of_owner_lists,
    warn_of_owner_names,
)

_ABOUT_SOMEONE = KIND_NAMES - {"data", "items", "results", "rows", "records", "entries"}
_PROFILE_LISTS = ("notes", "facts", "observations", "items")
_ABOUT_THE_FILE = ENVELOPE_NAMES | {
    *("app", "source", "format", "schema", "schemaversion", "title", "exportedby", "model"),
    *("role", "score", "confidence", "hash", "query"),
}
_NOT_FACTS = _ABOUT_THE_FILE | LIST_NAMES
_SETTING = re.compile(
    "host(name)?|port|debug|version|main|license|private|timeout|retries|loglevel|env(ironment)?|schema|extends"
    "|semi|singlequote|tabwidth|enabled|ssl|database|db(host|name|user)|baseurl|endpoint|password|.*apikey"
    "|.*secret|.*token|privatekey|clientid|scripts|.*dependencies|compileroptions|(editor|files|workbench).+"
)
_ERROR_NAMES = {"error", "errors", "detail", "message", "code", "status", "statuscode", "success"}
_NUMBERING = re.compile(r"\d+|[0-9a-f-]{32,36}|(mem|memory|fact|note)[_ -]?\d+", re.IGNORECASE)
_MAX_DEPTH = 8


def _is_flat(value: object) -> bool:
    return not any(isinstance(part, list | dict) for part in as_list(value))


def fact_names(top: Item) -> list[str]:
    """Returns the names that are neither a memory's fields nor about the file, such as "allergy"."""
    filled = (name for name, value in top.items() if not is_absent(value) and not field_of(name))
    return [name for name in filled if normalize_name(name) not in _NOT_FACTS]


def has_text_among_facts(top: Item) -> bool:
    """Whether a text is just one more fact, as in {"name": "Ada", "text": "large", "city": "Oslo"}."""
    others = (name for name in top if field_of(name) not in (None, "content", "vague_content"))
    return len(fact_names(top)) > 1 and all(normalize_name(name) in OWNER_ID_NAMES for name in others)


def has_lists_among_facts(top: Item, lists: list[JsonPath]) -> bool:
    """Whether the lists are just more facts, as in {"city": "Oslo", "notes": ["..."]}."""
    if not all(len(path) == 1 and _is_flat(top[path[0]]) for path in lists):
        return False
    filled = [n for n, value in top.items() if value and isinstance(value, list) and field_of(n) != "tags"]
    names, facts = {normalize_name(path[0]) for path in lists}, len(fact_names(top))
    return (
        (len(filled) > 1 and all(map(_is_flat, top.values())))
        or (facts > 0 and names.issubset(_PROFILE_LISTS))
        or (facts > 1 and names <= _ABOUT_SOMEONE)
    )


def require_memories(top: Item) -> None:
    """Refuses an object that is a server's error, a program's settings, or nothing that we can read."""
    names, values = [normalize_name(name) for name in top], top.values()
    listed = ", ".join(name[:40] for name in list(top)[:8])
    settings = sum(bool(_SETTING.fullmatch(name)) for name in names)
    if top and _ERROR_NAMES.issuperset(names):
        text = as_text(top)[:200]
        detail = Message("The file holds a server's message instead of memories: {text}", text=text)
        raise unrecognised_error(detail)
    if settings >= 2 and 3 * settings >= len(names):
        detail = Message(
            "The file looks like a program's settings, not memories. It has: {names}.", names=listed
        )
        raise unrecognised_error(detail)
    is_flat = all(map(_is_flat, values)) and not ENVELOPE_NAMES.issuperset(names)
    if top and not (is_flat or all(map(has_text, values)) or _ABOUT_SOMEONE.intersection(names)):
        raise unrecognised_error(
            Message(
                "The file is JSON, but no memories were recognised in it. It has: {names}. Give a "
                'list of strings, or of objects such as {{"content": "Likes tea"}}.',
                names=listed,
            )
        )


def _is_one_each(parts: list[Any]) -> bool:
    """Whether each part of a list is a memory of its own, as opposed to a word of one."""
    return not _is_flat(parts) or all(" " in str(part).strip() for part in parts)


def named_facts(name: str, value: Any, depth: int = 0) -> Iterator[Item]:
    """Yields the memories that a value holds under its name, as items for `memory_row`."""
    if is_absent(value):
        return
    is_list_name = normalize_name(name) in LIST_NAMES and not isinstance(value, str)
    is_unnamed = not name or is_list_name or bool(_NUMBERING.fullmatch(name))
    if has_text(value):
        if is_unnamed:
            yield merge_items(value, {"id": name})
        elif normalize_name(field_names_in(value)["content"][0]) == "value":
            yield merge_items(value, {"key": name})
        else:
            yield merge_items(value, {"name": name})
    elif isinstance(value, dict) and depth < _MAX_DEPTH:
        for inner, part in value.items():
            yield from named_facts(f"{name}.{inner}" if name else inner, part, depth + 1)
    elif isinstance(value, list) and depth < _MAX_DEPTH and (is_unnamed or _is_one_each(value)):
        for part in value:
            label = "" if is_unnamed else name
            yield from named_facts(label, part, depth + 1 if has_text(part) else _MAX_DEPTH)
    else:
        yield {"text": as_text(value) if is_unnamed else f"{name}: {as_text(value)}"}


def _file_scope(top: Item) -> Item:
    """Returns the members that say whose the file's memories are.

    Beside a list, "user" and "tags" are those of its memories. Among plain facts they are two more facts.
    """
    has_lists = any(
        normalize_name(name) in LIST_NAMES and isinstance(value, list | dict) for name, value in top.items()
    )
    return {
        name: value
        for name, value in top.items()
        if (has_lists and field_of(name) in (*SCOPE_FIELDS, "tags"))
        or (normalize_name(name) in OWNER_ID_NAMES and _is_flat(value))
    }


def _warn_of_doubts(top: Item, scope: Item, context: ReadContext) -> None:
    if texts := [name for name in top if normalize_name(name) in TEXT_NAMES and isinstance(top[name], str)]:
        name = texts[0][:60]
        warning = Message(
            "{name} was read as one name among others, and each is a memory of its own.", name=name
        )
        context.warn(warning)
    if any(field_of(name) == "user_id" for name in scope):
        return
    warn_of_owner_names(context, (name for name in top if field_of(name) == "user_id"))
    lists = [name for name in top if isinstance(top[name], list) and normalize_name(name) not in KIND_NAMES]
    if len(top) > 1 and len(lists) == len(top):
        warn_of_owner_lists(context)


def key_value_rows(document: JsonDocument, context: ReadContext) -> Iterator[Row]:
    top = document.top
    scope_members = _file_scope(top)
    scope = merge_items(scope_members, owners_in_metadata(top))
    _warn_of_doubts(top, scope, context)
    holders = [name for name in top if normalize_name(name) in LIST_NAMES]
    wrappers = [name for name in holders if isinstance(top[name], dict)]
    lists = [name for name in holders if isinstance(top[name], list)]
    # A wrapper may be too long to hold whole, and its name is no part of the text.
    for query in [*((name, ...) for name in [*wrappers, *lists]), (...,)]:
        for path, value in document.find(query):
            if isinstance(path[-1], int):
                name, position = "", row_position(path[-1] + 1, path[0][:60])
            else:
                name, position = path[-1], Message("key {name}", name=repr(path[-1][:60]))
            if len(query) == 1:
                if name in scope_members or name in wrappers or name in lists:
                    continue
                field = field_of(name)
                is_about_file = normalize_name(name) in ("version", "exportedat") or field == "metadata"
                if (wrappers and field) or ((wrappers or lists) and is_about_file):
                    context.warn(Message("{name} describes the file, and was left out.", name=name[:60]))
                    continue
            if isinstance(value, BrokenValue):
                yield Row(position, None, error=value.cause)
            else:
                for item in named_facts(name, value):
                    yield memory_row(merge_items(item, scope), position, context)
