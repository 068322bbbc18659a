"""A `memory.json` that is one object, in which each name and its value is a memory."""

import re
from collections.abc import Iterator
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers import names
from memorybase.portability.readers.base import ReadContext, Row, unrecognised_error
from memorybase.portability.readers.fields import (
    Item,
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
    SCOPE_FIELDS,
    TEXT_NAMES,
    field_of,
    normalize_name,
)

_ABOUT_SOMEONE = KIND_NAMES - {"data", "items", "results", "rows", "records", "entries"}
_OF_A_PROFILE = ("notes", "facts", "observations", "items")
_OF_THE_FILE = ENVELOPE_NAMES | {
    "app",
    "source",
    "format",
    "schema",
    "schemaversion",
    "title",
    "exportedby",
    "model",
}
_OF_THE_FILE |= {"role", "score", "confidence", "hash", "query"}
_SETTING = re.compile(
    "host(name)?|port|debug|version|main|license|private|timeout|retries|loglevel|env(ironment)?|schema|extends"
    "|semi|singlequote|tabwidth|enabled|ssl|database|db(host|name|user)|baseurl|endpoint|password|.*apikey"
    "|.*secret|.*token|privatekey|clientid|scripts|.*dependencies|compileroptions|(editor|files|workbench).+"
)
_ERROR = {"error", "errors", "detail", "message", "code", "status", "statuscode", "success"}
_NUMBERING = re.compile(r"\d+|[0-9a-f-]{32,36}|(mem|memory|fact|note)[_ -]?\d+", re.IGNORECASE)
_DEEPEST = 8


def _is_flat(value: object) -> bool:
    parts = value if isinstance(value, list) else [value]
    return not any(isinstance(part, list | dict) for part in parts)


def fact_names(top: Item) -> list[str]:
    """The names that are neither a memory's fields nor about the file, such as "allergy"."""
    said = (name for name, value in top.items() if not is_absent(value) and not field_of(name))
    return [
        name
        for name in said
        if normalize_name(name) not in _OF_THE_FILE and normalize_name(name) not in LIST_NAMES
    ]


def has_text_among_facts(top: Item) -> bool:
    """As in {"name": "Ada", "text": "large", "city": "Oslo"}, which has no other field of a memory."""
    others = (name for name in top if field_of(name) not in (None, "content", "vague_content"))
    return len(fact_names(top)) > 1 and all(normalize_name(name) in names.OWNER_ID_NAMES for name in others)


def has_lists_among_facts(top: Item, lists: list[JsonPath]) -> bool:
    """As in {"city": "Oslo", "notes": ["..."]}, where no one list is the memories."""
    if not all(len(trail) == 1 and _is_flat(top[trail[0]]) for trail in lists):
        return False
    filled = [n for n, value in top.items() if value and isinstance(value, list) and field_of(n) != "tags"]
    names, said = {normalize_name(trail[0]) for trail in lists}, len(fact_names(top))
    return (
        (len(filled) > 1 and all(map(_is_flat, top.values())))
        or (said > 0 and names.issubset(_OF_A_PROFILE))
        or (said > 1 and names <= _ABOUT_SOMEONE)
    )


def require_memories(top: Item) -> None:
    names, values = [normalize_name(name) for name in top], top.values()
    listed = ", ".join(name[:40] for name in list(top)[:8])
    settings = sum(bool(_SETTING.fullmatch(name)) for name in names)
    if top and _ERROR.issuperset(names):
        raise unrecognised_error(
            Message("The file holds a server's message instead of memories: {top}", top=as_text(top)[:200])
        )
    if settings >= 2 and 3 * settings >= len(names):
        raise unrecognised_error(
            Message(
                "The file looks like a program's settings, not memories. It has: {listed}.", listed=listed
            )
        )
    is_flat = all(map(_is_flat, values)) and not ENVELOPE_NAMES.issuperset(names)
    if top and not (is_flat or all(map(has_text, values)) or _ABOUT_SOMEONE.intersection(names)):
        raise unrecognised_error(
            Message(
                "The file is JSON, but no memories were recognised in it. It has: {listed}. Give a "
                'list of strings, or of objects such as {{"content": "Likes tea"}}.',
                listed=listed,
            )
        )


def named_facts(name: str, value: Any, depth: int = 0) -> Iterator[Item]:
    """A value under its name, as items for `memory_row`."""
    if is_absent(value):
        return
    is_unnamed = (
        not name
        or (normalize_name(name) in LIST_NAMES and not isinstance(value, str))
        or bool(_NUMBERING.fullmatch(name))
    )
    if has_text(value):
        is_value = normalize_name(field_names_in(value)["content"][0]) == "value" and not is_unnamed
        yield merge_items(value, {"key" if is_value else "id" if is_unnamed else "name": name})
    elif isinstance(value, dict) and depth < _DEEPEST:
        for inner, part in value.items():
            yield from named_facts(f"{name}.{inner}" if name else inner, part, depth + 1)
    elif isinstance(value, list) and depth < _DEEPEST and (is_unnamed or _is_one_each(value)):
        for part in value:
            label = "" if is_unnamed else name
            yield from named_facts(label, part, depth + 1 if has_text(part) else _DEEPEST)
    else:
        yield {"text": as_text(value) if is_unnamed else f"{name}: {as_text(value)}"}


def _is_one_each(parts: list[Any]) -> bool:
    return not _is_flat(parts) or all(" " in str(part).strip() for part in parts)


def _file_scope(top: Item) -> Item:
    """Beside a list, "user" and "tags" are those of its memories. Among plain facts they are two more."""
    has_lists = any(
        normalize_name(name) in LIST_NAMES and isinstance(value, list | dict) for name, value in top.items()
    )
    return {
        name: value
        for name, value in top.items()
        if (has_lists and field_of(name) in (*SCOPE_FIELDS, "tags"))
        or (normalize_name(name) in names.OWNER_ID_NAMES and _is_flat(value))
    }


def _warn_of_doubts(top: Item, scope: Item, this: ReadContext) -> None:
    if texts := [name for name in top if normalize_name(name) in TEXT_NAMES and isinstance(top[name], str)]:
        this.warn(
            Message(
                "{texts} was read as one name among others, and each is a memory of its own.",
                texts=texts[0][:60],
            )
        )
    if any(field_of(name) == "user_id" for name in scope):
        return
    names.warn_of_owner_names(this, (name for name in top if field_of(name) == "user_id"))
    is_listed = (
        isinstance(value, list) and normalize_name(name) not in KIND_NAMES for name, value in top.items()
    )
    if len(top) > 1 and all(is_listed):
        names.warn_of_owner_lists(this)


def key_value_rows(document: JsonDocument, this: ReadContext) -> Iterator[Row]:
    top = document.top
    named = _file_scope(top)
    scope = merge_items(named, names.owners_in_metadata(top))
    _warn_of_doubts(top, scope, this)
    wrappers = [
        name for name, value in top.items() if normalize_name(name) in LIST_NAMES and isinstance(value, dict)
    ]
    lists = [
        name for name, value in top.items() if normalize_name(name) in LIST_NAMES and isinstance(value, list)
    ]
    # A wrapper may be too long to hold whole, and its name is no part of the text.
    for query in [*((name, ...) for name in [*wrappers, *lists]), (...,)]:
        for trail, value in document.find(query):
            name, is_top = trail[-1] if isinstance(trail[-1], str) else "", len(query) == 1
            is_listed = isinstance(trail[-1], int)
            position = (
                Message("row {trail} of {trail2}", trail=trail[-1] + 1, trail2=trail[0][:60])
                if is_listed
                else Message("key {name!r}", name=name[:60])
            )
            if is_top and (name in named or name in wrappers or name in lists):
                continue
            is_of_the_file = normalize_name(name) in ("version", "exportedat") or field_of(name) == "metadata"
            if is_top and ((wrappers and field_of(name)) or ((wrappers or lists) and is_of_the_file)):
                this.warn(Message("{name} describes the file, and was left out.", name=name[:60]))
            elif isinstance(value, BrokenValue):
                yield Row(position, None, fault=value.cause)
            else:
                for item in named_facts(name, value):
                    yield memory_row(merge_items(item, scope), position, this)
