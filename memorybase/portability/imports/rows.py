"""The forms that a row takes in an import, and what the job knows of the base that it goes into.

A row is read as a `FileEntry`, validated into an `ImportRow`, and then given a `Verdict`.
"""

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
    """A row of a file, not yet validated.

    `position` says where the file has it, and `raw` is the row as it stands there. `fields` is the same under
    our names, unless the reader found an `error`. `frame` holds the vectors that came with it in an archive.
    `predates_sharing` marks a row that the first release exported, when memories had no `shared`.
    """

    part: str
    position: str
    raw: object
    fields: object = None
    source_id: str | None = None
    error: str | None = None
    frame: bytes = b""
    size: int = 0
    predates_sharing: bool = False

    @classmethod
    def of(cls, part: str, position: str, fields: object, *, error: str | None = None) -> "FileEntry":
        """Makes the entry of a row that already has our names."""
        return cls(part, position, fields, fields, error=error)

    @property
    def as_rejected(self) -> object:
        """The row as the download of rejected rows holds it.

        That file can be imported again, so a row of another part is wrapped, or it would pass for a memory.
        """
        if self.part == MEMORIES_PART or self.raw is not self.fields:
            return self.raw
        return {"part_of_archive": self.part, "as_json": json.dumps(self.raw, default=str)}

    def require_readable(self) -> None:
        """Raises `Invalid` if the reader found an error in the row, or the row is no object."""
        if self.error or not isinstance(self.fields, dict):
            raise Invalid.field("row", self.error or Message("Must be a JSON object."))


class Verdict(Enum):
    """What becomes of a valid row. Only a new one is stored."""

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


@dataclass(frozen=True, slots=True)
class RowIdentity:
    """What the file said of a memory that helps to find its duplicates.

    `own_id` is true if the row had an id of ours. The other two are for a turn with no id: `repeat` counts it
    as the file's first, second or later turn with these words, and `dated` is true if it had a time.
    """

    own_id: bool = False
    repeat: int = 0
    dated: bool = False


@dataclass(slots=True)
class ImportRow:
    """A validated row. `instance` is its unsaved model, and `text` is what to embed.

    A memory has an `identity`. A row of another part may have `parent_ids`, by the name of each foreign key.
    """

    entry: FileEntry
    instance: Any
    text: str = ""
    identity: RowIdentity = RowIdentity()
    parent_ids: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict | Problem = Verdict.NEW


@dataclass
class ImportContext:
    """One base, while one job imports into it.

    `last_old_row` is the highest `Memory.row` from before the import. `strategy_map` maps the ids of an
    archive's strategies to those of the base's.
    """

    job: Job
    caller: Caller
    base: MemoryBase
    dry_run: bool
    last_old_row: int
    strategies: list[MemoryStrategy] = field(default_factory=list)
    strategy_map: dict[UUID, UUID] = field(default_factory=dict)
    _added: dict[str, set[int]] = field(default_factory=dict)

    def added_keys(self, part: str) -> set[int]:
        """Returns the primary keys of the rows that the import has added to a part, in any attempt."""
        if part not in self._added:
            receipts = Receipt.objects.filter(job=self.job, base_id=self.base.id, part=part)
            self._added[part] = {key for receipt in receipts.iterator(20) for key, _ in receipt.rows}
        return self._added[part]

    def save_receipt(self, part: str, rows: list[tuple[int, int]]) -> None:
        """Records the primary key and the change mark of each row that was just added."""
        if rows:
            Receipt.objects.create(job=self.job, base=self.base, part=part, rows=rows)
        if part in self._added:
            self._added[part].update(key for key, _ in rows)
