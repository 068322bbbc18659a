"""Asks the LLM how each new memory bears on those nearest to it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.conf import settings

from memorybase.capture.extract import (
    Extracted,
    ProgressCallback,
    StrategySpec,
    skipped_messages,
    sort_strategies,
)
from memorybase.capture.models import TokenUsage
from memorybase.capture.statement_index import CaptureScope, similar_memories, statement_keys
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles, extraction
from memorybase.engine.llm import Llm
from memorybase.engine.llm_errors import BadReply
from memorybase.memories.models import State
from memorybase.memories.writer import TextVectors
from memorybase.search.embeddings.encoders import Floats
from strategies import prompts
from strategies.conversation import Utterance
from strategies.pieces import Part, split_conversation, trace_sources
from strategies.statements.relations import may_merge
from strategies.statements.shapes import Relation

Pair = tuple[str, str]

_STORED = 5
_PEERS = 3
_PEER_WINDOW = 200
_MOST_PAIRS = 40
_LONGEST = 2_000


def _verdicts(count: int, items: list[Any]) -> list[Relation]:
    try:
        given = {int(item["pair"]): Relation(item["verdict"].lower()) for item in items}
        return [given[number] for number in range(count)]
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise BadReply(Message("does not give each pair a verdict")) from None


def _calls(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    call: list[Pair] = []
    size = 0
    for pair in pairs:
        weight = len("".join(pair).encode())
        if call and (len(call) == _MOST_PAIRS or size + weight > settings.LLM_PIECE_BYTES):
            yield call
            call, size = [], 0
        call.append(pair)
        size += weight
    if call:
        yield call


@dataclass
class ConflictJudge:
    """`verdicts` go from a new text to an older one. `rows` are the stored memories that were weighed."""

    scope: CaptureScope
    llm: Llm
    embedded: TextVectors
    verdicts: dict[str, dict[str, Relation]] = field(default_factory=dict)
    rows: set[int] = field(default_factory=set)
    warning: str | None = None

    def weigh(self, texts: Sequence[str]) -> None:
        """Call it again after others wrote to the scope: it asks only about pairs that are new."""
        if self.warning:
            return
        texts = list(dict.fromkeys(texts))
        pairs = [
            (text, other)
            for at, text in enumerate(texts)
            for other in self._rivals(text, texts[max(0, at - _PEER_WINDOW) : at])
            if other not in self.verdicts.get(text, ()) and len(text + other) <= _LONGEST
        ]
        try:
            for call in _calls(pairs):
                self._ask(call)
        except BadReply:
            # A small model may extract well and judge badly, and what it extracted is still worth keeping.
            self.warning = Message(
                "The LLM gave no usable verdicts on repeats and contradictions, so the built-in rules judged."
            )

    def _rivals(self, text: str, earlier: Sequence[str]) -> list[str]:
        memories, parts = self.scope.memories(), self.scope.parts(text)
        marked = list(
            memories.filter(row__in=self.scope.holders(statement_keys(parts))).order_by("state", "-row")
        )
        active = [memory for memory in marked if memory.state == State.ACTIVE]
        held = {key for memory in active for part in self.scope.parts(memory.content) for key in part.covers}
        if all(part.reading.gist in held for part in parts):
            return []
        stored = [*marked[:_STORED], *similar_memories(self.scope, text, _STORED)]
        # A conversation that is captured again may be worded anew, its superseded facts too.
        stored += memories.filter(superseded_by__in=[memory.id for memory in stored]).order_by("-row")[
            :_STORED
        ]
        self.rows.update(memory.row for memory in stored)
        others = [*(memory.content for memory in stored), *self._nearest(text, earlier)]
        return [other for other in dict.fromkeys(others) if other != text]

    def _nearest(self, text: str, earlier: Sequence[str]) -> list[str]:
        vectors = self.embedded.vectors
        if text not in vectors:
            return []
        known = [other for other in earlier if other in vectors]
        return sorted(known, key=lambda other: -float(vectors[other][0] @ vectors[text][0]))[:_PEERS]

    def _ask(self, pairs: list[Pair]) -> None:
        listed = [{"pair": number, "a": text, "b": other} for number, (text, other) in enumerate(pairs)]
        found = self.llm.ask(
            prompts.JUDGE_SYSTEM,
            json.dumps(listed, ensure_ascii=False),
            field="verdicts",
            read=partial(_verdicts, len(pairs)),
            purpose=TokenUsage.JUDGING,
        )
        for (text, other), verdict in zip(pairs, found, strict=True):
            if verdict is not Relation.SAME or may_merge(text, other):
                self.verdicts.setdefault(text, {})[other] = verdict
            else:
                self.verdicts.setdefault(text, {})[other] = Relation.UNRELATED


_KNOWN_TEXTS = 10
_EARLIER_MESSAGES = 2


def _known_texts(
    scope: CaptureScope, profile: str, piece: Sequence[Part], taken: list[str], vector: Floats
) -> list[str]:
    text = " ".join(part.utterance.text for part in piece)
    current = scope.base.active_embedding == profile
    stored = similar_memories(scope, text, _KNOWN_TEXTS, vector=vector if current else None)
    return [*(memory.content for memory in stored), *taken]


def extract_with_llm(
    strategies: Sequence[StrategySpec],
    said: Sequence[Utterance],
    scope: CaptureScope,
    llm: Llm,
    advance: ProgressCallback,
) -> Extracted:
    profile = embedding_profiles.get_profile(scope.base.active_embedding)
    harvest, vectors = Extracted(), {}
    cut = split_conversation(said, settings.LLM_PIECE_BYTES)
    for number, piece in enumerate(cut):
        taken: list[str] = []
        for done, strategy in enumerate(sort_strategies(strategies), start=number * len(strategies)):
            advance(done, len(cut) * len(strategies))
            task = extraction.ExtractionTask(
                utterances=[part.utterance for part in piece],
                earlier=[part.utterance for part in cut[number - 1][-_EARLIER_MESSAGES:]] if number else [],
                instructions=prompts.instructions(strategy.type, strategy.prompt),
                neighbours=partial(_known_texts, scope, profile.name, piece, taken),
                purpose=strategy,
            )
            for found in extraction.extract_facts(scope.base, profile, llm, task):
                harvest.kept.append((strategy, trace_sources(found.text, found.role, piece)))
                vectors[found.text] = found.vectors
                taken.append(found.text)
    harvest.skipped = skipped_messages(said, harvest, Message("The LLM found nothing to keep in it."))
    harvest.embedded = TextVectors.of(profile, vectors)
    return harvest
