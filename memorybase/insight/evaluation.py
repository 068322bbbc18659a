"""Runs a base's test questions as unlogged searches, at the base's own cutoff and at others."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict

from django.db import transaction
from pydantic import Field

from memorybase.core import limits
from memorybase.core.errors import Conflict
from memorybase.core.inputs import Input, Proportion, ResultCount, parse
from memorybase.core.messages import Message
from memorybase.insight.models import Evaluation, Question
from memorybase.insight.schemas import serialize_evaluation
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.memories.throttle import JobThrottle
from memorybase.privacy.digests import normalize_query
from memorybase.search.query import Cutoff, Hit
from memorybase.search.search import SearchRequest, search_memories
from metrics.evaluation import QuestionOutcome, score_evaluation, score_question

JOB_KIND = "evaluate"

# Every run also reports its figures at each pair of these.
_LIMITS = (1, 3, 5, 10, 20, 50)
_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_RUNS_KEPT = 100
_QUOTES = str.maketrans("‘’“”", "''\"\"")
# A letter or a digit of a script that puts spaces between its words.
_WORD_CHARACTER = "[0-9a-z\u00e0-\u06ff]"


class Trial(Input):
    """With neither a limit nor a threshold, the base's and its strategies' own hold."""

    limit: ResultCount | None = Field(None, description="Try this in place of every max_memories.")
    threshold: Proportion | None = Field(None, description="Try this in place of every similarity_threshold.")
    rerank: bool = False


def _normalize(text: str) -> str:
    return (normalize_query(text) or text).translate(_QUOTES)


def _contains(content: str, text: str) -> bool:
    """Whether the content has the text as whole words: "30 days" is not in "130 days"."""
    # Chinese has no spaces, and may be cut anywhere.
    before, after = (
        _WORD_CHARACTER if re.fullmatch(_WORD_CHARACTER, end) else "(?!)" for end in (text[0], text[-1])
    )
    return text in content and bool(re.search(f"(?<!{before}){re.escape(text)}(?!{after})", content))


def _met_expectations(question: Question, hits: Sequence[Hit]) -> list[set[int]]:
    """Returns the numbers of the expectations that each hit meets. Memory ids are numbered before texts."""
    texts = [_normalize(text) for text in question.expected]
    met = []
    for hit in hits:
        content = _normalize(hit.memory.content) if texts else ""
        are_met = [memory_id == str(hit.memory.id) for memory_id in question.memory_ids]
        are_met += [_contains(content, text) for text in texts]
        met.append({number for number, is_met in enumerate(are_met) if is_met})
    return met


def _search_request(question: Question, trial: Trial) -> SearchRequest:
    scope = {name: getattr(question, name) for name in ("user_id", "agent_id", "all_users")}
    # A placeholder may have made it longer than a query may be.
    return SearchRequest(query=question.query[: limits.QUERY], **scope, **dict(trial))


def unmet_expectations(base: MemoryBase, question: Question) -> tuple[list[str], list[str]]:
    """Returns the memory ids and the texts that the question expects, and that its search lacks now."""
    hits = search_memories(base, _search_request(question, Trial())).hits
    met = set[int]().union(*_met_expectations(question, hits))
    texts = enumerate(question.expected, start=len(question.memory_ids))
    return (
        [memory_id for number, memory_id in enumerate(question.memory_ids) if number not in met],
        [text for number, text in texts if number not in met],
    )


def _require_answerable(questions: Sequence[Question]) -> list[Question]:
    if ready := [question for question in questions if question.expectations]:
        return ready
    detail = Message("No test question says yet what should come back. Add one that does.")
    raise Conflict(detail, code="no_questions")


def evaluate(
    base: MemoryBase, questions: Sequence[Question], trial: Trial, step: Callable[[int, int], object]
) -> Evaluation:
    """Runs the questions, and returns an unsaved evaluation. `step` is told how many of how many are done."""
    ready = _require_answerable(questions)
    own_cutoff = Cutoff.from_config(base, trial.limit, trial.threshold)
    other_cutoffs = [
        Cutoff(limit, threshold)
        for limit in sorted({*_LIMITS, min(own_cutoff.limit, _LIMITS[-1])})
        for threshold in sorted({*_THRESHOLDS, own_cutoff.threshold})
    ]
    outcomes: list[QuestionOutcome] = []
    degraded = 0
    other_outcomes: defaultdict[Cutoff, list[QuestionOutcome]] = defaultdict(list)
    for done, question in enumerate(ready):
        step(done, len(ready))
        request = _search_request(question, trial)
        found = search_memories(base, request)
        outcomes.append(score_question(question.expectations, _met_expectations(question, found.hits)))
        degraded += found.degraded
        # Any shorter list, or one with a higher threshold, is the start of this one.
        deep = search_memories(base, request.model_copy(update={"limit": _LIMITS[-1], "threshold": 0})).hits
        met = _met_expectations(question, deep)
        for cutoff in other_cutoffs:
            count = sum(hit.score >= cutoff.threshold for hit in deep[: cutoff.limit])
            other_outcomes[cutoff].append(score_question(question.expectations, met[:count]))
    return Evaluation(
        base=base,
        **asdict(own_cutoff),
        **score_evaluation(outcomes),
        rerank=trial.rerank,
        trial=trial.limit is not None or trial.threshold is not None,
        embedding=base.active_embedding,
        questions=len(ready),
        unanswered=len(questions) - len(ready),
        degraded=degraded,
        alternatives=[
            {**asdict(cutoff), **score_evaluation(each)} for cutoff, each in other_outcomes.items()
        ],
        outcomes=[
            {"question": str(q.id), "version": q.version, **asdict(each)}
            for q, each in zip(ready, outcomes, strict=True)
        ],
    )


@transaction.atomic
def save_evaluation(evaluation: Evaluation) -> Evaluation:
    """Stores an evaluation, and deletes the base's oldest beyond the number that is kept."""
    runs = changes.lock_base(evaluation.base).evaluations
    evaluation.save()
    oldest = list(runs.order_by("-created_at").values_list("id", flat=True)[_RUNS_KEPT:])
    runs.filter(id__in=oldest).delete()
    return evaluation


def start_evaluation(base: MemoryBase, trial: Trial) -> Job:
    _require_answerable(list(base.questions.all()))
    return queue.enqueue(JOB_KIND, account_id=base.account_id, base_id=base.id, payload=trial.model_dump())


def run_evaluation_job(run: JobRun) -> None:
    """Runs the base's questions and stores the evaluation, which is also the job's result."""
    base = run.job.base
    assert base is not None
    throttle = JobThrottle()

    def step(done: int, total: int) -> None:
        if done % 10 == 0:
            run.progress(done, total)
        throttle.rest()

    evaluation = evaluate(base, list(base.questions.order_by("row")), parse(Trial, run.job.payload), step)
    with transaction.atomic():
        run.succeed({**serialize_evaluation(save_evaluation(evaluation))})
