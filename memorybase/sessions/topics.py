"""Knows which of a user's memories tell their name, home, allergies or another topic of a profile.

The reader takes milliseconds for a sentence, so its answer is kept in `Memory.topic`. No write waits for it.
A profile first reads the memories that have no topic yet, and hands a long backlog to a worker.

The column holds a keyed digest, since "medication" beside encrypted text would give it away. The digest
covers the user and the reader's weights too. So a value that is none of a user's present digests, as after
an upgrade, stands for a memory that is still to be read.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from uuid import UUID

from django.core.cache import cache
from django.db import transaction
from django.db.models import Case, Q, When

from memorybase.capture.readers import ENGLISH_READER, new_reader
from memorybase.core import deferred, fairness
from memorybase.core.errors import NotFound
from memorybase.core.iterables import batches
from memorybase.jobs import lanes, queue
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase, MemoryQuerySet, MemoryType
from memorybase.memories.throttle import JobThrottle
from memorybase.privacy.keys import keyed_digest
from memorybase.privacy.sensitivity import Sensitivity
from strategies.reader import TOPICS, WEIGHTS, Flag, Topic
from strategies.sentences import pieces, reply_parts

# The order of a profile. A memory that tells several topics counts as the first of them.
TOPIC_ORDER = (
    Topic.ALLERGY,
    Topic.MEDICATION,
    Topic.ACCESSIBILITY,
    Topic.DIET,
    Topic.NAME,
    Topic.HOME,
    Topic.WORK,
    Topic.INSTRUCTION,
)
BACKLOG_TASK = "sessions.read_topics"

# The most runs of the reader that a request waits for: enough for a year of chat.
MAX_READS = 600
# This many of the newest are read before any other, and are all that is read while a worker does the rest.
NEWEST = 25
_MAX_SENTENCES = 20
_LOAD_BATCH = 50
# How long a worker has to show that it is at a backlog.
_PATIENCE_SECONDS = 60
_DAY_SECONDS = 86_400

# What the reader found, by the row and the fingerprint of each memory.
_Read = dict[tuple[int, str], Topic | None]

_OWN_WORDS = Q(shared=False) & ~Q(type__in=[MemoryType.TURN, MemoryType.SUMMARY, MemoryType.KNOWLEDGE_BASE])


@lru_cache
def weights_digest() -> str:
    files = sorted(WEIGHTS.glob("*.safetensors"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


@dataclass(frozen=True)
class KnownTopics:
    """The topic of each memory that has one, in the order given, and how many are still to be read."""

    by_row: dict[int, Topic]
    unread: int


class _TopicReader:
    """Reads topics, and calls `rest` between the model's runs. With `wait`, it waits for a download."""

    def __init__(self, rest: Callable[[], None], *, wait: bool = False) -> None:
        self._rest = rest
        self._runs = 0
        self._has_english, self._lacks_model = ENGLISH_READER.is_ready(), False
        self._reader = new_reader(self._count_run, wait=wait, on_missing=self._note_missing)

    def read_sentences(self, sentences: Iterable[str]) -> list[Topic | None] | None:
        """Returns each sentence's topic, or None if the model for one of them is missing."""
        readings = [self._reader.read(sentence) for sentence in sentences]
        if self._lacks_model and any(
            Flag.FOREIGN in each.flags or not self._has_english for each in readings
        ):
            return None
        return [reading.topic for reading in readings]

    def read_memories(self, rows: Iterable[int]) -> _Read:
        """Returns the topics of as many of the memories as `MAX_READS` allows."""
        read: _Read = {}
        for batch in batches(rows, _LOAD_BATCH):
            found = Memory.objects.only("content", "source", "fingerprint").in_bulk(batch)
            for memory in (found[row] for row in batch if row in found):
                if self._runs >= MAX_READS:
                    return read
                if (told := self.read_sentences(_own_sentences(memory))) is not None:
                    read[memory.row, memory.fingerprint] = next(filter(told.count, TOPIC_ORDER), None)
        return read

    def _count_run(self) -> None:
        self._runs += 1
        self._rest()

    def _note_missing(self) -> None:
        self._lacks_model = True


class UserTopics:
    """The topics of one user's memories in one base."""

    def __init__(self, base_id: UUID, user_id: str | None) -> None:
        self.base_id = base_id
        scope = f"topic {weights_digest()} {base_id} {user_id or ''}"
        self._digests = {topic: keyed_digest(f"{topic} {scope}") for topic in TOPICS}
        self._backlog_key = f"topics:{keyed_digest(scope)}"

    def of(self, memories: MemoryQuerySet) -> KnownTopics:
        """Returns the topics of these memories of the user, and reads those that need it, up to a limit."""
        topics = {digest: topic for topic, digest in self._digests.items() if topic}
        others = memories.filter(_OWN_WORDS).exclude(topic=self._digests[None])
        stored = dict(others.values_list("row", "topic"))
        found: dict[int, Topic | None] = {row: topics.get(digest or "") for row, digest in stored.items()}
        unread = sorted((row for row, topic in found.items() if not topic), reverse=True)
        read = self._read_now(memories, unread) if unread else {}
        found |= {row: topic for (row, _), topic in read.items()}
        by_row = {row: topic for row, topic in found.items() if topic}
        return KnownTopics(by_row, max(len(unread) - len(read), 0))

    def _read_now(self, memories: MemoryQuerySet, unread: list[int]) -> _Read:
        """Reads as many of the `unread` rows, which come newest first, as a request can wait for."""
        is_in_hand = cache.get(self._backlog_key)
        wanted = unread[:NEWEST]
        if len(unread) > NEWEST and not is_in_hand:
            wanted = list(dict.fromkeys([*wanted, *self._unread(memories)]))
        read = _TopicReader(fairness.give_way).read_memories(wanted)
        if read:
            deferred.write(partial(self._store, read), size=200 * len(read))
        if len(read) < len(unread) and cache.add(self._backlog_key, 1, _PATIENCE_SECONDS):
            # A row names the user, so that no id of theirs waits in the broker.
            queue.try_send_task(BACKLOG_TASK, str(unread[0]), priority=queue.JOB_PRIORITY)
        return read

    def read_backlog(self, memories: MemoryQuerySet) -> bool:
        """Reads the next of the memories that need it, as a worker does. Returns whether there were any."""
        cache.set(self._backlog_key, 1, _PATIENCE_SECONDS)
        unread = self._unread(memories)
        if not unread:
            cache.delete(self._backlog_key)
            return False
        read = _TopicReader(JobThrottle().rest, wait=True).read_memories(unread)
        with transaction.atomic():
            self._store(read)
        return bool(read)

    def _unread(self, memories: MemoryQuerySet) -> list[int]:
        """Returns the rows to read next: those with health data or the like, preferences, and the newest."""
        unread = memories.filter(_OWN_WORDS).exclude(topic__in=self._digests.values())
        likeliest = Case(
            When(sensitivity=Sensitivity.RESTRICTED, then=0),
            When(type=MemoryType.USER_PREFERENCE, then=1),
            default=2,
        )
        return list(unread.order_by(likeliest, "-row").values_list("row", flat=True)[:MAX_READS])

    def _store(self, read: _Read) -> None:
        """Stores the topics, except those of memories whose text has changed since it was read."""
        by_topic = defaultdict(list)
        for memory, topic in read.items():
            by_topic[topic].append(memory)
        with suppress(NotFound):
            changes.lock_base(MemoryBase(id=self.base_id))
            for topic, memories in by_topic.items():
                for batch in batches(memories):
                    rows, fingerprints = zip(*batch, strict=True)
                    unchanged = Memory.objects.filter(row__in=rows, fingerprint__in=fingerprints)
                    unchanged.update(topic=self._digests[topic])


def read_backlog(row: int) -> None:
    """Reads some topics of the user whose memory this is, and queues the rest.

    If the worker's lane is full, it leaves them to be asked for again by a later prompt.
    """
    for base_id, user_id in Memory.objects.filter(row=row).values_list("base_id", "user_id"):
        memories = Memory.objects.live().filter(base_id=base_id, user_id=user_id)
        with lanes.BULK.try_enter(BACKLOG_TASK) as entered:
            has_read = entered and UserTopics(base_id, user_id).read_backlog(memories)
        if has_read:
            queue.try_send_task(BACKLOG_TASK, str(row), priority=queue.JOB_PRIORITY)


def topical_sentences(memory: Memory) -> list[str]:
    """Returns the sentences of a memory that tell a topic, in the order of a profile."""
    sentences, key = _own_sentences(memory), f"topics:{weights_digest()}:{keyed_digest(memory.fingerprint)}"
    places = cache.get(key)
    if places is None and (topics := _TopicReader(fairness.give_way).read_sentences(sentences)) is not None:
        places = [place for topic in TOPIC_ORDER for place, told in enumerate(topics) if told is topic]
        cache.set(key, places, _DAY_SECONDS)
    return [sentences[place] for place in places or [] if place < len(sentences)]


def _own_sentences(memory: Memory) -> list[str]:
    """Returns a memory's first sentences without the speaker's label, or none if the assistant said them."""
    text, quoted = memory.content, memory.source.get("messages") or []
    if text.startswith("Assistant: ") or (quoted and all(each.get("role") == "assistant" for each in quoted)):
        return []
    for message in quoted:
        text = text.removeprefix(f"{message.get('name') or 'User'}: ")
    if reply_parts(text):
        return [text]
    return list(islice((piece.text for piece in pieces(text) if not piece.code), _MAX_SENTENCES))
