"""Asks the LLM how each new memory bears on those nearest to it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.conf import settings

from memorybase.bases.models import State
from memorybase.engine.llm import Llm
from memorybase.engine.llm_failures import BadReply
from memorybase.memories.capture.marks import Scope, keys_of
from memorybase.memories.capture.nearby import near
from memorybase.memories.models import TokenUsage
from memorybase.memories.writer import Embedded
from strategies import prompts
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
        raise BadReply("does not give each pair a verdict") from None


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
class Judge:
    """`verdicts` go from a new text to an older one. `rows` are the stored memories that were weighed."""

    scope: Scope
    llm: Llm
    embedded: Embedded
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
            self.warning = (
                "The LLM gave no usable verdicts on repeats and contradictions, so the built-in rules judged."
            )

    def _rivals(self, text: str, earlier: Sequence[str]) -> list[str]:
        memories, parts = self.scope.memories(), self.scope.parts(text)
        marked = list(memories.filter(row__in=self.scope.holders(keys_of(parts))).order_by("state", "-row"))
        active = [memory for memory in marked if memory.state == State.ACTIVE]
        held = {key for memory in active for part in self.scope.parts(memory.content) for key in part.covers}
        if all(part.reading.gist in held for part in parts):
            return []
        stored = [*marked[:_STORED], *near(self.scope, text, _STORED)]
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
