"""Runs the strategies on a conversation, by their built-in extractors or through the LLM.

What an add in mem0's protocol changes about a capture: its caller expects a plain statement to be kept.

What a session's transfer policy changes about a capture.

Turns what the strategies kept into memories to be, without the assistant's echoes of older ones.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import UUID

from memorybase.capture.schemas import CaptureRequest, Mem0AddRequest, TransferRequest
from memorybase.capture.start import find_request_secrets
from memorybase.capture.statement_index import CaptureScope, similar_memories
from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.engine import llm
from memorybase.memories import quotes
from memorybase.memories.models import Memory, MemoryBase, MemoryType, State
from memorybase.memories.schemas import Draft, SourceBody, format_time
from memorybase.memories.write import build_memory, truncate_to_limit
from memorybase.memories.writer import TextVectors
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.policy import Handling, barred_kinds, blocked_reason, redact_barred
from memorybase.privacy.redaction import kinds_in
from memorybase.search.text import extract_terms
from strategies import extractors
from strategies.conversation import SPOKEN, Brief, Embed, Extraction, Kept, Skipped, Utterance
from strategies.explicit import asked_to_remember
from strategies.extractors import statements
from strategies.extractors.kinds import ECHO
from strategies.extractors.subject import subject_of
from strategies.models import MemoryStrategy, Policy, StrategyType
from strategies.statements.echoes import is_echo
from strategies.statements.parting import text_of
from strategies.statements.shapes import ASSISTANT, Statement

# The most particular first: a sentence belongs to the first strategy that keeps it.
_ORDER = (
    StrategyType.CUSTOM_PROMPT,
    StrategyType.USER_PREFERENCES,
    StrategyType.FACTS,
    StrategyType.SUMMARIZATION,
)
# Of several reasons to skip a sentence, that of the strategy which would keep the most tells the most.
_BEST_REASONS = (
    StrategyType.FACTS,
    StrategyType.USER_PREFERENCES,
    StrategyType.SUMMARIZATION,
    StrategyType.CUSTOM_PROMPT,
)


@dataclass(frozen=True)
class StrategySpec:
    """One that is only being tried has no `id`. `as_told` stands for no strategy, and never uses an LLM."""

    type: str
    prompt: str | None = None
    id: UUID | None = None
    as_told: bool = False


@dataclass
class Extracted:
    """`embedded` holds the vectors that were made on the way."""

    kept: list[tuple[StrategySpec, Kept]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    embedded: TextVectors | None = None
    by_mem0: bool = False


ProgressCallback = Callable[[int, int], None]


def sort_strategies(strategies: Iterable[StrategySpec]) -> list[StrategySpec]:
    return sorted(strategies, key=lambda strategy: _ORDER.index(StrategyType(strategy.type)))


def extract_built_in(
    strategies: Sequence[StrategySpec], said: Sequence[Utterance], embed: Embed, advance: ProgressCallback
) -> Extracted:
    harvest = Extracted()
    skipped: dict[str, list[Skipped]] = {kind: [] for kind in _BEST_REASONS}
    for done, strategy in enumerate(sort_strategies(strategies)):
        advance(done, len(strategies))
        taken = [kept for _, kept in harvest.kept]
        found = extractors.extract(strategy.type, Brief(said, embed, strategy.prompt, taken))
        harvest.kept += [(strategy, kept) for kept in found.kept]
        skipped[strategy.type] += found.skipped
    harvest.skipped = [item for items in skipped.values() for item in items]
    return harvest


def skipped_messages(said: Sequence[Utterance], harvest: Extracted, nothing: str) -> list[Skipped]:
    used = {position for _, kept in harvest.kept for position in kept.messages}
    unheard = Message("Only the user's and the assistant's messages are read.")
    return [
        Skipped(utterance.text, nothing if utterance.role in SPOKEN else unheard)
        for position, utterance in enumerate(said)
        if position not in used and utterance.text.strip()
    ]


def _strategies(base: MemoryBase, instructions: str | None) -> list[StrategySpec]:
    """A base that says nothing on which facts to keep, by a strategy or by switching one off, keeps all.

    One with no strategy switched on keeps nothing.
    """
    own = list(base.strategies.all())
    strategies = [
        StrategySpec(
            strategy.type, "\n".join(filter(None, [strategy.prompt, instructions])) or None, strategy.id
        )
        for strategy in own
        if strategy.enabled
    ]
    if strategies and not {strategy.type for strategy in own} & {
        StrategyType.FACTS,
        StrategyType.CUSTOM_PROMPT,
    }:
        strategies.append(StrategySpec(StrategyType.FACTS, instructions))
    return strategies


def _gleaners(
    request: Mem0AddRequest, said: Sequence[Utterance], embed: Embed, *, keeps_facts: bool
) -> Iterator[Callable[[Brief], Extraction]]:
    """The built-in extractors of what an LLM would have kept as well."""
    roles = [utterance.role for utterance in said if utterance.role in SPOKEN and utterance.text.strip()]
    if request.instructions and subject_of(request.instructions, embed).wanted:
        yield statements.on_subject
    if keeps_facts and roles == ["user"]:
        yield statements.notes
    if keeps_facts and "assistant" in roles and request.agent_id and not request.user_id:
        yield statements.of_assistant


def extract_for_mem0_add(
    base: MemoryBase,
    request: Mem0AddRequest,
    said: Sequence[Utterance],
    run: Callable[[list[StrategySpec]], Extracted],
    embed: Embed,
) -> Extracted:
    strategies = _strategies(base, request.instructions)
    harvest = run(strategies)
    if llm.is_configured() or harvest.by_mem0 or not strategies:
        return harvest
    facts = next((strategy for strategy in strategies if strategy.type == StrategyType.FACTS), None)
    for glean in _gleaners(request, said, embed, keeps_facts=facts is not None):
        taken = [kept for _, kept in harvest.kept]
        found = glean(Brief(said, embed, request.instructions, taken, rules=request.instructions))
        harvest.kept += [(facts or StrategySpec(StrategyType.FACTS), kept) for kept in found.kept]
    return harvest


_OF_FACTS_ONLY = (StrategyType.USER_PREFERENCES, StrategyType.FACTS)


def missing_fact_strategies(own: Sequence[MemoryStrategy]) -> list[StrategySpec]:
    """What `facts_only` runs in place of the strategies that a base lacks.

    One that is switched off is not lacking, and a base with none switched on is meant to capture nothing.
    """
    lacking = [kind for kind in _OF_FACTS_ONLY if all(strategy.type != kind for strategy in own)]
    return [StrategySpec(kind) for kind in lacking] if any(strategy.enabled for strategy in own) else []


def extract_for_transfer(
    base: MemoryBase,
    request: TransferRequest,
    said: Sequence[Utterance],
    run: Callable[[list[StrategySpec] | None], Extracted],
) -> Extracted:
    """`said` holds the messages, then what was saved. `run` takes None for the base's strategies."""
    spoken, as_told = len(request.messages), StrategySpec(StrategyType.FACTS, as_told=True)
    if request.policy == Policy.EXPLICIT_ONLY:
        found = asked_to_remember(said[:spoken])
        asked = [replace(kept, text=kept.text[: limits.CONTENT]) for kept in found.kept]
        harvest = Extracted([(as_told, kept) for kept in asked], found.skipped)
    elif request.saved and not spoken:
        harvest = Extracted()
    elif request.policy == Policy.FACTS_ONLY:
        own = list(base.strategies.all())
        chosen = [
            StrategySpec(each.type, id=each.id)
            for each in own
            if each.enabled and each.type in _OF_FACTS_ONLY
        ]
        harvest = run([*chosen, *missing_fact_strategies(own)])
    else:
        harvest = run(None)
    harvest.kept += [(as_told, Kept(said[at].text, (at,))) for at in range(spoken, len(said))]
    return harvest


def screen_extracted(handling: str, harvest: Extracted) -> None:
    """An LLM may put together what no single message held, or spell out a number that was in words."""
    kept, harvest.kept = harvest.kept, []
    for strategy, found in kept:
        kinds = kinds_in(found.text) & barred_kinds(handling)
        text = truncate_to_limit("content", redact_barred(handling, found.text))
        if kinds and handling == Handling.BLOCK:
            harvest.skipped.insert(0, Skipped(text, blocked_reason(kinds)))
        else:
            harvest.kept.append((strategy, replace(found, text=text) if kinds else found))


_TYPES: dict[str, MemoryType] = {
    StrategyType.CUSTOM_PROMPT: MemoryType.CUSTOM,
    StrategyType.USER_PREFERENCES: MemoryType.USER_PREFERENCE,
    StrategyType.FACTS: MemoryType.FACT,
    StrategyType.SUMMARIZATION: MemoryType.SUMMARY,
}
_MOST_QUOTED = 8
_QUOTE = 1_000
_RECALLED = 5
_RETIRED = 200


@dataclass(frozen=True)
class Candidate:
    """`position` orders messages of one time. `hearsay` is the assistant's word, which overrules nobody's."""

    memory: Memory
    position: int
    hearsay: bool = False


def _quote(utterance: Utterance, kept: str) -> dict[str, Any]:
    text = quotes.quote_around(utterance.text, kept, _QUOTE)
    named = {"name": utterance.name} if utterance.name else {}
    return {"role": utterance.role, **named, "content": text, "created_at": format_time(utterance.at)}


@dataclass
class CandidateBuilder:
    """`model` names the LLM, if one did the extracting. `echoed` are the memories that `echoes` repeat."""

    scope: CaptureScope
    request: CaptureRequest
    said: Sequence[Utterance]
    extractor: str
    model: str | None
    echoes: list[Skipped] = field(default_factory=list)
    echoed: set[UUID] = field(default_factory=set)

    def draft(self, strategy: StrategySpec, kept: Kept) -> Candidate | None:
        sources = [self.said[position] for position in kept.messages]
        parts = self.scope.parts(kept.text)
        relayed = [part for part in parts if self._is_assistants(part, sources)]
        echoed = [part for part in relayed if self._is_echo(part)]
        self.echoes += [Skipped(part.text, ECHO) for part in echoed]
        if len(echoed) == len(parts):
            return None
        text = text_of([part for part in parts if part not in echoed]) if echoed else kept.text
        model = None if strategy.as_told else self.model
        source: SourceBody = {
            "kind": "capture",
            "extractor": "built-in" if strategy.as_told else self.extractor,
            "messages": [_quote(utterance, text) for utterance in sources[:_MOST_QUOTED]],
            "strategy_type": strategy.type,
        }
        if model:
            source["model"] = model
        given = self.request.labels
        at = max(utterance.at for utterance in sources)
        draft = Draft.model_construct(content=text, type=_TYPES[strategy.type], created_at=at, **given)
        memory = build_memory(
            self.scope.base, draft, source=quotes.narrow_source(source, text), strategy_id=strategy.id
        )
        memory.note_secrets(self._secrets)
        # A dry run shows its class too.
        memory.classify(memory.base_id, self.scope.base.sensitive_data)
        return Candidate(memory, max(kept.messages), hearsay=len(relayed) == len(parts))

    @cached_property
    def _secrets(self) -> Secrets:
        return find_request_secrets(self.request)

    @staticmethod
    def _is_assistants(part: Statement, sources: Sequence[Utterance]) -> bool:
        """A named speaker in the assistant's role may be a person who tells of their own life."""
        speakers = {(source.name or ASSISTANT).lower() for source in sources if source.role == "assistant"}
        by_them = part.label.lower() in speakers or all(source.role == "assistant" for source in sources)
        return by_them and not (part.reading.who in speakers - {ASSISTANT} and part.reading.personal)

    def _is_echo(self, part: Statement) -> bool:
        recalled = [
            (m.id, m.content) for m in similar_memories(self.scope, part.text, _RECALLED, exact=False)
        ]
        recalled += self._retired
        if not is_echo(part, (each for _, text in recalled for each in self.scope.parts(text))):
            return False
        words = set(extract_terms(part.text))
        self.echoed.update(key for key, text in recalled if not words.isdisjoint(extract_terms(text)))
        return True

    @cached_property
    def _retired(self) -> list[tuple[UUID, str]]:
        """An assistant may have recalled a memory before it was superseded."""
        memories = self.scope.memories().filter(state=State.SUPERSEDED).order_by("-row")[:_RETIRED]
        return list(memories.values_list("id", "content"))
