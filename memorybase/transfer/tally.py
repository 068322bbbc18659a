"""How far an import is, and what it has to tell. It is the job's checkpoint, and becomes its result."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from memorybase import limits
from memorybase.bases.shapes import describe_memory
from memorybase.errors import Problem
from memorybase.privacy.policy import Blocked
from memorybase.transfer.parts.part import MEMORIES_NAME, Arrival, Entry, Verdict
from memorybase.transfer.rejections import line_of

_ERRORS_LISTED = 100
_PREVIEWED = 5
_PREVIEW_FIELDS = ("content", "type", "user_id", "agent_id", "tags", "created_at")
_REJECTED_BYTES = 256 * limits.MIB


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _storable(text: str) -> str:
    """An error may quote the name of a field, which can be any text."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


@dataclass
class Tally:
    """`bases` are the ids of those that the rows go into, in the file's order."""

    total: int
    older: int
    bases: list[str] = field(default_factory=list)
    done: int = 0
    imported: int = 0
    duplicates: int = 0
    others: dict[str, int] = field(default_factory=dict)
    differing: int = 0
    first_differing: str = ""
    orphans: int = 0
    erased: int = 0
    rejected: int = 0
    rejected_bytes: int = 0
    errors: list[dict[str, Any]] = field(default_factory=list)
    preview: list[dict[str, Any]] = field(default_factory=list)

    def reject(self, entry: Entry, problem: Problem, number: int) -> str:
        """Returns the row's line for the download."""
        self.rejected += 1
        detail = _storable(entry.fault or problem.detail)
        if len(self.errors) < _ERRORS_LISTED:
            error = {"row": number, "position": _storable(entry.position), **problem.body(), "detail": detail}
            if faults := problem.body().get("fields"):
                error["fields"] = {_storable(name): [*map(_storable, said)] for name, said in faults.items()}
            self.errors.append(error)
        if self.rejected_bytes > _REJECTED_BYTES:
            return ""
        # A stored item may be a secret only by its key, which redacting its line would not see.
        withheld = isinstance(problem, Blocked) and entry.part != MEMORIES_NAME
        line = line_of(entry.position, detail, None if withheld else entry.as_rejected)
        self.rejected_bytes += len(line)
        return line

    def count(self, arrival: Arrival) -> None:
        part, verdict = arrival.entry.part, arrival.verdict
        self.orphans += verdict is Verdict.ORPHAN
        if verdict is Verdict.ERASED:
            self.erased += 1
        elif part == MEMORIES_NAME:
            self.imported += verdict is Verdict.NEW
            self.duplicates += verdict is not Verdict.NEW
        elif verdict is Verdict.NEW:
            self.others[part] = self.others.get(part, 0) + 1
        if verdict is Verdict.DIFFERING:
            self.differing += 1
            self.first_differing = self.first_differing or _storable(arrival.entry.position)

    def show(self, arrival: Arrival) -> None:
        if arrival.entry.part == MEMORIES_NAME and len(self.preview) < _PREVIEWED:
            memory: dict[str, Any] = {**describe_memory(arrival.row)}
            given = arrival.entry.fields
            # Otherwise it would show this moment, as if the file had said so.
            memory["created_at"] = (
                memory["created_at"] if isinstance(given, dict) and given.get("created_at") else None
            )
            self.preview.append({name: memory[name] for name in _PREVIEW_FIELDS})

    def warnings(self) -> Iterator[str]:
        if self.differing:
            yield (
                f"{_rows(self.differing)} differed from the memory or session with the same id or key, which "
                f"was kept. The first is at {self.first_differing}. To add such a row, change its id and key."
            )
        if self.orphans:
            yield f"{_rows(self.orphans)} belonged to a memory or a session that was not imported."
        if self.erased:
            yield f"{_rows(self.erased)} belonged to someone who was erased while the import ran."
        if self.rejected > len(self.errors):
            yield f"{_rows(self.rejected)} were rejected. The first {len(self.errors)} are listed."
        if self.rejected_bytes > _REJECTED_BYTES:
            yield f"Only the first {_REJECTED_BYTES // limits.MIB} MiB of rejected rows can be downloaded."
