"""The search index of a session's messages: their vectors, and finding them by meaning and keyword.

A session is one partition of the index cache that memories use, and the same ranker scores its messages.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from sys import getsizeof
from typing import Any
from uuid import UUID

import numpy as np
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from memorybase.capture.models import LoggedQuery
from memorybase.core import deferred, limits
from memorybase.core.errors import NotFound
from memorybase.core.inputs import parse_zone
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
from memorybase.search.ranking import CANDIDATE_DEPTH, rank_candidates
from memorybase.search.relevance import ReadTexts, judge_ranking, reading_depth
from memorybase.search.segment import IndexEntry, Ints, Segment
from memorybase.sessions.models import MessageEmbedding, Session, SessionMessage

_BATCH = 500
# Only the start of a tool's result is indexed: it can be huge, and the agent waits while it is embedded.
_TOOL_RESULT_LENGTH = 4_000


def searchable_text(message: SessionMessage) -> str:
    """Returns the text that a message is indexed by: its content and its tool calls."""
    calls = [f"{call['function']['name']} {call['function']['arguments']}" for call in message.tool_calls]
    text = "\n".join([message.content, *calls]).strip()
    return text[: _TOOL_RESULT_LENGTH if message.role == "tool" else limits.CONTENT]


def query_text(message: SessionMessage) -> str:
    return searchable_text(message)[: limits.QUERY]


def embed_messages(base: MemoryBase, messages: Sequence[SessionMessage]) -> TextVectors:
    return embed_texts(base, base.active_embedding, filter(None, map(searchable_text, messages)))


def build_message_embeddings(
    messages: Sequence[SessionMessage], embedded: TextVectors
) -> list[MessageEmbedding]:
    """Returns an unsaved embedding for each of the messages that has any text."""
    return [
        MessageEmbedding(message=message, **embedded.columns(text))
        for message in messages
        if (text := searchable_text(message))
    ]


def replace_embeddings(base: MemoryBase, renewed: Sequence[MessageEmbedding]) -> None:
    """Stores new embeddings, except for the messages that were deleted while these were computed."""
    with suppress(NotFound), transaction.atomic():
        changes.lock_base(base)
        old = MessageEmbedding.objects.filter(message__in=[row.message_id for row in renewed])
        still_there = set(old.values_list("message_id", flat=True))
        old.delete()
        MessageEmbedding.objects.bulk_create(row for row in renewed if row.message_id in still_there)


def delete_messages(session: Session) -> None:
    """Deletes a session's messages, its cached index, and the search log's copies of its first message.

    Building a prompt searches with the first user message. A logged query that is not linked to that message
    is recognised by its text.
    """
    if first := session.messages.filter(role="user").order_by("number").first():
        logged = LoggedQuery.objects.filter(**session.owner_fields, created_at__gte=session.created_at)
        unlinked = logged.filter(returned__isnull=True)
        text = query_text(first)
        earliest = unlinked.order_by("id").values_list("id", "text")[:_BATCH]
        unlinked.filter(id__in=[pk for pk, query in earliest if query == text]).delete()
    while ids := list(session.messages.values_list("id", flat=True)[:_BATCH]):
        SessionMessage.objects.filter(id__in=ids).only("id").delete()
    drop_index(session)


def drop_index(session: Session) -> None:
    index_cache.drop(
        session.base_id, lambda part: isinstance(part, _SessionPartition) and part.row == session.row
    )


def _index_entry(message: SessionMessage) -> IndexEntry:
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
    """A session as a partition of the index cache.

    Messages are only ever appended, so the number of the last one serves as the revision, and a cached
    segment is never stale. A process catches up by loading the messages after the last that it has. Removing
    words from messages sets `cleared_at`, which makes it another partition.
    """

    base_id: UUID
    profile: str
    row: int
    user_id: str | None
    cleared_at: datetime | None
    everyone = False

    def is_stale(self, segment: Segment, revision: int) -> bool:
        return False

    def catch_up(self, segment: Segment, revision: int) -> None:
        messages = SessionMessage.objects.filter(session_id=self.row).select_related("embedding")
        for after in range(segment.revision or 0, revision, _BATCH):
            last = min(after + _BATCH, revision)
            batch = messages.filter(number__gt=after, number__lte=last, embedding__isnull=False)
            # The base has changed its profile, and the re-embedding job has not reached this session yet.
            # So they are embedded here, and saved later: a search never waits for the write lock.
            if outdated := [message for message in batch if message.embedding.profile != self.profile]:
                base = MemoryBase(id=self.base_id, active_embedding=self.profile)
                renewed = build_message_embeddings(outdated, embed_messages(base, outdated))
                for row in renewed:
                    row.message.embedding = row
                size = sum(len(row.vectors) + getsizeof(row.message.content) for row in renewed)
                deferred.write(partial(replace_embeddings, base, renewed), size=size)
            current = [message for message in batch if message.embedding.profile == self.profile]
            segment.add([_index_entry(message) for message in current])
            segment.revision = last


@dataclass(frozen=True)
class Score:
    """How well a row matches a query. `shares` says what each signal contributed.

    `passage` is the part that matched, if the row is long.
    """

    value: float
    shares: dict[str, float]
    passage: str | None

    def passage_fields(self, *, whole: bool) -> dict[str, Any]:
        """Returns what the passage adds to a message's JSON. Without `whole`, it replaces the content."""
        names = ["passage"] if whole else ["passage", "content"]
        return dict.fromkeys(names, self.passage) if self.passage else {}


@dataclass(frozen=True)
class SessionQuery:
    """A query that is embedded once, and then run against a session's messages and its working memory.

    `among` is a condition on the messages that it may find. A message that the caller may not read must not
    be found at all, since even its score would confirm a guess at its text. `judge` and `rerank` are as in a
    `Query`.
    """

    profile: Profile
    probe: Probe
    cutoff: Cutoff
    rerank: bool = False
    among: Q | None = None
    judge: bool = True

    @classmethod
    def build(
        cls,
        base: MemoryBase,
        text: str,
        cutoff: Cutoff,
        *,
        rerank: bool = False,
        zone: str | None = None,
        among: Q | None = None,
    ) -> "SessionQuery":
        profile = embedding_profiles.get_profile(base.active_embedding)
        text = redact_barred(base.sensitive_data, text)
        probe = profile.build_probe(
            text, profile.encoder.query(text), timezone.now().astimezone(parse_zone(zone or "UTC"))
        )
        return cls(profile, probe, cutoff, rerank, among)

    def gather(self, segment: Segment, rows: Ints | None = None) -> Candidates | None:
        """Collects the segment's candidates for this query, from `rows` only if they are given."""
        depth = max(CANDIDATE_DEPTH, self.cutoff.limit)
        return gather_candidates([segment], replace(self.probe, rows=rows), depth)

    def rank(self, found: Candidates | None, read: ReadTexts) -> dict[int, Score]:
        """Ranks the candidates, and returns the scores of the rows that pass the cutoff, best first."""
        if found is None:
            return {}
        ranking = rank_candidates(found, self.profile.calibration)
        if self.rerank or (self.judge and self.profile.judged):
            depth = reading_depth(
                rerank=self.rerank, threshold=self.cutoff.threshold, limit=self.cutoff.limit
            )
            ranking = judge_ranking(ranking, self.probe.text, read, depth)
        best = enumerate(ranking.scores[: self.cutoff.limit])
        chosen = [at for at, score in best if score >= self.cutoff.threshold]
        long_rows = [ranking.rows[at] for at in chosen if ranking.windows(at)[0] > 1]
        texts = read(long_rows) if long_rows else {}
        return {
            row: Score(ranking.scores[at], ranking.shares(at), ranking.passage(at, texts.get(row, "")))
            for at, row in ((at, ranking.rows[at]) for at in chosen)
        }


def find_messages(
    session: Session, query: SessionQuery, *, numbers: Ints | None = None
) -> list[tuple[SessionMessage, Score]]:
    """Returns the session's messages that match the query, best first. With `numbers`, only among those."""

    def load(wanted: Iterable[int]) -> dict[int, SessionMessage]:
        return {message.number: message for message in session.messages.filter(number__in=wanted)}

    def read_texts(wanted: Iterable[int]) -> dict[int, str]:
        return {number: searchable_text(message) for number, message in load(wanted).items()}

    if query.among:
        matching = session.messages.filter(query.among).values_list("number", flat=True)
        allowed = np.fromiter(matching, np.int64)
        numbers = allowed if numbers is None else np.intersect1d(numbers, allowed)
    partition = _SessionPartition(
        session.base_id, query.profile.name, session.row, session.user_id, session.cleared_at
    )
    with index_cache.current(partition, session.last_number) as segment:
        candidates = query.gather(segment, numbers)
    scores = query.rank(candidates, read_texts)
    messages = load(scores)
    return [(messages[number], score) for number, score in scores.items() if number in messages]
