"""Runs the strategies on a conversation, by their built-in extractors or through the LLM."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

from django.conf import settings

from memorybase.engine import catalogue, extraction
from memorybase.engine.llm import Llm
from memorybase.memories.capture.marks import Scope
from memorybase.memories.capture.nearby import near
from memorybase.memories.writer import Embedded
from memorybase.retrieval.transformer import Floats
from strategies import extractors, prompts
from strategies.conversation import SPOKEN, Brief, Embed, Kept, Skipped, Utterance
from strategies.models import StrategyType
from strategies.pieces import Part, pieces, traced

# The most particular first: a sentence belongs to the first strategy that keeps it.
ORDER = (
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
_NEIGHBOURS = 10
_EARLIER = 2


@dataclass(frozen=True)
class Strategy:
    """One that is only being tried has no `id`. `as_told` stands for no strategy, and never uses an LLM."""

    type: str
    prompt: str | None = None
    id: UUID | None = None
    as_told: bool = False


@dataclass
class Harvest:
    """`embedded` holds the vectors that were made on the way."""

    kept: list[tuple[Strategy, Kept]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    embedded: Embedded | None = None
    by_mem0: bool = False


Advance = Callable[[int, int], None]


def in_order(strategies: Iterable[Strategy]) -> list[Strategy]:
    return sorted(strategies, key=lambda strategy: ORDER.index(StrategyType(strategy.type)))


def by_extractors(
    strategies: Sequence[Strategy], said: Sequence[Utterance], embed: Embed, advance: Advance
) -> Harvest:
    harvest = Harvest()
    skipped: dict[str, list[Skipped]] = {kind: [] for kind in _BEST_REASONS}
    for done, strategy in enumerate(in_order(strategies)):
        advance(done, len(strategies))
        taken = [kept for _, kept in harvest.kept]
        found = extractors.extract(strategy.type, Brief(said, embed, strategy.prompt, taken))
        harvest.kept += [(strategy, kept) for kept in found.kept]
        skipped[strategy.type] += found.skipped
    harvest.skipped = [item for items in skipped.values() for item in items]
    return harvest


def _neighbours(
    scope: Scope, profile: str, piece: Sequence[Part], taken: list[str], vector: Floats
) -> list[str]:
    text = " ".join(part.utterance.text for part in piece)
    current = scope.base.active_embedding == profile
    stored = near(scope, text, _NEIGHBOURS, vector=vector if current else None)
    return [*(memory.content for memory in stored), *taken]


def passed_over(said: Sequence[Utterance], harvest: Harvest, nothing: str) -> list[Skipped]:
    used = {position for _, kept in harvest.kept for position in kept.messages}
    unheard = "Only the user's and the assistant's messages are read."
    return [
        Skipped(utterance.text, nothing if utterance.role in SPOKEN else unheard)
        for position, utterance in enumerate(said)
        if position not in used and utterance.text.strip()
    ]


def by_llm(
    strategies: Sequence[Strategy], said: Sequence[Utterance], scope: Scope, llm: Llm, advance: Advance
) -> Harvest:
    profile = catalogue.profile(scope.base.active_embedding)
    harvest, vectors = Harvest(), {}
    cut = pieces(said, settings.LLM_PIECE_BYTES)
    for number, piece in enumerate(cut):
        taken: list[str] = []
        for done, strategy in enumerate(in_order(strategies), start=number * len(strategies)):
            advance(done, len(cut) * len(strategies))
            task = extraction.Task(
                utterances=[part.utterance for part in piece],
                earlier=[part.utterance for part in cut[number - 1][-_EARLIER:]] if number else [],
                instructions=prompts.instructions(strategy.type, strategy.prompt),
                neighbours=partial(_neighbours, scope, profile.name, piece, taken),
                purpose=strategy,
            )
            for found in extraction.extract(scope.base, profile, llm, task):
                harvest.kept.append((strategy, traced(found.text, found.role, piece)))
                vectors[found.text] = found.vectors
                taken.append(found.text)
    harvest.skipped = passed_over(said, harvest, "The LLM found nothing to keep in it.")
    harvest.embedded = Embedded.of(profile, vectors)
    return harvest
