"""Turns one object of a file, an `Item`, into the fields of a memory.

`memory_row` takes an item with any names, and puts what has no field into the metadata. `own_export_row`
takes a row of Memorybase's own exports, in which nothing is trimmed or reinterpreted.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError

from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.portability.readers.base import BadRow, ReadContext, Row, field_error, short_hash
from memorybase.portability.readers.dates import is_unset
from memorybase.portability.readers.json_stream import JSON_DECODER
from memorybase.portability.readers.names import (
    OWN_FIELDS,
    SCOPE_FIELDS,
    TIME_FIELDS,
    group_names_by_field,
    normalize_name,
    warn_of_owner_names,
)
from memorybase.portability.records import MemoryRecord

Item = dict[str, Any]

NO_DATE = frozenset(("unknown", "undated", "no date", "date unknown", "n/a", "none", "null", "nat", "-", "?"))
_OWN_FIELD_SET = frozenset(OWN_FIELDS)
_BETWEEN_TAGS = re.compile("[,;，；、]")
# A UUID, a hash or the like: no other file has it for another memory.
_UNIQUE_ID = re.compile(r"(?=.*\d)[\w:-]{16,}")
# A spreadsheet saves true and false in its own language.
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "是"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "faux", "falso", "否"), False)
_MIN_VECTOR_LENGTH = 64

_cached_grouping = lru_cache(maxsize=256)(group_names_by_field)


def is_absent(value: object) -> bool:
    """Whether a value says nothing: null, blank text, or an empty list or object."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or value == {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_text(value: object) -> str:
    """Returns any value as text: a flat list with commas, and anything else that is no string as JSON."""
    if isinstance(value, list) and not any(isinstance(part, list | dict) for part in value):
        return ", ".join(as_text(part) for part in value if not is_absent(part))
    # Exports of fixed width pad text with NULs.
    return value.strip().rstrip("\0") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_boolean(value: object) -> object:
    """Reads true or false as files and spreadsheets spell them. Any other value is returned as it is."""
    spelling = str(value).strip().lower().removesuffix(".0")
    return _BOOLEANS.get(spelling, value) if isinstance(value, str | int | float) else value


def as_pairs(item: Mapping[str, Any]) -> str:
    """Returns an item as the text "name: value; name: value"."""
    return "; ".join(f"{name}: {as_text(value)}" for name, value in item.items() if not is_absent(value))


def decode_json_cell(value: Any) -> Any:
    """Decodes a cell that holds a JSON array or object. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return JSON_DECODER.decode(value)
    return value


def without(item: Item, *names: str) -> Item:
    return {name: value for name, value in item.items() if name not in names}


def add_unique(metadata: Item, name: str, value: object) -> None:
    """Adds a value without overwriting another: a name that is taken gains underscores."""
    while metadata.setdefault(name, value) != value and metadata[name] is not value:
        name += "_"


def merge_items(first: Item, second: Item) -> Item:
    """Joins two items without losing a value. The first keeps its names, and absent values are dropped."""
    both = {name: value for name, value in first.items() if not is_absent(value)}
    for name, value in second.items():
        if not is_absent(value):
            add_unique(both, name, value)
    return both


def field_names_in(item: Item) -> dict[str, list[str]]:
    """Returns, for each field of a memory, the item's names that may hold it, best first."""
    is_small = sum(map(len, item)) <= 1000
    return _cached_grouping(tuple(item)) if is_small else group_names_by_field(item)


def is_valid(model: type[BaseModel], value: Item) -> bool:
    try:
        model.model_validate(value)
    except ValidationError:
        return False
    return True


def has_text(item: object) -> bool:
    """Whether this is an object with a string that could be a memory's text."""
    if not isinstance(item, dict):
        return False
    return any(isinstance(item[name], str) for name in field_names_in(item).get("content", ()))


def _text_of_parts(value: object) -> str:
    """Reads content as chat APIs write it: {"text": "..."}, or a list of such parts."""
    texts = [
        part.get("text") if isinstance(part, dict) and part.keys() <= {"type", "text"} else None
        for part in as_list(value)
    ]
    return "\n".join(map(as_text, texts)) if all(isinstance(text, str) for text in texts) else ""


def _split_tags(value: object, *, split: bool = True) -> Iterator[str]:
    value = decode_json_cell(value)
    if isinstance(value, list):
        for tag in value:
            yield from _split_tags(tag.get("name", tag) if isinstance(tag, dict) else tag, split=False)
    elif isinstance(value, str) and split:
        # As pandas writes a list into a cell.
        listed = re.findall(r"'([^']*)'", value) if value.startswith("['") else None
        yield from filter(None, map(str.strip, listed or _BETWEEN_TAGS.split(value)))
    elif not is_absent(value):
        yield as_text(value)


class _FieldMapper:
    """Takes a memory's fields out of an item, one by one. `rest` is what has not been taken yet.

    A comparison of a value with itself finds NaN, which is how pandas writes a gap.
    """

    def __init__(self, item: Item, position: str, context: ReadContext) -> None:
        self.names, self.position, self.context = field_names_in(item), position, context
        self.rest = {name: value for name, value in item.items() if not is_absent(value)}
        self.in_our_names = "content" in item and _OWN_FIELD_SET.issuperset(item)
        self.metadata: Item = {}
        for name in self.names_for("metadata"):
            if isinstance(metadata := decode_json_cell(self.rest[name]), dict):
                self.metadata = merge_items(self.metadata, metadata) if self.metadata else dict(metadata)
                del self.rest[name]

    def names_for(self, field: str) -> list[str]:
        """Returns the names still in `rest` that may hold the field, best first."""
        return [name for name in self.names[field] if name in self.rest] if field in self.names else []

    def take_label(self, field: str) -> str | None:
        """Takes a short text, such as an id. An owner may also be an object that has the id."""
        for name in self.names_for(field):
            value = self.rest[name]
            if isinstance(value, str | int | float) and not isinstance(value, bool):
                del self.rest[name]
                # pandas makes floats of a column of ids with gaps, and NaN of the gaps.
                text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
                return text if value == value else None
            inner = value.get(field, value.get("id")) if isinstance(value, dict) else None
            if field in SCOPE_FIELDS and isinstance(inner, str | int):
                return as_text(inner)
            if field in SCOPE_FIELDS:
                # Without its owner, a memory would be hidden from them, or shared with everyone.
                raise field_error(name, Message("Must be a string or a number."))
        return None

    def in_metadata(self, *names: str) -> Any:
        """Returns the first value that the metadata has under one of these names."""
        if not self.metadata:
            return None
        found = (value for name, value in self.metadata.items() if normalize_name(name) in names)
        return next((value for value in found if not is_absent(value)), None)

    def take_content(self) -> str:
        for name in self.names_for("content"):
            if normalize_name(name) == "value" and (key := self.take_label("key")):
                return f"{key}: {as_text(self.rest.pop(name))}"
            if isinstance(self.rest[name], str):
                return as_text(self.rest.pop(name))
            if text := _text_of_parts(self.rest[name]):
                del self.rest[name]
                return text
        if names := self.names.get("content"):
            error = Message("Must be text.") if self.names_for("content") else Message("Must not be empty.")
            raise field_error(names[0], error)
        found = ", ".join(name[:40] for name in list(self.rest)[:10]) or "nothing"
        raise BadRow(Message("It has no field called content, memory or text. It has: {names}.", names=found))

    def _read_time(self, name: str, value: object) -> str | None:
        """Reads a time. A number that is none may be a count or a span, and does not reject the row."""
        try:
            return self.context.read_time(name, value, self.position)
        except BadRow:
            if not isinstance(value, int | float):
                raise
        self.context.warn_with_count(
            Message(
                "Numbers under {field} that are no dates, and went into the metadata: {count:,}.",
                field=repr(name[:40]),
                count=1,
            )
        )
        return None

    def take_time(self, field: str) -> str | None:
        """Takes a time. A date and a time of day may stand in two columns."""
        for name in self.names_for(field):
            value = self.rest.pop(name)
            if isinstance(value, str) and normalize_name(name) == "date":
                clock = next((n for n in self.names_for(field) if normalize_name(n) == "time"), None)
                value += f" {self.rest.pop(clock)}" if clock else ""
            if value != value or (isinstance(value, str) and value.strip().lower() in NO_DATE):
                continue
            if not is_unset(value) and (time := self._read_time(name, value)):
                return time
            add_unique(self.metadata, name.strip(), value)
        if field == "created_at" and (value := self.in_metadata("createdat", "timestamp")):
            with suppress(BadRow):
                return self.context.read_time(field, value, self.position)
        return None

    def take_if_valid(self, field: str) -> Any:
        """Takes a field only if it is valid here, since another product's `type` may mean anything."""
        for name in self.names_for(field):
            value = as_boolean(self.rest[name]) if field == "shared" else self.rest[name]
            if isinstance(value, str):
                value = value.strip().lower()
                with suppress(ValueError):
                    value = float(value.replace(",", ".")) if field == "importance" else value
            if (value != value and field != "shared") or is_valid(
                MemoryRecord, {"content": "x", field: value}
            ):
                del self.rest[name]
                return value
        return None

    def take_tags(self, category: str | None) -> list[str]:
        tags = [tag for name in self.names_for("tags") for tag in _split_tags(self.rest.pop(name))]
        tags += [*_split_tags(category, split=False), *_split_tags(self.in_metadata("tags"))]
        tags += [tag for name in self.names_for("category") for tag in _split_tags(self.rest.pop(name))]
        tags = list(dict.fromkeys(tags))
        if len(tags) > limits.TAGS:
            add_unique(self.metadata, "more_tags", tags[limits.TAGS :])
        return tags[: limits.TAGS]

    def take_fields(self) -> Item:
        fields: Item = {"content": self.take_content(), "category": self.take_label("category")}
        fields["tags"] = self.take_tags(fields["category"]) or None
        for field in SCOPE_FIELDS:
            fields[field] = self.take_label(field)
            if not fields[field] and (inner := self.in_metadata(field.replace("_", ""))):
                fields[field] = as_text(inner) if isinstance(inner, str | int) else None
        fields["created_at"] = self.take_time("created_at")
        for field in self.names:
            if field in ("updated_at", "expires_at"):
                fields[field] = self.take_time(field)
            elif field in ("type", "state", "importance", "shared"):
                fields[field] = self.take_if_valid(field)
        if self.in_our_names:
            for name in list(self.rest):
                value = as_boolean(self.rest[name]) if name == "pinned" else self.rest[name]
                if is_valid(MemoryRecord, {"content": "x", name: value}):
                    fields[name] = value
                    del self.rest[name]
        for name in self.names_for("vector"):
            vector = decode_json_cell(self.rest[name])
            if isinstance(vector, list) and len(vector) >= _MIN_VECTOR_LENGTH:
                del self.rest[name]
                warning = Message("The file's vectors were left out. The base makes its own from the text.")
                self.context.warn(warning)
        return {field: value for field, value in fields.items() if value is not None}


def _replace_non_finite(value: Any) -> Any:
    """Replaces NaN and Infinity, which Python writes into JSON although JSON has neither."""
    if isinstance(value, dict):
        return {name: _replace_non_finite(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value


def _source_id(given: str, fields: Item, product: str | None) -> str:
    """Returns what identifies the row across files, from the id that this file gives it."""
    if _UNIQUE_ID.fullmatch(given[: limits.LABEL]):
        return given if len(given) <= limits.LABEL // 2 else short_hash(given)
    # Row numbers and short names come again in other files, for other memories.
    mark = fields.get("created_at")
    if not product or given.isdigit() or (mark and mark.endswith("T00:00:00Z")):
        mark = (mark, fields["content"]) if mark else fields["content"]
    return short_hash(product, given, fields.get("user_id"), fields.get("agent_id"), mark)


def memory_row(
    item: Item, position: str, context: ReadContext, *, raw: object = None, product: str | None = None
) -> Row:
    """Reads an item with any names as one memory.

    `raw` is the row as the file has it, if the caller has reshaped it. `product` keeps the ids of one product
    apart from those of others.
    """
    raw = item if raw is None else raw
    try:
        mapper = _FieldMapper(item, position, context)
        fields = mapper.take_fields()
        given = mapper.take_label("id")
        if "user_id" not in fields:
            warn_of_owner_names(context, [*mapper.rest, *mapper.metadata])
        for name, value in [*mapper.rest.items(), ("source_id", given)]:
            # NaN is how pandas writes a gap.
            if value is not None and value == value:
                add_unique(mapper.metadata, name.strip(), value)
        if mapper.metadata:
            fields["metadata"] = _replace_non_finite(mapper.metadata)
    except BadRow as error:
        return Row(position, raw, error=error.detail)
    except RecursionError:
        return Row(position, None, error=Message("It is nested too deeply."))
    return Row(position, raw, fields=fields, source_id=_source_id(given, fields, product) if given else None)


# Our own exports

_OWN_COLUMNS = {normalize_name(name): name for name in (*OWN_FIELDS, "base")}
_EXPORT_MARKS = frozenset(("content", "source", "version", "confirmations"))
_NOT_IN_FIRST_RELEASE = {"recall_count", "last_recalled_at", "shared", "secrets", "outdated_by", "pinned"}
_IN_EVERY_EXPORT = _OWN_FIELD_SET - _NOT_IN_FIRST_RELEASE
_NUMBERS = {"importance": float, "version": int, "confirmations": int, "recall_count": int}


def is_own_export(item: Item) -> bool:
    return item.keys() >= _EXPORT_MARKS


def own_export_columns(header: list[str]) -> list[str] | None:
    """Returns a header's names as our fields, or None if it is not that of our own export."""
    columns = [_OWN_COLUMNS.get(normalize_name(name), name) for name in header]
    return columns if _EXPORT_MARKS.issubset(columns) else None


def _normalize_own_fields(fields: Item) -> None:
    """Restores the numbers and the keywords, which a spreadsheet or a script may have respelled."""
    for name, kind in _NUMBERS.items():
        value = fields.get(name)
        if value is None:
            fields.pop(name, None)
        elif isinstance(value, str | float) and not isinstance(value, kind):
            try:
                number = float(str(value).replace(",", "."))
            except ValueError:
                continue
            fields[name] = kind(number) if number.is_integer() else number
    for name in ("shared", "pinned"):
        if not is_absent(value := fields.pop(name, None)):
            fields[name] = as_boolean(value)
    for name in ("type", "state"):
        if isinstance(value := fields.get(name), str):
            fields[name] = value.strip().lower()


def own_export_row(item: Item, position: str, context: ReadContext, columns: list[str] | None = None) -> Row:
    """Reads a row of our own export. A field that someone added goes into the metadata.

    `columns` are those of its table, since the item has only the cells that are filled.
    """
    fields = dict(item)
    fields.pop("base", None)
    _normalize_own_fields(fields)
    if not _OWN_FIELD_SET.issuperset(fields) and isinstance(metadata := fields.get("metadata") or {}, dict):
        fields["metadata"] = dict(metadata)
        for name in [name for name in fields if name not in _OWN_FIELD_SET]:
            if not is_absent(value := fields.pop(name)):
                add_unique(fields["metadata"], name, value)
    for name in TIME_FIELDS:
        value = fields.get(name)
        # A time as we wrote it, such as 2026-03-01T09:30:00Z, needs no parsing here.
        if value and not (isinstance(value, str) and value[-1] == "Z" and value[4:11:3] == "--T"):
            try:
                fields[name] = context.read_time(name, value, position)
            except BadRow as error:
                return Row(position, item, error=error.detail)
    # The first release had no `shared`.
    names = columns or item
    predates_sharing = "shared" not in names and _IN_EVERY_EXPORT.issubset(names)
    return Row(position, item, fields=fields, predates_sharing=predates_sharing)
