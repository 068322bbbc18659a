"""The memories that one capture touches, held in memory until it is known what becomes of each.

Decides what each candidate does to its scope: it confirms, is added, supersedes, or raises a doubt.

Nothing here writes to the database, so a dry run and a real one decide alike.
"""

import copy
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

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
BEFORE_THIS_CONVERSATION = -1


@dataclass(eq=False)
class Entry:
    """`was` is the state that it is stored in, and None for a new memory.

    One that is `apart` is another session's: it can be contradicted, but stands for nothing said here.
    """

    memory: Memory
    parts: list[Statement]
    said: Moment
    was: str | None = None
    confirmed: bool = False
    changed: bool = False
    apart: bool = False
    new_labels: dict[str, Any] = field(default_factory=dict)

    @property
    def is_active(self) -> bool:
        return self.memory.state == State.ACTIVE

    def covers(self, part: Statement) -> bool:
        return any(part.reading.gist in own.covers for own in self.parts)

    def supersede(self, successor: UUID | None) -> None:
        self.memory.state, self.memory.superseded_by, self.changed = State.SUPERSEDED, successor, True

    def revive(self) -> None:
        self.memory.state, self.memory.superseded_by, self.changed = State.ACTIVE, None, True

    def keep_until(self, expiry: datetime | None) -> None:
        if expires_sooner(self.memory.expires_at, expiry):
            self.memory.expires_at, self.changed = expiry, True

    def label_as(self, repeat: Memory) -> list[str]:
        """Takes on the tags and the metadata of a capture that restates it, and says what it could not."""
        fields, warnings = merge_duplicate(self.memory, repeat, named=())
        self.new_labels = {name: fields[name] for name in fields.keys() & {"tags", "metadata"}}
        return warnings

    def confirm(self, moment: Moment) -> None:
        """One capture counts once, and a message that is captured again does not count."""
        memory, at = self.memory, moment[0]
        if self.was and not self.confirmed and at not in (memory.created_at, memory.confirmed_at):
            memory.confirmations += 1
            self.confirmed = self.changed = True
        if at > self.said[0]:
            memory.confirmed_at, self.changed = at, True
        self.said = max(self.said, moment)


def copy_with_statements(memory: Memory, parts: list[Statement]) -> Memory:
    """A new memory like this one that holds only `parts`."""
    rest = copy.copy(memory)
    rest.pk, rest._state.adding, rest.id, rest.version = None, True, uuid.uuid4(), 1
    rest.content, rest.state, rest.superseded_by = text_of(parts), State.ACTIVE, None
    rest.keep_secrets()
    rest.source = quotes.narrow_source(memory.source, rest.content)
    rest.key, rest.recall_count, rest.last_recalled_at = None, 0, None
    return set_digests(rest).classify(rest.base_id, None)


class WorkingSet:
    def __init__(self, scope: CaptureScope, rows: Collection[int]) -> None:
        self.scope = scope
        self.entries: dict[UUID, Entry] = {}
        self.reviews: list[Review] = []
        self._by_key: defaultdict[str, list[Entry]] = defaultdict(list)
        self._by_text: dict[str, Entry] = {}
        self._reviewed: dict[frozenset[UUID], str | None] = {}
        for batch in batches(sorted(rows)):
            self._load(scope.widest.memories().filter(row__in=batch).order_by("row"))
        successors = {key for entry in self.entries.values() if (key := entry.memory.superseded_by)}
        for ids in batches(successors - self.entries.keys()):
            self._load(scope.widest.memories().filter(id__in=ids))

    def _load(self, memories: Iterable[Memory]) -> None:
        rows = []
        for memory in memories:
            self.add(memory, (memory.stated_at, BEFORE_THIS_CONVERSATION)).was = memory.state
            rows.append(memory.row)
        for old, new, decision in Review.objects.filter(new__in=rows).values_list(
            "old__id", "new__id", "decision"
        ):
            self._reviewed[frozenset((old, new))] = decision

    def add(self, memory: Memory, said: Moment) -> Entry:
        entry = self.entries[memory.id] = Entry(memory, self.scope.parts(memory.content), said)
        entry.apart = any(getattr(memory, name) != value for name, value in self.scope.within.items())
        for key in statement_keys(entry.parts):
            self._by_key[key].append(entry)
        if not entry.apart and (entry.is_active or memory.content not in self._by_text):
            self._by_text[memory.content] = entry
        return entry

    def with_text(self, text: str) -> Entry | None:
        return self._by_text.get(text)

    def holder(self, part: Statement) -> Entry | None:
        """The memory that already says this: an active one if there is one, and then the shortest."""
        holders = self._saying(part)[-MAX_RIVALS:]
        return min(holders, key=lambda entry: (not entry.is_active, len(entry.parts)), default=None)

    def was_stored(self, part: Statement) -> bool:
        return any(entry.was for entry in self._saying(part)[:1])

    def _saying(self, part: Statement) -> list[Entry]:
        entries = self._by_key.get(part.reading.gist, [])
        # One with a key stands for nothing said here, since its next version would take that away.
        return [entry for entry in entries if not (entry.apart or entry.memory.key)]

    def rivals(self, parts: Iterable[Statement]) -> list[Entry]:
        """The newest first."""
        topics = (topic for part in parts for topic in part.topics)
        found = (
            entry for topic in topics for entry in self._by_key.get(topic, [])[: -2 * MAX_RIVALS - 1 : -1]
        )
        return list(dict.fromkeys(found))

    def both_are_kept(self, one: Entry, other: Entry) -> bool:
        return self._reviewed.get(frozenset((one.memory.id, other.memory.id))) == Decision.KEEP_BOTH

    def doubt(self, old: Entry, new: Entry, reason: str) -> None:
        pair = frozenset((old.memory.id, new.memory.id))
        # A pair that was decided for one of the two is open again once the other has been said anew.
        if self._reviewed.get(pair, Decision.KEEP_NEW) is not None:
            self._reviewed[pair] = None
            self.reviews.append(
                Review(base_id=self.scope.base.id, old=old.memory, new=new.memory, reason=reason)
            )

    @property
    def new(self) -> list[Memory]:
        return [entry.memory for entry in self.entries.values() if entry.was is None]

    def commit(self, writer: Writer) -> None:
        # A strategy may have been deleted while the job ran.
        strategies = set(writer.base.strategies.values_list("id", flat=True))
        for entry in self.entries.values():
            if entry.memory.strategy_id not in strategies:
                entry.memory.strategy_id = None
        writer.insert(self.new)
        self.scope.mark(self.new)
        for entry in self.entries.values():
            if entry.was and entry.new_labels:
                writer.revise(entry.memory, entry.new_labels)
            elif entry.was and entry.changed:
                writer.update(entry.memory, {})
        Review.objects.bulk_create(self.reviews)


_MOST_DOUBTS = 3
_KNOWN = Message("It is already remembered.")
_OUTDATED = Message("It is already remembered, and something said later superseded it.")
_UNSURE = Message("The newer memory may replace the older one, or both may be true.")
_HOLDS_MORE = Message("The newer memory makes a part of the older one out of date.")
_PASSING = Message("The newer memory contradicts the older one, but expires before it.")
_KEYED = Message("The newer memory contradicts one that an application keeps under a key.")
_SHARED = Message("The newer memory is not shared, and contradicts one that every user sees.")


@dataclass
class ConflictResolver:
    """`verdicts` are an LLM's, and overrule the rules for the pairs that it saw.

    `mentioned` are the stored memories that `skipped` repeats.
    """

    ledger: WorkingSet
    embed: Embed
    verdicts: Mapping[str, Mapping[str, Relation]]
    skipped: list[Skipped] = field(default_factory=list)
    mentioned: set[UUID] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def settle(self, candidates: Iterable[Candidate]) -> None:
        # Summaries go last, so that a fact is a memory of its own before a summary can hold it.
        for candidate in sorted(
            candidates, key=lambda c: (c.memory.type == MemoryType.SUMMARY, c.memory.created_at, c.position)
        ):
            self._take(candidate)
        self._tidy()

    def _take(self, candidate: Candidate) -> None:
        memory, moment = candidate.memory, (candidate.memory.created_at, candidate.position)
        parts = self.ledger.scope.parts(memory.content)
        judged = {
            entry: verdict
            for text, verdict in self.verdicts.get(memory.content, {}).items()
            if (entry := self.ledger.with_text(text))
        }
        twins = [
            entry for entry, verdict in judged.items() if verdict is Relation.SAME and not entry.memory.key
        ]
        twin = max(twins, key=lambda entry: entry.is_active, default=None)
        fresh: dict[str, Statement] = {}
        for part in parts:
            holder = self.ledger.holder(part) or twin
            if not (holder and self._restate(holder, part, candidate, judged)):
                fresh.setdefault(part.reading.gist, part)
        if fresh:
            rest = list(fresh.values())
            entry = self.ledger.add(
                copy.copy(memory) if len(rest) == len(parts) else copy_with_statements(memory, rest), moment
            )
            self._contest(entry, entry.parts, judged, hearsay=candidate.hearsay)

    def _restate(
        self, holder: Entry, part: Statement, candidate: Candidate, judged: Mapping[Entry, Relation]
    ) -> bool:
        """Whether the holder can stand for the statement. Said again, a superseded memory comes back."""
        moment = (candidate.memory.created_at, candidate.position)
        was_active = holder.is_active
        # A summary has the time of its last message, which says nothing of when each fact in it was true.
        retold = candidate.hearsay or (candidate.memory.type == MemoryType.SUMMARY and not was_active)
        if not retold:
            returns = not was_active and self._is_latest(holder, moment)
            if returns and len(holder.parts) > 1:
                return False
            holder.confirm(moment)
            holder.keep_until(candidate.memory.expires_at)
            self.warnings.update(holder.label_as(candidate.memory))
            if returns:
                holder.revive()
            if holder.is_active and holder.said == moment:
                self._contest(holder, [part], judged)
        if holder.was:
            self.mentioned.add(holder.memory.id)
        if was_active and holder.was:
            self.skipped.append(Skipped(part.text, _KNOWN))
        elif not holder.is_active and holder.was:
            self.skipped.append(Skipped(part.text, _OUTDATED))
        return True

    def _is_latest(self, superseded: Entry, moment: Moment) -> bool:
        if superseded.was == State.SUPERSEDED and moment[0] <= superseded.memory.stated_at:
            return False
        successor = self.ledger.entries.get(superseded.memory.superseded_by or superseded.memory.id)
        return successor is None or moment >= successor.said

    def _contest(
        self, entry: Entry, parts: list[Statement], judged: Mapping[Entry, Relation], *, hearsay: bool = False
    ) -> None:
        doubts: list[tuple[Entry, Entry, str]] = []
        for rival in dict.fromkeys([*judged, *self.ledger.rivals(parts)]):
            if (
                rival is entry
                or not (rival.is_active and entry.is_active)
                or self.ledger.both_are_kept(entry, rival)
            ):
                continue
            old, new = (rival, entry) if entry.said >= rival.said else (entry, rival)
            ours, theirs = (rival.parts, parts) if old is rival else (parts, rival.parts)
            by_rule, outdated = self._by_rule(ours, theirs)
            verdict = judged.get(rival, by_rule)
            if verdict is Relation.DOUBTFUL or (verdict is Relation.REPLACES and hearsay and new is entry):
                doubts.append((old, new, _UNSURE))
            elif verdict is Relation.REPLACES and (objection := self._replace(old, new, outdated)):
                doubts.append((old, new, objection))
        for number, (old, new, reason) in enumerate(doubts):
            # A series of readings would flood the list, but no summary may go out of date unnoticed.
            if number < _MOST_DOUBTS or old.memory.type == MemoryType.SUMMARY:
                self.ledger.doubt(old, new, reason)

    def _by_rule(self, older: list[Statement], newer: list[Statement]) -> tuple[Relation, list[Statement]]:
        """The strongest bearing of any newer statement on any older one, and the older that are outdated."""
        found = {part: {relation(part, later, self.embed) for later in newer} for part in older}
        if outdated := [part for part, kinds in found.items() if Relation.REPLACES in kinds]:
            return Relation.REPLACES, outdated
        doubtful = any(Relation.DOUBTFUL in kinds for kinds in found.values())
        return Relation.DOUBTFUL if doubtful else Relation.UNRELATED, []

    def _replace(self, old: Entry, new: Entry, outdated: list[Statement]) -> str | None:
        """Supersedes `old`, and carries on what is still true in it. Or says why a person must decide."""
        if old.memory.key:
            return _KEYED
        if old.memory.shared and not new.memory.shared and has_users(self.ledger.scope.base):
            return _SHARED
        if expires_sooner(new.memory.expires_at, old.memory.expires_at):
            return _PASSING
        if not outdated and (len(old.parts) > 1 or old.memory.type == MemoryType.SUMMARY):
            return _HOLDS_MORE
        # Confirming one statement moves the whole memory's time, so the others may be older than they look.
        if len(new.parts) > 1 and new.memory.created_at < old.said[0]:
            return _UNSURE
        old.supersede(new.memory.id)
        rest = [part for part in old.parts if outdated and part not in outdated and not self._is_held(part)]
        if rest:
            remainder = self.ledger.add(copy_with_statements(old.memory, rest), old.said)
            self._contest(remainder, remainder.parts, {})
        return None

    def _is_held(self, part: Statement) -> bool:
        holder = self.ledger.holder(part)
        return holder is not None and holder.is_active

    def _tidy(self) -> None:
        """A conversation that is captured again can pass through states that it does not end in."""
        ledger = self.ledger
        passing = {
            key: entry.memory.superseded_by
            for key, entry in ledger.entries.items()
            if not entry.was and not entry.is_active and all(map(ledger.was_stored, entry.parts))
        }
        for key in passing:
            entry = ledger.entries.pop(key)
            self.skipped.append(Skipped(entry.memory.content, _OUTDATED))
            holders = filter(None, map(ledger.holder, entry.parts))
            self.mentioned.update(holder.memory.id for holder in holders if holder.was)
        for entry in ledger.entries.values():
            while entry.memory.superseded_by in passing:
                entry.supersede(passing[entry.memory.superseded_by])
        ledger.reviews = [
            review for review in ledger.reviews if review.old.state == review.new.state == State.ACTIVE
        ]
