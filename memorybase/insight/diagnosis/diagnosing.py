"""Finds the text that was expected, and follows it through a search that leaves no trace."""

import heapq
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, Self

from django.conf import settings
from pydantic import Field, model_validator

from memorybase import limits
from memorybase.access.caller import one
from memorybase.bases.models import Memory, MemoryBase
from memorybase.engine import catalogue
from memorybase.errors import Invalid
from memorybase.inputs import Id
from memorybase.insight.diagnosis.likeness import ENOUGH, Expectation
from memorybase.insight.diagnosis.traces import Stage, Trace, beyond_search, of_memory
from memorybase.memories.search import QueryText, SearchRequest, query_of, search
from memorybase.privacy.inspection import kinds_in
from memorybase.privacy.policy import Handling, barred, cleaned, why_blocked
from memorybase.retrieval.query import Hit

MatchedBy = Literal["id", "words", "meaning"]

_LOOKED_AT = 20
_NEAREST = 3


class DiagnosisRequest(SearchRequest):
    """The search as the agent made it, and either `expected` or `memory_id`."""

    expected: QueryText | None = Field(None, description="What should have come back, in about its words.")
    memory_id: Id | None = None

    @model_validator(mode="after")
    def _names_what_was_expected(self) -> Self:
        if (self.expected is None) == (self.memory_id is None):
            raise Invalid.field("expected", "Give either the text that you expected, or a memory_id.")
        return self


@dataclass(frozen=True)
class Diagnosis:
    """`others` are the memories that outranked it or, if nothing matched, the nearest to its text."""

    stage: Stage
    detail: str
    trace: Trace | None = None
    matched_by: MatchedBy | None = None
    score: float | None = None
    rank: int | None = None
    others: list[Hit] = field(default_factory=list)


def _place(hits: list[Hit], memory: Memory) -> int | None:
    return next((place for place, hit in enumerate(hits, start=1) if hit.memory.row == memory.row), None)


def _in_ranking(base: MemoryBase, request: SearchRequest, memory: Memory) -> Diagnosis:
    if (
        request.filters
        and not base.memories.filter(request.filters.condition(base.id), row=memory.row).exists()
    ):
        return Diagnosis(Stage.FILTERED, "The search's filters leave it out. They match exactly.")
    returned = search(base, request).hits
    if rank := _place(returned, memory):
        detail = f"The search returns it now, as result {rank} of {len(returned)}."
        return Diagnosis(Stage.RECALLED, detail, score=returned[rank - 1].score, rank=rank)
    query = query_of(base, request)
    cutoff = query.strategy_cutoffs.get(memory.strategy_id, query.cutoff)
    governor = "its strategy's" if memory.strategy_id else "the base's"
    ranked = search(base, request.model_copy(update={"limit": limits.RESULTS, "threshold": 0})).hits
    rank = _place(ranked, memory)
    score = ranked[rank - 1].score if rank else None
    if (ranked[(rank or 0) - 1].score if ranked else 0) < cutoff.threshold:
        whose = governor if request.threshold is None else "the search's"
        detail = (
            f"Its score is under {whose} threshold of {cutoff.threshold:g}. "
            "Lower the threshold, or word the memory more as it is asked for."
        )
        return Diagnosis(Stage.UNDER_THRESHOLD, detail, score=score, rank=rank)
    is_full = len(returned) == query.cutoff.limit
    whose = "the search's" if request.limit else "the base's" if is_full else governor
    place = f"It is in place {rank}" if rank else f"It is not among the best {len(ranked):,}"
    detail = (
        f"{place}, and {whose} limit is {query.cutoff.limit if is_full else cutoff.limit}. "
        "Raise the limit, try rerank, or remove what crowds it out."
    )
    return Diagnosis(Stage.OUTRANKED, detail, score=score, rank=rank, others=returned[:_NEAREST])


def _follow(base: MemoryBase, request: SearchRequest, trace: Trace, matched_by: MatchedBy) -> Diagnosis:
    can_be_found = trace.stage == Stage.RECALLED and trace.memory
    found = _in_ranking(base, request, can_be_found) if can_be_found else Diagnosis(trace.stage, trace.detail)
    return replace(found, trace=trace, matched_by=matched_by)


def _near(base: MemoryBase, request: SearchRequest, expected: str) -> list[Hit]:
    """In the search's scope first, since many other users may have the same memory."""
    asked = SearchRequest(query=expected, limit=_LOOKED_AT, threshold=0)
    scope = request.model_dump(include={"user_id", "agent_id", "all_users"})
    hits = chain(
        *(search(base, asked.model_copy(update=where)).hits for where in (scope, {"all_users": True}))
    )
    return list({hit.memory.row: hit for hit in hits}.values())


def _barred(base: MemoryBase, expected: str) -> Diagnosis | None:
    if not (kinds := kinds_in(expected) & barred(base.sensitive_data)):
        return None
    if base.sensitive_data == Handling.BLOCK:
        return Diagnosis(Stage.BLOCKED, f"{why_blocked(kinds)} Change the base's sensitive_data to store it.")
    found = " and ".join(sorted(kind.phrase for kind in kinds))
    return Diagnosis(Stage.BLOCKED, f"It holds {found}, which this base redacts before anything is stored.")


def _unseen(base: MemoryBase, near: list[Hit]) -> Diagnosis:
    detail = (
        f"No memory says this, and nor does a session or a capture of the last {settings.JOB_DAYS} days in "
        "this scope. It was never sent, was worded quite differently, or was deleted."
    )
    if not base.strategies.filter(enabled=True).exists():
        detail += " The base has no strategy switched on, so it captures nothing."
    return Diagnosis(Stage.NEVER_CAPTURED, detail, others=near[:_NEAREST])


def _best(scored: list[tuple[float, Trace]]) -> Trace:
    """The best fit in the scope, since that is where the caller expected it."""

    def order(pair: tuple[float, Trace]) -> tuple[object, ...]:
        fit, trace = pair
        return trace.stage == Stage.OTHER_SCOPE, -fit, Stage.values.index(trace.stage), len(trace.text)

    return min(scored, key=order)[1]


def diagnose(base: MemoryBase, request: DiagnosisRequest) -> Diagnosis:
    if request.expected is None:
        memory = one(base.memories.all(), "memory", id=request.memory_id)
        return _follow(base, request, of_memory(memory, request), "id")
    blocked = _barred(base, request.expected)
    if blocked and base.sensitive_data == Handling.BLOCK:
        return blocked
    found = _sought(base, request, cleaned(base.sensitive_data, request.expected)[: limits.QUERY])
    if blocked and found.trace:
        return replace(found, detail=f"{found.detail} {blocked.detail}")
    return blocked or found


def _sought(base: MemoryBase, request: SearchRequest, expected: str) -> Diagnosis:
    expectation, near = Expectation(expected), _near(base, request, expected)
    scored = [(expectation.fit(hit.memory.content), of_memory(hit.memory, request)) for hit in near]
    others = ((expectation.fit(trace.text), trace) for trace in beyond_search(base, request))
    scored += heapq.nlargest(_LOOKED_AT, others, key=lambda pair: pair[0])
    if by_words := [pair for pair in scored if pair[0] >= ENOUGH]:
        trace = _best(by_words)
        # What capture skipped as a repeat, or kept in other words, is a memory all the same.
        if trace.memory or not (by_meaning := _by_meaning(base, expectation, scored, memories_only=True)):
            return _follow(base, request, trace, "words")
        return _follow(base, request, by_meaning, "meaning")
    if by_meaning := _by_meaning(base, expectation, scored, memories_only=False):
        return _follow(base, request, by_meaning, "meaning")
    return _unseen(base, near)


def _by_meaning(
    base: MemoryBase, expectation: Expectation, scored: list[tuple[float, Trace]], *, memories_only: bool
) -> Trace | None:
    profile = catalogue.profile(base.active_embedding)
    traces = [t for _, t in scored if not memories_only or (t.memory and t.stage != Stage.OTHER_SCOPE)]
    close = [(cosine, trace) for trace in traces if (cosine := expectation.meaning(profile, trace.text))]
    return _best(close) if close else None
