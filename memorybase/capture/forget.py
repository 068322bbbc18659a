"""Honours a user's requests to forget something: stored memories are archived, and candidates are dropped.

`strategies.own_words` has taken the requests out of the conversation, with the sentences that they name.
This step runs before conflicts are resolved, so that what is said and then forgotten supersedes nothing.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from django.db.models import Q

from memorybase.capture.extract import Candidate
from memorybase.capture.rivals import RivalFinder
from memorybase.capture.statement_index import CaptureScope
from memorybase.capture.working_set import Entry, Moment, WorkingSet, copy_with_statements
from memorybase.core.messages import Message
from memorybase.memories.models import Memory, State
from strategies.conversation import Skipped, Utterance
from strategies.dates import without_dates
from strategies.extractors.words import content
from strategies.own_words import ToForget
from strategies.reader import Relation
from strategies.statements import ASSISTANT, LONGEST, USER, Statement, may_merge, statements, tokens

# A request is compared with this many active memories, as many superseded ones, and as many candidates.
NEAREST = 10
# Those are the nearest among this many of the newest superseded memories, or candidates.
_WINDOW = 500
_STATEMENTS_PER_MEMORY = 4
# A statement is found in its message by this many of its first characters.
_OPENING = 20

_NOT_STORED = Message("The user asked to forget it, so it was not stored.")
_NO_MATCH = Message("The user asked to forget something, but no stored memory matched.")


def forgettable_q(scope: CaptureScope) -> Q:
    """Matches the memories that a request in this scope may archive, raw turns among them."""
    own = scope.reach() & Q(shared=False)
    # With no user to tie them together, an agent's memories are no one else's to forget.
    return own if scope.user_id or scope.agent_id else own & Q(agent_id=None)


@dataclass
class Forgetter:
    """Applies the requests of one conversation. `nearest` has the rows of stored memories for each text."""

    working_set: WorkingSet
    finder: RivalFinder
    said: Sequence[Utterance]
    nearest: Mapping[str, Sequence[int]]
    skipped: list[Skipped] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)
    # The words of each request, and of each statement that was forgotten.
    _gone: set[str] = field(default_factory=set)

    def apply(self, requests: Sequence[ToForget], candidates: Sequence[Candidate]) -> list[Candidate]:
        """Archives what the requests name, and returns the candidates without it."""
        if not requests:
            return list(candidates)
        working_set = self.working_set
        unsaved = {
            working_set.new_entry(each.memory, (each.memory.created_at, each.position)): each
            for each in candidates
        }
        dropped: dict[Entry, set[Statement]] = {entry: set() for entry in unsaved}
        superseded = working_set.scope.stored(forgettable_q(working_set.scope)).filter(state=State.SUPERSEDED)
        past = working_set.load(superseded.order_by("-row")[:_WINDOW])
        for request in requests:
            position = request.position
            asked = working_set.new_entry(Memory(content=request.text), (self.said[position].at, position))
            self._gone.add(_phrase(request.text))
            archived = self._archive(asked, request, past)
            earlier = [entry for entry, each in unsaved.items() if self._moment(each, "") < asked.said_at]
            is_matched = False
            close = self._closest(asked, earlier[-_WINDOW:])
            for entry, part in self._matches(asked, request, close, earlier):
                if self._moment(unsaved[entry], part.text) < asked.said_at:
                    dropped[entry].add(part)
                    is_matched = True
            if is_matched:
                self.skipped.append(Skipped("", _NOT_STORED))
            elif not archived:
                self.warnings.add(_NO_MATCH)

        left = []
        for entry, candidate in unsaved.items():
            self._gone.update(_phrase(part.text) for part in dropped[entry])
            if not dropped[entry]:
                left.append(candidate)
            elif rest := self._rest(entry, dropped[entry], requests):
                left.append(replace(candidate, memory=copy_with_statements(candidate.memory, rest)))
        return left

    def _rest(self, entry: Entry, forgotten: set[Statement], requests: Sequence[ToForget]) -> list[Statement]:
        """Returns what a memory says beside what is forgotten, also within one statement."""
        reader, rest = self.working_set.scope.reader, []
        for part in entry.statements:
            if part not in forgotten:
                rest.append(part)
                continue
            naming = [
                each.text for each in requests if each.is_request and reader.is_named(part.text, each.text)
            ]
            spared = [reader.spared(part.text, text) for text in naming] or [[]]
            rest += [replace(part, text=text) for text in spared[0] if all(text in each for each in spared)]
        return rest

    def mentions_forgotten(self, text: str) -> bool:
        """Says whether a skipped text holds a request or something forgotten, which no result may show."""
        phrase = _phrase(text) if self._gone else ""
        return any(gone in phrase for gone in self._gone if gone.strip())

    def _archive(self, asked: Entry, request: ToForget, past: list[Entry]) -> bool:
        """Archives the stored memories that a request names, and says whether there were any."""
        working_set, scope = self.working_set, self.working_set.scope

        def may_forget(entry: Entry) -> bool:
            memory = entry.memory
            is_own = bool(scope.user_id) or memory.agent_id in (scope.agent_id, None)
            return is_own and not memory.shared and not entry.is_forgotten and entry.said_at <= asked.said_at

        found = [
            *working_set.load_rows(self.nearest.get(asked.memory.content, ())),
            *self._closest(asked, past),
        ]
        for part in self._own_statements(asked):
            found += working_set.copies_of(part)
        pool = list(filter(may_forget, self.finder.with_heirs(found)))
        matches = list(self._matches(asked, request, pool, pool))
        forgotten: dict[Entry, set[Statement]] = {}
        while matches:
            entry, part = matches.pop()
            if part in forgotten.setdefault(entry, set()):
                continue
            forgotten[entry].add(part)
            self._gone.add(_phrase(part.text))
            for twin in filter(may_forget, working_set.copies_of(part)):
                matches += [(twin, each) for each in twin.statements if each.keys & part.keys]
            for older in filter(may_forget, working_set.load_where("superseded_by", [entry.memory.id])):
                # Where either says several things, the older may have given way over another matter.
                is_plain = len(older.statements) == len(entry.statements) == 1
                matches += [
                    (older, each)
                    for each in self.finder.statements_of(older, part)
                    if is_plain or scope.reader.relation(each.text, part.text) is not Relation.BOTH
                ]
        for entry, parts in forgotten.items():
            if rest := self._rest(entry, parts, [request]):
                remainder = working_set.add_remainder(entry, rest).memory
                remainder.state, remainder.superseded_by = entry.memory.state, entry.memory.superseded_by
            entry.set_state(State.ARCHIVED)
            if not entry.is_stored:
                # It is what an earlier request left of a memory.
                del working_set.entries[entry.memory.id]
        return bool(forgotten)

    def _closest(self, asked: Entry, entries: Iterable[Entry]) -> list[Entry]:
        return heapq.nlargest(NEAREST, entries, key=lambda entry: self.finder.closeness(asked, entry))

    def _own_statements(self, asked: Entry) -> list[Statement]:
        """Returns the request as statements of its speaker, as a memory with its words would have them."""
        labels = {"", self.said[asked.said_at[1]].name or ""}
        parts = statements(asked.memory.content)
        return [replace(part, label=part.label or label) for label in labels for part in parts]

    def _matches(
        self, asked: Entry, request: ToForget, close: Sequence[Entry], others: Sequence[Entry]
    ) -> Iterable[tuple[Entry, Statement]]:
        """Yields the statements that a request names. The reader sees only those of the `close` memories.

        A bare "forget that" has the text of the sentence that it points at, so a repeat matches too. The
        reader's word that something is to be forgotten counts only for a request that names its subject, and
        for a memory that is related to it.
        """
        reader, text = self.working_set.scope.reader, asked.memory.content
        own = self._own_statements(asked)
        speakers, phrases = {USER, *(part.speaker for part in own)}, {_phrase(part.text) for part in own}
        for entry in others:
            if entry not in close and asked.words.isdisjoint(entry.words):
                continue
            parts = [part for part in entry.statements if part.speaker in speakers]
            repeats = [
                part for part in parts if phrases & {_phrase(each.text) for each in statements(part.text)}
            ]
            yield from ((entry, part) for part in repeats)
            if entry not in close or len(entry.memory.content) > LONGEST:
                continue
            if not entry.is_summary:
                parts += [part for part in entry.statements if part.speaker == ASSISTANT]
            parts.sort(key=lambda part: len(content(part.text) & asked.words), reverse=True)
            may_be_named = request.is_request and self.finder.are_related(asked, entry)
            for part in parts[:_STATEMENTS_PER_MEMORY]:
                plain = without_dates(part.text)
                is_repeat = may_merge(plain, text) and reader.relation(plain, text) is Relation.SAME
                if is_repeat or (may_be_named and reader.is_named(plain, text)):
                    yield entry, part

    def _moment(self, candidate: Candidate, text: str) -> Moment:
        """Returns that of the candidate's last message with this text, or else of its first message."""
        opening = without_dates(text)[:_OPENING].rstrip(".。").lower()
        having = [at for at in candidate.messages if opening and opening in self.said[at].text.lower()]
        position = max(having, default=min(candidate.messages))
        return self.said[position].at, position


def _phrase(text: str) -> str:
    """Returns a text's words in a form that can be looked for in another's."""
    return f" {' '.join(tokens(without_dates(text)))} "
