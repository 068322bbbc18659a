"""Inserts many memories at once. `bulk_create` takes longer to build its SQL than to run it.

The memories of a base.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from django.db.models import QuerySet

from memorybase.accounts.models import Action
from memorybase.core.bulk import bulk_insert
from memorybase.core.errors import Forbidden, Invalid
from memorybase.core.inputs import parse
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories.models import VERSIONED_FIELDS, Embedding, Memory, MemoryType
from memorybase.memories.write import find_memory_secrets, screen_draft
from memorybase.memories.writer import Writer
from memorybase.portability.archive.base import ExportRow, UndoResult
from memorybase.portability.imports.dedupe import DuplicateFinder
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry, ImportContext, ImportRow
from memorybase.portability.records import MemoryRecord, Selection, build_memory_from_record, serialize_record
from memorybase.privacy.policy import redact_barred
from memorybase.privacy.user_text import classify_rows


def insert_memories(writer: Writer, memories: Sequence[Memory]) -> None:
    """As `Writer.insert`."""
    if not memories:
        return
    classify_rows(memories, writer.base.sensitive_data)
    bulk_insert(*memories)
    # The base is locked, so its newest rows are these.
    newest = writer.base.memories.order_by("-row").values_list("row", flat=True)[: len(memories)]
    for memory, row in zip(memories, sorted(newest), strict=True):
        memory.row = row
    bulk_insert(*(Embedding(memory_id=m.row, **writer.embedded.columns(m.content)) for m in memories))
    writer.note(Action.MEMORY_CREATE, memories)


def _change_mark(memory: Memory) -> int:
    """Both only ever rise."""
    return memory.version + memory.confirmations


def _was_only_tagged(memory: Memory, mark: int, since: datetime) -> bool:
    """Whether its versions since the import differ in nothing but their tags."""
    imported = mark - memory.confirmations
    if imported < 1 or (memory.confirmed_at and memory.confirmed_at >= since):
        return False
    names = [name for name in VERSIONED_FIELDS if name not in ("tags", "version", "updated_at")]
    versions = memory.versions.filter(version__gte=imported)
    return all(getattr(version, name) == getattr(memory, name) for version in versions for name in names)


class _MemoryLoader:
    def __init__(self, landing: ImportContext) -> None:
        self._landing = landing
        self._novelty = DuplicateFinder(landing)

    def check(self, entry: FileEntry) -> ImportRow:
        base = self._landing.base
        record = self._landing.caller.apply_key_scope(parse(MemoryRecord, entry.fields))
        noted = record.secrets and Memory(secrets=record.secrets).noted_secrets | find_memory_secrets(
            [vars(record)]
        )
        record = screen_draft(base, record, secrets=noted or None)
        memory = build_memory_from_record(base, record, self._landing.strategies, self._landing.twins)
        memory.shared = self._is_shared(record, entry)
        memory.source = redact_barred(base.sensitive_data, memory.source, secrets=noted or None)
        return ImportRow(
            entry, memory, memory.content, self._novelty.identify(memory, record, entry.source_id)
        )

    def _is_shared(self, record: MemoryRecord, entry: FileEntry) -> bool:
        """What the row says, or else what its export meant, or else what the import was told."""
        if record.user_id or "shared" in record.model_fields_set:
            return record.shared
        if entry.predates_sharing:
            return Memory.shared_by_default(record.source.model_dump())
        return bool(self._landing.job.payload.get("shared"))

    def replay(self, entry: FileEntry) -> None:
        # Equal turns are told apart by how many came before them.
        if isinstance(entry.fields, dict) and entry.fields.get("type") == MemoryType.TURN:
            with suppress(Invalid, Forbidden):
                self.check(entry)

    def sift(self, arrivals: Sequence[ImportRow]) -> None:
        self._novelty.sift(arrivals)

    def insert(self, writer: Writer, arrivals: Sequence[ImportRow]) -> None:
        memories = [arrival.row for arrival in arrivals]
        # One may have been deleted since the import began.
        strategies = {None, *writer.base.strategies.values_list("id", flat=True)}
        for memory in memories:
            if memory.strategy_id not in strategies:
                memory.strategy_id = None
        insert_memories(writer, memories)
        self._landing.note(MEMORIES_PART, [(memory.row, _change_mark(memory)) for memory in memories])

    def finish(self) -> None:
        pass


class MemoriesPart:
    name = MEMORIES_PART
    has_vectors = True

    def selected(self, selection: Selection) -> QuerySet[Memory]:
        return selection.memories

    def dump(self, selection: Selection) -> Iterator[ExportRow]:
        embeddings = Embedding.objects.filter(profile=selection.base.active_embedding)
        for batch in batches(selection.in_order()):
            rows = [memory.row for memory in batch]
            packed = dict(embeddings.filter(memory__in=rows).values_list("memory_id", "vectors"))
            for memory in batch:
                yield ExportRow(serialize_record(memory), memory.content, bytes(packed.get(memory.row, b"")))

    def loader(self, landing: ImportContext) -> _MemoryLoader:
        return _MemoryLoader(landing)

    def undo(self, writer: Writer, marks: dict[int, int], since: datetime) -> UndoResult:
        memories = Memory.objects.filter(row__in=marks).only("version", "confirmations")
        touched = Memory.objects.filter(row__in=[m.row for m in memories if _change_mark(m) != marks[m.row]])
        why = Message("It was edited, restored or restated after the import.")
        kept = {m.row: why for m in touched if not _was_only_tagged(m, marks[m.row], since)}
        unchanged = [memory.row for memory in memories if memory.row not in kept]
        writer.delete(unchanged)
        return UndoResult(len(unchanged), kept)

    def name_of(self, key: int) -> str | None:
        return next(map(str, Memory.objects.filter(row=key).values_list("id", flat=True)), None)
