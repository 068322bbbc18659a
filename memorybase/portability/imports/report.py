"""Counts what becomes of an import's rows, now and at the next upkeep, and words its warnings."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone

from memorybase.core import limits
from memorybase.core.errors import Problem
from memorybase.core.messages import Message
from memorybase.memories.models import Memory, MemoryBase, MemoryVersion, State
from memorybase.memories.schemas import serialize_memory
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry, ImportRow, Verdict
from memorybase.portability.models import Rejections
from memorybase.privacy.policy import Blocked
from memorybase.privacy.sensitivity import sensitivity_of
from memorybase.privacy.user_text import UserTextModel
from memorybase.sessions.models import Item, Session, SessionMessage

_MAX_LISTED_ERRORS = 100
_MAX_REJECTED_BYTES = 256 * limits.MIB
_MAX_PREVIEW_ROWS = 5
_PREVIEW_FIELDS = ("content", "type", "user_id", "agent_id", "shared", "tags", "created_at")
# The fields of `ImportReport` that quote the file, which a checkpoint leaves out.
_QUOTING_FIELDS = ("preview", "first_differing")
_RETENTION_WARNINGS = {
    "expired": Message(
        "Memories that have expired, which no search finds and the next upkeep deletes: {count:,}."
    ),
    "expired_kept": Message(
        "Memories that have expired, which the base keeps but no search finds: {count:,}."
    ),
    "deleted": Message(
        "Memories older than the base's retention allows, which the next upkeep deletes: {count:,}."
    ),
    "archived": Message(
        "Memories so old that the next upkeep archives them, after which no search finds them: {count:,}."
    ),
    "versions_deleted": Message(
        "Earlier versions beyond the base's retention, which the next upkeep deletes: {count:,}."
    ),
    "sessions_deleted": Message(
        "Sessions older than the base's retention allows, which the next upkeep deletes: {count:,}."
    ),
    "messages_deleted": Message(
        "Messages that have expired or are too old, which the next upkeep deletes: {count:,}."
    ),
    "items_deleted": Message("Stored items that have expired, which the next upkeep deletes: {count:,}."),
}


@dataclass
class ImportReport:
    """How far an import is, and what has become of its rows. It is the job's checkpoint, so its names stay.

    - `older` is the highest `Memory.row` from before the import.
    - `bases` has the ids of the bases that the rows go into, in the file's order.
    - `imported` and `duplicates` count memories, and `others` the new rows of each other part.
    - `first_differing` is the position of the row whose number is `first_differing_row`.
    - `due` counts the new rows by what retention will do to them.
    """

    total: int
    older: int
    bases: list[str] = field(default_factory=list)
    done: int = 0
    imported: int = 0
    duplicates: int = 0
    others: dict[str, int] = field(default_factory=dict)
    differing: int = 0
    first_differing_row: int = 0
    first_differing: str = ""
    shared_otherwise: int = 0
    labelled_otherwise: int = 0
    no_user: int = 0
    shared: int = 0
    due: dict[str, int] = field(default_factory=dict)
    orphans: int = 0
    erased: int = 0
    rejected: int = 0
    rejected_bytes: int = 0
    errors: list[dict[str, Any]] = field(default_factory=list)
    preview: list[tuple[dict[str, Any], Memory]] = field(default_factory=list)

    def checkpoint(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _QUOTING_FIELDS}

    def reject(self, entry: FileEntry, problem: Problem, number: int) -> str:
        """Counts a rejected row. Returns its line for `Rejections`, or "" once those are full."""
        self.rejected += 1
        position, cause = _storable(entry.position), _storable(entry.error or problem.detail)
        about: dict[str, object] = {"number": number, "position": position, "cause": cause}
        if len(self.errors) < _MAX_LISTED_ERRORS:
            self.errors.append({"row": number, "code": problem.code})
            if by_field := problem.body().get("fields"):
                about["fields"] = {
                    _storable(name): [*map(_storable, errors)] for name, errors in by_field.items()
                }
        else:
            # No page shows this row, so its line needs nothing for a translation.
            about.update(position=str(position), cause=str(cause))
        if self.rejected_bytes > _MAX_REJECTED_BYTES:
            return ""
        # A stored item may be a secret only by its key, which redacting its line would not see.
        withheld = isinstance(problem, Blocked) and entry.part != MEMORIES_PART
        raw = None if withheld else entry.as_rejected
        try:
            # The line must be JSON that any database stores, so NaN and Infinity become strings.
            row = json.loads(json.dumps(raw, default=str), parse_constant=str)
            line = Rejections.as_line({**about, "row": row})
        except (RecursionError, ValueError):
            line = Rejections.as_line({**about, "row": None})
        self.rejected_bytes += len(Rejections.as_downloaded(line))
        return line

    def count(self, row: ImportRow, number: int, due_action: str | None) -> None:
        """Counts a valid row by its verdict. `due_action` is what retention will do to it."""
        part, verdict = row.entry.part, row.verdict
        if verdict is Verdict.ERASED:
            self.erased += 1
        elif verdict is Verdict.NEW and part == MEMORIES_PART:
            self.imported += 1
            self.no_user += row.instance.user_id is None
            self.shared += row.instance.shared
        elif verdict is Verdict.NEW:
            self.others[part] = self.others.get(part, 0) + 1
        elif part == MEMORIES_PART:
            self.duplicates += 1

        self.orphans += verdict is Verdict.ORPHAN
        self.shared_otherwise += verdict is Verdict.SHARED_OTHERWISE
        self.labelled_otherwise += verdict is Verdict.LABELLED_OTHERWISE
        if verdict is Verdict.DIFFERING:
            self.differing += 1
            self.first_differing_row = self.first_differing_row or number
        if due_action:
            self.due[due_action] = self.due.get(due_action, 0) + 1
        self.note_position(row.entry, number)

    def note_position(self, entry: FileEntry, number: int) -> None:
        """Keeps the position of the first differing row.

        A checkpoint has no positions, so a resumed job calls this for the rows of earlier attempts too.
        """
        if number == self.first_differing_row:
            self.first_differing = _storable(entry.position)

    def add_to_preview(self, row: ImportRow) -> None:
        if row.entry.part != MEMORIES_PART or len(self.preview) >= _MAX_PREVIEW_ROWS:
            return
        memory: dict[str, Any] = {**serialize_memory(row.instance)}
        given = row.entry.fields
        if not (isinstance(given, dict) and given.get("created_at")):
            # Otherwise it would show this moment, as if the file had said so.
            memory["created_at"] = None
        self.preview.append(({name: memory[name] for name in _PREVIEW_FIELDS}, row.instance))

    def quoting_warnings(self) -> Iterator[str]:
        """Yields the warnings that may quote the file."""
        if self.differing:
            yield Message(
                "{rows} differed from the memory or session with the same id or key, which was kept. "
                "The first is at {position}. To add such a row, change its id and key.",
                rows=_row_count(self.differing),
                position=self.first_differing,
            )

    def warnings(self) -> Iterator[str]:
        """Yields the warnings that quote nothing."""
        if unshared := self.no_user - self.shared:
            yield Message(
                "New memories that have no user and are not shared: {count:,}. "
                "A search that names a user does not find them.",
                count=unshared,
            )
        if self.shared:
            yield Message(
                "New memories that have no user and are shared: {count:,}. Every user's searches find them.",
                count=self.shared,
            )
        if self.shared_otherwise:
            yield Message(
                "Duplicates that are shared in the file and not in the base, or the reverse: {count:,}. "
                "The base's memories stay as they are. Change them in its list.",
                count=self.shared_otherwise,
            )
        if self.labelled_otherwise:
            yield Message(
                "Duplicates with a type, tags or metadata that the base's memory lacks: {count:,}. "
                "The base's memories stay as they are. Change them in its list.",
                count=self.labelled_otherwise,
            )
        for action, warning in _RETENTION_WARNINGS.items():
            if count := self.due.get(action):
                yield Message(warning.code, count=count)
        if self.orphans:
            rows = _row_count(self.orphans)
            yield Message("{rows} belonged to a memory or a session that was not imported.", rows=rows)
        if self.erased:
            rows = _row_count(self.erased)
            yield Message("{rows} belonged to someone who was erased while the import ran.", rows=rows)
        if self.rejected > len(self.errors):
            rows, count = _row_count(self.rejected), len(self.errors)
            yield Message("{rows} were rejected. The first {count} are listed.", rows=rows, count=count)
        if self.rejected_bytes > _MAX_REJECTED_BYTES:
            limit = _MAX_REJECTED_BYTES // limits.MIB
            yield Message("Only the first {limit} MiB of rejected rows can be downloaded.", limit=limit)


def _row_count(count: int) -> str:
    return Message("1 row") if count == 1 else Message("{count:,} rows", count=count)


def _storable(text: str) -> str:
    """Escapes what no database stores, since an error may quote any text. Clean text stays a Message."""
    escaped = text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    return text if escaped == text else escaped


class RetentionForecast:
    """Finds the new rows that the base's retention has made due already.

    Upkeep's rules are queries, and a dry run stores nothing to query. So they are applied here to unsaved
    rows, and a test holds the two to the same figures. `base` may be unsaved. `strategies` has the retention
    of each strategy, by the ids that the rows have.
    """

    def __init__(self, base: MemoryBase, strategies: Mapping[UUID, dict[str, int]]) -> None:
        self._base, self._strategies, self._now = base, strategies, timezone.now()
        # Of each memory that stays and has versions: the last version beyond the limit, and its sensitivity.
        self._versioned: dict[UUID, tuple[int, str | None]] = {}
        # Of each session that stays: whether it is active.
        self._is_active: dict[str, bool] = {}

    def due_action(self, row: ImportRow) -> str | None:
        """Returns what upkeep will do to the row, or None. Parents must come before their children.

        The names are those of upkeep's own report, except for "expired_kept", which upkeep leaves alone.
        """
        match instance := row.instance:
            case Memory():
                return self._memory_action(instance)
            case MemoryVersion() if row.parent_ids["memory"] in self._versioned:
                last_surplus, memory_sensitivity = self._versioned[row.parent_ids["memory"]]
                sensitivity = self._sensitivity(instance)
                max_age = self._sensitivity_limit(sensitivity, "max_age")
                too_old = sensitivity != memory_sensitivity and self._is_past(instance.updated_at, max_age)
                return "versions_deleted" if instance.version <= last_surplus or too_old else None
            case Session():
                active = instance.state == Session.State.ACTIVE
                max_age = self._base.retention.get("max_age")
                if not active and self._is_past(instance.last_activity_at, max_age):
                    return "sessions_deleted"
                self._is_active[instance.id] = active
            case SessionMessage() if row.parent_ids["session"] in self._is_active:
                max_age = self._limit("max_age", self._sensitivity(instance), None)
                active = self._is_active[row.parent_ids["session"]]
                too_old = not active and self._is_past(instance.created_at, max_age)
                if too_old or self._is_past(instance.expires_at, 0):
                    return "messages_deleted"
            case Item() if self._is_past(instance.expires_at, 0):
                return "items_deleted"
        return None

    def _memory_action(self, memory: Memory) -> str | None:
        sensitivity, strategy = self._sensitivity(memory), memory.strategy_id
        since = max(memory.created_at, memory.confirmed_at or memory.created_at)
        if memory.is_expired and not self._base.keep_expired:
            return "expired"
        if self._is_past(since, self._limit("max_age", sensitivity, strategy)):
            return "deleted"
        max_versions = self._limit("max_versions", sensitivity, strategy)
        if memory.version > 1 and (max_versions or sensitivity):
            self._versioned[memory.id] = memory.version - (max_versions or memory.version), sensitivity
        archive_after = self._limit("archive_after", sensitivity, strategy)
        if memory.state == State.ACTIVE and self._is_past(since, archive_after):
            return "archived"
        return "expired_kept" if memory.is_expired else None

    def _sensitivity(self, row: UserTextModel) -> str | None:
        """Classifies the row. That takes time, so it is None unless retention goes by sensitivity."""
        return sensitivity_of(row.kinds()) if self._base.retention_by_sensitivity else None

    def _sensitivity_limit(self, sensitivity: str | None, name: str) -> int | None:
        limit: int | None = self._base.retention_by_sensitivity.get(sensitivity, {}).get(name)
        return limit

    def _limit(self, name: str, sensitivity: str | None, strategy: UUID | None) -> int | None:
        """Returns the limit in force: the strategy's or else the base's, capped by the sensitivity's."""
        own = self._strategies.get(strategy, {}) if strategy else {}
        limits = own.get(name, self._base.retention.get(name)), self._sensitivity_limit(sensitivity, name)
        return min(filter(None, limits), default=None)

    def _is_past(self, moment: datetime | None, seconds: int | None) -> bool:
        """Whether `seconds` have passed since `moment`. False if either is None."""
        return moment is not None and seconds is not None and moment <= self._now - timedelta(seconds=seconds)
