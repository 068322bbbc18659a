"""Tells which queries ask the same thing.

The searches that found no likely match, with those that ask the same thing grouped.

What an agent, or the base's owner, says of a search that was made.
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
from memorybase.insight import questions
from memorybase.insight.models import Question
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase, max_sensitivity_q, unexpired_q
from memorybase.privacy.digests import query_digest
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.query import Hit
from memorybase.search.search import SearchRequest, search_memories
from memorybase.search.text import LIGHT_WEIGHT, extract_keywords, extract_terms, has_words
from memorybase.sessions.models import SessionMessage
from metrics.recall import STEPS, Period, TimeRange, is_success
from strategies.statements.wording import names

# Of the way from the cosine of unrelated texts to that of equal ones: by itself, and with words in common.
_SURELY, _LIKELY = 0.85, 0.6
_STEM = 5


def _topic(text: str) -> set[str]:
    """A name lifts the cosine of any two questions about that person, so it is no word in common."""
    subjects = {"user", *extract_terms(" ".join(name for name in names(text) if name.upper() not in text))}
    return {
        each.term[:_STEM]
        for each in extract_keywords(text)
        if each.weight > LIGHT_WEIGHT and each.term not in subjects
    }


def _group_heads(profile: Profile, texts: Sequence[str]) -> list[int]:
    """For each text, the position of the one that heads its group.

    Each joins the closest of the earlier heads, and never a follower, so that a group cannot drift.
    """
    found, floor = list(range(len(texts))), profile.calibration.floor
    read = [at for at, text in enumerate(texts) if has_words(text) and profile.can_read(text)]
    if not read:
        return found
    vectors, topics = (
        np.stack([profile.encoder.query(texts[at]) for at in read]),
        [_topic(texts[at]) for at in read],
    )
    closeness, leading = (vectors @ vectors.T - floor) / (1 - floor), list[int]()

    def are_alike(one: int, other: int) -> bool:
        shares_most = 2 * len(topics[one] & topics[other]) > max(len(topics[one]), len(topics[other]))
        return bool(closeness[one, other] >= (_LIKELY if shares_most else _SURELY))

    for each, at in enumerate(read):
        if alike := [head for head in leading if are_alike(each, head)]:
            found[at] = read[max(alike, key=closeness[each].__getitem__)]
        else:
            leading.append(each)
    return found


# Each is embedded whenever the list is drawn up.
MAX_WORDINGS = 300
_NEAREST = 3
# How many of a group's searches are made again. Each of a hosted base's is a request to mem0.
_MOST_CHECKED, _MOST_CHECKED_IF_HOSTED = 20, 5


class MissFilters(ScopedInput):
    range: TimeRange = "week"


class Dismissal(Input):
    retrieval_ids: Annotated[list[Id], Field(min_length=1, max_length=limits.BATCH)]


@dataclass(frozen=True)
class Wording:
    """`latest` is the last of the `count` searches that were worded this way."""

    latest: LoggedQuery
    count: int


@dataclass(frozen=True)
class SearchReplay:
    """A logged search, as far as it can be made again. It is not `exact` if some of it was not logged."""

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
        """Whether it has a likely match that the agent has not had, and rejected, already."""
        likely = [hit.memory for hit in self.hits if is_success(hit.score)]
        if self.exact and not is_success(self.latest.best_score):
            return bool(likely)
        return any(map(self._is_new, likely))

    def _is_new(self, memory: Memory) -> bool:
        """Whether the search did not return this text at the time."""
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
    """`wordings` are in order, the commonest first. `logged` holds their searches, among others."""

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
    def mark(self) -> str:
        """It stays the same as more searches miss."""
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
        marks = [wording.latest.miss for wording in self.wordings]
        own = self.logged.filter(Q(miss__in=marks) | Q(id=self.example.id), base=self.base)
        counted = own.values("miss", "user_id", "agent_id", "all_users").annotate(
            count=Count("id"), latest=Max("id")
        )
        return list(counted.order_by("-latest").values_list("latest", "count", "user_id"))

    @property
    def users(self) -> int:
        return len({user_id for *_, user_id in self._counts if user_id})

    @cached_property
    def searches(self) -> list[Wording]:
        """The newest of its searches, one for each wording in each scope."""
        most = _MOST_CHECKED_IF_HOSTED if self.base.is_hosted else _MOST_CHECKED
        counts = {latest: count for latest, count, _ in self._counts[:most]}
        return [
            Wording(query, counts[query.id]) for query in self.logged.filter(id__in=counts).order_by("-id")
        ]

    @property
    def unchecked(self) -> int:
        """How many more there are than `searches`."""
        return len(self._counts) - len(self.searches)

    @cached_property
    def checked(self) -> list[ReplayedWording]:
        return [replay_wording(self.base, each) for each in self.searches]

    @property
    def found_now(self) -> bool:
        return bool(self.checked) and not self.unchecked and all(each.found_now for each in self.checked)


def visible_queries() -> QuerySet[LoggedQuery]:
    """The queries that may be shown. One that is a copy of a message lasts only as long as that does."""
    messages = SessionMessage.objects.filter(unexpired_q(), pk=OuterRef("message_id"))
    return LoggedQuery.objects.filter(Q(message=None) | Exists(messages))


def _grouped(base: MemoryBase, logged: QuerySet[LoggedQuery], wordings: Sequence[Wording]) -> list[Miss]:
    texts, groups = [wording.latest.text for wording in wordings], dict[int, Miss]()
    for head, wording in zip(
        _group_heads(embedding_profiles.get_profile(base.active_embedding), texts), wordings, strict=True
    ):
        groups.setdefault(head, Miss(base, logged)).wordings.append(wording)
    return list(groups.values())


def list_misses(bases: QuerySet[MemoryBase], filters: MissFilters) -> list[Miss]:
    """The commonest first."""
    deferred.flush()
    missed = visible_queries().filter(
        base__in=bases,
        miss__isnull=False,
        created_at__gte=Period(filters.range, STEPS[filters.range][0], timezone.now()).since,
        **filters.model_dump(include=set(ScopedInput.model_fields), exclude_none=True),
    )
    counted = missed.values("base_id", "miss").annotate(count=Count("id"), latest=Max("id"))
    counts = dict(counted.order_by("-count", "-latest").values_list("latest", "count")[:MAX_WORDINGS])
    by_base: defaultdict[UUID, list[Wording]] = defaultdict(list)
    for query in sorted(missed.filter(id__in=counts), key=lambda query: (-counts[query.id], -query.id)):
        by_base[query.base_id].append(Wording(query, counts[query.id]))
    groups = [
        miss for base in bases.filter(id__in=by_base) for miss in _grouped(base, missed, by_base[base.id])
    ]
    return sorted(groups, key=lambda miss: (miss.count, miss.last_at), reverse=True)


def get_miss(base: MemoryBase, query: LoggedQuery, range_: TimeRange) -> Miss:
    """The group that the query is in. One that is in none stands alone."""
    for miss in list_misses(MemoryBase.objects.filter(id=base.id), MissFilters(range=range_)):
        if any(wording.latest.miss == query.miss for wording in miss.wordings):
            # The caller's own base learns of the caller's writes, which a search must then wait for.
            return Miss(base, miss.logged, miss.wordings)
    return Miss(base, base.queries.filter(id=query.id), [Wording(query, 1)])


def replay_wording(base: MemoryBase, wording: Wording) -> ReplayedWording:
    """Makes the agent's search again. An inactive base would refuse it, so there it returns nothing."""
    repeat = SearchReplay.from_log(wording.latest)
    cleared = max_sensitivity_q(repeat.max_sensitivity)
    hits = search_memories(base, repeat.request, condition=cleared).hits if base.is_active else []
    return ReplayedWording(wording.latest, wording.count, hits, repeat.exact)


def nearest_memories(base: MemoryBase, query: LoggedQuery) -> list[Hit]:
    """The best memories in the search's scope now, however low the scores, and whatever its filters."""
    loosened = {"limit": _NEAREST, "threshold": 0, "filters": None}
    return search_memories(base, SearchReplay.from_log(query).request.model_copy(update=loosened)).hits


@transaction.atomic
def dismiss_misses(base: MemoryBase, retrieval_ids: Sequence[UUID]) -> int:
    """Takes every search so far that was worded as one of these off the list. No figure changes."""
    marks = base.queries.filter(retrieval_id__in=retrieval_ids, miss__isnull=False).values_list(
        "miss", flat=True
    )
    count = base.queries.filter(miss__in=set(marks)).update(miss=None)
    if count:
        audit.record(Action.MISS_DISMISS, base, count=count)
    return count


class Feedback(questions.Expectations):
    """With `memory_ids` or `expected`, the search becomes a test question."""

    retrieval_id: Id
    helpful: bool | None = Field(None, description="False lists the search as a miss, and true takes it off.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.helpful is None and not (self.memory_ids or self.expected):
            raise Invalid.field(
                "helpful", Message("Say whether it was helpful, or give memory_ids or expected.")
            )
        return self


def get_logged_query(caller: Caller, base: MemoryBase, retrieval_id: UUID) -> LoggedQuery:
    deferred.flush()
    return get_or_404(
        visible_queries().filter(base=base, **caller.scope),
        Message("search in the log"),
        retrieval_id=retrieval_id,
    )


def _as_question(query: LoggedQuery, expecting: questions.Expectations) -> questions.QuestionRequest:
    """In the scope that it had."""
    asked = SearchReplay.from_log(query).request.model_dump(
        include={"query", "user_id", "agent_id", "all_users"}
    )
    return questions.QuestionRequest(**asked, memory_ids=expecting.memory_ids, expected=expecting.expected)


@transactions.idempotent_atomic()
def save_miss_as_questions(miss: Miss, expecting: questions.Expectations) -> list[questions.SavedQuestion]:
    """Makes a test question of a miss in each of its scopes that can see the expected memories."""
    # Under the lock, so that an erasure finds either the logged query or the question made of it.
    base = changes.lock_base(miss.base)
    questions.require_memories(base, expecting)
    expected = base.memories.filter(id__in=expecting.memory_ids)
    by_scope: dict[object, LoggedQuery] = {}
    for query in [miss.example, *(each.latest for each in miss.searches)]:
        seen = expected.seen_by(query.user_id, query.agent_id, all_users=bool(query.all_users))
        if seen.count() == len(set(expecting.memory_ids)) and base.queries.filter(id=query.id).exists():
            by_scope.setdefault((query.user_id, query.agent_id, bool(query.all_users)), query)
    if not by_scope:
        raise Invalid.field("memory_ids", Message("None of these searches has the memory in its scope."))
    asked = [questions.build_question(base, _as_question(query, expecting)) for query in by_scope.values()]
    return questions.save_questions(base, asked)


def record_feedback(caller: Caller, base: MemoryBase, feedback: Feedback) -> Question | None:
    """The recall rate stays as it is: it says what the scores said."""
    # The search may not be in the log yet, and cannot get there while the lock is held.
    deferred.flush(limits.WAIT_SECONDS)
    with transactions.idempotent_atomic():
        # Under the lock, so that an erasure finds either the logged query or the question made of it.
        base = changes.lock_base(base)
        query = get_logged_query(caller, base, feedback.retrieval_id)
        seen = caller.memories(base).seen_by(query.user_id, query.agent_id, all_users=bool(query.all_users))
        known = set(seen.filter(id__in=feedback.memory_ids).values_list("id", flat=True))
        if unknown := [memory_id for memory_id in feedback.memory_ids if memory_id not in known]:
            raise Invalid.field(
                "memory_ids", Message("The search's scope has no memory {unknown}.", unknown=unknown[0])
            )
        if feedback.helpful is not None:
            query.miss = None if feedback.helpful else query_digest(base.id, query.text)
            query.save(update_fields=["miss"])
        audit.record(Action.SEARCH_FEEDBACK, base, targets=[query.retrieval_id], scopes=[query])
        if not (feedback.memory_ids or feedback.expected):
            return None
        return questions.save_question(base, _as_question(query, feedback)).question
