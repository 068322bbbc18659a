"""What export, import and undo ask of each part of a base, such as its memories or its sessions.

A part that is a model's rows, column for column.
"""

import json
import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Protocol
from uuid import UUID

from django.db.models import F, Field, Model, Q, QuerySet

from memorybase.accounts.caller import Caller
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input, ScopedInput, parse
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import format_time
from memorybase.memories.writer import Writer
from memorybase.portability.archive.columns import build_row_schema
from memorybase.portability.imports.rows import FileEntry, ImportContext, ImportRow, Verdict
from memorybase.portability.records import Selection
from memorybase.privacy.policy import barred_kinds, screen_value
from memorybase.privacy.user_text import DERIVED_COLUMNS, UserTextModel


@dataclass(slots=True)
class ExportRow:
    """A row on its way out. `vectors` are those of `text`, packed."""

    fields: dict[str, Any]
    text: str = ""
    vectors: bytes = b""


class Loader(Protocol):
    """Brings one part's rows into one base."""

    def check(self, entry: FileEntry) -> ImportRow:
        """Raises `Invalid` or `Forbidden`."""

    def replay(self, entry: FileEntry) -> None:
        """Is shown each row that an earlier attempt has dealt with."""

    def sift(self, arrivals: Sequence[ImportRow]) -> None:
        """Sets their verdicts. It is called again under the lock, unless this is a dry run."""

    def insert(self, writer: Writer, arrivals: Sequence[ImportRow]) -> None: ...

    def finish(self) -> None:
        """Is called once every part is in."""


@dataclass(frozen=True)
class UndoResult:
    """`kept` has the primary key of each row that stays, and why."""

    removed: int
    kept: dict[int, str]


class Part(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def has_vectors(self) -> bool: ...

    def selected(self, selection: Selection) -> QuerySet[Any]: ...

    def dump(self, selection: Selection) -> Iterator[ExportRow]: ...

    def loader(self, landing: ImportContext) -> Loader: ...

    def undo(self, writer: Writer, marks: dict[int, int], since: datetime) -> UndoResult:
        """Removes the rows of a receipt, but for those that have changed since the import."""

    def name_of(self, key: int) -> str | None:
        """What users call the row with this primary key. None if it is gone."""


# A message can be a megabyte long.
_PAGE = 50
# Columns that are younger than some receipts. In a mark, they would make those imports' rows look changed.
_UNMARKED = ("made_in",)


def _json_value(value: object) -> object:
    return (
        format_time(value)
        if isinstance(value, datetime)
        else str(value)
        if isinstance(value, UUID)
        else value
    )


@dataclass(frozen=True)
class TablePart:
    """A subclass says which rows an export takes, and whatever else is special.

    `links` maps a foreign key to the part that it points into. The file has the parent's `id` there, and the
    row comes in only with a parent that the same import added. No two rows agree in all of `known_by`.
    """

    name: str
    model: type[Model]
    stricter: type[Input] = Input
    links: dict[str, str] = field(default_factory=dict)
    known_by: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)

    has_vectors = False
    why_kept = Message("It was changed after the import.")

    def selected(self, selection: Selection) -> QuerySet[Any]:
        raise NotImplementedError

    def permit(self, caller: Caller, record: Any) -> None:
        """Raises `Forbidden` if the key could not have written this through the API."""

    def complete(self, row: Any, base: MemoryBase) -> None:
        """Sets what is derived, and raises `Invalid` if the row is at odds with its parent or itself."""

    def recognise(self, rows: Sequence[Any], base: MemoryBase) -> None:
        """Gives a row the name of the stored one that it is, where `known_by` alone would not tell."""

    def differs(self, row: Any) -> bool:
        """Whether it holds something that the stored row of the same name lacks."""
        return False

    def text(self, row: Any) -> str:
        return ""

    def after_insert(self, writer: Writer, rows: Sequence[Any]) -> None:
        pass

    def finish(self, landing: ImportContext) -> None:
        pass

    def remove(self, writer: Writer, rows: Sequence[Any]) -> None:
        self.rows.filter(pk__in=[row.pk for row in rows]).delete()

    def label(self, row: Any) -> str:
        return str(getattr(row, self.known_by[0]))

    @property
    def rows(self) -> QuerySet[Any]:
        return self.model._default_manager.all()

    @cached_property
    def columns(self) -> list["Field[Any, Any]"]:
        return [
            column
            for column in self.model._meta.fields
            if not (
                column.primary_key or column.is_relation or column.name in (*self.left_out, *DERIVED_COLUMNS)
            )
        ]

    @cached_property
    def row_check(self) -> type[Input]:
        return build_row_schema(self.columns, self.stricter)

    def describe(self, row: Model) -> dict[str, Any]:
        return {column.name: _json_value(getattr(row, column.name)) for column in self.columns}

    def mark(self, row: Any) -> int:
        marked = {name: value for name, value in self.describe(row).items() if name not in _UNMARKED}
        return zlib.crc32(json.dumps(marked, sort_keys=True).encode())

    def vectors_of(self, rows: Sequence[Any], profile: str) -> dict[int, bytes]:
        return {}

    def dump(self, selection: Selection) -> Iterator[ExportRow]:
        rows = self.selected(selection).annotate(**{f"{link}_named": F(f"{link}__id") for link in self.links})
        in_order = rows.order_by(*rows.query.order_by or ["pk"]).iterator(_PAGE)
        for batch in batches(in_order, _PAGE):
            packed = self.vectors_of(batch, selection.base.active_embedding)
            for row in batch:
                parents = {link: _json_value(getattr(row, f"{link}_named")) for link in self.links}
                yield ExportRow(parents | self.describe(row), self.text(row), packed.get(row.pk, b""))

    def loader(self, landing: ImportContext) -> "_TableLoader":
        return _TableLoader(self, landing)

    def undo(self, writer: Writer, marks: dict[int, int], since: datetime) -> UndoResult:
        rows = list(self.rows.filter(pk__in=marks))
        unchanged = [row for row in rows if self.mark(row) == marks[row.pk]]
        kept = {row.pk: self.why_kept for row in rows if self.mark(row) != marks[row.pk]}
        self.remove(writer, unchanged)
        return UndoResult(len(unchanged), kept)

    def name_of(self, key: int) -> str | None:
        return next(map(self.label, self.rows.filter(pk=key)), None)


@dataclass
class _TableLoader:
    table: TablePart
    landing: ImportContext

    @cached_property
    def _has_base(self) -> bool:
        return any(column.name == "base" for column in self.table.model._meta.fields)

    def check(self, entry: FileEntry) -> ImportRow:
        table, caller = self.table, self.landing.caller
        record = parse(table.row_check, entry.fields)
        record = caller.apply_key_scope(record) if isinstance(record, ScopedInput) else record
        table.permit(caller, record)
        values = record.model_dump()
        row: Any = table.model(**{column.name: values[column.name] for column in table.columns})
        if self._has_base:
            row.base_id = self.landing.base.id
        for name in row.screened_fields() if isinstance(row, UserTextModel) else ():
            setattr(
                row,
                name,
                screen_value(self.landing.base.sensitive_data, values[name], name, row.name_of(name)),
            )
        if getattr(row, "secrets", None):
            vars(row).update(row.redactions(barred_kinds(self.landing.base.sensitive_data)))
        return ImportRow(
            entry, row, table.text(row), {link: values[link] for link in table.links if values[link]}
        )

    def replay(self, entry: FileEntry) -> None:
        pass

    def _parents(self, link: str, arrivals: Sequence[ImportRow]) -> dict[Any, Model]:
        model: Any = self.table.model._meta.get_field(link).related_model
        ids = {arrival.clue[link] for arrival in arrivals if link in arrival.clue}
        return {
            parent.id: parent for parent in model.objects.filter(base_id=self.landing.base.id, id__in=ids)
        }

    def _adopt(self, arrival: ImportRow, parents: dict[str, dict[Any, Model]]) -> Verdict:
        found = {link: parents[link].get(name) for link, name in arrival.clue.items()}
        if None in found.values():
            # A dry run has stored none of the parents that it would have added.
            return Verdict.NEW if self.landing.dry_run else Verdict.ORPHAN
        for link, parent in found.items():
            assert parent
            if parent.pk not in self.landing.added(self.table.links[link]):
                return Verdict.KNOWN
            setattr(arrival.row, link, parent)
        self.table.complete(arrival.row, self.landing.base)
        return Verdict.NEW

    def _stored(self, rows: Sequence[Model]) -> set[Hashable]:
        names = self.table.known_by
        stored = self.table.rows.filter(base_id=self.landing.base.id) if self._has_base else self.table.rows
        for name in names:
            values = {getattr(row, name) for row in rows}
            stored = stored.filter(
                Q((f"{name}__in", values - {None})) | (Q((name, None)) if None in values else Q())
            )
        return set(stored.values_list(*names))

    def sift(self, arrivals: Sequence[ImportRow]) -> None:
        parents = {link: self._parents(link, arrivals) for link in self.table.links}
        for arrival in arrivals:
            try:
                arrival.verdict = self._adopt(arrival, parents)
            except Invalid as invalid:
                arrival.verdict = invalid
        new = [a for a in arrivals if a.verdict is Verdict.NEW and not (self.landing.dry_run and a.clue)]
        if new and self.table.known_by:
            self.table.recognise([arrival.row for arrival in new], self.landing.base)
            known = self._stored([arrival.row for arrival in new])
            for arrival in new:
                name = tuple(getattr(arrival.row, column) for column in self.table.known_by)
                if name in known:
                    arrival.verdict = Verdict.DIFFERING if self.table.differs(arrival.row) else Verdict.KNOWN
                known.add(name)

    def insert(self, writer: Writer, arrivals: Sequence[ImportRow]) -> None:
        table, rows = self.table, [arrival.row for arrival in arrivals]
        # Django overwrites these as it inserts.
        stamped = [
            c.name
            for c in table.columns
            if getattr(c, "auto_now_add", False) or getattr(c, "auto_now", False)
        ]
        times = [{name: getattr(row, name) for name in stamped} for row in rows]
        table.rows.bulk_create(rows)
        if stamped:
            for row, given in zip(rows, times, strict=True):
                vars(row).update(given)
            table.rows.bulk_update(rows, stamped, batch_size=100)
        table.after_insert(writer, rows)
        # A row with a parent is undone with it.
        self.landing.note(table.name, [(a.row.pk, table.mark(a.row)) for a in arrivals if not a.clue])

    def finish(self) -> None:
        self.table.finish(self.landing)
