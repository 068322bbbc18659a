"""Decides what each candidate does to the stored memories: it confirms one, supersedes one, or is just added.

Memories are compared statement by statement. A statement that some memory already says confirms that memory.
The rest become a new memory, which is compared with its rivals: the memories on the same topics. Of two that
conflict, the one said later supersedes the other. Where that is unsure or unsafe, both stay and the pair goes
to the Review list.

All of this happens on a `WorkingSet` of objects, and only its `save` writes to the database. So a dry run and
a real one decide alike.
"""

import copy
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from django.utils.translation import gettext_noop

from memorybase.capture.extract import Candidate
from memorybase.capture.models import Decision, Review
from memorybase.capture.statement_index import MAX_RIVALS, CaptureScope, statement_keys
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.memories import quotes
from memorybase.memories.models import Memory, MemoryType, State, expires_sooner, has_users
from memorybase.memories.write import merge_duplicate
from memorybase.memories.writer import Writer
from memorybase.privacy.digests import set_digests
from strategies.conversation import Embed, Skipped
from strategies.statements.parting import text_of
from strategies.statements.relations import relation
from strategies.statements.shapes import Relation, Statement

# When something was said: the message's time, then its position in this conversation.
Moment = tuple[datetime, int]
_BEFORE_THIS_CONVERSATION = -1

_MAX_REVIEWS_PER_MEMORY = 3

# Why a statement was skipped.
_KNOWN = Message("It is already remembered.")
_OUTDATED = Message("It is already remembered, and something said later superseded it.")
# Why a pair needs a review. These are stored in `Review.reason`.
_UNSURE = gettext_noop("The newer memory may replace the older one, or both may be true.")
_PARTLY_OUTDATED = gettext_noop("The newer memory makes a part of the older one out of date.")
_EXPIRES_FIRST = gettext_noop("The newer memory contradicts the older one, but expires before it.")
_HAS_KEY = gettext_noop("The newer memory contradicts one that an application keeps under a key.")
_IS_SHARED = gettext_noop("The newer memory is not shared, and contradicts one that every user sees.")


@dataclass(eq=False)
class Entry:
    """A memory in a working set, with its statements and what the capture has done to it so far."""

    memory: Memory
    statements: list[Statement]
    said_at: Moment
    # The state that it has in the database, or None for a new memory.
    stored_state: str | None = None
    # Another session's memory can be contradicted, but nothing said here counts as a repeat of it.
    in_other_session: bool = False
    confirmed: bool = False
    changed: bool = False
    new_tags_and_metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def is_stored(self) -> bool:
        return self.stored_state is not None

    @property
    def is_active(self) -> bool:
        return self.memory.state == State.ACTIVE

    def set_state(self, state: State, superseded_by: UUID | None = None) -> None:
        self.memory.state = state
        self.memory.superseded_by = superseded_by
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
    new.state, new.superseded_by = State.ACTIVE, None
    new.recall_count, new.last_recalled_at = 0, None
    new.content = text_of(parts)
    new.keep_secrets()
    new.source = quotes.narrow_source(memory.source, new.content)
    return set_digests(new).classify(new.base_id, None)


class WorkingSet:
    """The memories that one capture touches, stored and new, and the reviews that it opens.

    It starts with the stored memories in `rows`, and those that superseded them.
    """

    def __init__(self, scope: CaptureScope, rows: Collection[int]) -> None:
        self.scope = scope
        self.entries: dict[UUID, Entry] = {}
        self.reviews: list[Review] = []
        self._by_key: defaultdict[str, list[Entry]] = defaultdict(list)
        self.by_text: dict[str, Entry] = {}
        # For each pair that has a review, its decision, or None while it is open.
        self._decisions: dict[frozenset[UUID], str | None] = {}
        for batch in batches(sorted(rows)):
            self._load(scope.across_sessions.memories().filter(row__in=batch).order_by("row"))
        successors = {key for entry in self.entries.values() if (key := entry.memory.superseded_by)}
        for ids in batches(successors - self.entries.keys()):
            self._load(scope.across_sessions.memories().filter(id__in=ids))

    def _load(self, memories: Iterable[Memory]) -> None:
        rows = []
        for memory in memories:
            entry = self.add(memory, (memory.stated_at, _BEFORE_THIS_CONVERSATION))
            entry.stored_state = memory.state
            rows.append(memory.row)
        reviews = Review.objects.filter(new__in=rows)
        for old, new, decision in reviews.values_list("old__id", "new__id", "decision"):
            self._decisions[frozenset((old, new))] = decision

    def add(self, memory: Memory, said_at: Moment) -> Entry:
        entry = Entry(memory, self.scope.split(memory.content), said_at)
        columns = self.scope.narrowed_by
        entry.in_other_session = any(getattr(memory, name) != value for name, value in columns.items())
        self.entries[memory.id] = entry
        for key in statement_keys(entry.statements):
            self._by_key[key].append(entry)
        if not entry.in_other_session and (entry.is_active or memory.content not in self.by_text):
            self.by_text[memory.content] = entry
        return entry

    @property
    def new_memories(self) -> list[Memory]:
        return [entry.memory for entry in self.entries.values() if not entry.is_stored]

    def all_saying(self, part: Statement) -> list[Entry]:
        """Returns the memories that a statement repeats, stored ones first."""
        entries = self._by_key.get(part.reading.gist, [])
        # One with a key never counts, since its next version would take the statement away.
        return [entry for entry in entries if not entry.in_other_session and not entry.memory.key]

    def best_saying(self, part: Statement) -> Entry | None:
        """Returns the memory that a statement confirms: an active one if there is one, and the shortest."""
        newest = self.all_saying(part)[-MAX_RIVALS:]
        return min(newest, key=lambda entry: (not entry.is_active, len(entry.statements)), default=None)

    def rivals(self, parts: Iterable[Statement]) -> list[Entry]:
        """Returns the memories on the same topics as these statements, each topic's newest first."""
        found: list[Entry] = []
        for part in parts:
            for topic in part.topics:
                found += reversed(self._by_key.get(topic, [])[-2 * MAX_RIVALS :])
        return list(dict.fromkeys(found))

    def both_are_kept(self, one: Entry, other: Entry) -> bool:
        """Says whether a person decided that these two are both true."""
        return self._decisions.get(frozenset((one.memory.id, other.memory.id))) == Decision.KEEP_BOTH

    def open_review(self, old: Entry, new: Entry, reason: str) -> None:
        """Adds a review of the pair, unless one is open. A decided pair can open again, once restated."""
        pair = frozenset((old.memory.id, new.memory.id))
        if pair in self._decisions and self._decisions[pair] is None:
            return
        self._decisions[pair] = None
        self.reviews.append(Review(base_id=self.scope.base.id, old=old.memory, new=new.memory, reason=reason))

    def save(self, writer: Writer) -> None:
        """Stores the new memories with their marks, the changes to the others, and the reviews."""
        # A strategy may have been deleted while the job ran.
        strategies = set(writer.base.strategies.values_list("id", flat=True))
        for entry in self.entries.values():
            if entry.memory.strategy_id not in strategies:
                entry.memory.strategy_id = None
        writer.insert(self.new_memories)
        self.scope.index(self.new_memories)
        for entry in self.entries.values():
            if entry.is_stored and entry.new_tags_and_metadata:
                writer.revise(entry.memory, entry.new_tags_and_metadata)
            elif entry.is_stored and entry.changed:
                writer.update(entry.memory, {})
        Review.objects.bulk_create(self.reviews)


@dataclass
class ConflictResolver:
    """Works candidates into a working set, in the order in which they were said.

    `verdicts` are an LLM's, and overrule the built-in rules for the pairs that it saw. `skipped` collects the
    statements that were known already, and `mentioned` the ids of the stored memories that they repeat.
    """

    working_set: WorkingSet
    embed: Embed
    verdicts: Mapping[str, Mapping[str, Relation]]
    skipped: list[Skipped] = field(default_factory=list)
    mentioned: set[UUID] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def resolve(self, candidates: Iterable[Candidate]) -> None:
        def order(candidate: Candidate) -> tuple[bool, datetime, int]:
            # Summaries go last, so that a fact is a memory of its own before a summary can hold it.
            memory = candidate.memory
            return memory.type == MemoryType.SUMMARY, memory.created_at, candidate.position

        for candidate in sorted(candidates, key=order):
            self._add_candidate(candidate)
        self._drop_transient()

    def _add_candidate(self, candidate: Candidate) -> None:
        """Confirms the memories that say some of its statements, and adds the rest as a new memory."""
        memory = candidate.memory
        parts = self.working_set.scope.split(memory.content)
        judged = {
            entry: verdict
            for text, verdict in self.verdicts.get(memory.content, {}).items()
            if (entry := self.working_set.by_text.get(text))
        }
        same = [entry for entry in judged if judged[entry] is Relation.SAME and not entry.memory.key]
        judged_same = max(same, key=lambda entry: entry.is_active, default=None)
        unknown: dict[str, Statement] = {}
        for part in parts:
            known = self.working_set.best_saying(part) or judged_same
            if known is None or not self._restate(known, part, candidate, judged):
                unknown.setdefault(part.reading.gist, part)
        if not unknown:
            return
        # Always a copy, so that the candidate is unchanged if conflicts must be resolved again.
        is_all_new = len(unknown) == len(parts)
        new = copy.copy(memory) if is_all_new else copy_with_statements(memory, list(unknown.values()))
        entry = self.working_set.add(new, (memory.created_at, candidate.position))
        self._compare_with_rivals(entry, entry.statements, judged, hearsay=candidate.hearsay)

    def _restate(
        self, known: Entry, part: Statement, candidate: Candidate, judged: Mapping[Entry, Relation]
    ) -> bool:
        """Confirms the memory that already says a statement, and reactivates it if it was superseded.

        It returns False if the statement needs a memory of its own after all. That is so when the superseded
        memory says other things too, which must not come back with it.
        """
        moment = (candidate.memory.created_at, candidate.position)
        was_active = known.is_active
        # A summary has the time of its last message, which says nothing of when each fact in it was true.
        is_retold = candidate.hearsay or (candidate.memory.type == MemoryType.SUMMARY and not was_active)
        if not is_retold:
            comes_back = not was_active and self._outranks_successor(known, moment)
            if comes_back and len(known.statements) > 1:
                return False
            self.warnings.update(known.confirm(candidate.memory, moment))
            if comes_back:
                known.set_state(State.ACTIVE)
            if known.is_active and known.said_at == moment:
                self._compare_with_rivals(known, [part], judged)
        if known.is_stored:
            self.mentioned.add(known.memory.id)
            if was_active:
                self.skipped.append(Skipped(part.text, _KNOWN))
            elif not known.is_active:
                self.skipped.append(Skipped(part.text, _OUTDATED))
        return True

    def _outranks_successor(self, superseded: Entry, moment: Moment) -> bool:
        """Says whether a superseded memory, said again at this moment, is later than what replaced it."""
        if superseded.stored_state == State.SUPERSEDED and moment[0] <= superseded.memory.stated_at:
            return False
        successor = self.working_set.entries.get(superseded.memory.superseded_by or superseded.memory.id)
        return successor is None or moment >= successor.said_at

    def _compare_with_rivals(
        self, entry: Entry, parts: list[Statement], judged: Mapping[Entry, Relation], *, hearsay: bool = False
    ) -> None:
        """Compares statements of a memory with its rivals. Of two in conflict, the earlier gives way."""
        doubts: list[tuple[Entry, Entry, str]] = []
        for rival in dict.fromkeys([*judged, *self.working_set.rivals(parts)]):
            both_active = rival.is_active and entry.is_active
            if rival is entry or not both_active or self.working_set.both_are_kept(entry, rival):
                continue
            if entry.said_at >= rival.said_at:
                old, new = rival, entry
                by_rule, outdated = self._relation_by_rule(rival.statements, parts)
            else:
                old, new = entry, rival
                by_rule, outdated = self._relation_by_rule(parts, rival.statements)
            verdict = judged.get(rival, by_rule)
            if verdict is Relation.DOUBTFUL or (verdict is Relation.REPLACES and hearsay and new is entry):
                doubts.append((old, new, _UNSURE))
            elif verdict is Relation.REPLACES and (objection := self._supersede(old, new, outdated)):
                doubts.append((old, new, objection))
        for number, (old, new, reason) in enumerate(doubts):
            # A series of measurements would flood the list, but no summary may go out of date unnoticed.
            if number < _MAX_REVIEWS_PER_MEMORY or old.memory.type == MemoryType.SUMMARY:
                self.working_set.open_review(old, new, reason)

    def _relation_by_rule(
        self, older: list[Statement], newer: list[Statement]
    ) -> tuple[Relation, list[Statement]]:
        """Returns the strongest relation of a newer statement to an older one, and the outdated ones."""
        found = {part: {relation(part, later, self.embed) for later in newer} for part in older}
        if outdated := [part for part, kinds in found.items() if Relation.REPLACES in kinds]:
            return Relation.REPLACES, outdated
        doubtful = any(Relation.DOUBTFUL in kinds for kinds in found.values())
        return Relation.DOUBTFUL if doubtful else Relation.UNRELATED, []

    def _supersede(self, old: Entry, new: Entry, outdated: list[Statement]) -> str | None:
        """Supersedes `old`, and keeps what is still true in it as a new memory.

        If a person must decide instead, it changes nothing and returns the reason. `outdated` is empty when
        only the LLM saw the conflict.
        """
        if old.memory.key:
            return _HAS_KEY
        if old.memory.shared and not new.memory.shared and has_users(self.working_set.scope.base):
            return _IS_SHARED
        if expires_sooner(new.memory.expires_at, old.memory.expires_at):
            return _EXPIRES_FIRST
        if not outdated and (len(old.statements) > 1 or old.memory.type == MemoryType.SUMMARY):
            return _PARTLY_OUTDATED
        # Confirming one statement moves the whole memory's time, so the others may be older than they look.
        if len(new.statements) > 1 and new.memory.created_at < old.said_at[0]:
            return _UNSURE
        old.set_state(State.SUPERSEDED, new.memory.id)
        still_true = []
        for part in old.statements:
            if outdated and part not in outdated:
                elsewhere = self.working_set.best_saying(part)
                if elsewhere is None or not elsewhere.is_active:
                    still_true.append(part)
        if still_true:
            remainder = self.working_set.add(copy_with_statements(old.memory, still_true), old.said_at)
            self._compare_with_rivals(remainder, remainder.statements, {})
        return None

    def _drop_transient(self) -> None:
        """Drops the new memories that are superseded already, and say only what stored ones do.

        A conversation that is captured again passes through states that it does not end in, and these would
        otherwise be stored anew each time. Reviews of memories that are no longer active go too.
        """
        working_set = self.working_set

        def is_in_database(part: Statement) -> bool:
            entries = working_set.all_saying(part)
            return bool(entries) and entries[0].is_stored

        successors = {
            key: entry.memory.superseded_by
            for key, entry in working_set.entries.items()
            if not entry.is_stored and not entry.is_active and all(map(is_in_database, entry.statements))
        }
        for key in successors:
            entry = working_set.entries.pop(key)
            self.skipped.append(Skipped(entry.memory.content, _OUTDATED))
            for known in map(working_set.best_saying, entry.statements):
                if known and known.is_stored:
                    self.mentioned.add(known.memory.id)
        for entry in working_set.entries.values():
            while entry.memory.superseded_by in successors:
                entry.set_state(State.SUPERSEDED, successors[entry.memory.superseded_by])
        reviews = working_set.reviews
        working_set.reviews = [each for each in reviews if each.old.state == each.new.state == State.ACTIVE]
