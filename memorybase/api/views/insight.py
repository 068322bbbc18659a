"""The routes for insight: trends, misses, feedback, diagnoses and test questions."""

from uuid import UUID

from rest_framework.response import Response
from typing_extensions import TypedDict

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.pagination import Page, Paging, paginate, paginate_list
from memorybase.api.schemas import File, HitBody, serialize_hit
from memorybase.insight import evaluation, misses, models, questions
from memorybase.insight.diagnosis import DiagnosisRequest, MatchedBy, diagnose
from memorybase.insight.schemas import (
    EvaluationBody,
    FullEvaluationBody,
    QuestionBody,
    serialize_evaluation,
    serialize_outcomes,
    serialize_question,
)
from memorybase.insight.traces import Stage
from memorybase.insight.trends import PeriodRequest, Trends, compute_trends
from memorybase.jobs.models import Job
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import IdText, MemoryBody, TimeText, format_time, serialize_memory
from memorybase.portability import question_files
from memorybase.portability.readers.source import TextEncoding
from memorybase.privacy.disclosure import mark_shown


class MissListing(misses.MissFilters, Paging):
    pass


class WordingBody(TypedDict):
    query: str
    count: int
    retrieval_id: IdText


class SearchBody(WordingBody):
    user_id: str | None
    agent_id: str | None
    all_users: bool
    found_now: bool


class MissBody(SearchBody):
    base: IdText
    last_at: TimeText
    wordings: list[WordingBody]
    users: int
    searches: list[SearchBody]
    unchecked: int
    nearest: list[HitBody]


class DismissedBody(TypedDict):
    dismissed: int


class FeedbackBody(TypedDict):
    retrieval_id: IdText
    helpful: bool | None
    question: IdText | None


class DiagnosisBody(TypedDict):
    stage: Stage
    detail: str
    matched_by: MatchedBy | None
    text: str | None
    memory: MemoryBody | None
    job: IdText | None
    session_id: str | None
    score: float | None
    rank: int | None
    others: list[HitBody]


def _get_trends(caller: Caller, base: MemoryBase | None, query: PeriodRequest) -> Trends:
    caller.require_whole_base()
    return compute_trends(caller.select_bases(base), query.period(), by_type=base is None)


def _serialize_wording(wording: misses.Wording) -> WordingBody:
    query = wording.latest
    mark_shown(query)
    return {"query": query.text, "count": wording.count, "retrieval_id": str(query.retrieval_id)}


def _serialize_search(wording: misses.Wording, *, found_now: bool) -> SearchBody:
    query = wording.latest
    return {
        **_serialize_wording(wording),
        "user_id": query.user_id,
        "agent_id": query.agent_id,
        "all_users": bool(query.all_users),
        "found_now": found_now,
    }


def _serialize_miss(miss: misses.Miss) -> MissBody:
    return {
        **_serialize_search(misses.Wording(miss.example, miss.count), found_now=miss.found_now),
        "base": str(miss.base.id),
        "last_at": format_time(miss.last_at),
        "wordings": [_serialize_wording(wording) for wording in miss.wordings],
        "users": miss.users,
        "searches": [_serialize_search(each, found_now=each.found_now) for each in miss.checked],
        "unchecked": miss.unchecked,
        "nearest": [serialize_hit(hit) for hit in misses.nearest_memories(miss.base, miss.example)],
    }


def _list_misses(view: Endpoint, base: MemoryBase | None, query: MissListing) -> Page[MissBody]:
    view.caller.require_all_text()
    found = misses.list_misses(view.caller.select_bases(base), query)
    return paginate_list(view.request, query, found, _serialize_miss, key="digest")


class Insight(Endpoint):
    @Operation("Trends, breakdowns and strategies, over all bases", "read")
    def get(self, query: PeriodRequest) -> Trends:
        """Strategies of one type are counted together."""
        return _get_trends(self.caller, None, query)


class BaseInsight(Endpoint):
    @Operation("Trends, breakdowns and strategies of a base", "read")
    def get(self, base: MemoryBase, query: PeriodRequest) -> Trends:
        return _get_trends(self.caller, base, query)


class Misses(Endpoint):
    @Operation("List the searches that missed, in all bases", "manage")
    def get(self, query: MissListing) -> Page[MissBody]:
        return _list_misses(self, None, query)


class BaseMisses(Endpoint):
    @Operation("List the searches that missed", "manage")
    def get(self, base: MemoryBase, query: MissListing) -> Page[MissBody]:
        """Those that ask the same thing are grouped, and the commonest come first."""
        return _list_misses(self, base, query)


class Dismiss(Endpoint):
    @Operation("Take misses off the list", "manage")
    def post(self, base: MemoryBase, body: misses.Dismissal) -> DismissedBody:
        """Every search so far that was worded as one of these goes. The recall rate stays as it is."""
        self.caller.require_all_text()
        return {"dismissed": misses.dismiss_misses(base, body.retrieval_ids)}


class Feedback(Endpoint):
    @Operation("Say how a search went", "write")
    def post(self, base: MemoryBase, body: misses.Feedback) -> FeedbackBody:
        question = misses.record_feedback(self.caller, base, body)
        question_id = str(question.id) if question else None
        return {"retrieval_id": str(body.retrieval_id), "helpful": body.helpful, "question": question_id}


class Diagnose(Endpoint):
    @Operation("Say why something was not recalled", "manage", saves=False)
    def post(self, base: MemoryBase, body: DiagnosisRequest) -> DiagnosisBody:
        self.caller.require_all_text()
        found = diagnose(base, body)
        trace = found.trace
        row = trace.row if trace else None
        if row:
            mark_shown(row)
        return {
            "stage": found.stage,
            "detail": found.detail,
            "matched_by": found.matched_by,
            "text": trace.text if trace else None,
            "memory": serialize_memory(trace.memory) if trace and trace.memory else None,
            "job": str(row.id) if isinstance(row, Job) else None,
            "session_id": row.parent_session_id if row else None,
            "score": found.score,
            "rank": found.rank,
            "others": [serialize_hit(hit) for hit in found.others],
        }


class QuestionFile(TextEncoding):
    file: File


class QuestionEndpoint(Endpoint):
    tag = "questions"


class Questions(QuestionEndpoint):
    @Operation("List test questions, oldest first", "manage")
    def get(self, base: MemoryBase, query: Paging) -> Page[QuestionBody]:
        self.caller.require_all_text()
        return paginate(self.request, query, base.questions.all(), serialize_question, order=["row"])

    @Operation("Add a test question", "manage", answers={201: QuestionBody, 200: QuestionBody})
    def post(self, base: MemoryBase, body: questions.QuestionRequest) -> Response:
        """If the scope has a question with this query, it gains what this one expects, and answers 200."""
        self.caller.require_all_text()
        saved = questions.save_question(base, body)
        return Response(serialize_question(saved.question), 201 if saved.created else 200)


class Question(QuestionEndpoint):
    def _get_question(self, base: MemoryBase, question_id: UUID) -> models.Question:
        self.caller.require_all_text()
        return get_or_404(base.questions.all(), "question", id=question_id)

    @Operation("Get a test question", "manage")
    def get(self, base: MemoryBase, question_id: UUID) -> QuestionBody:
        return serialize_question(self._get_question(base, question_id))

    @Operation("Edit a test question", "manage")
    def patch(self, base: MemoryBase, question_id: UUID, body: questions.QuestionEdit) -> QuestionBody:
        return serialize_question(questions.edit_question(base, self._get_question(base, question_id), body))

    @Operation("Delete a test question", "manage")
    def delete(self, base: MemoryBase, question_id: UUID) -> None:
        questions.delete_question(base, self._get_question(base, question_id))


class ImportQuestions(QuestionEndpoint):
    @Operation("Import test questions", "manage")
    def post(self, base: MemoryBase, body: QuestionFile) -> question_files.Imported:
        """From JSON, JSON Lines or CSV. The file is stored whole or not at all."""
        self.caller.require_all_text()
        return question_files.import_questions(base, body.file.chunks(), body.encoding)


class Evaluate(QuestionEndpoint):
    @Operation("Run the test questions", "manage")
    def post(self, base: MemoryBase, body: evaluation.Trial) -> Job:
        """The job's result is the run. Its searches do not count toward the recall rate."""
        self.caller.require_all_text()
        return evaluation.start_evaluation(base, body)


class Evaluations(QuestionEndpoint):
    @Operation("List runs of the test questions, newest first", "read")
    def get(self, base: MemoryBase, query: Paging) -> Page[EvaluationBody]:
        self.caller.require_whole_base()
        return paginate(self.request, query, base.evaluations.defer("outcomes"), serialize_evaluation)


class Evaluation(QuestionEndpoint):
    @Operation("Get a run, with how each question did", "read")
    def get(self, base: MemoryBase, evaluation_id: UUID) -> FullEvaluationBody:
        self.caller.require_whole_base()
        run = get_or_404(base.evaluations.all(), "run", id=evaluation_id)
        return {**serialize_evaluation(run), "outcomes": serialize_outcomes(run)}
