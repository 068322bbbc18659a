"""The memories that one capture touches, as objects. Only `WorkingSet.save` writes to the database.

So a dry run and a real one decide alike.
"""

import copy
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
from django.db.models import Q, QuerySet

from memorybase.capture.models import Decision, Review
from memorybase.capture.statement_index import MAX_PER_KEY, CaptureScope
from memorybase.capture.statement_reader import StatementReader
from memorybase.core.iterables import batches
from memorybase.memories import changes, quotes
from memorybase.memories.models import Embedding, Memory, MemoryType, State, expires_sooner
from memorybase.memories.write import merge_duplicate
from memorybase.memories.writer import TextVectors, Writer
from memorybase.privacy.digests import set_digests
from memorybase.search.embeddings.encoders import Floats, unpack_vectors
from strategies.extractors.words import content
from strategies.statements import Statement, repeat_keys, text_of

# When something was said: the message's time, then its position in this conversation. A stored memory has a
# position before any message's, by its row.
Moment = tuple[datetime, int]
_BEFORE_THIS_CONVERSATION = -(2**63)


@dataclass(eq=False)
class Entry:
    """A memory in a working set, and what the capture has done to it so far.

    It has no `vectors` if the base's profile cannot read it.
    """

    memory: Memory
    said_at: Moment
    reader: StatementReader
    vectors: Floats | None = None
    # The state that it has in the database, or None for a new memory.
    stored_state: str | None = None
    stored_outdated_by: UUID | None = None
    # Another session's or agent's memory can be contradicted, but nothing said here is a repeat of it.
    is_elsewhere: bool = False
    confirmed: bool = False
    changed: bool = False
    new_tags_and_metadata: dict[str, Any] = field(default_factory=dict)
    # What it went on as, when some of its statements were superseded or forgotten.
    remainder: "Entry | None" = None

    @property
    def is_stored(self) -> bool:
        return self.stored_state is not None

    @property
    def is_active(self) -> bool:
        return self.memory.state == State.ACTIVE

    @property
    def is_forgotten(self) -> bool:
        return self.memory.state == State.ARCHIVED

    @property
    def is_turn(self) -> bool:
        return self.memory.type == MemoryType.TURN

    @property
    def is_summary(self) -> bool:
        return self.memory.type == MemoryType.SUMMARY

    @property
    def statements(self) -> list[Statement]:
        return self.reader.split(self.memory.content)

    @cached_property
    def keys(self) -> set[str]:
        return repeat_keys(self.memory.content)

    @cached_property
    def words(self) -> frozenset[str]:
        return content(self.memory.content)

    def set_state(self, state: State, superseded_by: UUID | None = None) -> None:
        self.memory.state = state
        self.memory.superseded_by = superseded_by
        self.memory.outdated_by = None
        self.changed = True

    def confirm(self, repeat: Memory, moment: Moment) -> list[str]:
        """Records that `repeat` said it again, and takes on its later expiry, its tags and its metadata.

        One capture counts as one confirmation, and a message that is captured again as none. It returns a
        warning for each thing that it could not take on.
        """
        memory, at = self.memory, moment[0]
        if self.is_stored and not self.confirmed and at not in (memory.created_at, memory.confirmed_at):
            memory.confirmations += 1
            self.confirmed = self.changed = True
        if at > self.said_at[0]:
            memory.confirmed_at = at
            self.changed = True
        self.said_at = max(self.said_at, moment)
        if expires_sooner(memory.expires_at, repeat.expires_at):
            memory.expires_at = repeat.expires_at
            self.changed = True
        fields, warnings = merge_duplicate(memory, repeat, named=())
        self.new_tags_and_metadata = {name: fields[name] for name in fields.keys() & {"tags", "metadata"}}
        return warnings


def copy_with_statements(memory: Memory, parts: list[Statement]) -> Memory:
    """Returns a new, active memory like this one, that says only these of its statements."""
    new = copy.copy(memory)
    new.pk, new._state.adding = None, True
    new.id, new.version, new.key = uuid.uuid4(), 1, None
    new.state, new.superseded_by, new.outdated_by = State.ACTIVE, None, None
    new.recall_count, new.last_recalled_at = 0, None
    new.content = text_of(parts)
    new.keep_secrets()
    new.source = quotes.narrow_source(memory.source, new.content)
    return set_digests(new).classify(new.base_id, None)


class WorkingSet:
    """Stored memories, which are loaded as they are asked for, new ones, and the reviews among them.

    `embedded` has the vectors of the new texts.
    """

    def __init__(self, scope: CaptureScope, embedded: TextVectors) -> None:
        self.scope = scope
        self.embedded = embedded
        self.entries: dict[UUID, Entry] = {}
        self.by_row: dict[int, Entry] = {}
        self.by_text: dict[str, Entry] = {}
        self._by_key: defaultdict[str, list[Entry]] = defaultdict(list)
        self._loaded_keys: set[str] = set()
        self._unindexed: defaultdict[str, list[int]] = defaultdict(list)
        self._kept_both: set[frozenset[UUID]] = set()
        # The open reviews, by the ids of the older memory and then the newer: now, and in the database.
        self._open: defaultdict[UUID, dict[UUID, Review]] = defaultdict(dict)
        self._stored_open: dict[tuple[UUID, UUID], Review] = {}

    def read_unindexed(self) -> None:
        """Lets it find the memories that lack marks. It serves a dry run, which may not store any."""
        for batch in self.scope.unindexed_keys():
            for memory, keys in batch.items():
                for key in keys:
                    self._unindexed[key].append(memory.row)

    def load(self, memories: QuerySet[Memory]) -> list[Entry]:
        """Returns the entries of these memories. One that is loaded already is left as it is."""
        found = sorted(memories, key=lambda memory: memory.row)
        for batch in batches(memory for memory in found if memory.row not in self.by_row):
            stored = Embedding.objects.filter(memory__in=batch, profile=self.embedded.profile, trusted=True)
            vectors = {row.memory_id: unpack_vectors(row.vectors, row.windows) for row in stored}
            for memory in batch:
                entry = Entry(
                    memory, (memory.stated_at, _BEFORE_THIS_CONVERSATION + memory.row), self.scope.reader
                )
                entry.vectors = vectors[memory.row].astype(np.float32) if memory.row in vectors else None
                entry.stored_state, entry.stored_outdated_by = memory.state, memory.outdated_by
                self.by_row[memory.row] = self.add(entry)
            reviews = Review.objects.filter(old__in=batch).values_list("id", "old__id", "new__id", "decision")
            for key, old, new, decision in reviews:
                if decision == Decision.KEEP_BOTH:
                    self._kept_both.add(frozenset((old, new)))
                elif decision is None:
                    self._open[old][new] = self._stored_open[old, new] = Review(id=key)
        return [self.by_row[memory.row] for memory in found]

    def load_rows(self, rows: Iterable[int]) -> list[Entry]:
        """Returns the entries of those of the rows that are in reach, in the order given."""
        rows = list(dict.fromkeys(rows))
        for batch in batches(sorted(set(rows) - self.by_row.keys())):
            self.load(self.scope.stored(self.scope.reach() & Q(row__in=batch)))
        return [self.by_row[row] for row in rows if row in self.by_row]

    def load_where(self, column: str, ids: Iterable[UUID]) -> list[Entry]:
        """Returns the entries of the stored memories in reach that have one of the ids in this column."""
        rows: list[int] = []
        for batch in batches(ids):
            # With no other condition, the database has no index to choose but the column's.
            found = Memory.objects.filter(**{f"{column}__in": batch}).values_list("row", "base_id")
            rows += [row for row, base_id in found if base_id == self.scope.base.id]
        return self.load_rows(rows)

    def load_keys(self, keys: Iterable[str]) -> dict[str, list[Entry]]:
        """Loads the memories that have these keys, and returns them for each key that is asked for anew."""
        wanted = set(keys) - self._loaded_keys
        self._loaded_keys |= wanted
        indexed = self.scope.rows_by_key(wanted)
        rows = {key: sorted(indexed[key] + self._unindexed[key][:MAX_PER_KEY]) for key in wanted}
        self.load_rows(row for own in rows.values() for row in own)
        return {key: [self.by_row[row] for row in own if row in self.by_row] for key, own in rows.items()}

    def get(self, key: UUID | None) -> Entry | None:
        if key and key not in self.entries:
            self.load_where("id", [key])
        return self.entries.get(key) if key else None

    def new_entry(self, memory: Memory, said_at: Moment) -> Entry:
        """Returns an entry for a text that has been embedded, without adding it."""
        is_readable = memory.content not in self.embedded.unreadable
        vectors = self.embedded.vectors.get(memory.content) if is_readable else None
        return Entry(memory, said_at, self.scope.reader, vectors)

    def add(self, entry: Entry) -> Entry:
        memory = entry.memory
        entry.is_elsewhere = any(getattr(memory, name) != value for name, value in self.scope.columns.items())
        self.entries[memory.id] = entry
        for key in entry.keys:
            self._by_key[key].append(entry)
        if not entry.is_elsewhere and (entry.is_active or memory.content not in self.by_text):
            self.by_text[memory.content] = entry
        return entry

    def add_remainder(self, entry: Entry, parts: list[Statement]) -> Entry:
        """Adds a memory that says only these of an entry's statements, and is as old as the entry."""
        memory = copy_with_statements(entry.memory, parts)
        entry.remainder = self.add(Entry(memory, entry.said_at, self.scope.reader, entry.vectors))
        return entry.remainder

    @property
    def new_memories(self) -> list[Memory]:
        return [entry.memory for entry in self.entries.values() if not entry.is_stored]

    def copies_of(self, part: Statement) -> list[Entry]:
        """Returns every memory in reach that has all the words of a statement."""
        self.load_keys(part.keys)
        entries = min((self._by_key[key] for key in part.keys), key=len)
        return [entry for entry in entries if part.keys <= entry.keys and not entry.is_forgotten]

    def all_saying(self, part: Statement, *, turns: bool = False) -> list[Entry]:
        """Returns the memories that a statement repeats. Only a turn or a summary can repeat a turn."""
        # One with a key never counts, since its next version would take the statement away.
        own = [entry for entry in self.copies_of(part) if not entry.is_elsewhere and not entry.memory.key]
        return [entry for entry in own if turns or not entry.is_turn]

    def best_saying(self, part: Statement, *, turns: bool = False) -> Entry | None:
        """Returns the memory that a statement confirms: an active one if there is one, and the shortest."""
        saying = self.all_saying(part, turns=turns)
        return min(saying, key=lambda entry: (not entry.is_active, len(entry.keys)), default=None)

    def both_are_kept(self, one: Entry, other: Entry) -> bool:
        """Says whether a person decided that these two are both true."""
        return frozenset((one.memory.id, other.memory.id)) in self._kept_both

    def outdating(self, old: Entry) -> list[Entry]:
        """Returns the later memories that may have replaced this one."""
        keys = dict.fromkeys([*self._open[old.memory.id], old.memory.outdated_by])
        return [entry for key in keys if (entry := self.get(key)) and entry.is_active]

    def outdated_by(self, new: Entry) -> list[Entry]:
        """Returns the active memories that this one may have replaced."""
        if new.is_stored:
            self.load_where("outdated_by", [new.memory.id])
        keys = [old for old, later in self._open.items() if new.memory.id in later]
        return [entry for key in keys if (entry := self.entries.get(key)) and entry.is_active]

    def flag(self, old: Entry, new: Entry, reason: str) -> None:
        """Marks `old` as outdated, and opens a review. A decided pair can open again, once restated."""
        pair = (old.memory.id, new.memory.id)
        if old.memory.id in self._open[new.memory.id]:
            self.unflag(new, old)
        review = Review(base_id=self.scope.base.id, old=old.memory, new=new.memory, reason=reason)
        self._open[pair[0]].setdefault(pair[1], self._stored_open.get(pair, review))
        old.memory.outdated_by = max(self.outdating(old), key=lambda entry: entry.said_at).memory.id

    def unflag(self, old: Entry, new: Entry) -> None:
        """Closes the review of a pair. `old` stays outdated only if another review is open."""
        self._open[old.memory.id].pop(new.memory.id, None)
        old.memory.outdated_by = None
        if old.is_active and (others := self.outdating(old)):
            old.memory.outdated_by = max(others, key=lambda entry: entry.said_at).memory.id

    @property
    def reviews(self) -> list[Review]:
        """The reviews that it opened, among memories that are still active."""
        return [
            review
            for old, later in self._open.items()
            for new, review in later.items()
            if (old, new) not in self._stored_open and review.old.state == review.new.state == State.ACTIVE
        ]

    def save(self, writer: Writer) -> None:
        """Stores the new memories with their marks, the changes to the others, and the reviews."""
        # A strategy may have been deleted while the job ran.
        strategies = set(writer.base.strategies.values_list("id", flat=True))
        for entry in self.entries.values():
            if entry.memory.strategy_id not in strategies:
                entry.memory.strategy_id = None
        writer.insert(self.new_memories)
        self.scope.index({memory: self.scope.keys(memory) for memory in self.new_memories})
        for entry in self.by_row.values():
            if entry.new_tags_and_metadata:
                writer.revise(entry.memory, entry.new_tags_and_metadata)
            elif entry.changed:
                writer.update(entry.memory, {})
            elif entry.memory.outdated_by != entry.stored_outdated_by:
                writer.set_outdated_by(entry.memory.row, entry.memory.outdated_by)
        closed = [each.id for (old, new), each in self._stored_open.items() if new not in self._open[old]]
        for ids in batches(closed):
            Review.objects.filter(id__in=ids).delete()
        Review.objects.bulk_create(self.reviews)

    def is_stale(self, base_revision: int, now: int) -> bool:
        """Says whether a write between two revisions touched one of its memories, or any other in reach."""
        if base_revision == now:
            return False
        rows = changes.rows_changed_between(self.scope.base.id, base_revision, now)
        return not self.by_row.keys().isdisjoint(rows) or (
            self.scope.stored(self.scope.rivals_q).filter(row__in=rows).exists()
        )
