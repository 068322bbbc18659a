"""Keeps a base's test questions. A query has one question in each scope."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from django.db import transaction
from pydantic import AfterValidator, Field, PlainSerializer, model_validator

from memorybase.accounts import audit
from memorybase.accounts.caller import get_or_404
from memorybase.accounts.models import Action
from memorybase.core import limits, transactions
from memorybase.core.errors import Conflict, Invalid
from memorybase.core.inputs import (
    Id,
    Input,
    ScopedInput,
    parse,
    require_no_user_if_all_users,
    validate_not_blank,
)
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.insight.models import Question
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.privacy.digests import normalize_query
from memorybase.privacy.policy import require_no_stricter_handling, screen_request
from memorybase.search.search import QueryText

_Text = Annotated[str, Field(max_length=limits.QUERY), AfterValidator(validate_not_blank)]
_EXPECTATIONS = ("memory_ids", "expected")


class Expectations(Input):
    memory_ids: Annotated[
        list[Annotated[Id, PlainSerializer(str, return_type=str)]], Field(max_length=limits.EXPECTED)
    ] = Field([], description="Memories that should come back.")
    expected: Annotated[list[_Text], Field(max_length=limits.EXPECTED)] = Field(
        [], description="Texts that should come back. A result must contain one, in any case and spacing."
    )


class QuestionRequest(Expectations, ScopedInput):
    query: QueryText
    all_users: bool = False

    @model_validator(mode="after")
    def _one_way_to_name_users(self) -> Self:
        require_no_user_if_all_users(self.user_id, self.all_users)
        return self


class QuestionEdit(QuestionRequest):
    """Only the fields that are named change."""

    query: QueryText = ""


@dataclass(frozen=True)
class SavedQuestion:
    question: Question
    created: bool
    changed: bool


def question_identity(question: Question) -> tuple[object, ...]:
    return normalize_query(question.query), question.user_id, question.agent_id, question.all_users


def build_question(base: MemoryBase, request: QuestionRequest) -> Question:
    """An unsaved question, as the base may store it."""
    fields: dict[str, Any] = screen_request(base.sensitive_data, request, "query", "expected").model_dump()
    fields["query"] = fields["query"][: limits.QUERY]
    fields["expected"] = [text[: limits.QUERY] for text in fields["expected"]]
    return Question(base=base, **fields | {name: list(dict.fromkeys(fields[name])) for name in _EXPECTATIONS})


def _merge_expectations(question: Question, other: Question) -> bool:
    """Adds what `other` expects, and says whether any of it was new."""
    before = question.expectations
    for name in _EXPECTATIONS:
        both = list(dict.fromkeys([*getattr(question, name), *getattr(other, name)]))
        if len(both) > limits.EXPECTED:
            raise Invalid.field(
                name, Message("A question may have at most {expected} of these.", expected=limits.EXPECTED)
            )
        setattr(question, name, both)
    return question.expectations > before


def merge_questions(questions: Sequence[Question], known: Sequence[Question] = ()) -> list[SavedQuestion]:
    """What becomes of each, in order. Nothing is stored."""
    by_identity, results = {question_identity(question): question for question in known}, []
    for question in questions:
        kept = by_identity.setdefault(question_identity(question), question)
        results.append(
            SavedQuestion(kept, kept is question, kept is question or _merge_expectations(kept, question))
        )
    return results


def require_memories(base: MemoryBase, request: Expectations) -> None:
    held = set(base.memories.filter(id__in=request.memory_ids).values_list("id", flat=True))
    if unknown := [memory_id for memory_id in request.memory_ids if memory_id not in held]:
        raise Invalid.field("memory_ids", Message("The base has no memory {unknown}.", unknown=unknown[0]))


def save_questions(base: MemoryBase, questions: Sequence[Question]) -> list[SavedQuestion]:
    """Stores all or none. One that the base has already gains what the new one expects."""
    audit.note_subjects(questions)
    with transactions.idempotent_atomic():
        require_no_stricter_handling(base.sensitive_data, changes.lock_base(base).sensitive_data)
        stored = base.questions.all()
        rivals = stored.filter(user_id=questions[0].user_id) if len(questions) == 1 else stored
        results = merge_questions(questions, list(rivals))
        new = [saved.question for saved in results if saved.created]
        if new and stored.count() + len(new) > limits.QUESTIONS:
            detail = Message(
                "A base holds at most {questions:,} test questions. Delete some first.",
                questions=limits.QUESTIONS,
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
    locked = changes.lock_base(base)
    question = get_or_404(locked.questions.all(), "question", id=question.id)
    added = [memory_id for memory_id in change.memory_ids if str(memory_id) not in question.memory_ids]
    require_memories(locked, Expectations(memory_ids=added))
    fields = {
        name: getattr(question, name) for name in QuestionRequest.model_fields
    } | change.explicit_fields()
    edited = build_question(locked, parse(QuestionRequest, fields))
    others = locked.questions.filter(user_id=edited.user_id).exclude(id=question.id)
    if question_identity(edited) != question_identity(question) and question_identity(edited) in map(
        question_identity, others
    ):
        raise Conflict(
            Message("Another question has this query and scope. Edit that one."), code="question_exists"
        )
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
