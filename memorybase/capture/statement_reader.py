"""The reader, as conflicts use it: on statements, and never running a model under a base's lock."""

import re

from django.db import connection

from strategies.dates import without_dates
from strategies.extractors.words import content
from strategies.reader import Flag, Kind, Reader, Reading, Relation, Topic
from strategies.statements import ASSISTANT, LONGEST, Statement, conjuncts, statements

# Only so many of a memory's statements are weighed against other memories.
MAX_WEIGHED = 12
# A person has one of each at a time, and may tell of a new one in words that are far from the old.
_SINGLE_TOPICS = (Topic.HOME, Topic.WORK, Topic.NAME, Topic.DIET)
# Only a statement on the same topic, or with a word in common, can cast doubt on one of these.
_SAFETY_TOPICS = (Topic.ALLERGY, Topic.ACCESSIBILITY)
# Any other pair with nothing in common is flagged only from this chance of a conflict.
_CONFLICT_OF_STRANGERS = 0.6
_CLEARLY = 0.6
_COMMA = re.compile(r", |，")


class StatementReader:
    """Remembers what the reader said. Inside a transaction it answers only from that.

    There, a sentence that it has not read leans on nothing and has no topic, and a pair is both true.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._readings: dict[str, Reading] = {}
        self._relations: dict[tuple[str, str], Relation] = {}
        self._spared: dict[tuple[str, str], list[str]] = {}
        self._statements: dict[str, list[Statement]] = {}

    def read(self, text: str) -> Reading | None:
        if text not in self._readings and not connection.in_atomic_block:
            self._readings[text] = self._reader.read(text)
        return self._readings.get(text)

    def relation(self, earlier: str, later: str) -> Relation:
        if (earlier, later) not in self._relations and not connection.in_atomic_block:
            # The judge knows sentences as people say them, and an added date makes it less sure.
            self._relations[earlier, later] = self._judge(without_dates(earlier), without_dates(later))
        return self._relations.get((earlier, later), Relation.BOTH)

    def _judge(self, earlier: str, later: str) -> Relation:
        """Returns the judge's verdict, softened where a wrong one would lose a fact or be a mere nuisance."""
        comparison = self._reader.compare(earlier, later)
        relation = comparison.relation
        if self._reader.read(later).kind is Kind.FORGET and content(earlier) & content(later):
            # Whatever else a request to forget seems to do to a statement with its words, it forgets it.
            return Relation.FORGETS if comparison.odds[Relation.BOTH] < 1 - _CLEARLY else relation
        if relation is Relation.SAME:
            # A merge keeps only one of the two, so each must say what the other does.
            is_mutual = self._reader.compare(later, earlier).odds[Relation.SAME] >= _CLEARLY
            return relation if is_mutual else Relation.BOTH
        if relation not in (Relation.REPLACES, Relation.UNSURE):
            return relation
        old, new = self._reader.read(earlier).topic, self._reader.read(later).topic
        if content(earlier).isdisjoint(content(later)) and (old is None or old != new):
            is_weak = relation is Relation.UNSURE and comparison.conflict < _CONFLICT_OF_STRANGERS
            if is_weak or old in _SAFETY_TOPICS:
                return Relation.BOTH
        return Relation.UNSURE if relation is Relation.REPLACES and self.spared(earlier, later) else relation

    def spared(self, earlier: str, later: str) -> list[str]:
        """Returns the facts in a statement that a later one leaves alone: "B" of "I take A and B"."""
        if connection.in_atomic_block:
            return self._spared.get((earlier, later), [])
        read = self._reader.read
        parts = conjuncts(earlier)
        if len(parts) == 1:
            # Commas also stand inside one fact, such as an address, so they part only different topics.
            by_topic = {
                read(part).topic: part for part in _COMMA.split(earlier)[:MAX_WEIGHED] if part.strip()
            }
            parts = [part for topic, part in by_topic.items() if topic]
        facts = [
            part
            for part in (parts[:MAX_WEIGHED] if len(parts) > 1 else [])
            if (read(part).factual >= _CLEARLY or read(part).topic) and Flag.LEANS not in read(part).flags
        ]
        spared = [part for part in facts if self._reader.compare(part, later).odds[Relation.BOTH] >= _CLEARLY]
        # If it touches no part alone, it is about the whole.
        self._spared[earlier, later] = spared if len(spared) < len(parts) else []
        return self._spared[earlier, later]

    def split(self, text: str) -> list[Statement]:
        def leans(sentence: str) -> bool:
            reading = self.read(sentence)
            return reading is not None and Flag.LEANS in reading.flags

        parts = self._statements.get(text) or statements(text, leans)
        if not connection.in_atomic_block:
            self._statements[text] = parts
        return parts

    def topic_key(self, part: Statement) -> str | None:
        """Returns a key that is the same for all that one speaker says of their home, or of their work."""
        if part.speaker == ASSISTANT or len(part.text) > LONGEST:
            return None
        reading = self.read(part.text)
        return f"{part.speaker}?{reading.topic}" if reading and reading.topic in _SINGLE_TOPICS else None

    def topic_keys(self, text: str) -> set[str]:
        return {key for part in self.split(text)[:MAX_WEIGHED] if (key := self.topic_key(part))}
