"""The part of an archive that holds a base's memories. Every other kind of import goes through it too."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from django.db.models import QuerySet

from memorybase.core.errors import Forbidden, Invalid
from memorybase.core.inputs import parse
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories.models import VERSIONED_FIELDS, Embedding, Memory, MemoryType
from memorybase.memories.write import find_memory_secrets, screen_draft
from memorybase.memories.writer import Writer
from memorybase.portability.archive.base import ExportRow, Loader
from memorybase.portability.imports.dedupe import DuplicateFinder
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry, ImportContext, ImportRow
from memorybase.portability.records import MemoryRecord, Selection, build_memory_from_record, serialize_record
from memorybase.privacy.policy import redact_barred


class MemoriesPart:
    """The `Part` for memories. They are written as every other export writes them, not column for column."""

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

    def loader(self, context: ImportContext) -> Loader:
        return _MemoryLoader(context)

    def finish(self, context: ImportContext) -> None:
        pass

    def undo(self, writer: Writer, marks: dict[int, int], since: datetime) -> tuple[int, dict[int, str]]:
        memories = Memory.objects.filter(row__in=marks).only("version", "confirmations")
        changed = [memory.row for memory in memories if _change_mark(memory) != marks[memory.row]]
        kept: dict[int, str] = {
            memory.row: Message("It was edited, restored or restated after the import.")
            for memory in Memory.objects.filter(row__in=changed)
            if not _was_only_tagged(memory, marks[memory.row], since)
        }
        unchanged = [memory.row for memory in memories if memory.row not in kept]
        writer.delete(unchanged)
        return len(unchanged), kept

    def name_of(self, key: int) -> str | None:
        memory_id = Memory.objects.filter(row=key).values_list("id", flat=True).first()
        return str(memory_id) if memory_id else None


def _change_mark(memory: Memory) -> int:
    """Returns a number that changes when the memory does. A sum will do, since both terms only ever rise."""
    return memory.version + memory.confirmations


def _was_only_tagged(memory: Memory, mark: int, since: datetime) -> bool:
    """Whether the memory's versions since the import differ in nothing but their tags."""
    imported_version = mark - memory.confirmations
    if imported_version < 1 or (memory.confirmed_at and memory.confirmed_at >= since):
        return False
    names = [name for name in VERSIONED_FIELDS if name not in ("tags", "version", "updated_at")]
    versions = memory.versions.filter(version__gte=imported_version)
    return all(getattr(version, name) == getattr(memory, name) for version in versions for name in names)


class _MemoryLoader(Loader):
    def __init__(self, context: ImportContext) -> None:
        self._context = context
        self._duplicates = DuplicateFinder(context)

    def validate(self, entry: FileEntry) -> ImportRow:
        context, base = self._context, self._context.base
        record = context.caller.apply_key_scope(parse(MemoryRecord, entry.fields))
        secrets = None
        if record.secrets:
            secrets = Memory(secrets=record.secrets).noted_secrets | find_memory_secrets([vars(record)])
        record = screen_draft(base, record, secrets=secrets or None)
        memory = build_memory_from_record(base, record, context.strategies, context.strategy_map)
        memory.source = redact_barred(base.sensitive_data, memory.source, secrets=secrets or None)

        if record.user_id or "shared" in record.model_fields_set:
            memory.shared = record.shared
        elif entry.predates_sharing:
            memory.shared = Memory.shared_by_default(record.source.model_dump())
        else:
            memory.shared = bool(context.job.payload.get("shared"))

        identity = self._duplicates.identify(memory, record, entry.source_id)
        return ImportRow(entry, memory, memory.content, identity)

    def replay(self, entry: FileEntry) -> None:
        # Equal turns are told apart by how many came before them, so the earlier ones are counted again.
        if isinstance(entry.fields, dict) and entry.fields.get("type") == MemoryType.TURN:
            with suppress(Invalid, Forbidden):
                self.validate(entry)

    def mark_duplicates(self, rows: Sequence[ImportRow]) -> None:
        self._duplicates.mark_duplicates(rows)

    def insert(self, writer: Writer, rows: Sequence[ImportRow]) -> None:
        memories = [row.instance for row in rows]
        # A strategy may have been deleted since the import began.
        strategy_ids = set(writer.base.strategies.values_list("id", flat=True))
        for memory in memories:
            if memory.strategy_id not in strategy_ids:
                memory.strategy_id = None
        writer.insert(memories)
        self._context.save_receipt(MEMORIES_PART, [(memory.row, _change_mark(memory)) for memory in memories])
