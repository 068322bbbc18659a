"""Runs a base's strategies on a conversation, and turns what they keep into unsaved memories.

The built-in extractors run here, and `capture.llm` has the same step with an LLM. An add in mem0's protocol
and the end of a session each choose their strategies in their own way, and keep some more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils.translation import gettext_noop

from memorybase.capture.nearest import nearest_rows
from memorybase.capture.schemas import CaptureRequest, Mem0AddRequest, TransferRequest, TrialRequest
from memorybase.capture.start import find_request_secrets
from memorybase.capture.statement_index import CaptureScope
from memorybase.capture.statement_reader import StatementReader
from memorybase.core import limits
from memorybase.core.days import offset_minutes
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
from strategies import extractors
from strategies.conversation import ECHO, SPOKEN, Brief, Kept, Skipped, Utterance
from strategies.explicit import asked_to_remember
from strategies.extractors import statements
from strategies.extractors.subject import subject_of
from strategies.extractors.words import content, specifics
from strategies.models import MemoryStrategy, Policy, StrategyType
from strategies.own_words import ToForget
from strategies.reader import FACTUAL, AssistantKind, Flag, Reader
from strategies.statements import ASSISTANT, Statement, echo_words, is_echo, text_of

# The name of the built-in extractors, in a memory's `source` and in a job's result.
BUILT_IN = gettext_noop("built-in")

# Takes the steps that are done, and their total.
ProgressCallback = Callable[[int, int], None]

# The most particular first: a sentence belongs to the first strategy that keeps it.
RUN_ORDER = (
    StrategyType.CUSTOM_PROMPT,
    StrategyType.USER_PREFERENCES,
    StrategyType.FACTS,
    StrategyType.SUMMARIZATION,
)
# A skipped sentence is shown with one reason. That of the strategy which keeps the most tells the most.
_REASON_ORDER = (
    StrategyType.FACTS,
    StrategyType.USER_PREFERENCES,
    StrategyType.SUMMARIZATION,
    StrategyType.CUSTOM_PROMPT,
)
# The strategies that a session's `facts_only` policy runs.
_FACT_STRATEGIES = (StrategyType.USER_PREFERENCES, StrategyType.FACTS)
_MEMORY_TYPES: dict[str, MemoryType] = {
    StrategyType.CUSTOM_PROMPT: MemoryType.CUSTOM,
    StrategyType.USER_PREFERENCES: MemoryType.USER_PREFERENCE,
    StrategyType.FACTS: MemoryType.FACT,
    StrategyType.SUMMARIZATION: MemoryType.SUMMARY,
}
_MAX_QUOTED_MESSAGES = 8
_MAX_QUOTE_LENGTH = 1_000
# What the assistant says is compared with this many similar memories, and this many superseded ones.
_ECHO_SIMILAR = 5
_ECHO_SUPERSEDED = 200


@dataclass(frozen=True)
class StrategySpec:
    """A strategy to run. It has no `id` if the base does not have it, as in a trial.

    `verbatim` marks text that was kept as it was written, and not by an LLM. `leftovers` marks what
    the facts strategy keeps only so that it can be found.
    """

    type: str
    prompt: str | None = None
    id: UUID | None = None
    verbatim: bool = False
    leftovers: bool = False


@dataclass
class Extracted:
    """What the strategies kept and skipped. `embedded` holds any vectors that were made on the way.

    `forget` are the user's requests to forget something. `unkept` are the user's factual sentences that no
    strategy kept: one is stored only if it changes a stored memory.
    """

    kept: list[tuple[StrategySpec, Kept]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    embedded: TextVectors | None = None
    by_mem0: bool = False
    # The strategies that the built-in extractors ran.
    built_in: list[StrategySpec] = field(default_factory=list)
    # The strategies that our own LLM ran.
    by_llm: list[StrategySpec] = field(default_factory=list)
    # The messages in which it saw sensitive data. They may have it in words that screening does not know.
    sensitive: set[int] = field(default_factory=set)
    forget: list[ToForget] = field(default_factory=list)
    unkept: list[Kept] = field(default_factory=list)


# Runs some strategies on the conversation.
Extract = Callable[[list[StrategySpec]], Extracted]


def choose_strategies(base: MemoryBase, request: CaptureRequest) -> list[StrategySpec]:
    """Returns the enabled strategies of the base, or those that a trial brings with it."""
    if not isinstance(request, TrialRequest):
        enabled = base.strategies.filter(enabled=True)
        return [StrategySpec(each.type, each.prompt, each.id) for each in enabled]
    return [
        StrategySpec(each.type, each.prompt if each.type == StrategyType.CUSTOM_PROMPT else None)
        for each in request.strategies
        if each.enabled
    ]


def with_built_in(
    strategies: Sequence[StrategySpec], brief: Brief, on_progress: ProgressCallback
) -> Extracted:
    """Runs each strategy's built-in extractor, in the order given. Each is told what those before it kept."""
    extracted = Extracted()
    skipped: dict[str, list[Skipped]] = {kind: [] for kind in _REASON_ORDER}
    for done, strategy in enumerate(strategies):
        on_progress(done, len(strategies))
        taken = [kept for _, kept in extracted.kept]
        found = extractors.extract(strategy.type, replace(brief, prompt=strategy.prompt, taken=taken))
        extracted.kept += [(strategy, kept) for kept in found.kept]
        skipped[strategy.type] += found.skipped
    extracted.skipped = [item for items in skipped.values() for item in items]
    extracted.built_in = list(strategies)
    return extracted


def add_remainder(extracted: Extracted, brief: Brief, request: CaptureRequest) -> None:
    """Adds what the built-in extractors left of the user's words.

    A facts strategy keeps the informative parts as turns. Without one, the facts are only offered as
    `unkept`, since they may change something that is stored.
    """
    if not extracted.built_in:
        return
    rules = request.instructions if isinstance(request, Mem0AddRequest) else None
    brief = replace(brief, taken=[kept for _, kept in extracted.kept], rules=rules)
    facts = next((each for each in extracted.built_in if each.type == StrategyType.FACTS), None)
    if facts is None:
        extracted.unkept = statements.facts(brief, actions=False).kept
    else:
        extracted.kept += [(replace(facts, leftovers=True), kept) for kept in statements.leftovers(brief)]


def keep_overlooked(extracted: Extracted, brief: Brief, reader: StatementReader, first_new: int) -> None:
    """Keeps, in the user's words, the facts that an LLM left out though it was asked for all facts."""
    facts = next((each for each in extracted.by_llm if each.type == StrategyType.FACTS), None)
    if facts is None or facts.prompt:
        return
    written = content(
        " ".join(kept.text for each, kept in extracted.kept if each.type != StrategyType.SUMMARIZATION)
    )

    # An answer is kept with its question, whose words the LLM need not repeat.
    own = content(" ".join(each.text for each in brief.utterances if each.role == "user"))

    def is_covered(part: Statement) -> bool:
        words = content(part.text) & own
        return specifics(part.text) & own <= written and 2 * len(words & written) >= len(words)

    for kept in statements.facts(brief, actions=False).kept:
        may_keep = max(kept.messages) >= first_new and extracted.sensitive.isdisjoint(kept.messages)
        if may_keep and not all(map(is_covered, reader.split(kept.text))):
            extracted.kept.append((replace(facts, verbatim=True), kept))


def keep_unread(extracted: Extracted, reader: Reader) -> None:
    """Keeps as turns the sentences that no model could read, if they may be preferences that are wanted."""
    for strategy in extracted.built_in:
        if strategy.type == StrategyType.USER_PREFERENCES:
            unread = {kept for kept in extracted.unkept if Flag.FOREIGN in reader.read(kept.text).flags}
            turns = replace(strategy, leftovers=True)
            extracted.kept += [(turns, kept) for kept in extracted.unkept if kept in unread]
            extracted.unkept = [kept for kept in extracted.unkept if kept not in unread]


def skipped_messages(
    said: Sequence[Utterance], kept: Sequence[tuple[StrategySpec, Kept]], reason: str
) -> list[Skipped]:
    """Lists the messages that nothing was kept from. It serves an LLM and mem0, which give no reasons."""
    used = {position for _, each in kept for position in each.messages}
    not_read = Message("Only the user's and the assistant's messages are read.")
    return [
        Skipped(utterance.text, reason if utterance.role in SPOKEN else not_read)
        for position, utterance in enumerate(said)
        if position not in used and utterance.text.strip()
    ]


def for_mem0_add(base: MemoryBase, request: Mem0AddRequest, brief: Brief, extract: Extract) -> Extracted:
    """Extracts for an add in mem0's protocol, whose caller expects any plain statement to be kept.

    So a base keeps facts too, unless it says which to keep: by a custom prompt, or by a facts strategy, even
    one that is switched off. A base with no strategy switched on still keeps nothing.
    """
    instructions = request.instructions
    own = list(base.strategies.all())
    strategies = [
        StrategySpec(each.type, "\n".join(filter(None, [each.prompt, instructions])) or None, each.id)
        for each in own
        if each.enabled
    ]
    says_which_facts = any(each.type in (StrategyType.FACTS, StrategyType.CUSTOM_PROMPT) for each in own)
    if strategies and not says_which_facts:
        strategies.append(StrategySpec(StrategyType.FACTS, instructions))
    extracted = extract(strategies)
    if llm.is_configured() or extracted.by_mem0 or not strategies:
        return extracted

    # With no LLM, more built-in extractors keep what one would have kept as well.
    facts = next((strategy for strategy in strategies if strategy.type == StrategyType.FACTS), None)
    roles = [said.role for said in brief.utterances if said.role in SPOKEN and said.text.strip()]
    more_extractors = []
    if instructions and subject_of(instructions, brief.embed).wanted:
        more_extractors.append(statements.on_subject)
    if facts and roles == ["user"]:
        more_extractors.append(statements.notes)
    if facts and "assistant" in roles and request.agent_id and not request.user_id:
        more_extractors.append(statements.of_assistant)
    for extractor in more_extractors:
        taken = [kept for _, kept in extracted.kept]
        found = extractor(replace(brief, prompt=instructions, taken=taken, rules=instructions))
        extracted.kept += [(facts or StrategySpec(StrategyType.FACTS), kept) for kept in found.kept]
    return extracted


def for_transfer(
    base: MemoryBase, request: TransferRequest, said: Sequence[Utterance], extract: Extract
) -> Extracted:
    """Extracts from a session that ended, as its transfer policy asks.

    `said` holds the session's messages, and then the texts that it saved, which are kept under any policy.
    """
    message_count = len(request.messages)
    verbatim = StrategySpec(StrategyType.FACTS, verbatim=True)
    if request.policy == Policy.EXPLICIT_ONLY:
        found = asked_to_remember(said[:message_count])
        asked = [replace(kept, text=kept.text[: limits.CONTENT]) for kept in found.kept]
        extracted = Extracted([(verbatim, kept) for kept in asked], found.skipped)
    elif request.saved and not message_count:
        extracted = Extracted()
    elif request.policy == Policy.FACTS_ONLY:
        own = list(base.strategies.all())
        enabled = [each for each in own if each.enabled and each.type in _FACT_STRATEGIES]
        chosen = [StrategySpec(each.type, id=each.id) for each in enabled]
        extracted = extract([*chosen, *missing_fact_strategies(own)])
    else:
        extracted = extract(choose_strategies(base, request))
    for position in range(message_count, len(said)):
        extracted.kept.append((verbatim, Kept(said[position].text, (position,))))
    return extracted


def missing_fact_strategies(own: Sequence[MemoryStrategy]) -> list[StrategySpec]:
    """Returns the default strategies that `facts_only` runs in place of those that a base lacks.

    One that is switched off is not lacking, and a base with none switched on is meant to capture nothing.
    """
    if not any(strategy.enabled for strategy in own):
        return []
    own_types = {strategy.type for strategy in own}
    return [StrategySpec(kind) for kind in _FACT_STRATEGIES if kind not in own_types]


def screen_extracted(handling: str, extracted: Extracted) -> None:
    """Redacts or skips the kept texts that hold what the base's `sensitive_data` does not allow.

    The messages were screened already. But an LLM may put together what no single message held, or write in
    digits a number that was in words.
    """
    allowed = []
    for strategy, kept in extracted.kept:
        kinds = kinds_in(kept.text) & barred_kinds(handling)
        text = truncate_to_limit("content", redact_barred(handling, kept.text))
        if kinds and handling == Handling.BLOCK:
            extracted.skipped.insert(0, Skipped(text, blocked_reason(kinds)))
        else:
            allowed.append((strategy, replace(kept, text=text) if kinds else kept))
    extracted.kept = allowed


@dataclass(frozen=True)
class Candidate:
    """An unsaved memory that a capture may store.

    `messages` are the positions of those that it came from. `hearsay` means that only the assistant said it,
    and then it supersedes nothing. With `only_as_change`, it is stored only if it changes another memory.
    """

    memory: Memory
    messages: tuple[int, ...]
    hearsay: bool = False
    only_as_change: bool = False

    @property
    def position(self) -> int:
        """That of its last message. It orders messages of the same time."""
        return max(self.messages)


@dataclass
class CandidateBuilder:
    """Builds candidates from what was kept, and leaves out echoes.

    An echo is a statement in which the assistant repeats a memory that it recalled. `echoes` collects those,
    and `echoed` the ids of the memories that they repeat. `model` names the LLM, if one did the extracting.
    `embed` returns vectors that include those of the texts that it is given.
    """

    scope: CaptureScope
    request: CaptureRequest
    said: Sequence[Utterance]
    extractor: str
    model: str | None
    embed: Callable[[Sequence[str]], TextVectors]
    echoes: list[Skipped] = field(default_factory=list)
    echoed: set[UUID] = field(default_factory=set)

    def build(self, strategy: StrategySpec, kept: Kept) -> Candidate | None:
        """Returns the candidate for a kept text, or None if all of it is an echo."""
        sources = [self.said[position] for position in kept.messages]
        parts = self.scope.reader.split(kept.text)
        hearsay = [part for part in parts if self._is_hearsay(part, sources)]
        has_memories = bool(self.scope.base.revision)
        echoes = self._find_echoes(strategy, kept.text, hearsay) if hearsay and has_memories else []
        self.echoes += [Skipped(part.text, ECHO) for part in echoes]
        if len(echoes) == len(parts):
            return None
        text = text_of([part for part in parts if part not in echoes]) if echoes else kept.text

        quoted: list[dict[str, Any]] = [
            {
                "role": utterance.role,
                **({"name": utterance.name} if utterance.name else {}),
                "content": quotes.quote_around(utterance.text, text, _MAX_QUOTE_LENGTH),
                "created_at": format_time(utterance.at),
                **({"utc_offset": offset} if (offset := offset_minutes(utterance.at)) else {}),
            }
            for utterance in sources[:_MAX_QUOTED_MESSAGES]
        ]
        source: SourceBody = {
            "kind": "capture",
            "extractor": BUILT_IN if strategy.verbatim else self.extractor,
            "messages": quoted,
            "strategy_type": strategy.type,
        }
        if self.model and not strategy.verbatim:
            source["model"] = self.model
        draft = Draft.model_construct(
            content=text,
            type=MemoryType.TURN if strategy.leftovers else _MEMORY_TYPES[strategy.type],
            created_at=max(utterance.at for utterance in sources),
            **self.request.memory_fields,
        )
        base = self.scope.base
        memory = build_memory(base, draft, source=quotes.narrow_source(source, text), strategy_id=strategy.id)
        memory.note_secrets(self._secrets)
        # Saving would classify it, but a dry run shows its sensitivity too.
        memory.classify(memory.base_id, base.sensitive_data)
        return Candidate(memory, kept.messages, hearsay=len(hearsay) == len(parts))

    def _is_hearsay(self, part: Statement, sources: Sequence[Utterance]) -> bool:
        """Says whether a statement is only the assistant's word.

        It is not if a named speaker in the assistant's role, who may be a person, tells of their own life.
        """
        speakers = {(source.name or ASSISTANT).lower() for source in sources if source.role == "assistant"}
        if part.speaker in speakers - {ASSISTANT}:
            reading = self.scope.reader.read(part.text)
            return not (reading and reading.kind in FACTUAL)
        return part.speaker in speakers or all(source.role == "assistant" for source in sources)

    def _find_echoes(self, strategy: StrategySpec, text: str, parts: Sequence[Statement]) -> list[Statement]:
        """Returns those of a text's statements that repeat a memory, and notes the memories."""
        embedded, no_turns = self.embed([text]), ~Q(type=MemoryType.TURN)
        rows = nearest_rows(self.scope, embedded, [text], no_turns, _ECHO_SIMILAR, with_shared=True)
        similar = Memory.objects.filter(row__in=rows.get(text, ())).values_list("id", "content")
        recalled = [(key, words) for key, said in similar for words in echo_words(said)] + self._superseded
        echoes = []
        for part in parts:
            if not is_echo(part.text, (words for _, words in recalled)):
                continue
            # What the assistant did is news, even in the words in which it was asked for.
            may_be_action = part.speaker == ASSISTANT and strategy.type != StrategyType.SUMMARIZATION
            is_quoted = any(part.text in said for _, said in similar)
            reading = self.scope.reader.read(part.text) if may_be_action and not is_quoted else None
            if reading is None or reading.assistant_kind is not AssistantKind.ACTION:
                echoes.append(part)
                own = content(part.text)
                self.echoed.update(key for key, words in recalled if words & own)
        return echoes

    @cached_property
    def _superseded(self) -> list[tuple[UUID, frozenset[str]]]:
        """The ids and words of the newest superseded memories, which it may have recalled while active."""
        memories = self.scope.memories().filter(state=State.SUPERSEDED).order_by("-row")
        newest = memories[:_ECHO_SUPERSEDED].values_list("id", "content")
        return [(key, words) for key, text in newest for words in echo_words(text)]

    @cached_property
    def _secrets(self) -> Secrets:
        return find_request_secrets(self.request)
