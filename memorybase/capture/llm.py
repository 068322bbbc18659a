"""The two things that a capture asks of an LLM: what to keep, and how each new memory bears on others."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

from django.conf import settings

from memorybase.capture.extract import Extracted, ProgressCallback, StrategySpec, skipped_messages
from memorybase.capture.models import TokenUsage
from memorybase.capture.nearest import similar_memories
from memorybase.capture.statement_index import CaptureScope
from memorybase.capture.statement_reader import MAX_WEIGHED
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles, extraction
from memorybase.engine.llm import Llm
from memorybase.engine.llm_errors import BadReply
from memorybase.memories.models import State
from memorybase.memories.writer import TextVectors
from memorybase.privacy.redaction import kinds_in
from memorybase.search.embeddings.encoders import Floats
from strategies import prompts
from strategies.conversation import Utterance
from strategies.footing import is_copied
from strategies.pieces import Part, split_conversation, trace_sources
from strategies.reader import Relation
from strategies.statements import may_merge, repeat_keys

# A new text, and an older one.
Pair = tuple[str, str]

# An extraction is shown this many stored memories, and this many messages from before its piece.
_KNOWN_TEXTS = 10
_EARLIER_MESSAGES = 2
# A new text is paired with this many stored memories from each way of finding them.
_STORED_RIVALS = 5
# It is also paired with its peers: the nearest few among the texts just before it in the same capture.
_PEERS = 3
_PEER_WINDOW = 200
_MAX_PAIRS_PER_CALL = 40
_MAX_PAIR_LENGTH = 2_000
# The words in which the prompt asks for a verdict.
_VERDICTS = {
    "same": Relation.SAME,
    "replaces": Relation.REPLACES,
    "doubtful": Relation.UNSURE,
    "unrelated": Relation.BOTH,
}


def extract_with_llm(
    strategies: Sequence[StrategySpec],
    said: Sequence[Utterance],
    scope: CaptureScope,
    llm: Llm,
    on_progress: ProgressCallback,
) -> Extracted:
    """Cuts the conversation into pieces that fit a prompt, and runs the strategies on each in turn."""
    profile = embedding_profiles.get_profile(scope.base.active_embedding)
    # The stored memories in the prompts. A small model may copy them, whatever the user said.
    shown: set[str] = set()

    def known_texts(piece: Sequence[Part], taken: list[str], vector: Floats) -> list[str]:
        """Returns what the LLM must not extract again: similar memories, and what other strategies kept."""
        text = " ".join(part.utterance.text for part in piece)
        same_profile = scope.base.active_embedding == profile.name
        stored = similar_memories(scope, text, _KNOWN_TEXTS, vector=vector if same_profile else None)
        shown.update(memory.content for memory in stored)
        return list(dict.fromkeys([*(memory.content for memory in stored), *taken]))

    kept = []
    vectors = {}
    pieces = split_conversation(said, settings.LLM_PIECE_BYTES)
    for number, piece in enumerate(pieces):
        earlier = pieces[number - 1][-_EARLIER_MESSAGES:] if number else []
        taken: list[str] = []
        shown.clear()
        spoken = " ".join(f"{part.utterance.name or ''} {part.utterance.text}" for part in piece)
        for done, strategy in enumerate(strategies, start=number * len(strategies)):
            on_progress(done, len(pieces) * len(strategies))
            task = extraction.ExtractionTask(
                utterances=[part.utterance for part in piece],
                earlier=[part.utterance for part in earlier],
                instructions=prompts.instructions(strategy.type, strategy.prompt),
                neighbours=partial(known_texts, piece, taken),
                purpose=strategy,
            )
            for fact in extraction.extract_facts(scope.base, profile, llm, task):
                if is_copied(fact.text, shown, spoken):
                    continue
                kept.append((strategy, trace_sources(fact.text, fact.role, piece)))
                vectors[fact.text] = fact.vectors
                taken.append(fact.text)
    skipped = skipped_messages(said, kept, Message("The LLM found nothing to keep in it."))
    sensitive = {at for _, each in kept if kinds_in(each.text) for at in each.messages}
    embedded = TextVectors.of(profile, vectors)
    return Extracted(kept, skipped, embedded, by_llm=list(strategies), sensitive=sensitive)


@dataclass
class ConflictJudge:
    """Asks the LLM whether each new text repeats, replaces or is unrelated to the texts nearest to it.

    `verdicts[new][old]` is its answer for a pair. `rows` are the stored memories that were compared.
    """

    scope: CaptureScope
    llm: Llm
    embedded: TextVectors
    verdicts: dict[str, dict[str, Relation]] = field(default_factory=dict)
    rows: set[int] = field(default_factory=set)
    warning: str | None = None

    def ask_about(self, texts: Sequence[str]) -> None:
        """Gets verdicts on these texts. Called again after others wrote, it asks only about the new pairs."""
        if self.warning:
            return
        texts = list(dict.fromkeys(texts))
        pairs = [
            (text, other)
            for position, text in enumerate(texts)
            for other in self._find_rivals(text, texts[max(0, position - _PEER_WINDOW) : position])
            if other not in self.verdicts.get(text, ()) and len(text + other) <= _MAX_PAIR_LENGTH
        ]
        try:
            for batch in _batch_pairs(pairs):
                self._ask(batch)
        except BadReply:
            # A small model may extract well and judge badly, and what it extracted is still worth keeping.
            self.warning = Message(
                "The LLM gave no usable verdicts on repeats and contradictions, so the built-in rules judged."
            )

    def _find_rivals(self, text: str, earlier: Sequence[str]) -> list[str]:
        """Returns the texts to compare a new one with. There are none if active memories say all of it."""
        scope, keys = self.scope, repeat_keys(text)
        memories = scope.memories()
        by_key = scope.rows_by_key(keys | scope.reader.topic_keys(text))
        indexed = list(memories.filter(row__in=set().union(*by_key.values())).order_by("state", "-row"))
        active = [memory for memory in indexed if memory.state == State.ACTIVE]
        if keys <= {key for memory in active for key in repeat_keys(memory.content)}:
            return []
        stored = [*indexed[:_STORED_RIVALS], *similar_memories(scope, text, _STORED_RIVALS)]
        # A conversation that is captured again may be worded anew, and so may its superseded facts.
        superseded = memories.filter(superseded_by__in=[memory.id for memory in stored])
        stored += superseded.order_by("-row")[:_STORED_RIVALS]
        self.rows.update(memory.row for memory in stored)

        rivals = [memory.content for memory in stored]
        vectors = self.embedded.vectors
        if text in vectors:
            peers = [other for other in earlier if other in vectors]
            peers.sort(key=lambda other: -float(vectors[other][0] @ vectors[text][0]))
            rivals += peers[:_PEERS]
        return [other for other in dict.fromkeys(rivals) if other != text]

    def _ask(self, pairs: list[Pair]) -> None:
        def read_verdicts(items: list[Any]) -> list[Relation]:
            try:
                given = {int(item["pair"]): _VERDICTS[item["verdict"].lower()] for item in items}
                return [given[number] for number in range(len(pairs))]
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
                raise BadReply(Message("does not give each pair a verdict")) from None

        listed = [{"pair": number, "a": text, "b": other} for number, (text, other) in enumerate(pairs)]
        question = json.dumps(listed, ensure_ascii=False)
        verdicts = self.llm.ask(
            prompts.JUDGE_SYSTEM, question, field="verdicts", read=read_verdicts, purpose=TokenUsage.JUDGING
        )
        for (text, other), verdict in zip(pairs, verdicts, strict=True):
            self.verdicts.setdefault(text, {})[other] = self._checked(verdict, text, other)

    def _checked(self, verdict: Relation, text: str, other: str) -> Relation:
        """Returns the verdict, unless the built-in judge plainly disagrees. Then both memories stay.

        A wrong merge or replacement loses a fact, and a missed one leaves a stale fact unmarked.
        """
        reader = self.scope.reader
        own = {
            reader.relation(older.text, newer.text)
            for older, newer in product(reader.split(other)[:MAX_WEIGHED], reader.split(text)[:MAX_WEIGHED])
            if older.keys.isdisjoint(newer.keys)
        }
        sees_no_link = own == {Relation.BOTH}
        if verdict is Relation.REPLACES:
            return Relation.UNSURE if sees_no_link or own == {Relation.SAME} else verdict
        if Relation.REPLACES in own:
            return Relation.UNSURE
        if verdict is Relation.SAME and (sees_no_link or not may_merge(text, other)):
            return Relation.UNSURE if Relation.UNSURE in own else Relation.BOTH
        return verdict


def _batch_pairs(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """Splits the pairs into batches that each fit one prompt."""
    batch: list[Pair] = []
    batch_bytes = 0
    for pair in pairs:
        pair_bytes = len("".join(pair).encode())
        is_full = len(batch) == _MAX_PAIRS_PER_CALL or batch_bytes + pair_bytes > settings.LLM_PIECE_BYTES
        if batch and is_full:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(pair)
        batch_bytes += pair_bytes
    if batch:
        yield batch
