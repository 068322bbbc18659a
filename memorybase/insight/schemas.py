"""Serializes test questions and their runs, for the API, a job's result and the `evaluate` command."""

from typing_extensions import TypedDict

from memorybase.insight.models import Evaluation, Question
from memorybase.memories.schemas import IdText, TimeText, format_time
from memorybase.privacy.disclosure import mark_shown
from metrics.evaluation import EvaluationScores
from metrics.recall import round_half_up


class QuestionBody(TypedDict):
    id: IdText
    query: str
    user_id: str | None
    agent_id: str | None
    all_users: bool
    memory_ids: list[IdText]
    expected: list[str]
    created_at: TimeText


class Alternative(EvaluationScores):
    limit: int
    threshold: float


class EvaluationBody(Alternative):
    id: IdText
    rerank: bool
    trial: bool
    embedding: str
    questions: int
    unanswered: int
    degraded: int
    alternatives: list[Alternative]
    created_at: TimeText


class OutcomeBody(TypedDict):
    question: IdText
    expected: int
    found: int
    rank: int | None
    returned: int
    edited_since: bool


class FullEvaluationBody(EvaluationBody):
    outcomes: list[OutcomeBody]


def serialize_question(question: Question) -> QuestionBody:
    mark_shown(question)
    return {
        "id": str(question.id),
        "query": question.query,
        "user_id": question.user_id,
        "agent_id": question.agent_id,
        "all_users": question.all_users,
        "memory_ids": question.memory_ids,
        "expected": question.expected,
        "created_at": format_time(question.created_at),
    }


def _serialize_figures(recall: float, mrr: float, mean_results: float) -> EvaluationScores:
    return {
        "recall": round_half_up(recall, 2),
        "mrr": round_half_up(mrr, 4),
        "mean_results": round_half_up(mean_results, 2),
    }


def serialize_outcomes(run: Evaluation) -> list[OutcomeBody]:
    """Returns how each question did. One `edited_since` the run says nothing of the question as it is."""
    versions = {str(id_): version for id_, version in run.base.questions.values_list("id", "version")}
    return [
        {
            "question": each["question"],
            "expected": each["expected"],
            "found": each["found"],
            "rank": each["rank"],
            "returned": each["returned"],
            "edited_since": versions.get(each["question"], each["version"]) != each["version"],
        }
        for each in run.outcomes
    ]


def serialize_evaluation(run: Evaluation) -> EvaluationBody:
    return {
        "id": str(run.id),
        **_serialize_figures(run.recall, run.mrr, run.mean_results),
        "limit": run.limit,
        "threshold": run.threshold,
        "rerank": run.rerank,
        "trial": run.trial,
        "embedding": run.embedding,
        "questions": run.questions,
        "unanswered": run.unanswered,
        "degraded": run.degraded,
        "alternatives": [
            {
                "limit": each["limit"],
                "threshold": each["threshold"],
                **_serialize_figures(each["recall"], each["mrr"], each["mean_results"]),
            }
            for each in run.alternatives
        ],
        "created_at": format_time(run.created_at),
    }
