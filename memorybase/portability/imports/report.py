"""Counts the rows of an import that the base's retention has made due already.

Upkeep's rules are queries, and a dry run stores nothing to query. So they are applied here to unsaved rows,
and a test holds the two to the same figures.

How far an import is, and what it has to tell. It is the job's checkpoint, and becomes its result.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone

from memorybase.core import limits
from memorybase.core.errors import Problem
from memorybase.core.messages import Message
from memorybase.memories.models import Memory, MemoryBase, MemoryVersion, State
from memorybase.memories.schemas import serialize_memory
from memorybase.portability.imports.excerpts import rejection_line
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry, ImportRow, Verdict
from memorybase.privacy.policy import Blocked
from memorybase.privacy.sensitivity import sensitivity_of
from memorybase.privacy.user_text import UserTextModel
from memorybase.sessions.models import Item, Session, SessionMessage

# The names are those of upkeep's own report, but for the second, which upkeep leaves alone.
_RETENTION_WARNINGS = {
    "expired": "Memories that have expired, which no search finds and the next upkeep deletes",
    "expired_kept": "Memories that have expired, which the base keeps but no search finds",
    "deleted": "Memories older than the base's retention allows, which the next upkeep deletes",
    "archived": "Memories so old that the next upkeep archives them, after which no search finds them",
    "versions_deleted": "Earlier versions beyond the base's retention, which the next upkeep deletes",
    "sessions_deleted": "Sessions older than the base's retention allows, which the next upkeep deletes",
    "messages_deleted": "Messages that have expired or are too old, which the next upkeep deletes",
    "items_deleted": "Stored items that have expired, which the next upkeep deletes",
}


def _retention_warnings(figures: Mapping[str, int]) -> Iterator[str]:
    return (
        f"{warning}: {figures[name]:,}." for name, warning in _RETENTION_WARNINGS.items() if name in figures
    )


class RetentionForecast:
    """`base` may be unsaved. `strategies` has the retention of each strategy, by the ids that rows have."""

    def __init__(self, base: MemoryBase, strategies: Mapping[UUID, dict[str, int]]) -> None:
        self._base, self._strategies, self._now = base, strategies, timezone.now()
        # What their children need to know of the memories and sessions that stay.
        self._versioned: dict[UUID, tuple[int, str | None]] = {}
        self._is_active: dict[str, bool] = {}

    def fate_of(self, arrival: ImportRow) -> str | None:
        """The figure that the row counts toward, or None if it stays. Parents come before their children."""
        match row := arrival.row:
            case Memory():
                return self._of_memory(row)
            case MemoryVersion() if arrival.clue["memory"] in self._versioned:
                last_surplus, memorys_class = self._versioned[arrival.clue["memory"]]
                own = self._class_of(row)
                too_old = own != memorys_class and self._is_past(
                    row.updated_at, self._of_class(own, "max_age")
                )
                return "versions_deleted" if row.version <= last_surplus or too_old else None
            case Session():
                active = row.state == Session.State.ACTIVE
                if not active and self._is_past(row.last_activity_at, self._base.retention.get("max_age")):
                    return "sessions_deleted"
                self._is_active[row.id] = active
            case SessionMessage() if arrival.clue["session"] in self._is_active:
                too_old = self._is_past(row.created_at, self._limit("max_age", self._class_of(row), None))
                if self._is_past(row.expires_at, 0) or (
                    too_old and not self._is_active[arrival.clue["session"]]
                ):
                    return "messages_deleted"
            case Item() if self._is_past(row.expires_at, 0):
                return "items_deleted"
        return None

    def _of_memory(self, memory: Memory) -> str | None:
        sensitivity, strategy = self._class_of(memory), memory.strategy_id
        since = max(memory.created_at, memory.confirmed_at or memory.created_at)
        if memory.is_expired and not self._base.keep_expired:
            return "expired"
        if self._is_past(since, self._limit("max_age", sensitivity, strategy)):
            return "deleted"
        most = self._limit("max_versions", sensitivity, strategy)
        if memory.version > 1 and (most or sensitivity):
            self._versioned[memory.id] = memory.version - (most or memory.version), sensitivity
        if memory.state == State.ACTIVE and self._is_past(
            since, self._limit("archive_after", sensitivity, strategy)
        ):
            return "archived"
        return "expired_kept" if memory.is_expired else None

    def _class_of(self, row: UserTextModel) -> str | None:
        """Classifying takes time, so it is None in a base whose retention does not go by class."""
        return sensitivity_of(row.kinds()) if self._base.retention_by_sensitivity else None

    def _of_class(self, sensitivity: str | None, name: str) -> int | None:
        limit: int | None = self._base.retention_by_sensitivity.get(sensitivity, {}).get(name)
        return limit

    def _limit(self, name: str, sensitivity: str | None, strategy: UUID | None) -> int | None:
        """A strategy's limit replaces the base's, and that of the class is a ceiling on both."""
        own = self._strategies.get(strategy, {}) if strategy else {}
        limits = own.get(name, self._base.retention.get(name)), self._of_class(sensitivity, name)
        return min(filter(None, limits), default=None)

    def _is_past(self, moment: datetime | None, seconds: int | None) -> bool:
        return moment is not None and seconds is not None and moment <= self._now - timedelta(seconds=seconds)


_ERRORS_LISTED = 100
_PREVIEWED = 5
_PREVIEW_FIELDS = ("content", "type", "user_id", "agent_id", "shared", "tags", "created_at")
# The fields that quote the file, which a checkpoint leaves out.
_QUOTING = ("preview", "first_differing")
_REJECTED_BYTES = 256 * limits.MIB


def _row_count(count: int) -> str:
    return Message("1 row") if count == 1 else Message("{count:,} rows", count=count)


def _storable(text: str) -> str:
    """An error may quote the name of a field, which can be any text."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


@dataclass
class ImportReport:
    """`bases` are the ids of those that the rows go into, in the file's order."""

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
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _QUOTING}

    def reject(self, entry: FileEntry, problem: Problem, number: int) -> str:
        """Returns the row's line for the download."""
        self.rejected += 1
        cause = _storable(entry.fault or problem.detail)
        about: dict[str, object] = {"number": number, "position": _storable(entry.position), "cause": cause}
        if len(self.errors) < _ERRORS_LISTED:
            self.errors.append({"row": number, "code": problem.code})
            if faults := problem.body().get("fields"):
                about["fields"] = {_storable(name): [*map(_storable, said)] for name, said in faults.items()}
        if self.rejected_bytes > _REJECTED_BYTES:
            return ""
        # A stored item may be a secret only by its key, which redacting its line would not see.
        withheld = isinstance(problem, Blocked) and entry.part != MEMORIES_PART
        line = rejection_line(about, None if withheld else entry.as_rejected)
        self.rejected_bytes += len(line)
        return line

    def count(self, arrival: ImportRow, number: int, fate: str | None) -> None:
        """`fate` is what retention has in store for it."""
        part, verdict = arrival.entry.part, arrival.verdict
        self.orphans += verdict is Verdict.ORPHAN
        if verdict is Verdict.ERASED:
            self.erased += 1
        elif part == MEMORIES_PART:
            self.imported += verdict is Verdict.NEW
            self.duplicates += verdict is not Verdict.NEW
        elif verdict is Verdict.NEW:
            self.others[part] = self.others.get(part, 0) + 1
        if part == MEMORIES_PART and verdict is Verdict.NEW:
            self.no_user += arrival.row.user_id is None
            self.shared += arrival.row.shared
        if fate:
            self.due[fate] = self.due.get(fate, 0) + 1
        self.shared_otherwise += verdict is Verdict.SHARED_OTHERWISE
        self.labelled_otherwise += verdict is Verdict.LABELLED_OTHERWISE
        if verdict is Verdict.DIFFERING:
            self.differing += 1
            self.first_differing_row = self.first_differing_row or number
        self.locate(arrival.entry, number)

    def locate(self, entry: FileEntry, number: int) -> None:
        """Is also shown the rows of an earlier attempt, whose checkpoint has no positions."""
        if number == self.first_differing_row:
            self.first_differing = _storable(entry.position)

    def show(self, arrival: ImportRow) -> None:
        if arrival.entry.part == MEMORIES_PART and len(self.preview) < _PREVIEWED:
            memory: dict[str, Any] = {**serialize_memory(arrival.row)}
            given = arrival.entry.fields
            # Otherwise it would show this moment, as if the file had said so.
            memory["created_at"] = (
                memory["created_at"] if isinstance(given, dict) and given.get("created_at") else None
            )
            self.preview.append(({name: memory[name] for name in _PREVIEW_FIELDS}, arrival.row))

    def quoting_warnings(self) -> Iterator[str]:
        if self.differing:
            yield (
                Message(
                    "{differing} differed from the memory or session with the same id or key, which was "
                    "kept. The first is at {first_differing}. To add such a row, change its id and key.",
                    differing=_row_count(self.differing),
                    first_differing=self.first_differing,
                )
            )

    def warnings(self) -> Iterator[str]:
        """Those that quote nothing."""
        if unshared := self.no_user - self.shared:
            yield (
                Message(
                    "New memories that have no user and are not shared: {unshared:,}. A search that "
                    "names a user does not find them.",
                    unshared=unshared,
                )
            )
        if self.shared:
            yield (
                Message(
                    "New memories that have no user and are shared: {shared:,}. Every user's searches "
                    "find them.",
                    shared=self.shared,
                )
            )
        if self.shared_otherwise:
            yield (
                Message(
                    "Duplicates that are shared in the file and not in the base, or the reverse: "
                    "{shared_otherwise:,}. The base's memories stay as they are. Change them in its list.",
                    shared_otherwise=self.shared_otherwise,
                )
            )
        if self.labelled_otherwise:
            yield (
                Message(
                    "Duplicates with a type, tags or metadata that the base's memory lacks: "
                    "{labelled_otherwise:,}. The base's memories stay as they are. Change them in its "
                    "list.",
                    labelled_otherwise=self.labelled_otherwise,
                )
            )
        yield from _retention_warnings(self.due)
        if self.orphans:
            yield Message(
                "{orphans} belonged to a memory or a session that was not imported.",
                orphans=_row_count(self.orphans),
            )
        if self.erased:
            yield Message(
                "{erased} belonged to someone who was erased while the import ran.",
                erased=_row_count(self.erased),
            )
        if self.rejected > len(self.errors):
            yield Message(
                "{rejected} were rejected. The first {count} are listed.",
                rejected=_row_count(self.rejected),
                count=len(self.errors),
            )
        if self.rejected_bytes > _REJECTED_BYTES:
            yield Message(
                "Only the first {rejected_bytes} MiB of rejected rows can be downloaded.",
                rejected_bytes=_REJECTED_BYTES // limits.MIB,
            )
