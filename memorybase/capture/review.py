"""The Review list: pairs of memories that may not both be true, for a person to decide."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Annotated

from django.db.models import Q, QuerySet
from pydantic import Field

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.models import Action
from memorybase.capture.models import Decision, Review
from memorybase.capture.readers import new_reader
from memorybase.capture.statement_reader import MAX_WEIGHED, StatementReader
from memorybase.capture.working_set import copy_with_statements
from memorybase.core.errors import Conflict, Unavailable
from memorybase.core.inputs import Input
from memorybase.core.messages import Message
from memorybase.memories.models import MemoryBase, State, unexpired_q
from memorybase.memories.write import upsert_memories
from memorybase.memories.writer import writing
from memorybase.privacy.sensitivity import max_sensitivity_q
from memorybase.search.text import extract_terms
from strategies.reader import Relation
from strategies.statements import Statement, text_of

_CLAUSE_BREAK = re.compile(r"[,;]? (?:and|but|because) |[,;] | (?=with (?:my|our|his|her|their) )")
_DETERMINER = re.compile(r"(?:the|my|our|his|her|their) ", re.IGNORECASE)
_VERB = re.compile(r"(?:am|is|are|was|were|has|have|had|(?:live|work|like|love|hate|prefer|need|take)s?) ")
_ARTICLE = re.compile(r"(?:an?|one|two|three|\d+) ")
# A clause that starts like this goes on about the disputed matter, and would be out of date with it.
_DEPENDENT = re.compile(r"(?:in|at|on|near|since|for|which|who|where|both|aged|it|they|he|she)\b")


class Verdict(Input):
    decision: Annotated[Decision, Field(strict=False)]


def readable_reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    """Returns the reviews that the caller may read, open or not. A bound key sees only its own scope's."""
    own = {f"{side}__{name}": bound for side in ("old", "new") for name, bound in caller.scope.items()}
    readable = [max_sensitivity_q(caller.max_sensitivity, f"{side}__") for side in ("old", "new")]
    return Review.objects.filter(*readable, base=base, **own).select_related("old", "new")


def open_reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    return readable_reviews(caller, base).filter(_open_q())


def _open_q() -> Q:
    """Matches the undecided reviews whose memories are both still active and unexpired."""
    condition = Q(decision=None)
    for side in ("old", "new"):
        condition &= unexpired_q(prefix=f"{side}__") & Q((f"{side}__state", State.ACTIVE))
    return condition


def decide_review(base: MemoryBase, review: Review, decision: Decision) -> Review:
    """Records a decision. The memory that is not kept is superseded by the other, so it can be brought back.

    Whatever it says beside the disputed matter goes on as a memory of its own.
    """
    keep_new = decision == Decision.KEEP_NEW
    rest = [] if decision == Decision.KEEP_BOTH else _undisputed_statements(review, keep_new)
    with writing(base, [text_of(rest)] if rest else []) as writer:
        current = Review.objects.filter(base=base).select_related("old", "new")
        # Rewording either memory deletes the review, so if it is still here, `rest` is of the present words.
        review = get_or_404(current, "review", id=review.id)
        if not current.filter(_open_q(), id=review.id).exists():
            detail = Message("This pair is settled already. Read the list again.")
            raise Conflict(detail, code="review_closed")
        if decision != Decision.KEEP_BOTH:
            kept, other = (review.new, review.old) if keep_new else (review.old, review.new)
            if rest:
                upsert_memories(writer, [copy_with_statements(other, rest)])
            writer.update(other, {"state": State.SUPERSEDED, "superseded_by": kept.id})
        review.decision = decision
        review.save(update_fields=["decision"])
        if review.old.state == State.ACTIVE:
            others = current.filter(_open_q(), old=review.old).order_by("new_id")
            review.old.outdated_by = others.values_list("new__id", flat=True).last()
            writer.set_outdated_by(review.old.row, review.old.outdated_by)
        targets = [review.old.id, review.new.id]
        audit.record(Action.REVIEW_DECIDE, base, targets=targets, scopes=[review.new], detail=decision)
    return review


def _undisputed_statements(review: Review, keep_new: bool) -> list[Statement]:
    """Returns what the memory that is not kept says beside the disputed matter."""
    kept, other = (review.new, review.old) if keep_new else (review.old, review.new)
    missing: list[bool] = []
    reader = new_reader(wait=False, on_missing=lambda: missing.append(True))
    rivals, parts = map(StatementReader(reader).split, (kept.content, other.content))
    conflict, disputed = dict.fromkeys(parts, 0.0), set()
    for part in parts if len(parts) > 1 else []:
        for rival in (each for each in rivals[:MAX_WEIGHED] if each.speaker == part.speaker):
            comparison = reader.compare(*((part.text, rival.text) if keep_new else (rival.text, part.text)))
            conflict[part] = max(conflict[part], comparison.conflict)
            if comparison.relation in (Relation.REPLACES, Relation.UNSURE):
                disputed.add(part)
    if missing and len(parts) > 1:
        # A guess at the disputed statement might keep the wrong one.
        raise Unavailable(Message("The models are not downloaded yet."), code="model_unavailable")
    # An LLM may have seen a conflict that the reader does not. It was about the likeliest statement.
    disputed = disputed or {max(parts, key=conflict.__getitem__)}
    undisputed: list[Statement] = []
    for part in parts:
        undisputed += _independent_clauses(part, kept.content) if part in disputed else [part]
    return undisputed


def _independent_clauses(statement: Statement, kept: str) -> Iterator[Statement]:
    """Yields the clauses of a disputed statement that can stand alone, and have no word of the kept memory.

    A clause that lacks a subject borrows the opening words of the first one. So if "I live in Rome and have a
    dog" gives way to "I live in Oslo", "I have a dog" is left.
    """
    clauses = list(filter(None, _CLAUSE_BREAK.split(statement.text)))
    if len(clauses) < 2:
        return
    kept_terms = set(extract_terms(kept))
    words = clauses[0].split()
    subject = words[: 2 if _DETERMINER.match(clauses[0]) else 1]
    same = takewhile(lambda pair: pair[0] == pair[1], zip(words, kept.split(), strict=False))
    common_opening = [word for word, _ in same]
    # The words to put before a clause, or None if it cannot stand alone.
    lead: list[str] | None
    for clause in clauses:
        if kept_terms.intersection(extract_terms(clause)) or _DEPENDENT.match(clause):
            continue
        if clause is clauses[0]:
            # The first clause is the disputed matter in other words, unless the kept words are in another.
            is_elsewhere = kept_terms.intersection(extract_terms(statement.text))
            lead = [] if len(words) > 2 and is_elsewhere else None
        elif _VERB.match(clause):
            lead = subject
        elif clause.startswith("with "):
            lead = words[: len(subject) + 1]
        elif _ARTICLE.match(clause):
            lead = common_opening or None
        else:
            lead = [] if len(clause.split()) > 2 else None
        if lead is not None:
            text = " ".join([*lead, clause])
            yield replace(statement, text=text[0].upper() + text[1:])
