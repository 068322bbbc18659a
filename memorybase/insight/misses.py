"""Lists the searches that found no likely match, and takes feedback on searches.

A logged query is a miss while its `miss` column holds the digest of its wording. Searches with one digest are
a `Wording`, and wordings that ask the same thing are grouped as one `Miss`. A miss can be searched again to
see whether it is mended, dismissed, or kept as a test question.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Self
from uuid import UUID

import numpy as np
from django.db import transaction
from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone
from pydantic import Field, model_validator

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.models import Action
from memorybase.capture.models import LoggedQuery
from memorybase.core import deferred, limits, transactions
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Id, Input, ScopedInput, parse
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles
from memorybase.engine.adapter import engine_for
from memorybase.insight import questions
from memorybase.insight.models import Question
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase, unexpired_q
from memorybase.privacy.digests import query_digest
from memorybase.privacy.sensitivity import Sensitivity, max_sensitivity_q
from memorybase.search.query import Hit
from memorybase.search.search import SearchRequest, search_memories
from memorybase.search.text import LIGHT_WEIGHT, extract_keywords, extract_terms
from memorybase.sessions.models import SessionMessage
from metrics.recall import STEPS, Period, TimeRange, is_success
from strategies.statements import names

# The most wordings that are listed, since each is embedded whenever the list is drawn up.
MAX_WORDINGS = 300
_NEAREST_COUNT = 3
# How many of a group's searches are made again. Each of a hosted base's is a request to mem0.
_MAX_CHECKED, _MAX_CHECKED_IF_REMOTE = 20, 5
# How close two queries must be to ask the same thing, on a scale from unrelated texts (0) to equal ones (1).
_ALIKE, _ALIKE_WITH_SHARED_WORDS = 0.85, 0.6
# Topic words are compared by their first so many letters.
_STEM_LENGTH = 5


class MissFilters(ScopedInput):
    range: TimeRange = "week"


class Dismissal(Input):
    retrieval_ids: Annotated[list[Id], Field(min_length=1, max_length=limits.BATCH)]


class Feedback(questions.Expectations):
    """With `memory_ids` or `expected`, the search becomes a test question."""

    retrieval_id: Id
    helpful: bool | None = Field(None, description="False lists the search as a miss, and true takes it off.")

    @model_validator(mode="after")
    def _require_some_feedback(self) -> Self:
        if self.helpful is None and not (self.memory_ids or self.expected):
            detail = Message("Say whether it was helpful, or give memory_ids or expected.")
            raise Invalid.field("helpful", detail)
        return self


@dataclass(frozen=True)
class Wording:
    """The searches that were worded alike: how many there were, and the latest of them."""

    latest: LoggedQuery
    count: int


@dataclass(frozen=True)
class SearchReplay:
    """The request that repeats a logged search. It is not `exact` if some of the search was not logged."""

    request: SearchRequest
    max_sensitivity: str
    exact: bool

    @classmethod
    def from_log(cls, query: LoggedQuery) -> "SearchReplay":
        options = dict(query.options or {})
        max_sensitivity = options.pop("max_sensitivity", Sensitivity.CONFIDENTIAL)
        exact = query.options is not None and not options.pop("other_filters", False)
        # A placeholder may have made the text longer than a query may be, or spoilt a filter.
        asked: dict[str, Any] = {
            "query": query.text[: limits.QUERY],
            "user_id": query.user_id,
            "agent_id": query.agent_id,
            "all_users": bool(query.all_users),
        }
        try:
            return cls(parse(SearchRequest, asked | options), max_sensitivity, exact)
        except Invalid:
            return cls(parse(SearchRequest, asked | options | {"filters": None}), max_sensitivity, False)


@dataclass(frozen=True)
class ReplayedWording(Wording):
    """One wording in one scope, with what the agent's search returns now."""

    hits: list[Hit]
    exact: bool

    @cached_property
    def found_now(self) -> bool:
        """Whether it now has a likely match, other than one that the agent already got and rejected."""
        likely = [hit.memory for hit in self.hits if is_success(hit.score)]
        if self.exact and not is_success(self.latest.best_score):
            return bool(likely)
        return any(map(self._is_new, likely))

    def _is_new(self, memory: Memory) -> bool:
        """Whether the memory's present text is one that the search did not return at the time."""
        query = self.latest
        if self.exact and memory.row not in query.returned:
            return True
        if memory.updated_at <= query.created_at:
            return False
        then = memory.versions.filter(updated_at__lte=query.created_at).order_by("version").last()
        if then:
            return bool(then.content != memory.content)
        return memory.version == 1 or memory.stated_at > query.created_at


@dataclass
class Miss:
    """A group of missed searches that ask the same thing.

    `wordings` are in order, the commonest first. `logged` holds their searches, among others.
    """

    base: MemoryBase
    logged: QuerySet[LoggedQuery]
    wordings: list[Wording] = field(default_factory=list)

    @property
    def example(self) -> LoggedQuery:
        return self.wordings[0].latest

    @property
    def id(self) -> UUID:
        return self.example.retrieval_id

    @property
    def digest(self) -> str:
        """The digest of its commonest wording. Unlike `id`, it stays the same as more searches miss."""
        return str(self.example.miss)

    @property
    def count(self) -> int:
        return sum(wording.count for wording in self.wordings)

    @property
    def last_at(self) -> datetime:
        return max(wording.latest.created_at for wording in self.wordings)

    @cached_property
    def _counts(self) -> list[tuple[int, int, str | None]]:
        """For each wording in each scope, newest first: its last search's id, its count and its user."""
        digests = [wording.latest.miss for wording in self.wordings]
        own = self.logged.filter(Q(miss__in=digests) | Q(id=self.example.id), base=self.base)
        by_scope = own.values("miss", "user_id", "agent_id", "all_users")
        counted = by_scope.annotate(count=Count("id"), latest=Max("id"))
        return list(counted.order_by("-latest").values_list("latest", "count", "user_id"))

    @property
    def users(self) -> int:
        return len({user_id for *_, user_id in self._counts if user_id})

    @cached_property
    def searches(self) -> list[Wording]:
        """The newest of its searches, one for each wording in each scope."""
        most = _MAX_CHECKED_IF_REMOTE if engine_for(self.base).is_remote else _MAX_CHECKED
        counts = {latest: count for latest, count, _ in self._counts[:most]}
        queries = self.logged.filter(id__in=counts).order_by("-id")
        return [Wording(query, counts[query.id]) for query in queries]

    @property
    def unchecked(self) -> int:
        """How many pairs of a wording and a scope are too old to be among `searches`."""
        return len(self._counts) - len(self.searches)

    @cached_property
    def checked(self) -> list[ReplayedWording]:
        """Its `searches`, each made again now. An inactive base would refuse them, so they find nothing."""
        base, replayed = self.base, []
        for wording in self.searches:
            replay = SearchReplay.from_log(wording.latest)
            readable = max_sensitivity_q(replay.max_sensitivity)
            hits = search_memories(base, replay.request, condition=readable).hits if base.is_active else []
            replayed.append(ReplayedWording(wording.latest, wording.count, hits, replay.exact))
        return replayed

    @property
    def found_now(self) -> bool:
        """Whether the miss is mended: all of its searches were made again, and each found a likely match."""
        return bool(self.checked) and not self.unchecked and all(each.found_now for each in self.checked)


def visible_queries() -> QuerySet[LoggedQuery]:
    """Returns the logged queries that may be shown. A copy of a message lasts only as long as the message."""
    messages = SessionMessage.objects.filter(unexpired_q(), pk=OuterRef("message_id"))
    return LoggedQuery.objects.filter(Q(message=None) | Exists(messages))


def list_misses(bases: QuerySet[MemoryBase], filters: MissFilters) -> list[Miss]:
    """Returns the bases' misses in the range, the commonest first."""
    deferred.flush()
    missed = visible_queries().filter(
        base__in=bases,
        miss__isnull=False,
        created_at__gte=Period(filters.range, STEPS[filters.range][0], timezone.now()).since,
        **filters.scope_ids(),
    )
    counted = missed.values("base_id", "miss").annotate(count=Count("id"), latest=Max("id"))
    counts = dict(counted.order_by("-count", "-latest").values_list("latest", "count")[:MAX_WORDINGS])
    by_base: defaultdict[UUID, list[Wording]] = defaultdict(list)
    for query in sorted(missed.filter(id__in=counts), key=lambda query: (-counts[query.id], -query.id)):
        by_base[query.base_id].append(Wording(query, counts[query.id]))
    groups = []
    for base in bases.filter(id__in=by_base):
        groups += _group_wordings(base, missed, by_base[base.id])
    return sorted(groups, key=lambda miss: (miss.count, miss.last_at), reverse=True)


def _group_wordings(
    base: MemoryBase, logged: QuerySet[LoggedQuery], wordings: Sequence[Wording]
) -> list[Miss]:
    """Groups the wordings that ask the same thing.

    Each is compared only with the wordings that head a group, and joins the closest that is alike. It is
    never compared with a group's later members, so a group cannot drift from its first wording.
    """
    profile = embedding_profiles.get_profile(base.active_embedding)
    texts = [wording.latest.text for wording in wordings]
    # For each wording, the position of the one that heads its group.
    head_of = list(range(len(texts)))
    readable = [at for at, text in enumerate(texts) if profile.trusts_query(text)]
    if readable:
        vectors = np.stack([profile.encoder.query(texts[at]) for at in readable])
        topics = [_topic_words(texts[at]) for at in readable]
        floor = profile.calibration.floor
        closeness = (vectors @ vectors.T - floor) / (1 - floor)

        def are_alike(one: int, other: int) -> bool:
            shares_most = 2 * len(topics[one] & topics[other]) > max(len(topics[one]), len(topics[other]))
            return bool(closeness[one, other] >= (_ALIKE_WITH_SHARED_WORDS if shares_most else _ALIKE))

        heads: list[int] = []
        for number, at in enumerate(readable):
            if alike := [head for head in heads if are_alike(number, head)]:
                head_of[at] = readable[max(alike, key=closeness[number].__getitem__)]
            else:
                heads.append(number)

    groups: dict[int, Miss] = {}
    for head, wording in zip(head_of, wordings, strict=True):
        groups.setdefault(head, Miss(base, logged)).wordings.append(wording)
    return list(groups.values())


def _topic_words(text: str) -> set[str]:
    """Returns the stems that say what a query is about.

    Names are left out, since a name already lifts the cosine of any two questions about that person.
    """
    subjects = {"user", *extract_terms(" ".join(name for name in names(text) if name.upper() not in text))}
    return {
        keyword.term[:_STEM_LENGTH]
        for keyword in extract_keywords(text)
        if keyword.weight > LIGHT_WEIGHT and keyword.term not in subjects
    }


def get_miss(base: MemoryBase, query: LoggedQuery, range_: TimeRange) -> Miss:
    """Returns the miss that a query is in. A query that is in none makes a miss of its own."""
    for miss in list_misses(MemoryBase.objects.filter(id=base.id), MissFilters(range=range_)):
        if any(wording.latest.miss == query.miss for wording in miss.wordings):
            # The caller's `base` object has the revision of the caller's writes, so a replay finds them.
            return Miss(base, miss.logged, miss.wordings)
    return Miss(base, base.queries.filter(id=query.id), [Wording(query, 1)])


def nearest_memories(base: MemoryBase, query: LoggedQuery) -> list[Hit]:
    """Returns the best memories in the search's scope now, whatever their scores and its filters."""
    loosened = {"limit": _NEAREST_COUNT, "threshold": 0, "filters": None}
    return search_memories(base, SearchReplay.from_log(query).request.model_copy(update=loosened)).hits


@transaction.atomic
def dismiss_misses(base: MemoryBase, retrieval_ids: Sequence[UUID]) -> int:
    """Takes every search so far that was worded as one of these off the list. No figure changes."""
    named = base.queries.filter(retrieval_id__in=retrieval_ids, miss__isnull=False)
    digests = named.values_list("miss", flat=True)
    count = base.queries.filter(miss__in=set(digests)).update(miss=None)
    if count:
        audit.record(Action.MISS_DISMISS, base, count=count)
    return count


def get_logged_query(caller: Caller, base: MemoryBase, retrieval_id: UUID) -> LoggedQuery:
    deferred.flush()
    queries = visible_queries().filter(base=base, **caller.scope)
    return get_or_404(queries, Message("search in the log"), retrieval_id=retrieval_id)


def _question_request(query: LoggedQuery, wanted: questions.Expectations) -> questions.QuestionRequest:
    """Returns the request for a test question with the logged query's text and scope."""
    search = SearchReplay.from_log(query).request
    asked = search.model_dump(include={"query", "user_id", "agent_id", "all_users"})
    return questions.QuestionRequest(**asked, memory_ids=wanted.memory_ids, expected=wanted.expected)


@transactions.idempotent_atomic()
def save_miss_as_questions(miss: Miss, expectations: questions.Expectations) -> list[questions.SavedQuestion]:
    """Makes a test question of a miss in each of its scopes that can see the expected memories."""
    # Under the lock, so that an erasure finds either the logged query or the question made of it.
    base = changes.lock_base(miss.base)
    questions.require_memories(base, expectations)
    expected = base.memories.filter(id__in=expectations.memory_ids)
    by_scope: dict[object, LoggedQuery] = {}
    for query in [miss.example, *(each.latest for each in miss.searches)]:
        seen = expected.seen_by(query.user_id, query.agent_id, all_users=bool(query.all_users))
        if seen.count() == len(set(expectations.memory_ids)) and base.queries.filter(id=query.id).exists():
            by_scope.setdefault((query.user_id, query.agent_id, bool(query.all_users)), query)
    if not by_scope:
        raise Invalid.field("memory_ids", Message("None of these searches has the memory in its scope."))
    requests = (_question_request(query, expectations) for query in by_scope.values())
    return questions.save_questions(base, [questions.build_question(base, each) for each in requests])


def record_feedback(caller: Caller, base: MemoryBase, feedback: Feedback) -> Question | None:
    """Marks a search as a miss or as none, and returns the test question if the feedback makes one.

    The recall rate stays as it is, since it reports what the scores said.
    """
    # The search may not be in the log yet, and cannot get there while the lock is held.
    deferred.flush(limits.WAIT_SECONDS)
    with transactions.idempotent_atomic():
        # Under the lock, so that an erasure finds either the logged query or the question made of it.
        base = changes.lock_base(base)
        query = get_logged_query(caller, base, feedback.retrieval_id)
        seen = caller.memories(base).seen_by(query.user_id, query.agent_id, all_users=bool(query.all_users))
        known = set(seen.filter(id__in=feedback.memory_ids).values_list("id", flat=True))
        if unknown := [memory_id for memory_id in feedback.memory_ids if memory_id not in known]:
            detail = Message("The search's scope has no memory {id}.", id=unknown[0])
            raise Invalid.field("memory_ids", detail)
        if feedback.helpful is not None:
            query.miss = None if feedback.helpful else query_digest(base.id, query.text)
            query.save(update_fields=["miss"])
        audit.record(Action.SEARCH_FEEDBACK, base, targets=[query.retrieval_id], scopes=[query])
        if not (feedback.memory_ids or feedback.expected):
            return None
        return questions.save_question(base, _question_request(query, feedback)).question
