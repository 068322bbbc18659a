"""Turns an object with any names into a memory's fields. What has no field goes into the metadata.

Rows of Memorybase's own exports. Nothing in them is trimmed or reinterpreted.
"""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.portability.readers import names
from memorybase.portability.readers.base import BadRow, ReadContext, Row, short_hash
from memorybase.portability.readers.dates import is_unset
from memorybase.portability.readers.json_stream import JSON_DECODER
from memorybase.portability.readers.names import (
    OWN_FIELDS,
    SCOPE_FIELDS,
    TIME_FIELDS,
    group_names_by_field,
    normalize_name,
)
from memorybase.portability.records import MemoryRecord

Item = dict[str, Any]

NO_DATE = frozenset(("unknown", "undated", "no date", "date unknown", "n/a", "none", "null", "nat", "-", "?"))
_OWN_NAMES = frozenset(OWN_FIELDS)
_BETWEEN_TAGS = re.compile("[,;，；、]")
# A UUID, a hash or the like: no other file has it for another memory.
_UNIQUE_ID = re.compile(r"(?=.*\d)[\w:-]{16,}")
# A spreadsheet saves true and false in its own language.
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "是"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "faux", "falso", "否"), False)
# Only so many characters of names are worth remembering how they sort.
_SHORT_NAMES = 1000
_LONG_VECTOR = 64

_sorted_names = lru_cache(maxsize=256)(group_names_by_field)


def is_absent(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or value == {}


def as_text(value: object) -> str:
    if isinstance(value, list) and not any(isinstance(part, list | dict) for part in value):
        return ", ".join(as_text(part) for part in value if not is_absent(part))
    # Exports of fixed width pad text with NULs.
    return value.strip().rstrip("\0") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_boolean(value: object) -> object:
    """True or false as files and spreadsheets spell them. Any other value is given back as it is."""
    spelling = str(value).strip().lower().removesuffix(".0")
    return _BOOLEANS.get(spelling, value) if isinstance(value, str | int | float) else value


def as_pairs(item: Mapping[str, Any]) -> str:
    return "; ".join(f"{name}: {as_text(value)}" for name, value in item.items() if not is_absent(value))


def decode_json_cell(value: Any) -> Any:
    """A cell may hold a JSON array or object."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return JSON_DECODER.decode(value)
        except (ValueError, RecursionError):
            return value
    return value


def without(item: Item, *names: str) -> Item:
    return {name: value for name, value in item.items() if name not in names}


def add_unique(metadata: Item, name: str, value: object) -> None:
    """Nothing that is there is overwritten."""
    while metadata.setdefault(name, value) != value and metadata[name] is not value:
        name += "_"


def merge_items(first: Item, second: Item) -> Item:
    both = {name: value for name, value in first.items() if not is_absent(value)}
    for name, value in second.items():
        if not is_absent(value):
            add_unique(both, name, value)
    return both


def field_names_in(item: Item) -> dict[str, list[str]]:
    return _sorted_names(tuple(item)) if sum(map(len, item)) <= _SHORT_NAMES else group_names_by_field(item)


def has_text(item: object) -> bool:
    names = field_names_in(item).get("content", ()) if isinstance(item, dict) else ()
    return isinstance(item, dict) and any(isinstance(item[name], str) for name in names)


def _text_of_parts(value: object) -> str:
    """As chat APIs write content: {"text": "..."}, or a list of such parts."""
    parts = value if isinstance(value, list) else [value]
    texts = [
        part.get("text") if isinstance(part, dict) and part.keys() <= {"type", "text"} else None
        for part in parts
    ]
    return "\n".join(map(as_text, texts)) if all(isinstance(text, str) for text in texts) else ""


def _fits(field: str, value: object) -> bool:
    try:
        MemoryRecord.model_validate({"content": "x", field: value})
    except ValidationError:
        return False
    return True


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
    """Takes the fields out of `rest`, one by one."""

    def __init__(self, item: Item, position: str, this: ReadContext) -> None:
        self.names, self.position, self.this = field_names_in(item), position, this
        self.rest = {name: value for name, value in item.items() if not is_absent(value)}
        self.in_our_names = "content" in item and _OWN_NAMES.issuperset(item)
        self.metadata: Item = {}
        for name in self.offered("metadata"):
            if isinstance(metadata := decode_json_cell(self.rest[name]), dict):
                self.metadata = merge_items(self.metadata, metadata) if self.metadata else dict(metadata)
                del self.rest[name]

    def offered(self, field: str) -> list[str]:
        return [name for name in self.names[field] if name in self.rest] if field in self.names else []

    def label(self, field: str) -> str | None:
        if field not in self.names:
            return None
        for name in self.offered(field):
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
                raise BadRow(f"{name}: Must be a string or a number.")
        return None

    def inner(self, *names: str) -> Any:
        if not self.metadata:
            return None
        found = (value for name, value in self.metadata.items() if normalize_name(name) in names)
        return next((value for value in found if not is_absent(value)), None)

    def content(self) -> str:
        for name in self.offered("content"):
            if normalize_name(name) == "value" and (key := self.label("key")):
                return f"{key}: {as_text(self.rest.pop(name))}"
            if isinstance(self.rest[name], str):
                return as_text(self.rest.pop(name))
            if text := _text_of_parts(self.rest[name]):
                del self.rest[name]
                return text
        if names := self.names.get("content"):
            raise BadRow(f"{names[0]}: Must {'be text' if self.offered('content') else 'not be empty'}.")
        found = ", ".join(name[:40] for name in list(self.rest)[:10]) or "nothing"
        raise BadRow(Message("It has no field called content, memory or text. It has: {found}.", found=found))

    def _moment(self, name: str, value: object) -> str | None:
        """A number may be a count or a span of seconds, which is no reason to lose the memory."""
        try:
            return self.this.time(name, value, self.position)
        except BadRow:
            if not isinstance(value, int | float):
                raise
        self.this.warn(
            Message(
                "Numbers under {name!r} that are no dates, and went into the metadata: {{count}}.",
                name=name[:40],
            )
        )
        return None

    def time(self, field: str) -> str | None:
        for name in self.offered(field):
            value = self.rest.pop(name)
            if isinstance(value, str) and normalize_name(name) == "date":
                clock = next((n for n in self.offered(field) if normalize_name(n) == "time"), None)
                value += f" {self.rest.pop(clock)}" if clock else ""
            if value != value or (isinstance(value, str) and value.strip().lower() in NO_DATE):
                continue
            if not is_unset(value) and (time := self._moment(name, value)):
                return time
            add_unique(self.metadata, name.strip(), value)
        if field == "created_at" and (value := self.inner("createdat", "timestamp")):
            with suppress(BadRow):
                return self.this.time(field, value, self.position)
        return None

    def fitting(self, field: str) -> Any:
        """Another product's `type` or `state` may mean anything."""
        for name in self.offered(field):
            value = as_boolean(self.rest[name]) if field == "shared" else self.rest[name]
            if isinstance(value, str):
                value = value.strip().lower()
                with suppress(ValueError):
                    value = float(value.replace(",", ".")) if field == "importance" else value
            if (value != value and field != "shared") or _fits(field, value):
                del self.rest[name]
                return value
        return None

    def tags(self, category: str | None) -> list[str]:
        tags = [tag for name in self.offered("tags") for tag in _split_tags(self.rest.pop(name))]
        tags += [*_split_tags(category, split=False), *_split_tags(self.inner("tags"))]
        tags += [tag for name in self.offered("category") for tag in _split_tags(self.rest.pop(name))]
        tags = list(dict.fromkeys(tags))
        if len(tags) > limits.TAGS:
            add_unique(self.metadata, "more_tags", tags[limits.TAGS :])
        return tags[: limits.TAGS]

    def fields(self) -> Item:
        fields: Item = {"content": self.content(), "category": self.label("category")}
        fields["tags"] = self.tags(fields["category"]) or None
        for field in SCOPE_FIELDS:
            fields[field] = self.label(field)
            if not fields[field] and (inner := self.inner(field.replace("_", ""))):
                fields[field] = as_text(inner) if isinstance(inner, str | int) else None
        fields["created_at"] = self.time("created_at")
        for field in self.names:
            if field in ("updated_at", "expires_at"):
                fields[field] = self.time(field)
            elif field in ("type", "state", "importance", "shared"):
                fields[field] = self.fitting(field)
        if self.in_our_names:
            ours = [name for name, value in self.rest.items() if _fits(name, value)]
            fields |= {name: self.rest.pop(name) for name in ours}
        for name in self.offered("vector"):
            if isinstance(vector := decode_json_cell(self.rest[name]), list) and len(vector) >= _LONG_VECTOR:
                del self.rest[name]
                self.this.warn(
                    Message("The file's vectors were left out. The base makes its own from the text.")
                )
        return {field: value for field, value in fields.items() if value is not None}


def _replace_non_finite(value: Any) -> Any:
    """Python writes NaN and Infinity into JSON, which has neither."""
    if isinstance(value, dict):
        return {
            name: part if isinstance(part, str) else _replace_non_finite(part) for name, part in value.items()
        }
    if isinstance(value, list):
        return [_replace_non_finite(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value


def _source_id(given: str, fields: Item, product: str | None) -> str:
    if _UNIQUE_ID.fullmatch(given[: limits.LABEL]):
        return given if len(given) <= limits.LABEL // 2 else short_hash(given)
    # Row numbers and short names come again in other files, for other memories.
    mark = fields.get("created_at")
    if not product or given.isdigit() or (mark and mark.endswith("T00:00:00Z")):
        mark = (mark, fields["content"]) if mark else fields["content"]
    return short_hash(product, given, fields.get("user_id"), fields.get("agent_id"), mark)


def memory_row(
    item: Item, position: str, this: ReadContext, *, raw: object = None, product: str | None = None
) -> Row:
    """`raw` is for an item that is not as the file has it. A `product` keeps its ids apart from others'."""
    raw = item if raw is None else raw
    try:
        mapping = _FieldMapper(item, position, this)
        fields = mapping.fields()
        given = mapping.label("id")
        if "user_id" not in fields:
            names.warn_of_owner_names(this, [*mapping.rest, *mapping.metadata])
        for name, value in [*mapping.rest.items(), ("source_id", given)]:
            # NaN is how pandas writes a gap.
            if value is not None and value == value:
                add_unique(mapping.metadata, name.strip(), value)
        if mapping.metadata:
            fields["metadata"] = _replace_non_finite(mapping.metadata)
    except BadRow as fault:
        return Row(position, raw, fault=str(fault))
    except RecursionError:
        return Row(position, None, fault=Message("It is nested too deeply."))
    return Row(position, raw, fields=fields, source_id=_source_id(given, fields, product) if given else None)


_OWN_FIELD_SET = frozenset(OWN_FIELDS)
_BY_BARE_NAME = {normalize_name(name): name for name in (*OWN_FIELDS, "base")}
_EXPORT_MARKS = frozenset(("content", "source", "version", "confirmations"))
_IN_EVERY_EXPORT = _OWN_FIELD_SET - {"recall_count", "last_recalled_at", "shared", "secrets"}
_NUMBERS = {"importance": float, "version": int, "confirmations": int, "recall_count": int}


def is_own_export(item: Item) -> bool:
    return item.keys() >= _EXPORT_MARKS


def _predates_sharing(names: Collection[str]) -> bool:
    """Whether these are the fields of an export from before there was `shared`: all of its others."""
    return "shared" not in names and _IN_EVERY_EXPORT.issubset(names)


def own_export_columns(header: list[str]) -> list[str] | None:
    columns = [_BY_BARE_NAME.get(normalize_name(name), name) for name in header]
    return columns if _EXPORT_MARKS.issubset(columns) else None


def _normalize_own_fields(fields: Item) -> None:
    """A spreadsheet or a script may have respelled the numbers and the keywords."""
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
    if not is_absent(shared := fields.pop("shared", None)):
        fields["shared"] = as_boolean(shared)
    for name in ("type", "state"):
        if isinstance(value := fields.get(name), str):
            fields[name] = value.strip().lower()


def own_export_row(item: Item, position: str, this: ReadContext, columns: list[str] | None = None) -> Row:
    """`columns` are those of its table, since the item has only the cells that are filled."""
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
        if value and not (isinstance(value, str) and value[-1] == "Z" and value[4:11:3] == "--T"):
            try:
                fields[name] = this.time(name, value, position)
            except BadRow as fault:
                return Row(position, item, fault=str(fault))
    return Row(position, item, fields=fields, predates_sharing=_predates_sharing(columns or item))
