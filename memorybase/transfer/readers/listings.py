"""JSON that lists memories: an array, JSON Lines, or an object with such lists in it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from memorybase.transfer.readers import key_values, registry
from memorybase.transfer.readers.document import Broken, Document, Trail
from memorybase.transfer.readers.fields import Item, has_text, is_absent, memory_row, names_in
from memorybase.transfer.readers.names import LISTS, bare, field_of
from memorybase.transfer.readers.own import is_own, own_row
from memorybase.transfer.readers.passes import Pass, Rows
from memorybase.transfer.readers.reading import Row, unrecognised

_OTHER_PAGES = {
    "next",
    "previous",
    "nexttoken",
    "nextoffset",
    "nextcursor",
    "nextpage",
    "nextpagetoken",
    "hasmore",
}
_TOTALS = {"count", "total", "totalcount", "totalitems", "totalresults"}
_ENVELOPE = (
    _OTHER_PAGES | _TOTALS | {"page", "pages", "size", "pagesize", "limit", "offset", "version", "status"}
)
_ENVELOPE |= {"success", "ok", "exportedat", "exportdate", "generatedat", "responsemetadata", "pagination"}
_LEVELS = 3
_MOST_LISTS = 20
_SHORT = 200


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and bool(registry.items.of(value) or has_text(value))


def _is_one_memory(item: Item) -> bool:
    plain = (
        name for name in names_in(item).get("content", ()) if bare(name) in ("content", "memory", "text")
    )
    return bool(registry.items.of(item)) or any(isinstance(item[name], str) for name in plain)


def _lists_in(item: Item, trail: Trail = ()) -> Iterator[Trail]:
    for name, value in item.items():
        if isinstance(value, list) and (bare(name) in LISTS or any(map(_is_record, value[:20]))):
            yield *trail, name
        elif isinstance(value, dict) and len(trail) + 1 < _LEVELS and not _is_one_memory(value):
            yield from _lists_in(value, (*trail, name))


def _member(item: Item, trail: Trail) -> Any:
    return _member(item[trail[0]], trail[1:]) if trail else item


def _shared(top: Item, trail: Trail) -> Item:
    """What the objects around a list say of all its memories. Their times and ids are the file's own."""
    shared: Item = {}
    for level in range(len(trail)):
        for name, value in _member(top, trail[:level]).items():
            is_short = isinstance(value, str | int | float) and len(str(value)) <= _SHORT
            if (field_of(name) in ("user_id", "agent_id", "session_id") and name != trail[level]) or (
                is_short and not field_of(name) and bare(name) not in _ENVELOPE
            ):
                shared[name] = value
    if groups := [
        name for name in trail if bare(name) not in LISTS and name not in ("entities", "relations")
    ]:
        shared["group"] = ".".join(groups)
    return shared


def _left_out(top: Item, lists: list[Trail], trail: Trail = ()) -> Iterator[str]:
    for name, value in _member(top, trail).items():
        here = (*trail, name)
        if here in lists or is_absent(value) or bare(name) in _ENVELOPE:
            continue
        if any(found[: len(here)] == here for found in lists):
            yield from _left_out(top, lists, here)
        elif field_of(name) not in ("user_id", "agent_id") and (
            isinstance(value, list | dict) or field_of(name) == "content" or len(str(value)) > _SHORT
        ):
            yield ".".join(here)[:60]


def _warn_of_other_pages(top: Item, lists: list[Trail], count: int, this: Pass) -> None:
    around = [top, _member(top, lists[0][:-1]), *(top.get(name) for name in ("pagination", "meta"))]
    said = {bare(name): value for part in around if isinstance(part, dict) for name, value in part.items()}
    total = max((said[name] for name in _TOTALS if isinstance(said.get(name), int)), default=0)
    if total > count or any(said.get(name) for name in _OTHER_PAGES):
        share = f"{count:,} of {total:,}" if total > count else f"{count:,}"
        this.warn(
            f"The file is one page of a longer listing: it has {share} rows. Import the other pages too."
        )


def item_rows(value: Any, position: str, this: Pass, shared: Item | None = None) -> Iterator[Row]:
    if isinstance(value, Broken):
        yield Row(position, value.text, fault=value.cause)
    elif isinstance(value, str):
        yield memory_row({"content": value, **shared} if shared else {"text": value}, position, this)
    elif not isinstance(value, dict):
        yield Row(position, value, fault="Must be a string, or a JSON object with a content field.")
    elif is_own(value):
        yield own_row(value, position, this)
    else:
        if shared:
            said = {field_of(name) or name for name, given in value.items() if not is_absent(given)}
            value = value | {n: given for n, given in shared.items() if (field_of(n) or n) not in said}
        yield from _object_rows(value, position, this)


def _object_rows(item: Item, position: str, this: Pass) -> Iterator[Row]:
    if reader := registry.items.of(item):
        yield from reader.read(item, position, this)
    elif not has_text(item) and (lists := list(_lists_in(item))):
        # A page of a listing, or a user with their memories.
        for trail in lists:
            shared = _shared(item, trail)
            for number, value in enumerate(_member(item, trail), start=1):
                yield from item_rows(value, f"{position}, item {number}", this, shared)
    elif item.get("state") == "deleted":
        this.warn("Deleted memories that were left out: {count}.")
    else:
        is_turn = item.get("role") in ("user", "assistant", "system", "tool") and "content" in item
        yield memory_row({"type": "turn", **item} if is_turn else item, position, this, raw=item)


def _top_rows(document: Document, this: Pass) -> Iterator[Row]:
    for trail, value in document.find((...,) if isinstance(document.outline, list) else ()):
        try:
            yield from item_rows(value, f"{document.unit} {trail[0] + 1 if trail else 1}", this)
        except RecursionError:
            raise unrecognised("The file's lists are nested too deeply.") from None


def _wrapped_rows(document: Document, lists: list[Trail], this: Pass) -> Iterator[Row]:
    top, counts = document.top, Counter[Trail]()
    shared = {trail: _shared(top, trail) for trail in lists}
    # Each query is a pass through the file. A few lists get one each, and many share one.
    queries = lists if len(lists) < _MOST_LISTS else sorted({(...,) * len(trail) for trail in lists}, key=len)
    for query in queries:
        for trail, value in document.find((*query, ...)):
            here = trail[:-1]
            if isinstance(trail[-1], int) and (here in shared or here[0] not in top):
                counts[here] += 1
                named = f" of {'.'.join(map(str, here))[:60]}" if len(lists) > 1 else ""
                around = shared[here] if here in shared else {"group": here[0]}
                yield from item_rows(value, f"row {trail[-1] + 1}{named}", this, around)
    _warn_of_other_pages(top, lists, counts[lists[0]] if len(lists) == 1 else counts.total(), this)
    if left_out := list(_left_out(top, lists)):
        this.warn(f"These parts of the file list no memories, and were left out: {', '.join(left_out[:10])}.")


def _name(samples: list[Any], unit: str) -> tuple[str, str]:
    name, title = ("jsonl", "JSON Lines") if unit == "line" else ("json", "JSON")
    for item in (sample for sample in samples if isinstance(sample, dict)):
        if is_own(item):
            return name, f"Memorybase ({title})"
        if reader := registry.items.of(item):
            return reader.format, reader.title
        for trail in [] if has_text(item) else _lists_in(item):
            for inner in _member(item, trail)[:20]:
                if isinstance(inner, dict) and (reader := registry.items.of(inner)):
                    return reader.format, reader.title
    return name, title


def reader_for(document: Document) -> tuple[str, str, Rows]:
    if reader := registry.documents.of(document):
        return reader.format, reader.title, partial(reader.read, document, document.unit)
    # An export of one memory is one line.
    named = _name(document.samples, "line" if is_own(document.top) else document.unit)
    if isinstance(document.outline, list) or _is_one_memory(document.top):
        return *named, partial(_top_rows, document)
    if (lists := list(_lists_in(document.top))) and not key_values.has_named_lists(document.top):
        return *named, partial(_wrapped_rows, document, lists)
    key_values.require_memories(document.top)
    return "key-value", "JSON (keys and values)", partial(key_values.rows, document)
