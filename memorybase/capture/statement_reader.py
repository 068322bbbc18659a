"""The reader, as conflicts use it: on statements, and never running a model under a base's lock."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.db import connection

from strategies import verdicts
from strategies.dates import without_dates
from strategies.reader import Flag, Reader, Reading, Relation, Topic
from strategies.statements import ASSISTANT, LONGEST, Statement, statements

Verdict = TypeVar("Verdict")

# Only so many of a memory's statements are weighed against other memories.
MAX_WEIGHED = 12
# A person has one of each at a time, and may tell of a new one in words that are far from the old.
_SINGLE_TOPICS = (Topic.HOME, Topic.WORK, Topic.NAME, Topic.DIET)


class StatementReader:
    """Remembers what the reader said. Inside a transaction it answers only from that.

    There, a sentence that it has not read leans on nothing and has no topic, and a pair is both true.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._readings: dict[str, Reading] = {}
        self._verdicts: dict[tuple[object, str, str], Any] = {}
        self._statements: dict[str, list[Statement]] = {}

    def read(self, text: str) -> Reading | None:
        if text not in self._readings and not connection.in_atomic_block:
            self._readings[text] = self._reader.read(text)
        return self._readings.get(text)

    def relation(self, earlier: str, later: str) -> Relation:
        return self._judge(verdicts.relation, earlier, later, Relation.BOTH)

    def is_named(self, statement: str, request: str) -> bool:
        return self._judge(verdicts.is_named, statement, request, False)

    def spared(self, earlier: str, later: str) -> list[str]:
        return self._judge(verdicts.spared, earlier, later, [])

    def _judge(
        self, judge: Callable[[Reader, str, str], Verdict], earlier: str, later: str, unread: Verdict
    ) -> Verdict:
        if (judge, earlier, later) not in self._verdicts and not connection.in_atomic_block:
            # The judge knows sentences as people say them, and an added date makes it less sure.
            self._verdicts[judge, earlier, later] = judge(self._reader, *map(without_dates, (earlier, later)))
        verdict: Verdict = self._verdicts.get((judge, earlier, later), unread)
        return verdict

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
