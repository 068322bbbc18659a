"""Picks the few memories that the reader compares a new statement with: its rivals.

Each comparison takes milliseconds and may raise a false alarm, so there are few. They are the memories whose
vectors are nearest, stored or from the same conversation, and those on the same topic.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from memorybase.capture.statement_reader import MAX_WEIGHED
from memorybase.capture.working_set import Entry, WorkingSet
from memorybase.engine import embedding_profiles
from memorybase.search.segment import Vectors
from strategies.extractors.words import content
from strategies.reader import FACTUAL
from strategies.statements import ASSISTANT, LONGEST, Statement

# How many stored memories are looked up for each new one.
NEAREST = 8
# Closeness is a cosine, on a scale from the profile's unrelated texts (0) to equal ones (1). In a long
# conversation, a memory that is less close than this is no rival, unless it is on the same topic.
_RIVAL_FROM_IF_LONG = 0.25
# A rival is near if it is on the same topic, if it is very close, or if it is fairly close and one of the
# closest few. Only a near one can be superseded. Another is flagged, where the reader is sure or the two
# have a word in common.
_VERY_CLOSE, _FAIRLY_CLOSE, _CLOSEST_FEW = 0.35, 0.15, 2
# The very closest needs only this.
_CLOSE_IF_CLOSEST = 0.08
# The comparisons of one capture are shared among its memories. Each statement gets between these two numbers.
_PAIRS_PER_CAPTURE, _FEWEST_PAIRS, _MOST_PAIRS = 180, 2, 6
# A pair costs by its length. In a long conversation, a statement with more characters than this is compared
# only with the one statement that is nearest, and only if that is this close.
_WORDY, _RIVAL_FROM_IF_WORDY = 120, 0.5
# Any other statement is also compared with this many of the newest memories on its topic.
_TOPIC_RIVALS = 3
# Of a rival with many statements, this many are compared: those with the most words in common.
_STATEMENTS_PER_RIVAL = 3
# A memory with more statements than this is running text, of which only the factual ones are weighed.
_PLAIN_STATEMENTS = 3
# Rivals from the same conversation are sought among this many memories before the new one.
_PEER_WINDOW = 1_000
# The superseded forerunners of a stored memory that a statement may be a repeat of.
_PREDECESSORS = 3


@dataclass(frozen=True)
class Rival:
    """A memory, and those of its statements that are compared with a new one."""

    entry: Entry
    statements: list[Statement]
    is_near: bool


class RivalFinder:
    """Finds rivals in a working set. `nearest` has the rows of the nearest stored memories for each text."""

    def __init__(self, working_set: WorkingSet, nearest: Mapping[str, Sequence[int]]) -> None:
        self._working_set = working_set
        self._reader = working_set.scope.reader
        self._nearest = nearest
        self._floor = embedding_profiles.get_profile(working_set.embedded.profile).calibration.floor
        self._pairs = _MOST_PAIRS
        self._by_topic: defaultdict[str, list[Entry]] = defaultdict(list)
        self._predecessors: defaultdict[object, list[Entry]] = defaultdict(list)
        self._peers: list[Entry] = []
        self._peer_vectors = Vectors()
        self._unreadable_peers: list[Entry] = []

    def prepare(self, entries: Collection[Entry]) -> None:
        """Loads, in a few queries, the stored memories that these may repeat or contradict."""
        working_set = self._working_set
        weighed = {entry: parts for entry in entries if (parts := self.weighed(entry))}
        self._pairs = min(max(_PAIRS_PER_CAPTURE // max(len(weighed), 1), _FEWEST_PAIRS), _MOST_PAIRS)
        topics = {
            key for parts in weighed.values() for part in parts if (key := self._reader.topic_key(part))
        }
        self._by_topic.update(working_set.load_keys(topics))
        working_set.load_keys(key for entry in entries for key in entry.keys)
        rows = [row for entry in weighed for row in self._nearest.get(entry.memory.content, ())]
        ids = [entry.memory.id for entry in working_set.load_rows(rows)]
        for entry in working_set.load_where("superseded_by", ids):
            self._predecessors[entry.memory.superseded_by].append(entry)

    def weighed(self, entry: Entry) -> list[Statement]:
        """Returns the statements of a memory that may change others. A turn has none."""
        if entry.is_turn or len(entry.memory.content) > LONGEST:
            return []
        parts = entry.statements[:MAX_WEIGHED]
        if not entry.is_summary and len(parts) <= _PLAIN_STATEMENTS:
            return parts
        readings = {part: self._reader.read(part.text) for part in parts if part.speaker != ASSISTANT}
        return [part for part, reading in readings.items() if reading and reading.kind in FACTUAL]

    def add_peer(self, entry: Entry) -> None:
        """Makes a new memory a possible rival of those that follow it."""
        if entry.vectors is None:
            self._unreadable_peers.append(entry)
        else:
            self._peers.append(entry)
            self._peer_vectors.extend(entry.vectors[:1])
        for part in self.weighed(entry):
            if key := self._reader.topic_key(part):
                self._by_topic[key].append(entry)

    def closeness(self, one: Entry, other: Entry) -> float:
        """Where the profile cannot read one of the two, it counts the words that they have in common."""
        if one.vectors is None or other.vectors is None:
            return _FAIRLY_CLOSE + len(one.words & other.words) / (len(one.words | other.words) + 1)
        return (float((one.vectors @ other.vectors.T).max()) - self._floor) / (1 - self._floor)

    def are_related(self, one: Entry, other: Entry) -> bool:
        return not one.words.isdisjoint(other.words) or self.closeness(one, other) > _FAIRLY_CLOSE

    def find(self, said: Entry, part: Statement, known: Entry | None = None) -> list[Rival]:
        """Returns the rivals of a statement of `said`, the nearest first. `known` is what it repeats.

        Superseded memories are among them, since the statement may say one of those in other words.
        """
        itself = (said, known)
        stored = self._working_set.load_rows(self._nearest.get(said.memory.content, ()))
        forerunners = [each for one in stored for each in self._predecessors[one.memory.id][-_PREDECESSORS:]]
        pool = self.with_heirs([*stored, *forerunners, *self._nearest_peers(said)])
        closeness = {entry: self.closeness(said, entry) for entry in pool if entry not in itself}
        least = -np.inf if self._pairs == _MOST_PAIRS else _RIVAL_FROM_IF_LONG
        is_wordy = self._pairs < _MOST_PAIRS and len(part.text) > _WORDY
        if is_wordy:
            least = _RIVAL_FROM_IF_WORDY
        close = [entry for entry in closeness if closeness[entry] >= least]
        close.sort(key=lambda entry: (closeness[entry], not entry.is_elsewhere, entry.said_at), reverse=True)
        if is_wordy:
            nearest = (Rival(entry, self.statements_of(entry, part)[:1], is_near=True) for entry in close)
            return list(islice((rival for rival in nearest if rival.statements and rival.entry.is_active), 1))

        topic = self._reader.topic_key(part)
        on_topic = self.with_heirs(self._by_topic[topic][-NEAREST * _TOPIC_RIVALS :] if topic else [])
        on_topic = [entry for entry in on_topic if entry.is_active and entry not in itself]
        on_topic = heapq.nlargest(_TOPIC_RIVALS, on_topic, key=lambda entry: entry.said_at)

        rivals: dict[Entry, Rival] = {}
        pairs = places = 0
        for entry in close:
            if pairs >= self._pairs:
                break
            if parts := self.statements_of(entry, part):
                needed = _FAIRLY_CLOSE if places < _CLOSEST_FEW else _VERY_CLOSE
                is_near = closeness[entry] >= (needed if places else _CLOSE_IF_CLOSEST)
                rivals[entry] = Rival(entry, parts, is_near)
                pairs += len(parts) * entry.is_active
                places += entry.is_active
        for entry in on_topic:
            rivals[entry] = Rival(entry, self.statements_of(entry, part), is_near=True)
        return list(rivals.values())

    def statements_of(self, entry: Entry, part: Statement) -> list[Statement]:
        """Returns the statements of a memory, by the same speaker, that are worth comparing with this one."""
        if len(entry.memory.content) > LONGEST or (entry.is_summary and part.speaker == ASSISTANT):
            return []
        own = [each for each in entry.statements if each.speaker == part.speaker]
        if len(own) <= 1:
            return own
        words, topic = content(part.text), self._reader.topic_key(part)
        on_topic = [each for each in own[:MAX_WEIGHED] if topic and self._reader.topic_key(each) == topic]
        own.sort(key=lambda each: (each in on_topic, len(content(each.text) & words)), reverse=True)
        return own[:_STATEMENTS_PER_RIVAL]

    def _nearest_peers(self, said: Entry) -> list[Entry]:
        if said.vectors is None:
            window = self._unreadable_peers[-_PEER_WINDOW:]
            return heapq.nlargest(NEAREST, reversed(window), key=lambda peer: self.closeness(said, peer))
        if not self._peers:
            return []
        start = max(len(self._peers) - _PEER_WINDOW, 0)
        cosines = self._peer_vectors.cosines(said.vectors[0], slice(start, None))
        return [self._peers[start + at] for at in np.argsort(-cosines)[:NEAREST]]

    @staticmethod
    def with_heirs(entries: Iterable[Entry]) -> list[Entry]:
        """Adds what is left of those that this capture has split, and leaves out the forgotten ones."""
        found: dict[Entry, None] = {}
        for entry in entries:
            heir: Entry | None = entry
            while heir:
                if not heir.is_forgotten:
                    found[heir] = None
                heir = heir.remainder
        return list(found)
