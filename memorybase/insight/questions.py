"""Creates, edits and deletes a base's test questions. A query has one question in each scope."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from django.db import transaction
from pydantic import Field, PlainSerializer, model_validator

from memorybase.accounts import audit
from memorybase.accounts.caller import get_or_404
from memorybase.accounts.models import Action
from memorybase.core import limits, transactions
from memorybase.core.errors import Conflict, Invalid
from memorybase.core.inputs import Id, Input, ScopedInput, parse, require_no_user_if_all_users
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.insight.models import Question
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.privacy.digests import normalize_query
from memorybase.privacy.policy import require_no_stricter_handling, screen_request
from memorybase.search.search import QueryText

_EXPECTATION_FIELDS = ("memory_ids", "expected")


class Expectations(Input):
    memory_ids: Annotated[
        list[Annotated[Id, PlainSerializer(str, return_type=str)]], Field(max_length=limits.EXPECTED)
    ] = Field([], description="Memories that should come back.")
    expected: Annotated[list[QueryText], Field(max_length=limits.EXPECTED)] = Field(
        [], description="Texts that should come back. A result must contain one, in any case and spacing."
    )


class QuestionRequest(Expectations, ScopedInput):
    query: QueryText
    all_users: bool = False

    @model_validator(mode="after")
    def _check_users(self) -> Self:
        require_no_user_if_all_users(self.user_id, self.all_users)
        return self


class QuestionEdit(QuestionRequest):
    """Only the fields that are named change."""

    query: QueryText = ""


@dataclass(frozen=True)
class SavedQuestion:
    """The question that a submitted one became: itself if `created`, and else one that it was merged into."""

    question: Question
    created: bool
    changed: bool


def question_identity(question: Question) -> tuple[object, ...]:
    """Returns what makes two questions the same: their normalized query and their scope."""
    return normalize_query(question.query), question.user_id, question.agent_id, question.all_users


def build_question(base: MemoryBase, request: QuestionRequest) -> Question:
    """Returns an unsaved question, screened by the base's `sensitive_data`."""
    fields: dict[str, Any] = screen_request(base.sensitive_data, request, "query", "expected").model_dump()
    # A placeholder may have made a text longer than a query may be.
    fields["query"] = fields["query"][: limits.QUERY]
    fields["expected"] = [text[: limits.QUERY] for text in fields["expected"]]
    for name in _EXPECTATION_FIELDS:
        fields[name] = list(dict.fromkeys(fields[name]))
    return Question(base=base, **fields)


def _merge_expectations(question: Question, other: Question) -> bool:
    """Adds what `other` expects, and says whether any of it was new."""
    before = question.expectations
    for name in _EXPECTATION_FIELDS:
        both = list(dict.fromkeys([*getattr(question, name), *getattr(other, name)]))
        if len(both) > limits.EXPECTED:
            detail = Message("A question may have at most {limit} of these.", limit=limits.EXPECTED)
            raise Invalid.field(name, detail)
        setattr(question, name, both)
    return question.expectations > before


def merge_questions(questions: Sequence[Question], known: Sequence[Question] = ()) -> list[SavedQuestion]:
    """Merges each question into a known or an earlier one with the same identity. Nothing is stored."""
    by_identity = {question_identity(question): question for question in known}
    results = []
    for question in questions:
        kept = by_identity.setdefault(question_identity(question), question)
        created = kept is question
        results.append(SavedQuestion(kept, created, changed=created or _merge_expectations(kept, question)))
    return results


def require_memories(base: MemoryBase, request: Expectations) -> None:
    known = set(base.memories.filter(id__in=request.memory_ids).values_list("id", flat=True))
    if unknown := [memory_id for memory_id in request.memory_ids if memory_id not in known]:
        raise Invalid.field("memory_ids", Message("The base has no memory {id}.", id=unknown[0]))


def save_questions(base: MemoryBase, questions: Sequence[Question]) -> list[SavedQuestion]:
    """Stores all the questions or none. One that the base has already gains what the new one expects."""
    audit.note_subjects(questions)
    with transactions.idempotent_atomic():
        require_no_stricter_handling(base.sensitive_data, changes.lock_base(base).sensitive_data)
        stored = base.questions.all()
        # Queries are encrypted, so duplicates are found here and not by the database.
        comparable = stored.filter(user_id=questions[0].user_id) if len(questions) == 1 else stored
        results = merge_questions(questions, list(comparable))
        new = [saved.question for saved in results if saved.created]
        if new and stored.count() + len(new) > limits.QUESTIONS:
            detail = Message(
                "A base holds at most {limit:,} test questions. Delete some first.", limit=limits.QUESTIONS
            )
            raise Conflict(detail, code="too_many_questions")
        changed = {saved.question.id: saved.question for saved in results if saved.changed}
        for question in changed.values():
            if question.row:
                question.version += 1
                question.save()
        for batch in batches(new):
            Question.objects.bulk_create(batch)
        if changed:
            audit.record(Action.QUESTION_SAVE, base, targets=changed, scopes=changed.values())
    return results


def save_question(base: MemoryBase, request: QuestionRequest) -> SavedQuestion:
    require_memories(base, request)
    return save_questions(base, [build_question(base, request)])[0]


@transaction.atomic
def edit_question(base: MemoryBase, question: Question, change: QuestionEdit) -> Question:
    """Applies a change. The question's version rises if anything differs, which outdates earlier outcomes."""
    locked = changes.lock_base(base)
    question = get_or_404(locked.questions.all(), Message("question"), id=question.id)
    added = [memory_id for memory_id in change.memory_ids if str(memory_id) not in question.memory_ids]
    require_memories(locked, Expectations(memory_ids=added))
    fields = {name: getattr(question, name) for name in QuestionRequest.model_fields}
    fields |= change.explicit_fields()
    edited = build_question(locked, parse(QuestionRequest, fields))
    others = locked.questions.filter(user_id=edited.user_id).exclude(id=question.id)
    identity = question_identity(edited)
    if identity != question_identity(question) and identity in map(question_identity, others):
        detail = Message("Another question has this query and scope. Edit that one.")
        raise Conflict(detail, code="question_exists")
    if any(getattr(question, name) != getattr(edited, name) for name in QuestionRequest.model_fields):
        question.version += 1
    for name in QuestionRequest.model_fields:
        setattr(question, name, getattr(edited, name))
    question.save()
    audit.record(Action.QUESTION_SAVE, base, targets=[question.id], scopes=[question])
    return question


@transaction.atomic
def delete_question(base: MemoryBase, question: Question) -> None:
    changes.lock_base(base).questions.filter(id=question.id).delete()
    audit.record(Action.QUESTION_DELETE, base, targets=[question.id], scopes=[question])
