"""Reads what a sentence is, and how a later one bears on an earlier one, with small fine-tuned models.

One reads English sentences, and says which are in another language. The judge compares English pairs, and
tags whole messages. The multilingual model does all three for any other language. `training/README.md`
defines their outputs. This module turns their numbers into decisions, and holds the thresholds.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from strategies.voice import Span, Tagger, spans_of

Floats = NDArray[np.float32]
# Takes one text or two, and returns a score for each of `SENTENCE_OUTPUTS` or `PAIR_OUTPUTS`.
Model = Callable[[Sequence[str]], Floats]
Label = TypeVar("Label")

WEIGHTS = Path(__file__).parent / "weights"
# For each file of `WEIGHTS`, the repository and revision on Hugging Face that it was fine-tuned from.
BASE_MODELS = {
    "english": ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    "judge": ("cross-encoder/nli-deberta-v3-xsmall", "a150876415327c80daeff35ca6f68f5ed8cf5c24"),
    "multilingual": (
        "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
        "8adb042d524ecd5c26d3e3ba0e3fbcf7e2d0864c",
    ),
}


class Kind(StrEnum):
    """What a user's sentence is."""

    PREFERENCE = "preference"
    FACT = "fact"
    # A question or request that gives away a fact.
    DETAIL = "detail"
    REQUEST = "request"
    HYPOTHETICAL = "hypothetical"
    CHATTER = "chatter"
    REMARK = "remark"
    FORGET = "forget"
    PRIVATE = "private"


class AssistantKind(StrEnum):
    """What an assistant's sentence is."""

    ACTION = "action"
    RECALL = "recall"
    ADVICE = "advice"


class Topic(StrEnum):
    """The part of a user's profile that a sentence tells."""

    NAME = "name"
    HOME = "home"
    WORK = "work"
    ALLERGY = "allergy"
    DIET = "diet"
    MEDICATION = "medication"
    ACCESSIBILITY = "accessibility"
    INSTRUCTION = "instruction"


class Flag(StrEnum):
    LEANS = "leans"
    RETRACTS = "retracts"
    BARE = "bare"
    INTRODUCES = "introduces"
    PAST = "past"
    FOREIGN = "foreign"


class Relation(StrEnum):
    """What a later statement does to an earlier one."""

    SAME = "same"
    REPLACES = "replaces"
    UNSURE = "unsure"
    BOTH = "both"
    FORGETS = "forgets"


class Reply(StrEnum):
    ANSWERS = "answers"
    EVADES = "evades"


TOPICS: list[Topic | None] = [None, *Topic]
SENTENCE_OUTPUTS = [*Kind, *AssistantKind, *TOPICS, *Flag]
PAIR_OUTPUTS = [*Relation, *Reply]

FACTUAL = frozenset({Kind.PREFERENCE, Kind.FACT, Kind.DETAIL})

# The judge tells distances between tokens apart up to this, and not to its own 256, which is slower.
DISTANCES = 48
# See `encode`.
TOKEN_TYPES = 4

_CONSTRAINTS = (Topic.ALLERGY, Topic.DIET, Topic.INSTRUCTION)
_MAX_TOKENS = 64
_MAX_CHARACTERS = 1_000
_CACHED = 50_000
# An agent's note about "the user" and the user's own "I" mean one person, whom the judge would take for two.
_THE_USER = re.compile(r"^(?:the )?user(['’]s)?(?= )", re.IGNORECASE)
# A sentence that opens like this is about someone who was named before it.
_OF_ANOTHER = re.compile(r"(?:(?:and|but|also) )?(?:s?he(?:['’]?s)?|his|her) ", re.IGNORECASE)
# The model can take this for its opposite, and the fact would then be stored nowhere.
_DO_NOT_FORGET = re.compile(r"\b(?:don['’]?t|do not|never) (?:let me )?forget\b", re.IGNORECASE)
# Losing a fact is worse than keeping a dull one, so less than an even chance is enough.
_FACTUAL_FROM, _FACTUAL_FOREIGN_FROM = 0.35, 0.2
_PREFERENCE_FROM = 0.35
_ANSWER_FROM, _ACTION_FROM, _RECALL_FROM = 0.7, 0.88, 0.35
_TOPIC_FROM = 0.35
# To leave one of these out of a profile is far worse than to add a line to it.
_VITAL_TOPICS, _VITAL_FROM = (Topic.ALLERGY, Topic.MEDICATION, Topic.ACCESSIBILITY), 0.15
_FLAG_FROM, _POSSIBLE_FROM = 0.5, 0.1
# Superseding and merging take a memory out of search, so they need more than flagging does.
# The multilingual model is seldom as sure as the judge, even where it is right.
_SUPERSEDE_FROM, _SUPERSEDE_FOREIGN_FROM = 0.9, 0.8
_SAME_FROM = 0.8
_FLAG_PAIR_FROM = 0.3
_FORGET_FROM = 0.5


def encode(tokenizer: Any, texts: Sequence[str]) -> tuple[list[int], list[int]]:
    """Returns the token ids and token types of one text or a pair, for training and for use alike.

    A token's type is the number of its text, plus 2 if the other text has that token too. A small model
    would otherwise need far more examples to learn whether two texts name the same thing.
    """
    first, *others = (tokenizer.encode(text[:_MAX_CHARACTERS]).ids for text in texts)
    start, end = first[0], first[-1]
    parts = [ids[1:-1][:_MAX_TOKENS] for ids in (first, *others)]
    shared = set(parts[0]).intersection(parts[1]) if others else set()
    ids, types = [start], [0]
    for number, part in enumerate(parts):
        ids += [*part, end]
        types += [*(number + 2 * (token in shared) for token in part), number]
    return ids, types


def pool(vectors: Floats, types: Sequence[int]) -> Floats:
    """Returns what a head reads: a text's mean token vector, or for a pair both means and their product."""
    is_second = np.array(types) % 2 == 1
    first: Floats = vectors[~is_second].mean(axis=0)
    if not is_second.any():
        return first
    second = vectors[is_second].mean(axis=0)
    return np.concatenate([first, second, first * second])


def _odds(scores: Mapping[Any, float], labels: Sequence[Label]) -> dict[Label, float]:
    values = np.array([scores[label] for label in labels])
    raised = np.exp(values - values.max())
    return dict(zip(labels, (raised / raised.sum()).tolist(), strict=True))


@dataclass(frozen=True)
class Reading:
    """What a sentence is. `odds` take it for a user's, and `assistant_kind` for an assistant's."""

    odds: Mapping[Kind, float]
    assistant_kind: AssistantKind
    topic: Topic | None
    flags: frozenset[Flag]
    # The flags that are not ruled out, for where the layout already points to one.
    possible_flags: frozenset[Flag]

    @property
    def factual(self) -> float:
        """The chance that it tells something of the speaker or their affairs."""
        return sum(self.odds[kind] for kind in FACTUAL)

    @property
    def kind(self) -> Kind:
        likeliest = max(self.odds, key=self.odds.__getitem__)
        least = _FACTUAL_FOREIGN_FROM if Flag.FOREIGN in self.flags else _FACTUAL_FROM
        if likeliest in (Kind.FORGET, Kind.PRIVATE) or self.factual < least:
            return max((kind for kind in Kind if kind not in FACTUAL), key=self.odds.__getitem__)
        is_constraint = self.topic in _CONSTRAINTS and likeliest is not Kind.DETAIL
        if self.odds[Kind.PREFERENCE] >= min(_PREFERENCE_FROM, self.factual / 2) or is_constraint:
            return Kind.PREFERENCE
        return Kind.DETAIL if self.odds[Kind.DETAIL] > self.odds[Kind.FACT] else Kind.FACT


@dataclass(frozen=True)
class Comparison:
    """How a later statement bears on an earlier one."""

    odds: Mapping[Relation, float]
    is_foreign: bool

    @property
    def conflict(self) -> float:
        """The chance that the earlier one is out of date, in whole or in part."""
        return self.odds[Relation.REPLACES] + self.odds[Relation.UNSURE]

    @property
    def relation(self) -> Relation:
        if self.odds[Relation.FORGETS] >= _FORGET_FROM:
            return Relation.FORGETS
        if self.odds[Relation.REPLACES] >= (_SUPERSEDE_FOREIGN_FROM if self.is_foreign else _SUPERSEDE_FROM):
            return Relation.REPLACES
        if self.odds[Relation.SAME] >= _SAME_FROM:
            return Relation.SAME
        return Relation.UNSURE if self.conflict >= _FLAG_PAIR_FROM else Relation.BOTH


class Reader:
    """Reads sentences, pairs and messages. It caches the texts, so make one for each job or request.

    `taggers` are the English one and the multilingual one.
    """

    def __init__(self, english: Model, judge: Model, multilingual: Model, taggers: Sequence[Tagger]) -> None:
        self._taggers = [lru_cache(_CACHED)(tagger) for tagger in taggers]
        self._cached_read = lru_cache(_CACHED)(self._read)
        self._english, self._judge, self._multilingual = map(
            lru_cache(_CACHED), (english, judge, multilingual)
        )

    def read(self, text: str) -> Reading:
        return self._cached_read(text)

    def _read(self, text: str) -> Reading:
        is_foreign = self._is_foreign(text)
        model = self._multilingual if is_foreign else self._english
        scores = dict(zip(SENTENCE_OUTPUTS, model((text,)).tolist(), strict=True))
        topics, assistant = _odds(scores, TOPICS), _odds(scores, list(AssistantKind))
        topic = max(Topic, key=topics.__getitem__)
        chances = {flag: 1 / (1 + np.exp(-scores[flag])) for flag in Flag} | {Flag.FOREIGN: is_foreign}
        if _OF_ANOTHER.match(text):
            chances[Flag.LEANS], topics[topic] = 1, 0
        if _DO_NOT_FORGET.search(text):
            scores[Kind.FORGET] = scores[Kind.PRIVATE] = -np.inf
        needed = {AssistantKind.ACTION: _ACTION_FROM, AssistantKind.RECALL: _RECALL_FROM}
        likely = (kind for kind in needed if assistant[kind] >= needed[kind])
        return Reading(
            odds=_odds(scores, list(Kind)),
            assistant_kind=next(likely, AssistantKind.ADVICE),
            topic=topic
            if topics[topic] >= (_VITAL_FROM if topic in _VITAL_TOPICS else _TOPIC_FROM)
            else None,
            flags=frozenset(flag for flag in Flag if chances[flag] >= _FLAG_FROM),
            possible_flags=frozenset(flag for flag in Flag if chances[flag] >= _POSSIBLE_FROM),
        )

    def compare(self, earlier: str, later: str) -> Comparison:
        """Judges two statements of one speaker."""
        earlier, later = (_THE_USER.sub(lambda it: "My" if it[1] else "I", text) for text in (earlier, later))
        odds = _odds(self._score_pair(earlier, later), list(Relation))
        return Comparison(odds, self._is_foreign(earlier) or self._is_foreign(later))

    def answers(self, question: str, reply: str) -> bool:
        """Says whether a reply is worth keeping, and needs its question to be understood."""
        return _odds(self._score_pair(question, reply), list(Reply))[Reply.ANSWERS] >= _ANSWER_FROM

    def voices(self, message: str) -> list[Span]:
        """Cuts a user's message into spans, each in one voice."""
        tagger = self._taggers[self._is_foreign(message)]
        return list(spans_of(message, *tagger(message)))

    def _score_pair(self, *texts: str) -> dict[Any, float]:
        model = self._multilingual if any(map(self._is_foreign, texts)) else self._judge
        return dict(zip(PAIR_OUTPUTS, model(texts).tolist(), strict=True))

    def _is_foreign(self, text: str) -> bool:
        score = self._english((text,))[SENTENCE_OUTPUTS.index(Flag.FOREIGN)]
        return bool(score > 0) and any(map(str.isalpha, text))
