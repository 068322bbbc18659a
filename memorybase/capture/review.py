"""The Review list: pairs of memories that may not both be true, for a person to decide."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import takewhile
from operator import eq
from typing import Annotated

from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import Field

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.accounts.models import Action
from memorybase.capture.conflicts import copy_with_statements
from memorybase.capture.models import Decision, Review
from memorybase.core.errors import Conflict
from memorybase.core.inputs import Input
from memorybase.core.messages import Message
from memorybase.memories.models import Memory, MemoryBase, State, max_sensitivity_q
from memorybase.memories.write import upsert_memories
from memorybase.memories.writer import writing
from memorybase.search.embeddings import profiles
from memorybase.search.text import extract_terms
from strategies.statements.parting import statements, text_of
from strategies.statements.relations import relation
from strategies.statements.shapes import Relation, Statement

_JOINT = re.compile(r"[,;]? (?:and|but|because) |[,;] | (?=with (?:my|our|his|her|their) )")
_DETERMINER = re.compile(r"(?:the|my|our|his|her|their) ", re.IGNORECASE)
_VERB = re.compile(r"(?:am|is|are|was|were|has|have|had|(?:live|work|like|love|hate|prefer|need|take)s?) ")
_ARTICLE = re.compile(r"(?:an?|one|two|three|\d+) ")
# These go on about the matter in doubt, and would be out of date with it.
_DEPENDENT = re.compile(r"(?:in|at|on|near|since|for|which|who|where|both|aged|it|they|he|she)\b")


class Verdict(Input):
    decision: Annotated[Decision, Field(strict=False)]


def _is_open() -> Q:
    condition = Q(decision=None)
    for side in ("old", "new"):
        unexpired = Q((f"{side}__expires_at", None)) | Q((f"{side}__expires_at__gt", timezone.now()))
        condition &= unexpired & Q((f"{side}__state", State.ACTIVE))
    return condition


def readable_reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    """Open or not. A bound key sees only those of its own user or agent."""
    own = {f"new__{name}": bound for name, bound in caller.scope.items()}
    cleared = [max_sensitivity_q(caller.max_sensitivity, f"{side}__") for side in ("old", "new")]
    return Review.objects.filter(*cleared, base=base, **own).select_related("old", "new")


def open_reviews(caller: Caller, base: MemoryBase) -> QuerySet[Review]:
    return readable_reviews(caller, base).filter(_is_open())


def _sides(review: Review, decision: Decision) -> tuple[Memory, Memory]:
    """The memory that is kept, and the other."""
    return (review.new, review.old) if decision == Decision.KEEP_NEW else (review.old, review.new)


def _clauses(statement: Statement, kept: str) -> Iterator[Statement]:
    """The clauses of a disputed statement that can stand alone, and have no word of the kept memory."""
    clauses = list(filter(None, _JOINT.split(statement.text)))
    if len(clauses) < 2:
        return
    words = clauses[0].split()
    subject = words[: 2 if _DETERMINER.match(clauses[0]) else 1]
    same = takewhile(lambda pair: eq(*pair), zip(words, kept.split(), strict=False))
    opening = [word for word, _ in same]
    lead: list[str] | None
    for clause in clauses:
        if not set(extract_terms(clause)).isdisjoint(extract_terms(kept)) or _DEPENDENT.match(clause):
            continue
        if clause is clauses[0]:
            # The first clause is the matter in doubt, in other words, unless the kept memory's are elsewhere.
            lead = (
                []
                if len(words) > 2 and not set(extract_terms(statement.text)).isdisjoint(extract_terms(kept))
                else None
            )
        elif _VERB.match(clause):
            lead = subject
        elif clause.startswith("with "):
            lead = words[: len(subject) + 1]
        elif _ARTICLE.match(clause):
            lead = opening or None
        else:
            lead = [] if len(clause.split()) > 2 else None
        if lead is not None:
            text = " ".join([*lead, clause])
            yield replace(statement, text=text[0].upper() + text[1:])


def _undisputed(review: Review, decision: Decision) -> list[Statement]:
    """What the memory that is not kept says beside the matter in doubt."""
    if decision == Decision.KEEP_BOTH:
        return []
    kept, other = _sides(review, decision)
    rivals, parts = statements(kept.content), statements(other.content)
    embed = cache(profiles.FAST.encoder.passage)

    def is_disputed(part: Statement) -> bool:
        pairs = ((part, rival) if other == review.old else (rival, part) for rival in rivals)
        return any(relation(*pair, embed) is not Relation.UNRELATED for pair in pairs)

    # Where an LLM raised the doubt, the rules may see none. It was about the part nearest in meaning.
    disputed = list(filter(is_disputed, parts)) or [
        max(parts, key=lambda part: float(embed(part.text) @ embed(kept.content)))
    ]
    return [each for part in parts for each in (_clauses(part, kept.content) if part in disputed else [part])]


def decide_review(base: MemoryBase, review: Review, decision: Decision) -> Review:
    """The memory that is not kept is superseded by the other, so it can be brought back.

    Whatever else it says goes on as a memory of its own.
    """
    rest = _undisputed(review, decision)
    with writing(base, [text_of(rest)] if rest else []) as writer:
        current = Review.objects.filter(base=base).select_related("old", "new")
        # A rewording of either side deletes the pair, so one that is still here has the words that were read.
        review = get_or_404(current, "review", id=review.id)
        if not current.filter(_is_open(), id=review.id).exists():
            raise Conflict(
                Message("This pair is settled already. Read the list again."), code="review_closed"
            )
        if decision != Decision.KEEP_BOTH:
            kept, other = _sides(review, decision)
            if rest:
                upsert_memories(writer, [copy_with_statements(other, rest)])
            writer.update(other, {"state": State.SUPERSEDED, "superseded_by": kept.id})
        review.decision = decision
        review.save(update_fields=["decision"])
        audit.record(
            Action.REVIEW_DECIDE,
            base,
            targets=[review.old.id, review.new.id],
            scopes=[review.new],
            detail=decision,
        )
    return review
