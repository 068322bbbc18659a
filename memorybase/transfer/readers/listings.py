"""JSON that lists memories: an array, JSON Lines, or an object with such lists in it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from memorybase.transfer.readers import key_values, owners, registry
from memorybase.transfer.readers.document import Broken, Document, Trail
from memorybase.transfer.readers.fields import Item, has_text, is_absent, memory_row, merged, without
from memorybase.transfer.readers.names import KINDS, OTHER_PAGES, TOTALS, bare, field_of
from memorybase.transfer.readers.own import is_own, own_row
from memorybase.transfer.readers.passes import Pass, Rows
from memorybase.transfer.readers.reading import Row, unrecognised
from memorybase.transfer.readers.wrappers import (
    is_list,
    is_one_memory,
    left_out,
    lists_in,
    member,
    said_of,
    with_parents,
)

_MOST_LISTS = 20


def _warn_of_other_pages(top: Item, lists: list[Trail], count: int, this: Pass) -> None:
    around = [top, member(top, lists[0][:-1]), *(top.get(name) for name in ("pagination", "meta"))]
    said = {bare(name): value for part in around if isinstance(part, dict) for name, value in part.items()}
    total = max((said[name] for name in TOTALS if isinstance(said.get(name), int)), default=0)
    if total > count or any(said.get(name) for name in OTHER_PAGES):
        share = f"{count:,} of {total:,}" if total > count else f"{count:,}"
        this.warn(
            f"The file is one page of a longer listing: it has {share} rows. Import the other pages too."
        )


def _with_shared(item: Item, shared: Item) -> Item:
    """What the memory says of itself wins, but tags and metadata add up."""
    said = {field_of(name) or name for name, given in item.items() if not is_absent(given)}
    said |= {field for field, given in owners.in_metadata(item).items() if not is_absent(given)}
    added = {name: given for name, given in shared.items() if field_of(name) in ("tags", "metadata")}
    item = item | {name: given for name, given in shared.items() if (field_of(name) or name) not in said}
    return item | merged(item, added) if added else item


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
            value = _with_shared(value, shared)
        yield from _object_rows(value, position, this)


def _listed_rows(value: Any, position: str, this: Pass, shared: Item) -> Iterator[Row]:
    """The name that a list goes by may be a user's as well as a topic's."""
    names = [*str(shared.get("group", "")).split("."), *(shared.get(name) for name in ("name", "group_id"))]
    is_named = any(name and bare(str(name)) not in KINDS for name in names)
    for row in item_rows(value, position, this, shared):
        if is_named and row.fields and not (row.fields.get("user_id") or row.fields.get("agent_id")):
            owners.warn_of_lists(this)
        yield row


def _nested_rows(item: Item, lists: list[Trail], position: str, this: Pass) -> Iterator[Row]:
    """A page of a listing, or a user with their memories."""
    taken = with_parents(lists)
    for trail in lists:
        shared = said_of(item, trail, taken, in_row=True)
        for number, value in enumerate(member(item, trail), start=1):
            yield from _listed_rows(value, f"{position}, item {number}", this, shared)
    unread = []
    for trail in left_out(item, taken, in_row=True):
        if bare(trail[-1]) in KINDS or field_of(trail[-1]) in ("content", "vague_content"):
            shared = without(said_of(item, trail, taken, in_row=True), "group")
            for fact in key_values.facts(trail[-1], member(item, trail)):
                yield memory_row(_with_shared(fact, shared), f"{position}, {trail[-1][:60]}", this)
        else:
            unread.append(trail)
    _warn_of_left_out(unread, this)


def _warn_of_left_out(trails: list[Trail], this: Pass) -> None:
    if names := ", ".join(".".join(trail)[:60] for trail in trails[:10]):
        this.warn(f"These parts of the file list no memories, and were left out: {names}.")


def _is_a_wrapper(item: Item, lists: list[Trail]) -> bool:
    """An empty list does not make one of a row that has something else to say."""
    is_silent = not key_values.statements(item) and not any(left_out(item, with_parents(lists), in_row=True))
    return is_silent or any(member(item, trail) for trail in lists)


def _object_rows(item: Item, position: str, this: Pass) -> Iterator[Row]:
    if reader := registry.items.of(item):
        yield from reader.read(item, position, this)
    elif not has_text(item) and (lists := list(lists_in(item))) and _is_a_wrapper(item, lists):
        yield from _nested_rows(item, lists, position, this)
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


def _is_past_the_outline(top: Item, here: Trail, value: object) -> bool:
    """The outline holds only the first members of a large object."""
    is_named = all(isinstance(name, str) for name in here)
    return is_named and member(top, here) is None and (len(here) == 1 or is_list(here, [value]))


def _wrapped_rows(document: Document, lists: list[Trail], this: Pass) -> Iterator[Row]:
    top, counts, taken = document.top, Counter[Trail](), with_parents(lists)
    shared = {trail: said_of(top, trail, taken) for trail in lists}
    # Each query is a pass through the file. A few lists get one each, and many share one.
    queries = lists if len(lists) < _MOST_LISTS else sorted({(...,) * len(trail) for trail in lists}, key=len)
    for query in queries:
        latest: Trail = ()
        for trail, value in document.find((*query, ...)):
            here = trail[:-1]
            if not isinstance(trail[-1], int):
                continue
            if here != latest and (here in shared or _is_past_the_outline(top, here, value)):
                latest, around = here, shared[here] if here in shared else said_of(top, here, taken)
            if here == latest:
                counts[here] += 1
                named = f" of {'.'.join(here)[:60]}" if len(lists) > 1 else ""
                yield from _listed_rows(value, f"row {trail[-1] + 1}{named}", this, around)
    _warn_of_other_pages(top, lists, counts[lists[0]] if len(lists) == 1 else counts.total(), this)
    _warn_of_left_out(list(left_out(top, taken)), this)


def _lone_rows(document: Document, this: Pass) -> Iterator[Row]:
    top = document.top
    if not (is_own(top) or registry.items.of(top)) and (names := key_values.statements(top)):
        listed = ", ".join(name[:40] for name in names[:8])
        this.warn(f"The file was read as one memory, with these in its metadata: {listed}.")
    yield from _top_rows(document, this)


def _name(samples: list[Any], unit: str) -> tuple[str, str]:
    name, title = ("jsonl", "JSON Lines") if unit == "line" else ("json", "JSON")
    for item in (sample for sample in samples if isinstance(sample, dict)):
        if is_own(item):
            return name, f"Memorybase ({title})"
        if reader := registry.items.of(item):
            return reader.format, reader.title
        for trail in [] if has_text(item) else lists_in(item):
            for inner in member(item, trail)[:20]:
                if isinstance(inner, dict) and (reader := registry.items.of(inner)):
                    return reader.format, reader.title
    return name, title


def reader_for(document: Document) -> tuple[str, str, Rows]:
    if reader := registry.documents.of(document):
        return reader.format, reader.title, partial(reader.read, document, document.unit)
    # An export of one memory is one line.
    named = _name(document.samples, "line" if is_own(document.top) else document.unit)
    top = document.top
    if isinstance(document.outline, list):
        return *named, partial(_top_rows, document)
    if is_one_memory(top):
        if is_own(top) or registry.items.of(top) or not key_values.has_text_among_facts(top):
            return *named, partial(_lone_rows, document)
    elif (lists := list(lists_in(top))) and not key_values.has_lists_among_facts(top, lists):
        return *named, partial(_wrapped_rows, document, lists)
    key_values.require_memories(document.top)
    return "key-value", "JSON (keys and values)", partial(key_values.rows, document)
