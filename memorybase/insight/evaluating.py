"""Runs test questions as searches that leave no trace, at the base's settings and at others."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from django.db import transaction
from pydantic import Field

from memorybase import limits
from memorybase.bases import changes
from memorybase.bases.digests import wording
from memorybase.bases.models import MemoryBase
from memorybase.errors import Conflict
from memorybase.inputs import Input, ResultCount, Share, parse
from memorybase.insight.models import Evaluation, Question
from memorybase.insight.shapes import describe_evaluation
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import Run, handler
from memorybase.memories.pace import Pace
from memorybase.memories.search import SearchRequest, search
from memorybase.retrieval.query import Cutoff, Hit
from metrics.evaluation import Outcome, marks, outcome

KIND = "evaluate"

_LIMITS = (1, 3, 5, 10, 20, 50)
_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_RUNS_KEPT = 100


class Trial(Input):
    """With neither a limit nor a threshold, the base's and its strategies' own hold."""

    limit: ResultCount | None = Field(None, description="Try this in place of every max_memories.")
    threshold: Share | None = Field(None, description="Try this in place of every similarity_threshold.")
    rerank: bool = False


def _met(question: Question, hits: Sequence[Hit]) -> list[set[int]]:
    """For each hit, the numbers of the expectations that it meets."""
    texts = [wording(text) or text for text in question.expected]

    def of(hit: Hit) -> set[int]:
        content = wording(hit.memory.content) if texts else ""
        by_id = [memory_id == str(hit.memory.id) for memory_id in question.memory_ids]
        return {number for number, is_met in enumerate([*by_id, *(t in content for t in texts)]) if is_met}

    return [of(hit) for hit in hits]


def _answerable(questions: Sequence[Question]) -> list[Question]:
    if ready := [question for question in questions if question.expectations]:
        return ready
    raise Conflict("No test question says yet what should come back. Add one that does.", code="no_questions")


def evaluate(
    base: MemoryBase, questions: Sequence[Question], trial: Trial, step: Callable[[int, int], object]
) -> Evaluation:
    """Unsaved. `step` is told how many of how many questions are done."""
    ready, own = _answerable(questions), Cutoff.of(base, trial.limit, trial.threshold)
    others = [
        Cutoff(limit, threshold)
        for limit in sorted({*_LIMITS, min(own.limit, _LIMITS[-1])})
        for threshold in sorted({*_THRESHOLDS, own.threshold})
    ]
    outcomes, degraded = list[Outcome](), 0
    elsewise: defaultdict[Cutoff, list[Outcome]] = defaultdict(list)
    for done, question in enumerate(ready):
        step(done, len(ready))
        scope = {name: getattr(question, name) for name in ("user_id", "agent_id", "all_users")}
        # A placeholder may have made it longer than a query may be.
        request = SearchRequest(query=question.query[: limits.QUERY], **scope, **dict(trial))
        found = search(base, request)
        outcomes.append(outcome(question.expectations, _met(question, found.hits)))
        degraded += found.degraded
        # Any shorter list, or one with a higher threshold, is the start of this one.
        deep = search(base, request.model_copy(update={"limit": _LIMITS[-1], "threshold": 0})).hits
        met = _met(question, deep)
        for cutoff in others:
            count = sum(hit.score >= cutoff.threshold for hit in deep[: cutoff.limit])
            elsewise[cutoff].append(outcome(question.expectations, met[:count]))
    return Evaluation(
        base=base,
        **asdict(own),
        **marks(outcomes),
        rerank=trial.rerank,
        trial=trial.limit is not None or trial.threshold is not None,
        embedding=base.active_embedding,
        questions=len(ready),
        unanswered=len(questions) - len(ready),
        degraded=degraded,
        alternatives=[{**asdict(cutoff), **marks(each)} for cutoff, each in elsewise.items()],
        outcomes=[{"question": str(q.id), **asdict(each)} for q, each in zip(ready, outcomes, strict=True)],
    )


@transaction.atomic
def keep(evaluation: Evaluation) -> Evaluation:
    runs = changes.lock(evaluation.base).evaluations
    evaluation.save()
    runs.filter(id__in=list(runs.order_by("-created_at").values_list("id", flat=True)[_RUNS_KEPT:])).delete()
    return evaluation


def start_evaluation(base: MemoryBase, trial: Trial) -> Job:
    _answerable(list(base.questions.all()))
    return queue.enqueue(KIND, account_id=base.account_id, base_id=base.id, payload=trial.model_dump())


@handler(KIND, long=True)
def run_job(run: Run) -> None:
    base, pace = run.job.base, Pace()
    assert base is not None

    def step(done: int, total: int) -> None:
        if done % 10 == 0:
            run.progress(done, total)
        pace.rest()

    evaluation = evaluate(base, list(base.questions.order_by("row")), parse(Trial, run.job.payload), step)
    with transaction.atomic():
        result: dict[str, Any] = {**describe_evaluation(keep(evaluation))}
        run.succeed(result)
