"""What export, import and undo ask of each part of a base, and the part that is a model's rows.

A part is one kind of row, such as a base's memories or its sessions. `parts.PARTS` lists them.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Protocol
from uuid import UUID

from django.db import models
from django.db.models import F, Model, Q, QuerySet
from django.utils import timezone
from pydantic import AfterValidator, Field, create_model

from memorybase.accounts.caller import Caller
from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Id, Input, JsonValue, ScopedInput, Time, parse, validate_storable
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import format_time
from memorybase.memories.writer import Writer
from memorybase.portability.imports.rows import FileEntry, ImportContext, ImportRow, Verdict
from memorybase.portability.records import Selection
from memorybase.privacy.policy import barred_kinds, screen_value
from memorybase.privacy.user_text import DERIVED_COLUMNS, UserTextModel

# Rows are exported this many at a time, since a message can be a megabyte long.
_PAGE = 50
# Columns that the receipts of released imports do not cover. In a mark, they would make those imports' rows
# look changed.
_NOT_IN_MARKS = ("made_in",)

# The limit is generous because a value of the longest length grows when it is written out as a message.
LongText = Annotated[str, Field(max_length=4 * limits.MESSAGE), AfterValidator(validate_storable)]
_COLUMN_TYPES: list[tuple[type, Any]] = [
    (models.BooleanField, bool),
    (models.BigIntegerField, Annotated[int, Field(ge=0, le=2**62)]),
    (models.IntegerField, Annotated[int, Field(ge=0, le=2**30)]),
    (models.FloatField, float),
    (models.DateTimeField, Time),
    (models.UUIDField, Id),
    (models.JSONField, JsonValue),
    (models.TextField, LongText),
]


@dataclass(slots=True)
class ExportRow:
    """A row to write into an archive. `vectors` are the packed vectors of `text`."""

    fields: dict[str, Any]
    text: str = ""
    vectors: bytes = b""


class Loader:
    """Imports one part's rows into one base."""

    def validate(self, entry: FileEntry) -> ImportRow:
        """Builds the unsaved row, or raises `Invalid` or `Forbidden`."""
        raise NotImplementedError

    def replay(self, entry: FileEntry) -> None:
        """Takes note of a row that an earlier attempt at the job has already dealt with."""

    def mark_duplicates(self, rows: Sequence[ImportRow]) -> None:
        """Sets each row's verdict. It is called again under the base's lock, unless this is a dry run."""
        raise NotImplementedError

    def insert(self, writer: Writer, rows: Sequence[ImportRow]) -> None:
        """Saves the rows, with a receipt by which they can be undone."""
        raise NotImplementedError


class Part(Protocol):
    """One kind of row that a base has. In an archive it is the file `<name>.jsonl`."""

    @property
    def name(self) -> str: ...

    @property
    def has_vectors(self) -> bool: ...

    def selected(self, selection: Selection) -> QuerySet[Any]:
        """Returns the rows that an export takes."""

    def dump(self, selection: Selection) -> Iterator[ExportRow]:
        """Serializes the rows that an export takes, in order."""

    def loader(self, context: ImportContext) -> Loader: ...

    def finish(self, context: ImportContext) -> None:
        """Does what had to wait until every part was imported."""

    def undo(self, writer: Writer, marks: dict[int, int], since: datetime) -> tuple[int, dict[int, str]]:
        """Removes the rows of a receipt, except those that have changed since the import.

        `marks` maps each row's primary key to a number that changes when the row does. Returns how many rows
        were removed, and the reason for each that stays, by primary key.
        """

    def name_of(self, key: int) -> str | None:
        """Returns what users call the row with this primary key, or None if it is gone."""


@dataclass(frozen=True)
class TablePart:
    """A part that is a model's rows, column for column. A subclass says which rows an export takes.

    - `schema` validates some columns more strictly than their model fields would.
    - `links` maps each foreign key to the part that it points into. The file has the parent's `id` there, and
      the row is imported only with a parent that the same import added.
    - `unique_by` names the columns that identify a row: no two rows agree in all of them.
    - `left_out` gives the reason for each column that an archive does not have.
    """

    name: str
    model: type[Model]
    schema: type[Input] = Input
    links: dict[str, str] = field(default_factory=dict)
    unique_by: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)

    has_vectors = False
    kept_reason: ClassVar[str] = Message("It was changed after the import.")

    @property
    def objects(self) -> QuerySet[Any]:
        return self.model._default_manager.all()

    @cached_property
    def columns(self) -> list["models.Field[Any, Any]"]:
        """The columns that an archive has, besides the links."""
        skipped = (*self.left_out, *DERIVED_COLUMNS)
        return [
            column
            for column in self.model._meta.fields
            if not (column.primary_key or column.is_relation or column.name in skipped)
        ]

    # Export

    def selected(self, selection: Selection) -> QuerySet[Any]:
        raise NotImplementedError

    def serialize(self, row: Model) -> dict[str, Any]:
        return {column.name: _json_value(getattr(row, column.name)) for column in self.columns}

    def text_to_embed(self, row: Any) -> str:
        return ""

    def stored_vectors(self, rows: Sequence[Any], profile: str) -> dict[int, bytes]:
        """Returns the rows' packed vectors, by primary key."""
        return {}

    def dump(self, selection: Selection) -> Iterator[ExportRow]:
        rows = self.selected(selection).annotate(**{f"{link}_named": F(f"{link}__id") for link in self.links})
        in_order = rows.order_by(*rows.query.order_by or ["pk"]).iterator(_PAGE)
        for batch in batches(in_order, _PAGE):
            packed = self.stored_vectors(batch, selection.base.active_embedding)
            for row in batch:
                parents = {link: _json_value(getattr(row, f"{link}_named")) for link in self.links}
                fields = parents | self.serialize(row)
                yield ExportRow(fields, self.text_to_embed(row), packed.get(row.pk, b""))

    # Import

    def loader(self, context: ImportContext) -> Loader:
        return _TableLoader(self, context)

    @cached_property
    def row_schema(self) -> type[Input]:
        """`schema` with a field for each column that it lacks, so that a new column needs no code here."""
        derived: dict[str, Any] = {
            column.name: _field_definition(column)
            for column in self.columns
            if column.name not in self.schema.model_fields
        }
        return create_model(self.schema.__name__, __base__=self.schema, **derived)

    def check_permission(self, caller: Caller, record: Any) -> None:
        """Raises `Forbidden` if the key could not have written this row through the API."""

    def complete(self, row: Any, base: MemoryBase) -> None:
        """Sets the derived columns, and raises `Invalid` if the row contradicts its parent or itself."""

    def match_stored(self, rows: Sequence[Any], base: MemoryBase) -> None:
        """Gives each row the `unique_by` values of the stored row that it equals, where they may differ."""

    def differs(self, row: Any) -> bool:
        """Whether a duplicate holds something that the stored row lacks."""
        return False

    def after_insert(self, writer: Writer, rows: Sequence[Any]) -> None:
        """Saves what belongs with the new rows, in the same transaction."""

    def finish(self, context: ImportContext) -> None:
        """Does what had to wait until every part was in."""

    # Undo

    def change_mark(self, row: Any) -> int:
        """Returns a number that changes when the row does. Receipts store it."""
        marked = {name: value for name, value in self.serialize(row).items() if name not in _NOT_IN_MARKS}
        return zlib.crc32(json.dumps(marked, sort_keys=True).encode())

    def undo(self, writer: Writer, marks: dict[int, int], since: datetime) -> tuple[int, dict[int, str]]:
        rows = list(self.objects.filter(pk__in=marks))
        kept = {row.pk: self.kept_reason for row in rows if self.change_mark(row) != marks[row.pk]}
        unchanged = [row for row in rows if row.pk not in kept]
        self.remove(writer, unchanged)
        return len(unchanged), kept

    def remove(self, writer: Writer, rows: Sequence[Any]) -> None:
        self.objects.filter(pk__in=[row.pk for row in rows]).delete()

    def name_of(self, key: int) -> str | None:
        row = self.objects.filter(pk=key).first()
        return str(getattr(row, self.unique_by[0])) if row else None


def _json_value(value: object) -> object:
    if isinstance(value, datetime):
        return format_time(value)
    return str(value) if isinstance(value, UUID) else value


def _field_definition(column: "models.Field[Any, Any]") -> tuple[Any, Any]:
    """Returns the type and the default of the pydantic field that validates a column."""
    kind: Any
    if column.choices:
        kind = Literal[tuple(value for value, _ in column.flatchoices)]
    elif isinstance(column, models.CharField):
        kind = Annotated[str, Field(max_length=column.max_length), AfterValidator(validate_storable)]
    else:
        kind = next(kind for field_class, kind in _COLUMN_TYPES if isinstance(column, field_class))
    if column.null:
        return kind | None, column.get_default()
    if isinstance(column, models.DateTimeField):
        return Time, Field(default_factory=timezone.now)
    return kind, column.get_default() if column.has_default() else ...


@dataclass
class _TableLoader(Loader):
    table: TablePart
    context: ImportContext

    @cached_property
    def _has_base_column(self) -> bool:
        return any(column.name == "base" for column in self.table.model._meta.fields)

    def validate(self, entry: FileEntry) -> ImportRow:
        table, caller, base = self.table, self.context.caller, self.context.base
        record = parse(table.row_schema, entry.fields)
        if isinstance(record, ScopedInput):
            record = caller.apply_key_scope(record)
        table.check_permission(caller, record)
        values = record.model_dump()
        instance: Any = table.model(**{column.name: values[column.name] for column in table.columns})
        if self._has_base_column:
            instance.base_id = base.id
        if isinstance(instance, UserTextModel):
            for name in instance.screened_fields():
                screened = screen_value(base.sensitive_data, values[name], name, instance.name_of(name))
                setattr(instance, name, screened)
        if getattr(instance, "secrets", None):
            vars(instance).update(instance.redactions(barred_kinds(base.sensitive_data)))
        parent_ids = {link: values[link] for link in table.links if values[link]}
        return ImportRow(entry, instance, table.text_to_embed(instance), parent_ids=parent_ids)

    def mark_duplicates(self, rows: Sequence[ImportRow]) -> None:
        table, base = self.table, self.context.base
        parents = {}
        for link in table.links:
            model: Any = table.model._meta.get_field(link).related_model
            ids = {row.parent_ids[link] for row in rows if link in row.parent_ids}
            parents[link] = {each.id: each for each in model.objects.filter(base_id=base.id, id__in=ids)}
        for row in rows:
            try:
                row.verdict = self._attach_to_parents(row, parents)
            except Invalid as invalid:
                row.verdict = invalid

        new = [row for row in rows if row.verdict is Verdict.NEW]
        if self.context.dry_run:
            # A row may lack its parent then, and so cannot be compared with others.
            new = [row for row in new if not row.parent_ids]
        if not new or not table.unique_by:
            return
        instances = [row.instance for row in new]
        table.match_stored(instances, base)
        stored = table.objects.filter(base_id=base.id) if self._has_base_column else table.objects
        for name in table.unique_by:
            values = {getattr(instance, name) for instance in instances}
            or_null = Q((name, None)) if None in values else Q()
            stored = stored.filter(Q((f"{name}__in", values - {None})) | or_null)
        known = set(stored.values_list(*table.unique_by))
        for row in new:
            key = tuple(getattr(row.instance, column) for column in table.unique_by)
            if key in known:
                row.verdict = Verdict.DIFFERING if table.differs(row.instance) else Verdict.KNOWN
            known.add(key)

    def _attach_to_parents(self, row: ImportRow, parents: dict[str, dict[Any, Model]]) -> Verdict:
        """Sets the row's foreign keys. A row whose parent was there before the import counts as known."""
        if any(parent_id not in parents[link] for link, parent_id in row.parent_ids.items()):
            # A dry run has stored none of the parents that it would have added.
            return Verdict.NEW if self.context.dry_run else Verdict.ORPHAN
        for link, parent_id in row.parent_ids.items():
            parent = parents[link][parent_id]
            if parent.pk not in self.context.added_keys(self.table.links[link]):
                return Verdict.KNOWN
            setattr(row.instance, link, parent)
        self.table.complete(row.instance, self.context.base)
        return Verdict.NEW

    def insert(self, writer: Writer, rows: Sequence[ImportRow]) -> None:
        table, instances = self.table, [row.instance for row in rows]
        # Django overwrites these columns as it inserts, so the file's times are put back afterwards.
        stamped = [
            column.name
            for column in table.columns
            if getattr(column, "auto_now_add", False) or getattr(column, "auto_now", False)
        ]
        times = [{name: getattr(instance, name) for name in stamped} for instance in instances]
        table.objects.bulk_create(instances)
        if stamped:
            for instance, given in zip(instances, times, strict=True):
                vars(instance).update(given)
            table.objects.bulk_update(instances, stamped, batch_size=100)
        table.after_insert(writer, instances)
        # A row with a parent needs no receipt, since it is undone with its parent.
        parentless = [row.instance for row in rows if not row.parent_ids]
        self.context.save_receipt(table.name, [(each.pk, table.change_mark(each)) for each in parentless])
