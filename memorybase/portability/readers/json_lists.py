"""Reads JSON that lists memories: an array, JSON Lines, or an object with such lists in it.

What the objects around a list say, such as a user's id, is inherited by each memory in it. `json_reader`
chooses between these shapes, another product's file, and an object of keys and values.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers import key_values
from memorybase.portability.readers.base import (
    FileReader,
    ReadContext,
    Row,
    line_position,
    row_position,
    unrecognised_error,
)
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
    is_owner_group,
    normalize_name,
    owners_in_metadata,
    owners_in_path,
    warn_of_owner_lists,
)
from memorybase.portability.readers.products import Nested, find_document_reader, find_item_reader

_MAX_LIST_DEPTH = 3
_MAX_INHERITED_LENGTH = 200
_MAX_PASSES = 20

# Finding the lists


def _is_one_memory(item: Item) -> bool:
    """Whether the object is a memory itself, and no wrapper around others."""
    plain = (name for name in field_names_in(item).get("content", ()) if normalize_name(name) in TEXT_NAMES)
    return bool(find_item_reader(item)) or any(isinstance(item[name], str) for name in plain)


def _is_memory_list(path: JsonPath, start: list[Any]) -> bool:
    """Whether a list holds memories, by its name, by its parent's, or by its first values."""
    if normalize_name(path[-1]) in LIST_NAMES:
        return True
    if len(path) > 1 and is_owner_group(path[-2]) and normalize_name(path[-2]).endswith("s"):
        return True
    return any(isinstance(value, dict) and (find_item_reader(value) or has_text(value)) for value in start)


def _find_lists(item: Item, path: JsonPath = ()) -> Iterator[JsonPath]:
    for name, value in item.items():
        if isinstance(value, list) and _is_memory_list((*path, name), value[:20]):
            yield *path, name
        elif isinstance(value, dict) and len(path) + 1 < _MAX_LIST_DEPTH and not _is_one_memory(value):
            yield from _find_lists(value, (*path, name))


def _value_at(item: Item, path: JsonPath) -> Any:
    """Returns the value at a path of names, or None if there is none."""
    found: Any = item
    for name in path:
        found = found.get(name) if isinstance(found, dict) else None
    return found


def _is_inherited(name: str, value: object, *, in_row: bool) -> bool:
    """Whether a member beside a list applies to its memories.

    The times and the id of a whole file are its own. Those of a row are its memories' too.
    """
    field = field_of(name)
    if field is None:
        is_short = isinstance(value, str | int | float) and len(str(value)) <= _MAX_INHERITED_LENGTH
        return is_short and normalize_name(name) not in ENVELOPE_NAMES
    of_a_row = (*TIME_FIELDS, "metadata", "type", "state", "importance", "id")
    return field in (*SCOPE_FIELDS, "tags", "category") or (in_row and field in of_a_row)


def _inherited_fields(top: Item, path: JsonPath, lists: set[JsonPath], *, in_row: bool = False) -> Item:
    """Returns what the objects around a list say of all its memories. `lists` is from `_with_parents`."""
    inherited: Item = {}
    for level in range(len(path)):
        around = _value_at(top, path[:level]) or {}
        inherited |= owners_in_path(path[max(level - 2, 0) : level]) | owners_in_metadata(around)
        for name, value in around.items():
            is_beside = name != path[level] and (*path[:level], name) not in lists
            if is_beside and not is_absent(value) and _is_inherited(name, value, in_row=in_row):
                inherited["group_id" if field_of(name) == "id" else name] = value
    owners = owners_in_path(path)
    groups = [name for name in path if normalize_name(name) not in LIST_NAMES]
    groups = [name for name in groups if name not in ("entities", "relations")]
    if owners:
        groups = [name for name in groups if not is_owner_group(name) and name not in owners.values()]
    if groups:
        inherited["group"] = ".".join(groups)
    return owners | inherited


def _with_parents(lists: list[JsonPath]) -> set[JsonPath]:
    return {path[:length] for path in lists for length in range(1, len(path) + 1)}


def _unused_paths(
    top: Item, lists: set[JsonPath], path: JsonPath = (), *, in_row: bool = False
) -> Iterator[JsonPath]:
    """Yields the paths of what is neither one of the lists nor inherited by their memories."""
    for name, value in _value_at(top, path).items():
        here = (*path, name)
        if here in lists:
            yield from _unused_paths(top, lists, here, in_row=in_row) if isinstance(value, dict) else ()
        elif is_absent(value) or normalize_name(name) in ENVELOPE_NAMES:
            continue
        elif not _is_inherited(name, value, in_row=in_row):
            yield here


# Reading them


def _warn_of_other_pages(top: Item, lists: list[JsonPath], count: int, context: ReadContext) -> None:
    around = [top, _value_at(top, lists[0][:-1]), *(top.get(name) for name in ("pagination", "meta"))]
    parts = [part for part in around if isinstance(part, dict)]
    known = {normalize_name(name): value for part in parts for name, value in part.items()}
    total = max((known[name] for name in TOTAL_NAMES if isinstance(known.get(name), int)), default=0)
    if total > count or any(known.get(name) for name in PAGE_LINK_NAMES):
        share = f"{count:,} of {total:,}" if total > count else f"{count:,}"
        warning = Message(
            "The file is one page of a longer listing: it has {count} rows. Import the other pages too.",
            count=share,
        )
        context.warn(warning)


def _with_inherited(item: Item, inherited: Item) -> Item:
    """Adds the inherited fields. What the memory says of itself wins, but tags and metadata add up."""
    known = {field_of(name) or name for name, given in item.items() if not is_absent(given)}
    known |= {field for field, given in owners_in_metadata(item).items() if not is_absent(given)}
    added = {name: given for name, given in inherited.items() if field_of(name) in ("tags", "metadata")}
    item = item | {name: given for name, given in inherited.items() if (field_of(name) or name) not in known}
    return item | merge_items(item, added) if added else item


def _item_rows(
    value: Any, position: str, context: ReadContext, inherited: Item | None = None
) -> Iterator[Row]:
    """Reads one value of a list, whatever it is."""
    if isinstance(value, BrokenValue):
        yield Row(position, value.text, error=value.cause)
    elif isinstance(value, str):
        yield memory_row({"content": value, **inherited} if inherited else {"text": value}, position, context)
    elif not isinstance(value, dict):
        yield Row(position, value, error=Message("Must be a string, or a JSON object with a content field."))
    elif is_own_export(value):
        yield own_export_row(value, position, context)
    else:
        if inherited:
            value = _with_inherited(value, inherited)
        yield from _object_rows(value, position, context)


def _listed_rows(value: Any, position: str, context: ReadContext, inherited: Item) -> Iterator[Row]:
    """Reads one value of a named list, and warns if the name may be that of its missing owner."""
    names = [*str(inherited.get("group", "")).split("."), inherited.get("name"), inherited.get("group_id")]
    is_named = any(name and normalize_name(str(name)) not in KIND_NAMES for name in names)
    for row in _item_rows(value, position, context, inherited):
        if is_named and row.fields and not (row.fields.get("user_id") or row.fields.get("agent_id")):
            warn_of_owner_lists(context)
        yield row


def _nested_rows(item: Item, lists: list[JsonPath], position: str, context: ReadContext) -> Iterator[Row]:
    """Reads a row that has lists of its own, such as a page of a listing or a user with their memories."""
    list_paths = _with_parents(lists)
    for path in lists:
        inherited = _inherited_fields(item, path, list_paths, in_row=True)
        for number, value in enumerate(_value_at(item, path), start=1):
            place = Message("{position}, item {number}", position=position, number=number)
            yield from _listed_rows(value, place, context, inherited)
    unread = []
    for path in _unused_paths(item, list_paths, in_row=True):
        if normalize_name(path[-1]) in KIND_NAMES or field_of(path[-1]) in ("content", "vague_content"):
            inherited = without(_inherited_fields(item, path, list_paths, in_row=True), "group")
            place = Message("{position}, {name}", position=position, name=path[-1][:60])
            for fact in key_values.named_facts(path[-1], _value_at(item, path)):
                yield memory_row(_with_inherited(fact, inherited), place, context)
        else:
            unread.append(path)
    _warn_of_left_out(unread, context)


def _warn_of_left_out(paths: list[JsonPath], context: ReadContext) -> None:
    if names := ", ".join(".".join(path)[:60] for path in paths[:10]):
        warning = Message(
            "These parts of the file list no memories, and were left out: {names}.", names=names
        )
        context.warn(warning)


def _is_a_wrapper(item: Item, lists: list[JsonPath]) -> bool:
    """Whether a row only holds its lists. An empty list does not make one of a row that says more."""
    says_more = key_values.fact_names(item) or any(_unused_paths(item, _with_parents(lists), in_row=True))
    return not says_more or any(_value_at(item, path) for path in lists)


def _object_rows(item: Item, position: str, context: ReadContext) -> Iterator[Row]:
    if reader := find_item_reader(item):
        yield from _product_rows(reader.read(item, position, context), context)
    elif not has_text(item) and (lists := list(_find_lists(item))) and _is_a_wrapper(item, lists):
        yield from _nested_rows(item, lists, position, context)
    elif item.get("state") == "deleted":
        context.warn_with_count(Message("Deleted memories that were left out: {count:,}.", count=1))
    else:
        is_turn = item.get("role") in ("user", "assistant", "system", "tool") and "content" in item
        yield memory_row({"type": "turn", **item} if is_turn else item, position, context, raw=item)


def _product_rows(found: Iterator[Row | Nested], context: ReadContext) -> Iterator[Row]:
    """Passes on the rows of a product's reader, and reads the values that it has only unwrapped."""
    for each in found:
        if isinstance(each, Nested):
            yield from _item_rows(each.value, each.position, context)
        else:
            yield each


def _top_rows(document: JsonDocument, context: ReadContext) -> Iterator[Row]:
    """Reads a document that is an array, JSON Lines, or one memory."""
    for path, value in document.find((...,) if isinstance(document.outline, list) else ()):
        number = path[0] + 1 if path else 1
        position = line_position(number) if document.is_lines else row_position(number)
        try:
            yield from _item_rows(value, position, context)
        except RecursionError:
            raise unrecognised_error(Message("The file's lists are nested too deeply.")) from None


def _is_past_the_outline(top: Item, here: JsonPath, value: object) -> bool:
    """Whether this is a list of memories that the outline lacks, as it may in a large object."""
    is_named = all(isinstance(name, str) for name in here)
    return is_named and _value_at(top, here) is None and (len(here) == 1 or _is_memory_list(here, [value]))


def _wrapped_rows(document: JsonDocument, lists: list[JsonPath], context: ReadContext) -> Iterator[Row]:
    """Reads a document that is an object with lists of memories in it."""
    top, counts, list_paths = document.top, Counter[JsonPath](), _with_parents(lists)
    inherited = {path: _inherited_fields(top, path, list_paths) for path in lists}
    # Each query is a pass through the file. A few lists get one each, and many share one.
    queries = lists if len(lists) < _MAX_PASSES else sorted({(...,) * len(path) for path in lists}, key=len)
    for query in queries:
        latest: JsonPath = ()
        for path, value in document.find((*query, ...)):
            here = path[:-1]
            if not isinstance(path[-1], int):
                continue
            if here != latest and here in inherited:
                latest, around = here, inherited[here]
            elif here != latest and _is_past_the_outline(top, here, value):
                latest, around = here, _inherited_fields(top, here, list_paths)
            if here == latest:
                counts[here] += 1
                within = ".".join(here)[:60] if len(lists) > 1 else None
                yield from _listed_rows(value, row_position(path[-1] + 1, within), context, around)
    _warn_of_other_pages(top, lists, counts[lists[0]] if len(lists) == 1 else counts.total(), context)
    _warn_of_left_out(list(_unused_paths(top, list_paths)), context)


def _single_memory_rows(document: JsonDocument, context: ReadContext) -> Iterator[Row]:
    top = document.top
    if not (is_own_export(top) or find_item_reader(top)) and (names := key_values.fact_names(top)):
        listed = ", ".join(name[:40] for name in names[:8])
        warning = Message(
            "The file was read as one memory, with these in its metadata: {names}.", names=listed
        )
        context.warn(warning)
    yield from _top_rows(document, context)


def _name_format(document: JsonDocument) -> tuple[str, str]:
    """Returns the format and the title of a document, by the first rows that tell who wrote it."""
    # An export of one memory is one line.
    is_lines = document.is_lines or is_own_export(document.top)
    format, title = ("jsonl", "JSON Lines") if is_lines else ("json", "JSON")
    for item in (sample for sample in document.samples if isinstance(sample, dict)):
        if is_own_export(item):
            return format, f"Memorybase ({title})"
        if reader := find_item_reader(item):
            return reader.format, reader.title
        for path in [] if has_text(item) else _find_lists(item):
            for inner in _value_at(item, path)[:20]:
                if isinstance(inner, dict) and (reader := find_item_reader(inner)):
                    return reader.format, reader.title
    return format, title


def json_reader(document: JsonDocument) -> FileReader:
    """Chooses how to read a JSON document, or raises `UnreadableFile` if it holds no memories."""
    if product := find_document_reader(document):
        return FileReader(
            product.format,
            product.title,
            lambda context: _product_rows(product.read(document, context), context),
        )
    format, title = _name_format(document)
    top = document.top
    if isinstance(document.outline, list):
        return FileReader(format, title, partial(_top_rows, document))
    if _is_one_memory(top):
        if is_own_export(top) or find_item_reader(top) or not key_values.has_text_among_facts(top):
            return FileReader(format, title, partial(_single_memory_rows, document))
    elif (lists := list(_find_lists(top))) and not key_values.has_lists_among_facts(top, lists):
        return FileReader(format, title, partial(_wrapped_rows, document, lists))
    key_values.require_memories(top)
    title = Message("JSON (keys and values)")
    return FileReader("key-value", title, partial(key_values.key_value_rows, document))
