"""An object with lists of memories in it: where they are, and what the rest of it says of them.

JSON that lists memories: an array, JSON Lines, or an object with such lists in it.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers import key_values, names, registry
from memorybase.portability.readers.base import ReadContext, Row, RowReader, unrecognised_error
from memorybase.portability.readers.fields import (
    Item,
    field_names_in,
    has_text,
    is_absent,
    is_own_export,
    memory_row,
    merge_items,
    own_export_row,
    without,
)
from memorybase.portability.readers.json_stream import BrokenValue, JsonDocument, JsonPath
from memorybase.portability.readers.names import (
    ENVELOPE_NAMES,
    KIND_NAMES,
    LIST_NAMES,
    PAGE_LINK_NAMES,
    SCOPE_FIELDS,
    TEXT_NAMES,
    TIME_FIELDS,
    TOTAL_NAMES,
    field_of,
    normalize_name,
    warn_of_owner_lists,
)

_LEVELS = 3
_SHORT = 200


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and bool(registry.items.of(value) or has_text(value))


def _is_one_memory(item: Item) -> bool:
    plain = (name for name in field_names_in(item).get("content", ()) if normalize_name(name) in TEXT_NAMES)
    return bool(registry.items.of(item)) or any(isinstance(item[name], str) for name in plain)


def _is_memory_list(trail: JsonPath, start: list[Any]) -> bool:
    is_of_an_owner = (
        len(trail) > 1 and names.is_owner_group(trail[-2]) and normalize_name(trail[-2]).endswith("s")
    )
    return normalize_name(trail[-1]) in LIST_NAMES or is_of_an_owner or any(map(_is_record, start))


def _find_lists(item: Item, trail: JsonPath = ()) -> Iterator[JsonPath]:
    for name, value in item.items():
        if isinstance(value, list) and _is_memory_list((*trail, name), value[:20]):
            yield *trail, name
        elif isinstance(value, dict) and len(trail) + 1 < _LEVELS and not _is_one_memory(value):
            yield from _find_lists(value, (*trail, name))


def _value_at(item: Item, trail: JsonPath) -> Any:
    """None if there is none."""
    found: Any = item
    for name in trail:
        found = found.get(name) if isinstance(found, dict) else None
    return found


def _is_inherited(name: str, value: object, *, in_row: bool) -> bool:
    """The times and the id of a whole file are its own. Those of a row are its memories' too."""
    field = field_of(name)
    if field is None:
        is_short = isinstance(value, str | int | float) and len(str(value)) <= _SHORT
        return is_short and normalize_name(name) not in ENVELOPE_NAMES
    of_a_row = (*TIME_FIELDS, "metadata", "type", "state", "importance", "id")
    return field in (*SCOPE_FIELDS, "tags", "category") or (in_row and field in of_a_row)


def _inherited_fields(top: Item, trail: JsonPath, lists: set[JsonPath], *, in_row: bool = False) -> Item:
    """What the objects around a list say of all its memories. `lists` is from `with_parents`."""
    shared: Item = {}
    for level in range(len(trail)):
        around = _value_at(top, trail[:level]) or {}
        shared |= names.owners_in_path(
            trail[max(level - 2, 0) : level], KIND_NAMES
        ) | names.owners_in_metadata(around)
        for name, value in around.items():
            is_beside = name != trail[level] and (*trail[:level], name) not in lists
            if is_beside and not is_absent(value) and _is_inherited(name, value, in_row=in_row):
                shared["group_id" if field_of(name) == "id" else name] = value
    named = names.owners_in_path(trail, KIND_NAMES)
    groups = [
        name
        for name in trail
        if normalize_name(name) not in LIST_NAMES and name not in ("entities", "relations")
    ]
    if groups := [n for n in groups if not (named and (names.is_owner_group(n) or n in named.values()))]:
        shared["group"] = ".".join(groups)
    return named | shared


def _with_parents(lists: list[JsonPath]) -> set[JsonPath]:
    return {trail[:length] for trail in lists for length in range(1, len(trail) + 1)}


def _unused_paths(
    top: Item, lists: set[JsonPath], trail: JsonPath = (), *, in_row: bool = False
) -> Iterator[JsonPath]:
    """What is neither one of the lists nor said of their memories."""
    for name, value in _value_at(top, trail).items():
        here = (*trail, name)
        if here in lists:
            yield from _unused_paths(top, lists, here, in_row=in_row) if isinstance(value, dict) else ()
        elif not (
            is_absent(value)
            or normalize_name(name) in ENVELOPE_NAMES
            or _is_inherited(name, value, in_row=in_row)
        ):
            yield here


_MOST_LISTS = 20


def _warn_of_other_pages(top: Item, lists: list[JsonPath], count: int, this: ReadContext) -> None:
    around = [top, _value_at(top, lists[0][:-1]), *(top.get(name) for name in ("pagination", "meta"))]
    said = {
        normalize_name(name): value
        for part in around
        if isinstance(part, dict)
        for name, value in part.items()
    }
    total = max((said[name] for name in TOTAL_NAMES if isinstance(said.get(name), int)), default=0)
    if total > count or any(said.get(name) for name in PAGE_LINK_NAMES):
        share = f"{count:,} of {total:,}" if total > count else f"{count:,}"
        this.warn(
            Message(
                "The file is one page of a longer listing: it has {share} rows. Import the other pages too.",
                share=share,
            )
        )


def _with_inherited(item: Item, shared: Item) -> Item:
    """What the memory says of itself wins, but tags and metadata add up."""
    said = {field_of(name) or name for name, given in item.items() if not is_absent(given)}
    said |= {field for field, given in names.owners_in_metadata(item).items() if not is_absent(given)}
    added = {name: given for name, given in shared.items() if field_of(name) in ("tags", "metadata")}
    item = item | {name: given for name, given in shared.items() if (field_of(name) or name) not in said}
    return item | merge_items(item, added) if added else item


def item_rows(value: Any, position: str, this: ReadContext, shared: Item | None = None) -> Iterator[Row]:
    if isinstance(value, BrokenValue):
        yield Row(position, value.text, fault=value.cause)
    elif isinstance(value, str):
        yield memory_row({"content": value, **shared} if shared else {"text": value}, position, this)
    elif not isinstance(value, dict):
        yield Row(position, value, fault=Message("Must be a string, or a JSON object with a content field."))
    elif is_own_export(value):
        yield own_export_row(value, position, this)
    else:
        if shared:
            value = _with_inherited(value, shared)
        yield from _object_rows(value, position, this)


def _listed_rows(value: Any, position: str, this: ReadContext, shared: Item) -> Iterator[Row]:
    """The name that a list goes by may be a user's as well as a topic's."""
    names = [*str(shared.get("group", "")).split("."), *(shared.get(name) for name in ("name", "group_id"))]
    is_named = any(name and normalize_name(str(name)) not in KIND_NAMES for name in names)
    for row in item_rows(value, position, this, shared):
        if is_named and row.fields and not (row.fields.get("user_id") or row.fields.get("agent_id")):
            warn_of_owner_lists(this)
        yield row


def _nested_rows(item: Item, lists: list[JsonPath], position: str, this: ReadContext) -> Iterator[Row]:
    """A page of a listing, or a user with their memories."""
    taken = _with_parents(lists)
    for trail in lists:
        shared = _inherited_fields(item, trail, taken, in_row=True)
        for number, value in enumerate(_value_at(item, trail), start=1):
            yield from _listed_rows(
                value, Message("{position}, item {number}", position=position, number=number), this, shared
            )
    unread = []
    for trail in _unused_paths(item, taken, in_row=True):
        if normalize_name(trail[-1]) in KIND_NAMES or field_of(trail[-1]) in ("content", "vague_content"):
            shared = without(_inherited_fields(item, trail, taken, in_row=True), "group")
            for fact in key_values.named_facts(trail[-1], _value_at(item, trail)):
                yield memory_row(_with_inherited(fact, shared), f"{position}, {trail[-1][:60]}", this)
        else:
            unread.append(trail)
    _warn_of_left_out(unread, this)


def _warn_of_left_out(trails: list[JsonPath], this: ReadContext) -> None:
    if names := ", ".join(".".join(trail)[:60] for trail in trails[:10]):
        this.warn(
            Message("These parts of the file list no memories, and were left out: {names}.", names=names)
        )


def _is_a_wrapper(item: Item, lists: list[JsonPath]) -> bool:
    """An empty list does not make one of a row that has something else to say."""
    is_silent = not key_values.fact_names(item) and not any(
        _unused_paths(item, _with_parents(lists), in_row=True)
    )
    return is_silent or any(_value_at(item, trail) for trail in lists)


def _object_rows(item: Item, position: str, this: ReadContext) -> Iterator[Row]:
    if reader := registry.items.of(item):
        yield from reader.read(item, position, this)
    elif not has_text(item) and (lists := list(_find_lists(item))) and _is_a_wrapper(item, lists):
        yield from _nested_rows(item, lists, position, this)
    elif item.get("state") == "deleted":
        this.warn(Message("Deleted memories that were left out: {count}."))
    else:
        is_turn = item.get("role") in ("user", "assistant", "system", "tool") and "content" in item
        yield memory_row({"type": "turn", **item} if is_turn else item, position, this, raw=item)


def _top_rows(document: JsonDocument, this: ReadContext) -> Iterator[Row]:
    for trail, value in document.find((...,) if isinstance(document.outline, list) else ()):
        try:
            yield from item_rows(value, f"{document.unit} {trail[0] + 1 if trail else 1}", this)
        except RecursionError:
            raise unrecognised_error(Message("The file's lists are nested too deeply.")) from None


def _is_past_the_outline(top: Item, here: JsonPath, value: object) -> bool:
    """The outline holds only the first members of a large object."""
    is_named = all(isinstance(name, str) for name in here)
    return is_named and _value_at(top, here) is None and (len(here) == 1 or _is_memory_list(here, [value]))


def _wrapped_rows(document: JsonDocument, lists: list[JsonPath], this: ReadContext) -> Iterator[Row]:
    top, counts, taken = document.top, Counter[JsonPath](), _with_parents(lists)
    shared = {trail: _inherited_fields(top, trail, taken) for trail in lists}
    # Each query is a pass through the file. A few lists get one each, and many share one.
    queries = lists if len(lists) < _MOST_LISTS else sorted({(...,) * len(trail) for trail in lists}, key=len)
    for query in queries:
        latest: JsonPath = ()
        for trail, value in document.find((*query, ...)):
            here = trail[:-1]
            if not isinstance(trail[-1], int):
                continue
            if here != latest and (here in shared or _is_past_the_outline(top, here, value)):
                latest, around = here, shared[here] if here in shared else _inherited_fields(top, here, taken)
            if here == latest:
                counts[here] += 1
                named = f" of {'.'.join(here)[:60]}" if len(lists) > 1 else ""
                yield from _listed_rows(value, f"row {trail[-1] + 1}{named}", this, around)
    _warn_of_other_pages(top, lists, counts[lists[0]] if len(lists) == 1 else counts.total(), this)
    _warn_of_left_out(list(_unused_paths(top, taken)), this)


def _single_memory_rows(document: JsonDocument, this: ReadContext) -> Iterator[Row]:
    top = document.top
    if not (is_own_export(top) or registry.items.of(top)) and (names := key_values.fact_names(top)):
        listed = ", ".join(name[:40] for name in names[:8])
        this.warn(
            Message("The file was read as one memory, with these in its metadata: {listed}.", listed=listed)
        )
    yield from _top_rows(document, this)


def _format_of(samples: list[Any], unit: str) -> tuple[str, str]:
    name, title = ("jsonl", "JSON Lines") if unit == "line" else ("json", "JSON")
    for item in (sample for sample in samples if isinstance(sample, dict)):
        if is_own_export(item):
            return name, f"Memorybase ({title})"
        if reader := registry.items.of(item):
            return reader.format, reader.title
        for trail in [] if has_text(item) else _find_lists(item):
            for inner in _value_at(item, trail)[:20]:
                if isinstance(inner, dict) and (reader := registry.items.of(inner)):
                    return reader.format, reader.title
    return name, title


def json_reader(document: JsonDocument) -> tuple[str, str, RowReader]:
    if reader := registry.documents.of(document):
        return reader.format, reader.title, partial(reader.read, document, document.unit)
    # An export of one memory is one line.
    named = _format_of(document.samples, "line" if is_own_export(document.top) else document.unit)
    top = document.top
    if isinstance(document.outline, list):
        return *named, partial(_top_rows, document)
    if _is_one_memory(top):
        if is_own_export(top) or registry.items.of(top) or not key_values.has_text_among_facts(top):
            return *named, partial(_single_memory_rows, document)
    elif (lists := list(_find_lists(top))) and not key_values.has_lists_among_facts(top, lists):
        return *named, partial(_wrapped_rows, document, lists)
    key_values.require_memories(document.top)
    return "key-value", Message("JSON (keys and values)"), partial(key_values.key_value_rows, document)
