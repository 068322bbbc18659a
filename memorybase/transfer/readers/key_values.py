"""A `memory.json` that is one object, in which each name and its value is a memory."""

import re
from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers.document import Broken, Document
from memorybase.transfer.readers.fields import (
    Item,
    as_text,
    has_text,
    is_absent,
    memory_row,
    merged,
    names_in,
)
from memorybase.transfer.readers.names import LISTS, bare, field_of
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row, unrecognised

_ABOUT_SOMEONE = LISTS - {"data", "items", "results", "rows", "records", "entries"}
_ABOUT_SOMEONE |= {"preferences", "userpreferences", "profile", "userprofile", "knowledge"}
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


def has_named_lists(top: Item) -> bool:
    """As in {"facts": ["..."], "preferences": ["..."]}, where no one list is the memories."""
    lists = [
        name for name, value in top.items() if value and isinstance(value, list) and field_of(name) != "tags"
    ]
    return len(lists) > 1 and all(map(_is_flat, top.values()))


def require_memories(top: Item) -> None:
    names, values = [bare(name) for name in top], top.values()
    listed = ", ".join(name[:40] for name in list(top)[:8])
    settings = sum(bool(_SETTING.fullmatch(name)) for name in names)
    if top and _ERROR.issuperset(names):
        raise unrecognised(f"The file holds a server's message instead of memories: {as_text(top)[:200]}")
    if settings >= 2 and 3 * settings >= len(names):
        raise unrecognised(f"The file looks like a program's settings, not memories. It has: {listed}.")
    is_flat = all(map(_is_flat, values)) and any(isinstance(value, str | list) for value in values)
    if top and not (is_flat or all(map(has_text, values)) or _ABOUT_SOMEONE.intersection(names)):
        raise unrecognised(
            f"The file is JSON, but no memories were recognised in it. It has: {listed}. "
            'Give a list of strings, or of objects such as {"content": "Likes tea"}.'
        )


def facts(name: str, value: Any, depth: int = 0) -> Iterator[Item]:
    """A value under its name, as items for `memory_row`."""
    if is_absent(value):
        return
    is_unnamed = (
        not name or (bare(name) in LISTS and not isinstance(value, str)) or bool(_NUMBERING.fullmatch(name))
    )
    if has_text(value):
        is_value = bare(names_in(value)["content"][0]) == "value" and not is_unnamed
        yield merged(value, {"key" if is_value else "id" if is_unnamed else "name": name})
    elif isinstance(value, dict) and depth < _DEEPEST:
        for inner, part in value.items():
            yield from facts(f"{name}.{inner}" if name else inner, part, depth + 1)
    elif isinstance(value, list) and depth < _DEEPEST and (is_unnamed or _is_one_each(value)):
        for part in value:
            label = "" if is_unnamed else name
            yield from facts(label, part, depth + 1 if has_text(part) else _DEEPEST)
    else:
        yield {"text": as_text(value) if is_unnamed else f"{name}: {as_text(value)}"}


def _is_one_each(parts: list[Any]) -> bool:
    return not _is_flat(parts) or all(" " in str(part).strip() for part in parts)


def rows(document: Document, this: Pass) -> Iterator[Row]:
    top = document.top
    scope = {n: value for n, value in top.items() if bare(n) in ("userid", "agentid") and _is_flat(value)}
    wrappers = [name for name, value in top.items() if bare(name) in LISTS and isinstance(value, dict)]
    # A wrapper may be too long to hold whole, and its name is no part of the text.
    for query in [*((name, ...) for name in wrappers), (...,)]:
        for trail, value in document.find(query):
            name, position = str(trail[-1]), f"key {str(trail[-1])[:60]!r}"
            if len(query) == 1 and (name in scope or name in wrappers):
                continue
            if len(query) == 1 and wrappers and (field_of(name) or bare(name) in ("version", "exportedat")):
                this.warn(f"{name[:60]} describes the file, and was left out.")
            elif isinstance(value, Broken):
                yield Row(position, None, fault=value.cause)
            else:
                for item in facts(name, value):
                    yield memory_row(merged(item, scope), position, this)
