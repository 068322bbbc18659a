"""Explains why a search did not return something: the stage at which it was lost.

`diagnose` first finds the expected text among the base's traces (see `traces`), by its words or else by its
meaning. If that leads to an active memory in the search's scope, it makes the search again, unlogged, to see
what leaves the memory out.
"""

import heapq
import re
from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import Literal, Self
from uuid import UUID

from django.conf import settings
from django.db.models import Q, QuerySet
from pydantic import Field, model_validator

from memorybase.accounts.models import Action, AuditEntry
from memorybase.core import limits
from memorybase.core.errors import Invalid, NotFound
from memorybase.core.inputs import Id
from memorybase.core.messages import Message, joined
from memorybase.engine import embedding_profiles
from memorybase.insight.traces import Stage, Trace, trace_memory, unsearchable_traces
from memorybase.memories.models import Memory, MemoryBase
from memorybase.privacy.digests import user_digest
from memorybase.privacy.policy import Handling, barred_kinds, blocked_reason, redact_barred
from memorybase.privacy.redaction import kinds_in
from memorybase.privacy.sensitivity import Sensitivity, max_sensitivity_q
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.query import Hit
from memorybase.search.search import QueryText, SearchRequest, build_query, search_memories
from memorybase.search.text import extract_keywords, extract_terms
from memorybase.search.windows import split_windows
from metrics.recall import SUCCESS_ABOVE, is_success
from strategies.statements import is_negation, may_merge, tokens

MatchedBy = Literal["id", "words", "meaning"]

# The share of the expected text's words, by weight, that a text must have to say the same.
MIN_WORD_OVERLAP = 0.8
# How close two texts must be to mean the same, on a scale from unrelated texts (0) to equal ones (1).
_SAME_MEANING = 0.7

_SPEAKER = re.compile(
    r"\s*(?:(?:the )?user(?:['’]s)?\b|i\b(?:['’]\w+)?|my\b|we\b|our\b|用户的?|我的?)\s*", re.I
)
# "Likes peanuts" opens with no name.
_NAME = re.compile(r"\s*[A-Z][a-z]+(?:['’]s\b|(?<!s)(?= (?:\w+s|had|will|can|cannot|never|\w+ed)\b))\s*")
# A term of this length also matches a longer one that starts with it.
_MIN_STEM_LENGTH = 5
# How many texts of each kind are compared with the expected one, and how many others a diagnosis shows.
_COMPARED_COUNT = 20
_NEAREST_COUNT = 3


class DiagnosisRequest(SearchRequest):
    """The search as the agent made it, and either `expected` or `memory_id`."""

    expected: QueryText | None = Field(None, description="What should have come back, in about its words.")
    memory_id: Id | None = None

    @model_validator(mode="after")
    def _require_one_expectation(self) -> Self:
        if (self.expected is None) == (self.memory_id is None):
            detail = Message("Give either the text that you expected, or a memory_id.")
            raise Invalid.field("expected", detail)
        return self


@dataclass(frozen=True)
class Diagnosis:
    """The stage at which a text was lost, with a sentence that explains it.

    `others` are the memories that outranked it or, if nothing matched, the nearest to its text.
    """

    stage: Stage
    detail: str
    trace: Trace | None = None
    matched_by: MatchedBy | None = None
    score: float | None = None
    rank: int | None = None
    others: list[Hit] = field(default_factory=list)


def diagnose(
    base: MemoryBase, request: DiagnosisRequest, max_sensitivity: str = Sensitivity.CONFIDENTIAL
) -> Diagnosis:
    """Diagnoses one search. `max_sensitivity` is that of the key that made it."""
    readable = max_sensitivity_q(max_sensitivity)
    if request.memory_id:
        for memory in base.memories.filter(id=request.memory_id):
            return _diagnose_trace(base, request, trace_memory(memory, request), "id", readable)
        return diagnose_deleted(base, request.memory_id)
    assert request.expected is not None
    barred = kinds_in(request.expected) & barred_kinds(base.sensitive_data)
    if barred and base.sensitive_data == Handling.BLOCK:
        advice = Message("Change the base's sensitive_data to store it.")
        return Diagnosis(Stage.BLOCKED, joined([blocked_reason(barred), advice]))
    expected = redact_barred(base.sensitive_data, request.expected)[: limits.QUERY]
    found = _diagnose_text(base, request, expected, readable)
    if not barred:
        return found
    redacted = Message(
        "It holds {found}, which this base redacts before anything is stored.",
        found=joined(sorted(kind.phrase for kind in barred), " and "),
    )
    if found.trace:
        return replace(found, detail=joined([found.detail, redacted]))
    return Diagnosis(Stage.BLOCKED, redacted)


def diagnose_deleted(base: MemoryBase, memory_id: UUID) -> Diagnosis:
    """Diagnoses an id that no memory has. Raises NotFound unless the audit log or a question knows it."""
    if (
        base.questions.filter(memory_ids__icontains=str(memory_id)).exists()
        or _removals(base).filter(targets__icontains=str(memory_id)).exists()
    ):
        detail = Message("The memory is no longer in this base. The audit log says who deleted or moved it.")
        return Diagnosis(Stage.DELETED, detail, matched_by="id")
    raise NotFound(Message("There is no such memory."))


def _diagnose_text(base: MemoryBase, request: SearchRequest, expected: str, readable: Q) -> Diagnosis:
    expectation = ExpectedText(expected)
    # The scope is searched alone before all users are, since many other users may have the same memory.
    asked = SearchRequest(query=expected, limit=_COMPARED_COUNT, threshold=0)
    hits = []
    for scope in (request.model_dump(include={"user_id", "agent_id", "all_users"}), {"all_users": True}):
        hits += search_memories(base, asked.model_copy(update=scope)).hits
    near = list({hit.memory.row: hit for hit in hits}.values())

    scored = [(expectation.fit(hit.memory.content), trace_memory(hit.memory, request)) for hit in near]
    others = [(expectation.fit(trace.text), trace) for trace in unsearchable_traces(base, request)]
    for is_elsewhere in (False, True):
        alike = (pair for pair in others if bool(pair[1].elsewhere) == is_elsewhere)
        scored += heapq.nlargest(_COMPARED_COUNT, alike, key=lambda pair: pair[0])
    traces = [trace for _, trace in scored]
    if by_words := [pair for pair in scored if pair[0] >= MIN_WORD_OVERLAP]:
        trace = _best_trace(by_words)
        # What capture skipped as a repeat, or kept in other words, is a memory all the same.
        kept = [each for each in traces if each.memory and (trace.elsewhere or not each.elsewhere)]
        if trace.memory or not (by_meaning := _match_by_meaning(base, expectation, kept)):
            return _diagnose_trace(base, request, trace, "words", readable)
        return _diagnose_trace(base, request, by_meaning, "meaning", readable)
    if by_meaning := _match_by_meaning(base, expectation, traces):
        return _diagnose_trace(base, request, by_meaning, "meaning", readable)
    return _diagnose_unseen(base, request, near)


def _diagnose_trace(
    base: MemoryBase, request: SearchRequest, trace: Trace, matched_by: MatchedBy, readable: Q
) -> Diagnosis:
    """Diagnoses a trace: by the ranking if a search could find it, and else by its own stage or scope."""
    is_searched = trace.stage == Stage.RECALLED
    if (
        trace.stage in (Stage.SUPERSEDED, Stage.ARCHIVED)
        and trace.memory
        and trace.text == trace.memory.content
    ):
        # A search by state or by time, or a question about the past, may return it all the same.
        is_searched = bool(_rank_of(search_memories(base, request, condition=readable).hits, trace.memory))
    if is_searched and trace.memory and not trace.elsewhere:
        found = _diagnose_ranking(base, request, trace.memory, readable)
    elif trace.stage == Stage.RECALLED or (
        request.user_id and trace.memory and trace.memory.user_id not in (None, request.user_id)
    ):
        # What became of another user's memory is not why this user's search lacks it.
        found = Diagnosis(Stage.OTHER_SCOPE, joined([trace.elsewhere, trace.detail]))
    else:
        found = Diagnosis(trace.stage, joined([trace.detail, trace.elsewhere]))
    return replace(found, trace=trace, matched_by=matched_by)


def _diagnose_ranking(base: MemoryBase, request: SearchRequest, memory: Memory, readable: Q) -> Diagnosis:
    """Says whether the search returns an active memory of its scope, and if not, what leaves it out."""
    if not base.is_active:
        return Diagnosis(Stage.BASE_INACTIVE, Message("Agents' searches are refused until you switch it on."))
    itself = base.memories.filter(row=memory.row)
    if not itself.filter(readable).exists():
        detail = Message("Its class is above the max_sensitivity of the agent's key.")
        return Diagnosis(Stage.FILTERED, detail)
    if request.filters and not itself.filter(request.filters.condition(base.id)).exists():
        return Diagnosis(Stage.FILTERED, Message("The search's filters leave it out. They match exactly."))

    returned = search_memories(base, request, condition=readable).hits
    if rank := _rank_of(returned, memory):
        detail = Message(
            "The search returns it now, as result {rank} of {count}.", rank=rank, count=len(returned)
        )
        if not is_success(returned[rank - 1].score):
            unlikely = Message(
                "It is no likely match, since its score is not above {score}.", score=SUCCESS_ABOVE
            )
            detail = joined([detail, unlikely])
        return Diagnosis(Stage.RECALLED, detail, score=returned[rank - 1].score, rank=rank)

    query = build_query(base, request)
    cutoff = query.strategy_cutoffs.get(memory.strategy_id, query.cutoff)
    whose = Message("its strategy's") if memory.strategy_id else Message("the base's")
    uncut = request.model_copy(update={"limit": limits.RESULTS, "threshold": 0})
    ranked = search_memories(base, uncut, condition=readable).hits
    rank = _rank_of(ranked, memory)
    score = ranked[rank - 1].score if rank else None
    # A memory that is not even in this list scores no more than its last.
    lowest = ranked[-1].score if ranked else 0
    if (lowest if score is None else score) < cutoff.threshold:
        detail = Message(
            "Its score is under {whose} threshold of {threshold:g}. Lower the threshold, or word "
            "the memory more as it is asked for.",
            whose=whose if request.threshold is None else Message("the search's"),
            threshold=cutoff.threshold,
        )
        return Diagnosis(Stage.UNDER_THRESHOLD, detail, score=score, rank=rank)

    is_full = len(returned) == query.cutoff.limit
    if request.limit:
        whose = Message("the search's")
    elif is_full:
        whose = Message("the base's")
    if rank:
        place = Message("It is in place {rank}", rank=rank)
    else:
        place = Message("It is not among the best {count:,}", count=len(ranked))
    detail = Message(
        "{place}, and {whose} limit is {limit}. Raise the limit, try rerank, or remove what crowds it out.",
        place=place,
        whose=whose,
        limit=query.cutoff.limit if is_full else cutoff.limit,
    )
    return Diagnosis(Stage.OUTRANKED, detail, score=score, rank=rank, others=returned[:_NEAREST_COUNT])


def _diagnose_unseen(base: MemoryBase, request: SearchRequest, near: list[Hit]) -> Diagnosis:
    """Diagnoses a text of which there is no trace.

    The text of a deleted memory is kept nowhere, so it cannot be told from one that was never stored.
    """
    stage, removals = Stage.NEVER_CAPTURED, _removals(base)
    detail = Message(
        "No memory says this, and nor does a session or a capture of the last {days} "
        "days in this scope. It was never sent, was worded quite differently, or was deleted.",
        days=settings.JOB_DAYS,
    )
    if request.user_id:
        removals = removals.filter(Q(subjects__contains=user_digest(request.user_id)) | Q(subjects=""))
    if removals.exists():
        stage = Stage.NOT_FOUND
        removed = Message(
            "The audit log shows that memories were deleted or moved, and their text is not kept."
        )
        detail = joined([detail, removed])
    if not base.strategies.filter(enabled=True).exists():
        detail = joined([detail, Message("The base has no strategy switched on, so it captures nothing.")])
    return Diagnosis(stage, detail, others=near[:_NEAREST_COUNT])


def _rank_of(hits: list[Hit], memory: Memory) -> int | None:
    return next((place for place, hit in enumerate(hits, start=1) if hit.memory.row == memory.row), None)


def _removals(base: MemoryBase) -> QuerySet[AuditEntry]:
    return AuditEntry.objects.filter(base_id=base.id, action__in=[Action.MEMORY_DELETE, Action.MEMORY_MOVE])


def _best_trace(scored: list[tuple[float, Trace]]) -> Trace:
    """Returns the trace that fits best. Those in the search's scope come first, as it was expected there."""

    def order(pair: tuple[float, Trace]) -> tuple[object, ...]:
        fit, trace = pair
        return bool(trace.elsewhere), -fit, Stage.values.index(trace.stage), len(trace.text)

    return min(scored, key=order)[1]


class ExpectedText:
    """A text that someone expected and wrote down from memory, to compare with stored texts.

    "Ada likes tea" is met by "I like tea" and by "Likes tea", but not by "Bo likes tea".
    """

    def __init__(self, text: str) -> None:
        speaker = _SPEAKER.match(text)
        subject = speaker or _NAME.match(text)
        # The text without its subject, and with it unless that is only "I" or "the user".
        self._bare = text[subject.end() :] if subject and extract_keywords(text[subject.end() :]) else text
        self._whole = self._bare if speaker else text
        # A verb such as "like" says little in a query, but is what a statement states: it weighs more.
        keywords = extract_keywords(self._bare)
        self._weights = {k.term: max(k.weight, 0.5) if k.term.isascii() else k.weight for k in keywords}
        self._name_terms = set(extract_terms(self._whole)) - self._weights.keys()
        self._is_long = len(split_windows(text)) > 1
        self._denies = _denies(text)

    def _form_for(self, text: str) -> str:
        """Returns the expected text without its subject if `text` names nobody, and else with it."""
        opening = extract_terms(text[:50])[:1]
        has_no_name = _SPEAKER.match(text) or any(_has_term(term, self._weights.keys()) for term in opening)
        return self._bare if has_no_name else self._whole

    def _window_fit(self, piece: str) -> float:
        form = self._form_for(piece)
        terms, weights = set(extract_terms(piece)), self._weights
        if not weights:
            return float(form.casefold() in piece.casefold())
        matched = sum(weight for term, weight in weights.items() if _has_term(term, terms))
        share = matched / sum(weights.values())
        # The name must be there, but is no sign that the same is said of them.
        if form == self._whole and not self._name_terms <= terms:
            return share / 2
        if share >= MIN_WORD_OVERLAP and _denies(piece) != self._denies:
            # A longer text may deny something else, and need only lose against one that agrees.
            return share - (0.1 if len(terms) > 3 * len(weights) else 0.5)
        return share

    def fit(self, text: str) -> float:
        """Returns how well the words match, from 0 to 1. Those scattered over a long text do not add up."""
        return round(max(map(self._window_fit, [text] if self._is_long else split_windows(text))), 3)

    def meaning(self, profile: Profile, text: str) -> float:
        """Returns their cosine, or 0 if it is low or the texts differ in names, numbers or negation."""
        form = self._form_for(text)
        speaker = _SPEAKER.match(text)
        other = text[speaker.end() :] if speaker else text
        if len(split_windows(text)) > 1 or not (profile.can_read(form) and profile.can_read(other)):
            return 0
        cosine = float(profile.encoder.passage(form) @ profile.encoder.passage(other))
        floor = profile.calibration.floor
        is_close = cosine >= floor + _SAME_MEANING * (1 - floor)
        return cosine if is_close and may_merge(_uncapitalised(form), _uncapitalised(other)) else 0


def _match_by_meaning(base: MemoryBase, expectation: ExpectedText, traces: list[Trace]) -> Trace | None:
    profile = embedding_profiles.get_profile(base.active_embedding)
    close = [(cosine, trace) for trace in traces if (cosine := expectation.meaning(profile, trace.text))]
    return _best_trace(close) if close else None


def _denies(text: str) -> bool:
    return any(map(is_negation, tokens(text)))


def _has_term(term: str, others: Set[str]) -> bool:
    """Whether `others` has the term or a near form. The stemmer leaves "allergic" and "allergy" apart."""
    stems = (sorted([term, other], key=len) for other in others if term.isalpha())
    return term in others or any(
        len(short) >= _MIN_STEM_LENGTH and long.startswith(short) for short, long in stems
    )


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]
