"""Decides what each candidate does to the stored memories: it confirms one, supersedes one, or is just added.

Memories are compared statement by statement. A statement that some memory already says confirms that memory.
The rest become a new memory, which the reader compares with its rivals. Of two that conflict, the one said
later supersedes the other. Where that is unsure or unsafe, both stay: the older one is flagged, which means
that it gets `outdated_by` and the pair goes to the Review list.
"""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from django.utils.translation import gettext_noop

from memorybase.capture.extract import Candidate
from memorybase.capture.rivals import Rival, RivalFinder
from memorybase.capture.working_set import Entry, Moment, WorkingSet, copy_with_statements
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryType, State, expires_sooner, has_users
from strategies.conversation import Skipped
from strategies.extractors.words import content
from strategies.reader import Relation
from strategies.statements import Statement, may_merge

_MAX_REVIEWS_PER_MEMORY = 3
_CONFLICTS = (Relation.REPLACES, Relation.UNSURE)

# Why a statement was skipped.
_KNOWN = Message("It is already remembered.")
_OUTDATED = Message("It is already remembered, and something said later superseded it.")
# Why a pair needs a review. These are stored in `Review.reason`.
_UNSURE = gettext_noop("The newer memory may replace the older one, or both may be true.")
_PARTLY_OUTDATED = gettext_noop("The newer memory makes a part of the older one out of date.")
_EXPIRES_FIRST = gettext_noop("The newer memory contradicts the older one, but expires before it.")
_HAS_KEY = gettext_noop("The newer memory contradicts one that an application keeps under a key.")
_IS_SHARED = gettext_noop("The newer memory is not shared, and contradicts one that every user sees.")
_IS_PINNED = gettext_noop("The newer memory contradicts one that is pinned.")
_OTHER_AGENTS = gettext_noop("The newer memory contradicts one that other agents see.")
_WRITTEN = gettext_noop("The newer memory contradicts the older one, but a direct write supersedes nothing.")


@dataclass
class _Conflict:
    """How a pair conflicts: the older one's statements that are `replaced`, and those in `doubt`."""

    is_sure: bool = False
    replaced: list[Statement] = field(default_factory=list)
    doubted: list[Statement] = field(default_factory=list)

    def note(self, part: Statement, *, is_sure: bool) -> None:
        self.is_sure |= is_sure
        (self.replaced if is_sure else self.doubted).append(part)


@dataclass
class ConflictResolver:
    """Works candidates into a working set, in the order in which they were said.

    `verdicts` are an LLM's, checked against the reader, for the pairs that it saw. `skipped` collects the
    statements that were known already, and `mentioned` the ids of the stored memories that they repeat.
    """

    working_set: WorkingSet
    finder: RivalFinder
    verdicts: Mapping[str, Mapping[str, Relation]] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    mentioned: set[UUID] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def resolve(self, candidates: Iterable[Candidate]) -> None:
        def order(candidate: Candidate) -> tuple[bool, datetime, int]:
            # Summaries go last, so that a fact is a memory of its own before a summary can hold it.
            memory = candidate.memory
            return memory.type == MemoryType.SUMMARY, memory.created_at, candidate.position

        # Copies, so that the candidates are unchanged if conflicts must be resolved again.
        said = [
            (
                each,
                self.working_set.new_entry(copy.copy(each.memory), (each.memory.created_at, each.position)),
            )
            for each in sorted(candidates, key=order)
        ]
        self.finder.prepare([entry for _, entry in said])
        for candidate, entry in said:
            self._add_candidate(candidate, entry)
        self._drop_transient()

    def weigh_written(self, entries: Collection[Entry]) -> None:
        """Compares memories that are stored already with their rivals. It flags, and never supersedes."""
        self.finder.prepare(entries)
        for entry in entries:
            restated = [each for each in self.working_set.outdating(entry) if each.said_at < entry.said_at]
            for other in restated:
                self.working_set.unflag(entry, other)
            rivals = {part: self._rivals(entry, part, restated) for part in self.finder.weighed(entry)}
            self._settle(entry, self._conflicts(entry, rivals, {}), objection=_WRITTEN)
            self.finder.add_peer(entry)

    def _add_candidate(self, candidate: Candidate, said: Entry) -> None:
        """Confirms the memories that say some of its statements, and adds the rest as a new memory."""
        working_set = self.working_set
        judged = {
            entry: verdict
            for text, verdict in self.verdicts.get(said.memory.content, {}).items()
            if (entry := working_set.by_text.get(text)) and not entry.is_forgotten
        }
        same = [entry for entry in judged if judged[entry] is Relation.SAME and not entry.memory.key]
        judged_same = max(same, key=lambda entry: entry.is_active, default=None)
        weighed = self.finder.weighed(said)
        unknown: dict[frozenset[str], Statement] = {}
        rivals: dict[Statement, list[Rival]] = {}
        for part in said.statements:
            known = working_set.best_saying(part, turns=said.is_turn or said.is_summary) or judged_same
            found = self._rivals(said, part) if part in weighed and not (known and known.is_active) else []
            if not (known and known.is_active):
                known = self._in_other_words(said, part, found, judged, but=known) or known
            if known is None or not self._restate(known, part, candidate, said, judged):
                unknown.setdefault(part.keys, part)
                rivals[part] = found
        if not unknown:
            return
        if len(unknown) < len(said.statements):
            said.memory = copy_with_statements(said.memory, list(unknown.values()))
            said = Entry(said.memory, said.said_at, said.reader, said.vectors)
        conflicts = self._conflicts(said, rivals, judged)
        if candidate.only_as_change and not self._adopt_kind(said, conflicts):
            return
        self.finder.add_peer(working_set.add(said))
        self._settle(said, conflicts, objection=_UNSURE if candidate.hearsay else None)

    @staticmethod
    def _adopt_kind(said: Entry, conflicts: Iterable[Entry]) -> bool:
        """Gives a memory the type and strategy of the one that it changes. False if it changes none."""
        older = [entry for entry in conflicts if entry.said_at <= said.said_at and not entry.is_turn]
        if not older:
            return False
        model, memory = min(older, key=lambda entry: entry.is_summary).memory, said.memory
        memory.type, memory.strategy_id = model.type, model.strategy_id
        memory.source = {**memory.source, "strategy_type": model.source.get("strategy_type")}
        return True

    def _rivals(
        self, said: Entry, part: Statement, also: Iterable[Entry] = (), known: Entry | None = None
    ) -> list[Rival]:
        """Returns a statement's rivals. Those in `also` are known to bear on it, however far they are."""
        rivals = {rival.entry: rival for rival in self.finder.find(said, part, known)}
        rivals |= {entry: Rival(entry, self.finder.statements_of(entry, part), True) for entry in also}
        return list(rivals.values())

    def _relation(self, one: Entry, part: Statement, other: Entry, other_part: Statement) -> Relation:
        """Asks the reader about a statement of each of two memories, in the order in which they were said."""
        older, newer = (other_part, part) if one.said_at >= other.said_at else (part, other_part)
        return self.working_set.scope.reader.relation(older.text, newer.text)

    def _in_other_words(
        self,
        said: Entry,
        part: Statement,
        rivals: Sequence[Rival],
        judged: Mapping[Entry, Relation],
        but: Entry | None,
    ) -> Entry | None:
        """Returns a rival that says the same as a statement: an active one, if `but` is a superseded one."""
        for rival in sorted(rivals, key=lambda rival: not rival.entry.is_active):
            entry = rival.entry
            if entry in judged or entry.is_elsewhere or entry.is_turn or entry.memory.key:
                continue
            if not rival.is_near or (but and not entry.is_active):
                continue
            for other in rival.statements:
                may_be_same = len(part.keys) <= len(other.keys) and may_merge(part.text, other.text)
                if may_be_same and self._relation(said, part, entry, other) is Relation.SAME:
                    return entry
        return None

    def _restate(
        self,
        known: Entry,
        part: Statement,
        candidate: Candidate,
        said: Entry,
        judged: Mapping[Entry, Relation],
    ) -> bool:
        """Confirms the memory that already says a statement, and reactivates it if it was superseded.

        It returns False if the statement needs a memory of its own after all. That is so when the superseded
        memory says other things too, which must not come back with it.
        """
        working_set, was_active = self.working_set, known.is_active
        # A summary has the time of its last message, which says nothing of when each fact in it was true.
        is_doubted = not was_active or known.memory.outdated_by is not None
        is_retold = candidate.hearsay or said.is_turn or (said.is_summary and is_doubted)
        if not is_retold:
            successor = self._latest_successor(known)
            comes_back = not was_active and self._outranks_successor(known, said.said_at)
            if comes_back and len(known.statements) > 1:
                return False
            self.warnings.update(known.confirm(said.memory, said.said_at))
            if comes_back:
                known.set_state(State.ACTIVE)
            if known.is_active and known.said_at == said.said_at and part in self.finder.weighed(said):
                earlier = [each for each in working_set.outdating(known) if each.said_at <= said.said_at]
                earlier = [each for each in earlier if len(known.statements) == 1 or self._doubts(each, part)]
                for other in earlier:
                    working_set.unflag(known, other)
                rivals = self._rivals(said, part, [*earlier, *filter(None, [successor])], known)
                self._settle(known, self._conflicts(known, {part: rivals}, judged))
        if known.is_stored:
            self.mentioned.add(known.memory.id)
            if was_active:
                self.skipped.append(Skipped(part.text, _KNOWN))
            elif not known.is_active:
                self.skipped.append(Skipped(part.text, _OUTDATED))
        return True

    def _doubts(self, later: Entry, part: Statement) -> bool:
        """Says whether a later memory conflicts with this statement of an earlier one."""
        relation = self.working_set.scope.reader.relation
        others = self.finder.statements_of(later, part)
        return any(relation(part.text, other.text) in _CONFLICTS for other in others)

    def _latest_successor(self, entry: Entry) -> Entry | None:
        """Returns the active memory at the end of the line of those that superseded this one."""
        seen = {entry}
        while (successor := self.working_set.get(entry.memory.superseded_by)) and successor not in seen:
            if successor.is_active:
                return successor
            seen.add(entry := successor)
        return None

    def _outranks_successor(self, superseded: Entry, moment: Moment) -> bool:
        """Says whether a superseded memory, said again at this moment, is later than what replaced it."""
        if superseded.stored_state == State.SUPERSEDED and moment[0] <= superseded.memory.stated_at:
            return False
        successor = self.working_set.get(superseded.memory.superseded_by or superseded.memory.id)
        return successor is None or moment >= successor.said_at

    def _conflicts(
        self, entry: Entry, rivals: Mapping[Statement, Sequence[Rival]], judged: Mapping[Entry, Relation]
    ) -> dict[Entry, _Conflict]:
        """Compares statements of a memory with their rivals, and returns the memories in conflict with it."""

        def can_conflict(other: Entry) -> bool:
            # A turn can go out of date, but replaces nothing.
            is_later_turn = other.is_turn and other.said_at > entry.said_at
            is_settled = self.working_set.both_are_kept(entry, other)
            return other is not entry and other.is_active and not is_later_turn and not is_settled

        found: dict[Entry, _Conflict] = {}
        for part, own in rivals.items():
            for rival in own:
                if not can_conflict(rival.entry):
                    continue
                for theirs in rival.statements:
                    if not part.keys.isdisjoint(theirs.keys):
                        continue
                    relation = self._relation(entry, part, rival.entry, theirs)
                    is_related = rival.is_near or not content(part.text).isdisjoint(content(theirs.text))
                    if relation is Relation.REPLACES or (relation is Relation.UNSURE and is_related):
                        older = theirs if entry.said_at >= rival.entry.said_at else part
                        is_sure = relation is Relation.REPLACES and rival.is_near
                        found.setdefault(rival.entry, _Conflict()).note(older, is_sure=is_sure)
        for other, verdict in judged.items():
            conflict = found.pop(other, _Conflict())
            if verdict in _CONFLICTS and can_conflict(other):
                conflict.is_sure = verdict is Relation.REPLACES
                found[other] = conflict

        # The same words may stand in a summary, or in a memory of another session or agent.
        older_parts = {
            (part, conflict.is_sure and part in conflict.replaced): None
            for other, conflict in found.items()
            if other.said_at <= entry.said_at
            for part in [*conflict.replaced, *conflict.doubted]
        }
        for part, is_sure in older_parts:
            for twin in self.working_set.copies_of(part):
                if twin not in judged and twin.said_at <= entry.said_at and can_conflict(twin):
                    conflict = found.setdefault(twin, _Conflict())
                    for same in (each for each in twin.statements if each.keys & part.keys):
                        conflict.note(same, is_sure=is_sure and same.keys <= part.keys)
        return found

    def _settle(
        self, entry: Entry, conflicts: Mapping[Entry, _Conflict], objection: str | None = None
    ) -> None:
        """Has the earlier of each pair give way. With an `objection`, this memory supersedes nothing."""
        doubts: list[tuple[Entry, Entry, str]] = []
        # Older rivals go first: a late arrival must replace those before a later one replaces it.
        for rival in sorted(conflicts, key=lambda rival: rival.said_at > entry.said_at):
            if not (entry.is_active and rival.is_active):
                continue
            old, new = (rival, entry) if entry.said_at >= rival.said_at else (entry, rival)
            conflict = conflicts[rival]
            if not conflict.is_sure:
                doubts.append((old, new, _UNSURE))
            elif objection and (new is entry or entry.is_stored):
                doubts.append((old, new, objection))
            elif reason := self._objection(old, new, conflict):
                doubts.append((old, new, reason))
            else:
                self._supersede(old, new, conflict)
        for number, (old, new, reason) in enumerate(doubts):
            # A series of measurements would flood the list, but no summary may go out of date unnoticed.
            if old.is_active and new.is_active and (number < _MAX_REVIEWS_PER_MEMORY or old.is_summary):
                self.working_set.flag(old, new, reason)

    def _objection(self, old: Entry, new: Entry, conflict: _Conflict) -> str | None:
        """Returns why a person must decide, if superseding `old` could lose something."""
        older, newer = old.memory, new.memory
        if older.key:
            return _HAS_KEY
        if older.pinned:
            return _IS_PINNED
        if older.shared and not newer.shared and has_users(self.working_set.scope.base):
            return _IS_SHARED
        # Every agent of a user sees a general memory, so only that can stand in for an agent's own.
        if older.agent_id != newer.agent_id and (newer.agent_id or not newer.user_id):
            return _OTHER_AGENTS
        if expires_sooner(newer.expires_at, older.expires_at):
            return _EXPIRES_FIRST
        # Where only an LLM saw the conflict, nothing says which statement it is about.
        if old.is_turn or (not conflict.replaced and (len(old.statements) > 1 or old.is_summary)):
            return _PARTLY_OUTDATED
        # Confirming one statement moves the whole memory's time, so the others may be older than they look.
        if len(new.statements) > 1 and newer.created_at < old.said_at[0]:
            return _UNSURE
        return None

    def _supersede(self, old: Entry, new: Entry, conflict: _Conflict) -> None:
        """Supersedes `old`, and keeps what is still true in it as a new memory."""
        working_set = self.working_set
        doubting, doubted = working_set.outdating(old), working_set.outdated_by(old)
        old.set_state(State.SUPERSEDED, new.memory.id)
        for entry in doubted:
            working_set.unflag(entry, old)
            is_restated = entry.keys <= new.keys or (
                working_set.scope.reader.relation(entry.memory.content, new.memory.content) is Relation.SAME
            )
            if not is_restated and entry.said_at <= new.said_at and not working_set.both_are_kept(entry, new):
                working_set.flag(entry, new, _UNSURE)

        still_true = []
        for part in old.statements:
            if conflict.replaced and part not in conflict.replaced:
                elsewhere = working_set.best_saying(part)
                if elsewhere is None or not elsewhere.is_active or old.is_elsewhere:
                    still_true.append(part)
        if still_true:
            remainder = working_set.add_remainder(old, still_true)
            for later in [*doubting, *([new] if conflict.doubted else [])]:
                if any(self._doubts(later, part) for part in still_true):
                    working_set.flag(remainder, later, _UNSURE)

    def _drop_transient(self) -> None:
        """Drops the new memories that are superseded already, and say only what stored ones do.

        A conversation that is captured again passes through states that it does not end in, and these would
        otherwise be stored anew each time.
        """
        working_set = self.working_set

        def stored_saying(part: Statement) -> list[Entry]:
            return [entry for entry in working_set.all_saying(part) if entry.is_stored]

        successors = {
            key: entry.memory.superseded_by
            for key, entry in list(working_set.entries.items())
            if not entry.is_stored and not entry.is_active and all(map(stored_saying, entry.statements))
        }
        for key in successors:
            entry = working_set.entries.pop(key)
            self.skipped.append(Skipped(entry.memory.content, _OUTDATED))
            self.mentioned.update(stored_saying(part)[0].memory.id for part in entry.statements)
        for entry in working_set.entries.values():
            while entry.memory.state == State.SUPERSEDED and entry.memory.superseded_by in successors:
                entry.set_state(State.SUPERSEDED, successors[entry.memory.superseded_by])
