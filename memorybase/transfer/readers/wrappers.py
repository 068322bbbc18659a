"""An object with lists of memories in it: where they are, and what the rest of it says of them."""

from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers import owners, registry
from memorybase.transfer.readers.document import Trail
from memorybase.transfer.readers.fields import Item, has_text, is_absent, names_in
from memorybase.transfer.readers.names import ENVELOPE, KINDS, LISTS, PLAIN_TEXT, SCOPE, TIMES, bare, field_of

_LEVELS = 3
_SHORT = 200


def is_record(value: object) -> bool:
    return isinstance(value, dict) and bool(registry.items.of(value) or has_text(value))


def is_one_memory(item: Item) -> bool:
    plain = (name for name in names_in(item).get("content", ()) if bare(name) in PLAIN_TEXT)
    return bool(registry.items.of(item)) or any(isinstance(item[name], str) for name in plain)


def is_list(trail: Trail, start: list[Any]) -> bool:
    is_of_an_owner = len(trail) > 1 and owners.is_group(trail[-2]) and bare(trail[-2]).endswith("s")
    return bare(trail[-1]) in LISTS or is_of_an_owner or any(map(is_record, start))


def lists_in(item: Item, trail: Trail = ()) -> Iterator[Trail]:
    for name, value in item.items():
        if isinstance(value, list) and is_list((*trail, name), value[:20]):
            yield *trail, name
        elif isinstance(value, dict) and len(trail) + 1 < _LEVELS and not is_one_memory(value):
            yield from lists_in(value, (*trail, name))


def member(item: Item, trail: Trail) -> Any:
    """None if there is none."""
    found: Any = item
    for name in trail:
        found = found.get(name) if isinstance(found, dict) else None
    return found


def _is_shared(name: str, value: object, *, in_row: bool) -> bool:
    """The times and the id of a whole file are its own. Those of a row are its memories' too."""
    field = field_of(name)
    if field is None:
        is_short = isinstance(value, str | int | float) and len(str(value)) <= _SHORT
        return is_short and bare(name) not in ENVELOPE
    of_a_row = (*TIMES, "metadata", "type", "state", "importance", "id")
    return field in (*SCOPE, "tags", "category") or (in_row and field in of_a_row)


def said_of(top: Item, trail: Trail, lists: set[Trail], *, in_row: bool = False) -> Item:
    """What the objects around a list say of all its memories. `lists` is from `with_parents`."""
    shared: Item = {}
    for level in range(len(trail)):
        around = member(top, trail[:level]) or {}
        shared |= owners.in_path(trail[max(level - 2, 0) : level], KINDS) | owners.in_metadata(around)
        for name, value in around.items():
            is_beside = name != trail[level] and (*trail[:level], name) not in lists
            if is_beside and not is_absent(value) and _is_shared(name, value, in_row=in_row):
                shared["group_id" if field_of(name) == "id" else name] = value
    named = owners.in_path(trail, KINDS)
    groups = [name for name in trail if bare(name) not in LISTS and name not in ("entities", "relations")]
    if groups := [n for n in groups if not (named and (owners.is_group(n) or n in named.values()))]:
        shared["group"] = ".".join(groups)
    return named | shared


def with_parents(lists: list[Trail]) -> set[Trail]:
    return {trail[:length] for trail in lists for length in range(1, len(trail) + 1)}


def left_out(top: Item, lists: set[Trail], trail: Trail = (), *, in_row: bool = False) -> Iterator[Trail]:
    """What is neither one of the lists nor said of their memories."""
    for name, value in member(top, trail).items():
        here = (*trail, name)
        if here in lists:
            yield from left_out(top, lists, here, in_row=in_row) if isinstance(value, dict) else ()
        elif not (is_absent(value) or bare(name) in ENVELOPE or _is_shared(name, value, in_row=in_row)):
            yield here
