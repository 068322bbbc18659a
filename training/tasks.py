"""Turns the examples into what one epoch trains on: sentences and pairs, each with its targets."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from strategies.reader import AssistantKind, Flag, Floats, Kind, Relation, Reply, Topic
from strategies.sentences import in_reply
from strategies.voice import Voice
from training.corpus import Example

# A person has one of each, so two families on it may well contradict each other.
_ONE_AT_A_TIME = {Topic.NAME, Topic.HOME, Topic.WORK, Topic.DIET}
# The later lines of families are mostly facts, and would swamp the rarer kinds.
_SHARE_OF_LATER_LINES = 0.2
_SHARE_OF_DERIVED_PAIRS = 0.15
_SHARE_OF_PADDED_PAIRS = 0.12
_NEIGHBOURS = 2
_SHARE_RETYPED = 0.4
# A stored memory has a date after each of these, and the date must not change a verdict.
_RELATIVE_DAY = re.compile(
    r"\b(?:yesterday|today|tomorrow|(?:last|next) (?:week|month|\w+day)|ago|ayer|hoy|gestern|heute|hier)\b"
    "|昨[天日]|今[天日]|明[天日]|上周|先週"
)
_SHARE_DATED = 0.4


@dataclass(frozen=True)
class Task:
    """A sentence or a pair with its `labels`, or a message with the voice of each character.

    A group of outputs is trained only if the labels say something about it.
    """

    texts: tuple[str, ...]
    labels: frozenset[str] = frozenset()
    voices: tuple[Voice, ...] = ()

    @property
    def shape(self) -> str:
        return "message" if self.voices else "pair" if len(self.texts) == 2 else "sentence"


def sentences(examples: Sequence[Example], rng: random.Random | None = None) -> Iterator[Task]:
    """Yields every line that has a kind. With `rng`, plain facts are thinned out and rare cues doubled."""
    for head in examples:
        for line in (head, *head.later):
            is_plain = line is not head and line.labels & {Kind.FACT, Kind.PREFERENCE}
            if rng and is_plain and not line.labels & {*Flag} and rng.random() > _SHARE_OF_LATER_LINES:
                continue
            if line.labels & {*Kind, *AssistantKind}:
                is_rare = rng and line is head and line.labels & {Kind.PRIVATE, Kind.FORGET, *Flag}
                yield from [Task((line.text,), line.labels)] * (2 if is_rare else 1)
            elif Reply.ANSWERS in line.labels:
                yield Task((in_reply(line.text, head.text),), line.labels | {Kind.FACT})


def languages(examples: Sequence[Example]) -> Iterator[Task]:
    """Yields the texts that teach the English model what to hand over, and the short replies not to."""
    for head in examples:
        if head.language != "en":
            lines = [head] if "asks" in head.labels else [head, *head.later]
            yield from (Task((line.text,), frozenset({Flag.FOREIGN})) for line in lines)
        elif "asks" in head.labels:
            yield from (Task((line.text,), frozenset()) for line in (head, *head.later))


def pairs(examples: Sequence[Example]) -> Iterator[Task]:
    for head in examples:
        if "person" not in head.labels:
            yield from (Task((head.text, line.text), line.labels) for line in head.later)


def neighbours(examples: Sequence[Example], embed: Callable[[list[str]], Floats]) -> Iterator[Task]:
    """Yields each line of a `person` with the lines of that person that are nearest to it."""
    for head in examples:
        if "person" in head.labels:
            texts = [line.text for line in (head, *head.later)]
            vectors = embed(texts)
            for text, cosines in zip(texts, vectors @ vectors.T, strict=True):
                nearest = np.argsort(-cosines)[1 : 1 + _NEIGHBOURS]
                yield from (Task((texts[at], text), frozenset({Relation.BOTH})) for at in nearest)


def derived_pairs(examples: Sequence[Example], rng: random.Random) -> Iterator[Task]:
    """Yields some pairs that a family implies: a restatement stands for its head, and `both` is mutual."""
    for head in examples:
        restated = [line for line in head.later if Relation.SAME in line.labels]
        for line in head.later:
            if rng.random() > _SHARE_OF_DERIVED_PAIRS or "person" in head.labels:
                continue
            if restated and line not in restated:
                yield Task((rng.choice(restated).text, line.text), line.labels)
            elif line.labels & {Relation.BOTH, Relation.SAME} and Kind.FORGET not in line.labels:
                yield Task((line.text, head.text), line.labels)


def padded_pairs(examples: Sequence[Example], rng: random.Random) -> Iterator[Task]:
    """Yields some pairs with more words round one side, since a real statement seldom says only one thing.

    Where the earlier one gains a second fact, a change outdates only a part of it.
    """
    asides: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
    for head in examples:
        if head.labels <= {Kind.FACT, Kind.REQUEST, Kind.CHATTER}:
            asides[head.language, Kind.FACT in head.labels].append(head.text)
    for head in examples:
        for line in head.later if head.labels.isdisjoint({"asks", "person"}) else ():
            if rng.random() > _SHARE_OF_PADDED_PAIRS or Relation.SAME in line.labels:
                continue
            texts, labels, side, is_fact = (
                [head.text, line.text],
                line.labels,
                rng.randrange(2),
                rng.random() < 0.6,
            )
            if Kind.FORGET in labels:
                side = 0
            parts = rng.sample([texts[side], rng.choice(asides[head.language, is_fact] or ["ok"])], 2)
            joint = rng.choice((". ", ", ", " and ") if head.language == "en" else (". ", ", "))
            texts[side] = parts[0].rstrip(".。") + joint + parts[1]
            if is_fact and not side and Relation.REPLACES in labels:
                labels = frozenset({Relation.UNSURE})
            yield Task(tuple(texts), labels)


def strangers(examples: Sequence[Example], count: int, rng: random.Random) -> Iterator[Task]:
    """Yields pairs of a change and another family's first line, which it leaves true."""
    families = [head for head in examples if head.later and not head.labels & {"asks", "person"}]
    changes = {Relation.REPLACES, Relation.FORGETS}
    later = [(head, line) for head in families for line in head.later if line.labels & changes]
    for own, line in rng.choices(later, k=count):
        earlier = rng.choice([head for head in families if head.language == own.language])
        if earlier is not own and not earlier.labels & (line.labels | own.labels) & _ONE_AT_A_TIME:
            yield Task((earlier.text, line.text), frozenset({Relation.BOTH}))


def retype(text: str, rng: random.Random, *, asks: bool = False) -> str:
    """Sometimes types a text another way, so that spelling and punctuation decide nothing."""

    def with_date(found: re.Match[str]) -> str:
        day = date(2024, 1, 1) + timedelta(rng.randrange(1_500))
        return f"{found[0]} ({day})" if rng.random() < _SHARE_DATED else found[0]

    text = _RELATIVE_DAY.sub(with_date, text)
    if rng.random() > _SHARE_RETYPED:
        return text
    match rng.randrange(4):
        case 0:
            return re.sub(r"['’]|[,.!?。，！？、]+(?= |$)", "", text.lower()) or text
        case 1 if text[-1].isalnum():
            return text[0].upper() + text[1:] + ("?" if asks else rng.choice("..!"))
        case 2 if long_words := list(re.finditer(r"\b[a-z]{6,}\b", text)):
            at = rng.randrange(*rng.choice(long_words).span())
            return text[:at] + text[at + 1 :]
    return text.rstrip(".!。") or text


def retyped(task: Task, rng: random.Random) -> Task:
    if task.voices:
        return task
    asks = bool(task.labels & {Kind.REQUEST, Kind.DETAIL}) and len(task.texts) == 1
    return replace(task, texts=tuple(retype(text, rng, asks=asks) for text in task.texts))
