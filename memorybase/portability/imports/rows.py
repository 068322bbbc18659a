import json
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from uuid import UUID

from memorybase.accounts.caller import Caller
from memorybase.core.errors import Invalid, Problem
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.memories.models import MemoryBase
from memorybase.portability.models import Receipt
from strategies.models import MemoryStrategy

MEMORIES_PART = "memories"


@dataclass(slots=True)
class FileEntry:
    """A row of a file, not yet checked. `frame` holds the vectors that came with it."""

    part: str
    position: str
    raw: object
    fields: object = None
    source_id: str | None = None
    fault: str | None = None
    frame: bytes = b""
    size: int = 0
    predates_sharing: bool = False

    @classmethod
    def of(cls, part: str, position: str, fields: object, *, fault: str | None = None) -> "FileEntry":
        return cls(part, position, fields, fields, fault=fault)

    @property
    def as_rejected(self) -> object:
        """The rejected rows can be imported again, and there a message must not pass for a memory."""
        if self.part == MEMORIES_PART or self.raw is not self.fields:
            return self.raw
        return {"part_of_archive": self.part, "as_json": json.dumps(self.raw, default=str)}

    def sound(self) -> "FileEntry":
        """Itself, unless its reader found a fault in it."""
        if self.fault or not isinstance(self.fields, dict):
            raise Invalid.field("row", self.fault or Message("Must be a JSON object."))
        return self


class Verdict(Enum):
    NEW = auto()
    KNOWN = auto()
    # Known by its id or key, but the base's row says something else.
    DIFFERING = auto()
    # Known by its text, but only one of the two is shared.
    SHARED_OTHERWISE = auto()
    # Known by its text, but with a type, tags or metadata that the base's memory lacks.
    LABELLED_OTHERWISE = auto()
    # It belongs to a memory or a session that is not there.
    ORPHAN = auto()
    # Its user or agent was erased after the import was started.
    ERASED = auto()


@dataclass(slots=True)
class ImportRow:
    """A checked row, unsaved. `text` is what to embed, and `clue` what its part needs to `sift` it."""

    entry: FileEntry
    row: Any
    text: str = ""
    clue: Any = None
    verdict: Verdict | Problem = Verdict.NEW


@dataclass
class ImportContext:
    """One base, while one job imports into it.

    `older` is the newest memory from before the import. `twins` maps an archive's strategies to the base's.
    """

    job: Job
    caller: Caller
    base: MemoryBase
    dry_run: bool
    older: int
    strategies: list[MemoryStrategy] = field(default_factory=list)
    twins: dict[UUID, UUID] = field(default_factory=dict)
    _added: dict[str, set[int]] = field(default_factory=dict)

    def added(self, part: str) -> set[int]:
        """The primary keys of what the import has added to a part."""
        if part not in self._added:
            receipts = Receipt.objects.filter(job=self.job, base_id=self.base.id, part=part)
            self._added[part] = {key for receipt in receipts.iterator(20) for key, _ in receipt.rows}
        return self._added[part]

    def note(self, part: str, rows: list[tuple[int, int]]) -> None:
        if rows:
            Receipt.objects.create(job=self.job, base=self.base, part=part, rows=rows)
        if part in self._added:
            self._added[part].update(key for key, _ in rows)
