"""Finds a session's messages by meaning and keyword, with the ranker that finds memories."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from sys import getsizeof
from uuid import UUID

import numpy as np
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from memorybase.capture.models import LoggedQuery
from memorybase.core import deferred, limits
from memorybase.core.errors import NotFound
from memorybase.engine import embedding_profiles
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.memories.writer import TextVectors, embed_texts
from memorybase.privacy.policy import redact_barred
from memorybase.search.candidates import Candidates, Probe, gather_candidates
from memorybase.search.embeddings import encoders
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.index import index_cache
from memorybase.search.query import Cutoff
from memorybase.search.ranking import CANDIDATE_DEPTH, ReadTexts, rank_candidates
from memorybase.search.segment import IndexEntry, Ints, Segment
from memorybase.sessions.models import MessageEmbedding, Session, SessionMessage

_BATCH = 500
# A tool's result can be huge, and an agent waits while it is embedded.
_OF_A_RESULT = 4_000


def searchable_text(message: SessionMessage) -> str:
    calls = [f"{call['function']['name']} {call['function']['arguments']}" for call in message.tool_calls]
    text = "\n".join([message.content, *calls]).strip()
    return text[: _OF_A_RESULT if message.role == "tool" else limits.CONTENT]


def query_text(message: SessionMessage) -> str:
    return searchable_text(message)[: limits.QUERY]


def embed_messages(base: MemoryBase, messages: Sequence[SessionMessage]) -> TextVectors:
    return embed_texts(base, base.active_embedding, filter(None, map(searchable_text, messages)))


def build_message_embeddings(
    messages: Sequence[SessionMessage], embedded: TextVectors
) -> list[MessageEmbedding]:
    return [
        MessageEmbedding(message=message, **embedded.columns(text))
        for message in messages
        if (text := searchable_text(message))
    ]


def _replace_vectors(base: MemoryBase, renewed: Sequence[MessageEmbedding]) -> None:
    """Of those of the messages that are still there."""
    with suppress(NotFound), transaction.atomic():
        changes.lock_base(base)
        old = MessageEmbedding.objects.filter(message__in=[row.message_id for row in renewed])
        still_there = set(old.values_list("message_id", flat=True))
        old.delete()
        MessageEmbedding.objects.bulk_create(row for row in renewed if row.message_id in still_there)


def _outdated_messages(base: MemoryBase) -> QuerySet[SessionMessage]:
    embedded = SessionMessage.objects.filter(session__base=base, embedding__isnull=False)
    return embedded.exclude(embedding__profile=base.active_embedding)


def reembed_messages(base: MemoryBase, pulse: Callable[[], None]) -> None:
    after = 0
    while batch := list(_outdated_messages(base).filter(id__gt=after).order_by("id")[:50]):
        _replace_vectors(base, build_message_embeddings(batch, embed_messages(base, batch)))
        after = batch[-1].id
        pulse()


def delete_messages(session: Session) -> None:
    """A context looks up the first message, and a logged query that does not name it is known by its text."""
    if first := session.messages.filter(role="user").order_by("number").first():
        owner = {"base_id": session.base_id, "user_id": session.user_id, "agent_id": session.agent_id}
        unlinked = LoggedQuery.objects.filter(
            **owner, returned__isnull=True, created_at__gte=session.created_at
        )
        text = query_text(first)
        nearest = unlinked.order_by("id").values_list("id", "text")[:_BATCH]
        unlinked.filter(id__in=[key for key, asked in nearest if asked == text]).delete()
    while ids := list(session.messages.values_list("id", flat=True)[:_BATCH]):
        SessionMessage.objects.filter(id__in=ids).only("id").delete()
    index_cache.drop(
        session.base_id, lambda part: isinstance(part, _SessionPartition) and part.row == session.row
    )


def _entry(message: SessionMessage) -> IndexEntry:
    vectors = message.embedding
    return IndexEntry(
        row=message.number,
        text=searchable_text(message),
        vectors=encoders.unpack_vectors(vectors.vectors, vectors.windows),
        trusted=vectors.trusted,
        created_at=message.created_at.timestamp(),
        expires_at=message.expires_at.timestamp() if message.expires_at else math.inf,
        thread=(None, "session"),
    )


@dataclass(frozen=True)
class _SessionPartition:
    """A session in the index cache. Messages are only ever appended, so their number is its revision."""

    base_id: UUID
    profile: str
    row: int
    user_id: str | None
    everyone = False

    def is_stale(self, segment: Segment, revision: int) -> bool:
        return False

    def catch_up(self, segment: Segment, revision: int) -> None:
        messages = SessionMessage.objects.filter(session_id=self.row).select_related("embedding")
        for after in range(segment.revision or 0, revision, _BATCH):
            last = min(after + _BATCH, revision)
            batch = messages.filter(number__gt=after, number__lte=last, embedding__isnull=False)
            # The base changed its profile, and the job has not come to this session yet.
            if outdated := [message for message in batch if message.embedding.profile != self.profile]:
                base = MemoryBase(id=self.base_id, active_embedding=self.profile)
                renewed = build_message_embeddings(outdated, embed_messages(base, outdated))
                for row in renewed:
                    row.message.embedding = row
                size = sum(len(row.vectors) + getsizeof(row.message.content) for row in renewed)
                deferred.write(partial(_replace_vectors, base, renewed), size=size)
            segment.add([_entry(message) for message in batch if message.embedding.profile == self.profile])
            segment.revision = last


@dataclass(frozen=True)
class Score:
    value: float
    shares: dict[str, float]


@dataclass(frozen=True)
class SessionQuery:
    """A query, embedded once for all the layers of a session.

    `among` are the messages that it may find. Even a masked one's score would confirm a guess at it.
    """

    profile: Profile
    probe: Probe
    cutoff: Cutoff
    rerank: bool = False
    among: Q | None = None

    @classmethod
    def of(
        cls, base: MemoryBase, text: str, cutoff: Cutoff, *, rerank: bool = False, among: Q | None = None
    ) -> "SessionQuery":
        profile, text = (
            embedding_profiles.get_profile(base.active_embedding),
            redact_barred(base.sensitive_data, text),
        )
        probe = profile.build_probe(text, profile.encoder.query(text), timezone.now())
        return cls(profile, probe, cutoff, rerank, among)

    def gather(self, segment: Segment, rows: Ints | None = None) -> Candidates | None:
        return gather_candidates(
            [segment], replace(self.probe, rows=rows), max(CANDIDATE_DEPTH, self.cutoff.limit)
        )

    def best(self, found: Candidates | None, read: ReadTexts) -> dict[int, Score]:
        """The rows that make the cut, best first."""
        if found is None:
            return {}
        ranking = rank_candidates(
            found, self.probe, self.profile.calibration, rerank=read if self.rerank else None
        )
        return {
            ranking.rows[position]: Score(score, ranking.shares(position))
            for position, score in enumerate(ranking.scores[: self.cutoff.limit])
            if score >= self.cutoff.threshold
        }


def find_messages(
    session: Session, question: SessionQuery, *, among: Ints | None = None
) -> list[tuple[SessionMessage, Score]]:
    """`among` are the only numbers that may be found."""

    def read(numbers: Iterable[int]) -> dict[int, SessionMessage]:
        return {message.number: message for message in session.messages.filter(number__in=numbers)}

    if question.among:
        allowed = np.fromiter(
            session.messages.filter(question.among).values_list("number", flat=True), np.int64
        )
        among = allowed if among is None else np.intersect1d(among, allowed)
    transcript = _SessionPartition(session.base_id, question.profile.name, session.row, session.user_id)
    with index_cache.current(transcript, session.last_number) as segment:
        found = question.gather(segment, among)
    scores = question.best(
        found, lambda numbers: {n: searchable_text(message) for n, message in read(numbers).items()}
    )
    messages = read(scores)
    return [(messages[number], score) for number, score in scores.items() if number in messages]
