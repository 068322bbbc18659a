"""Whether a stored text says what someone expected, though they wrote that down from memory.

Finds the text that was expected, and follows it through a search that leaves no trace.
"""

import heapq
import re
from collections.abc import Set
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, Self
from uuid import UUID

from django.conf import settings
from django.db.models import Q, QuerySet
from pydantic import Field, model_validator

from memorybase.accounts.models import Action, AuditEntry
from memorybase.core import limits
from memorybase.core.errors import Invalid, NotFound
from memorybase.core.inputs import Id
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles
from memorybase.insight.traces import Stage, Trace, trace_memory, unsearchable_traces
from memorybase.memories.models import Memory, MemoryBase, max_sensitivity_q
from memorybase.privacy.digests import user_digest
from memorybase.privacy.policy import Handling, barred_kinds, blocked_reason, redact_barred
from memorybase.privacy.redaction import kinds_in
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.query import Hit
from memorybase.search.search import QueryText, SearchRequest, build_query, search_memories
from memorybase.search.text import Keyword, extract_keywords, extract_terms, split_windows
from metrics.recall import SUCCESS_ABOVE, is_success
from strategies.statements.relations import may_merge
from strategies.statements.wording import is_negation, tokens

# Of the expected text's words, by weight.
MIN_WORD_OVERLAP = 0.8
# Of the way from the cosine of unrelated texts to that of equal ones.
_SAME_MEANING = 0.7

_SPEAKER = re.compile(
    r"\s*(?:(?:the )?user(?:['’]s)?\b|i\b(?:['’]\w+)?|my\b|we\b|our\b|用户的?|我的?)\s*", re.I
)
# "Likes peanuts" opens with no name.
_NAME = re.compile(r"\s*[A-Z][a-z]+(?:['’]s\b|(?<!s)(?= (?:\w+s|had|will|can|cannot|never|\w+ed)\b))\s*")
_STEM = 5


def _denies(text: str) -> bool:
    return any(map(is_negation, tokens(text)))


def _has(term: str, others: Set[str]) -> bool:
    """The stemmer leaves "allergic" and "allergy" a letter apart."""
    stems = (sorted([term, other], key=len) for other in others if term.isalpha())
    return term in others or any(len(short) >= _STEM and long.startswith(short) for short, long in stems)


def _weight(keyword: Keyword) -> float:
    """A verb such as "like" says little in a query, but is what a statement states."""
    return max(keyword.weight, 0.5) if keyword.term.isascii() else keyword.weight


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]


class ExpectedText:
    """ "Ada likes tea" is met by "I like tea" and by "Likes tea", but not by "Bo likes tea"."""

    def __init__(self, text: str) -> None:
        speaker = _SPEAKER.match(text)
        subject = speaker or _NAME.match(text)
        self._bare = text[subject.end() :] if subject and extract_keywords(text[subject.end() :]) else text
        self._whole = self._bare if speaker else text
        self._weights = {
            form: {keyword.term: _weight(keyword) for keyword in extract_keywords(form)}
            for form in (self._bare, self._whole)
        }
        self._is_long, self._denies = len(split_windows(text)) > 1, _denies(text)

    def _form_for(self, text: str) -> str:
        opening = extract_terms(text[:50])[:1]
        has_no_name = _SPEAKER.match(text) or any(
            _has(term, self._weights[self._bare].keys()) for term in opening
        )
        return self._bare if has_no_name else self._whole

    def _fit_of(self, piece: str) -> float:
        form, held, weights = self._form_for(piece), set(extract_terms(piece)), self._weights[self._bare]
        if not weights:
            return float(form.casefold() in piece.casefold())
        share = sum(weight for term, weight in weights.items() if _has(term, held)) / sum(weights.values())
        # The name must be there, but is no sign that the same is said of them.
        if not self._weights[form].keys() - weights.keys() <= held:
            return share / 2
        if share >= MIN_WORD_OVERLAP and _denies(piece) != self._denies:
            # A longer text may deny something else, and need only lose against one that agrees.
            return share - (0.1 if len(held) > 3 * len(weights) else 0.5)
        return share

    def fit(self, text: str) -> float:
        """From 0 to 1. Words that are scattered over a long text do not add up."""
        return round(max(map(self._fit_of, [text] if self._is_long else split_windows(text))), 3)

    def meaning(self, profile: Profile, text: str) -> float:
        """Their cosine, if it is high and they agree in names, numbers and negation. Else 0."""
        form = self._form_for(text)
        speaker = _SPEAKER.match(text)
        other = text[speaker.end() :] if speaker else text
        if len(split_windows(text)) > 1 or not (profile.can_read(form) and profile.can_read(other)):
            return 0
        cosine, floor = (
            float(profile.encoder.passage(form) @ profile.encoder.passage(other)),
            profile.calibration.floor,
        )
        is_close = cosine >= floor + _SAME_MEANING * (1 - floor)
        return cosine if is_close and may_merge(_uncapitalised(form), _uncapitalised(other)) else 0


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
            raise Invalid.field(
                "expected", Message("Give either the text that you expected, or a memory_id.")
            )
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


def _in_ranking(base: MemoryBase, request: SearchRequest, memory: Memory, cleared: Q) -> Diagnosis:
    if not base.is_active:
        return Diagnosis(Stage.BASE_INACTIVE, Message("Agents' searches are refused until you switch it on."))
    if not base.memories.filter(cleared, row=memory.row).exists():
        return Diagnosis(
            Stage.FILTERED, Message("Its class is above the max_sensitivity of the agent's key.")
        )
    if (
        request.filters
        and not base.memories.filter(request.filters.condition(base.id), row=memory.row).exists()
    ):
        return Diagnosis(Stage.FILTERED, Message("The search's filters leave it out. They match exactly."))
    returned = search_memories(base, request, condition=cleared).hits
    if rank := _place(returned, memory):
        detail = Message(
            "The search returns it now, as result {rank} of {count}.", rank=rank, count=len(returned)
        )
        if not is_success(returned[rank - 1].score):
            detail += Message(
                " It is no likely match, since its score is not above {success_above}.",
                success_above=SUCCESS_ABOVE,
            )
        return Diagnosis(Stage.RECALLED, detail, score=returned[rank - 1].score, rank=rank)
    query = build_query(base, request)
    cutoff = query.strategy_cutoffs.get(memory.strategy_id, query.cutoff)
    governor = Message("its strategy's") if memory.strategy_id else Message("the base's")
    uncut = request.model_copy(update={"limit": limits.RESULTS, "threshold": 0})
    ranked = search_memories(base, uncut, condition=cleared).hits
    rank = _place(ranked, memory)
    score = ranked[rank - 1].score if rank else None
    if (ranked[(rank or 0) - 1].score if ranked else 0) < cutoff.threshold:
        whose = governor if request.threshold is None else Message("the search's")
        detail = Message(
            "Its score is under {whose} threshold of {threshold:g}. Lower the threshold, or word "
            "the memory more as it is asked for.",
            whose=whose,
            threshold=cutoff.threshold,
        )
        return Diagnosis(Stage.UNDER_THRESHOLD, detail, score=score, rank=rank)
    is_full = len(returned) == query.cutoff.limit
    whose = Message("the search's") if request.limit else Message("the base's") if is_full else governor
    place = (
        Message("It is in place {rank}", rank=rank)
        if rank
        else Message("It is not among the best {count:,}", count=len(ranked))
    )
    detail = Message(
        "{place}, and {whose} limit is {value}. Raise the limit, try rerank, or remove what crowds it out.",
        place=place,
        whose=whose,
        value=query.cutoff.limit if is_full else cutoff.limit,
    )
    return Diagnosis(Stage.OUTRANKED, detail, score=score, rank=rank, others=returned[:_NEAREST])


def _follow(
    base: MemoryBase, request: SearchRequest, trace: Trace, matched_by: MatchedBy, cleared: Q
) -> Diagnosis:
    if trace.stage == Stage.RECALLED and trace.memory and not trace.elsewhere:
        found = _in_ranking(base, request, trace.memory, cleared)
    elif trace.stage == Stage.RECALLED or (
        request.user_id and trace.memory and trace.memory.user_id not in (None, request.user_id)
    ):
        # What became of another user's memory is not why this user's search lacks it.
        found = Diagnosis(Stage.OTHER_SCOPE, f"{trace.elsewhere} {trace.detail}".strip())
    else:
        found = Diagnosis(trace.stage, f"{trace.detail} {trace.elsewhere}".strip())
    return replace(found, trace=trace, matched_by=matched_by)


def _near(base: MemoryBase, request: SearchRequest, expected: str) -> list[Hit]:
    """In the search's scope first, since many other users may have the same memory."""
    asked = SearchRequest(query=expected, limit=_LOOKED_AT, threshold=0)
    scope = request.model_dump(include={"user_id", "agent_id", "all_users"})
    hits = chain(
        *(
            search_memories(base, asked.model_copy(update=where)).hits
            for where in (scope, {"all_users": True})
        )
    )
    return list({hit.memory.row: hit for hit in hits}.values())


def _barred(base: MemoryBase, expected: str) -> Diagnosis | None:
    if not (kinds := kinds_in(expected) & barred_kinds(base.sensitive_data)):
        return None
    if base.sensitive_data == Handling.BLOCK:
        return Diagnosis(
            Stage.BLOCKED, f"{blocked_reason(kinds)} Change the base's sensitive_data to store it."
        )
    found = " and ".join(sorted(kind.phrase for kind in kinds))
    return Diagnosis(
        Stage.BLOCKED,
        Message("It holds {found}, which this base redacts before anything is stored.", found=found),
    )


def _removals(base: MemoryBase) -> QuerySet[AuditEntry]:
    return AuditEntry.objects.filter(base_id=base.id, action__in=[Action.MEMORY_DELETE, Action.MEMORY_MOVE])


def _unseen(base: MemoryBase, request: SearchRequest, near: list[Hit]) -> Diagnosis:
    """The text of a deleted memory is kept nowhere, so it cannot be told from one that never was."""
    stage, removals = Stage.NEVER_CAPTURED, _removals(base)
    detail = Message(
        "No memory says this, and nor does a session or a capture of the last {job_days} "
        "days in this scope. It was never sent, was worded quite differently, or was deleted.",
        job_days=settings.JOB_DAYS,
    )
    if request.user_id:
        removals = removals.filter(Q(subjects__contains=user_digest(request.user_id)) | Q(subjects=""))
    if removals.exists():
        stage = Stage.NOT_FOUND
        detail += Message(
            " The audit log shows that memories were deleted or moved, and their text is not kept."
        )
    if not base.strategies.filter(enabled=True).exists():
        detail += Message(" The base has no strategy switched on, so it captures nothing.")
    return Diagnosis(stage, detail, others=near[:_NEAREST])


def _best(scored: list[tuple[float, Trace]]) -> Trace:
    """The best fit in the scope, since that is where the caller expected it."""

    def order(pair: tuple[float, Trace]) -> tuple[object, ...]:
        fit, trace = pair
        return bool(trace.elsewhere), -fit, Stage.values.index(trace.stage), len(trace.text)

    return min(scored, key=order)[1]


def diagnose_deleted(base: MemoryBase, memory_id: UUID) -> Diagnosis:
    """For an id that no memory has. The audit log or a test question may show that one had it."""
    if (
        base.questions.filter(memory_ids__icontains=str(memory_id)).exists()
        or _removals(base).filter(targets__icontains=str(memory_id)).exists()
    ):
        detail = Message("The memory is no longer in this base. The audit log says who deleted or moved it.")
        return Diagnosis(Stage.DELETED, detail, matched_by="id")
    raise NotFound(Message("There is no such memory."))


def diagnose(
    base: MemoryBase, request: DiagnosisRequest, max_sensitivity: str = Sensitivity.CONFIDENTIAL
) -> Diagnosis:
    """`max_sensitivity` is that of the key that made the search."""
    cleared = max_sensitivity_q(max_sensitivity)
    if request.memory_id:
        for memory in base.memories.filter(id=request.memory_id):
            return _follow(base, request, trace_memory(memory, request), "id", cleared)
        return diagnose_deleted(base, request.memory_id)
    assert request.expected is not None
    blocked = _barred(base, request.expected)
    if blocked and base.sensitive_data == Handling.BLOCK:
        return blocked
    found = _sought(
        base, request, redact_barred(base.sensitive_data, request.expected)[: limits.QUERY], cleared
    )
    if blocked and found.trace:
        return replace(found, detail=f"{found.detail} {blocked.detail}")
    return blocked or found


def _sought(base: MemoryBase, request: SearchRequest, expected: str, cleared: Q) -> Diagnosis:
    expectation, near = ExpectedText(expected), _near(base, request, expected)
    scored = [(expectation.fit(hit.memory.content), trace_memory(hit.memory, request)) for hit in near]
    others = [(expectation.fit(trace.text), trace) for trace in unsearchable_traces(base, request)]
    for is_elsewhere in (False, True):
        alike = (pair for pair in others if bool(pair[1].elsewhere) == is_elsewhere)
        scored += heapq.nlargest(_LOOKED_AT, alike, key=lambda pair: pair[0])
    traces = [trace for _, trace in scored]
    if by_words := [pair for pair in scored if pair[0] >= MIN_WORD_OVERLAP]:
        trace = _best(by_words)
        # What capture skipped as a repeat, or kept in other words, is a memory all the same.
        kept = [each for each in traces if each.memory and (trace.elsewhere or not each.elsewhere)]
        if trace.memory or not (by_meaning := _by_meaning(base, expectation, kept)):
            return _follow(base, request, trace, "words", cleared)
        return _follow(base, request, by_meaning, "meaning", cleared)
    if by_meaning := _by_meaning(base, expectation, traces):
        return _follow(base, request, by_meaning, "meaning", cleared)
    return _unseen(base, request, near)


def _by_meaning(base: MemoryBase, expectation: ExpectedText, traces: list[Trace]) -> Trace | None:
    profile = embedding_profiles.get_profile(base.active_embedding)
    close = [(cosine, trace) for trace in traces if (cosine := expectation.meaning(profile, trace.text))]
    return _best(close) if close else None
