"""Cuts a conversation into pieces that an LLM can take, and traces what it kept back to the messages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from strategies.conversation import SPOKEN, Kept, Utterance
from strategies.extractors.words import content
from strategies.sentences import is_question

_BREAKS = ("\n", ". ", "。", "! ", "? ", "！", "？", "，", " ")
_BYTES_PER_MESSAGE = 20
_SENTENCE = re.compile(r"[^.!?。！？\n]++[?？]?")
_MAX_SOURCES = 5


def _split_text(text: str, size: int) -> Iterator[str]:
    """Cuts a text into parts of at most `size` bytes, at the end of a line or a sentence where it can."""
    start = 0
    while start < len(text):
        part = text[start : start + size].encode()[:size].decode(errors="ignore")
        if start + len(part) < len(text):
            ends = (at + len(mark) for mark in _BREAKS if (at := part.rfind(mark, len(part) // 2)) >= 0)
            part = part[: next(ends, len(part))]
        start += len(part)
        yield part


@dataclass(frozen=True)
class Part:
    """A message, or a part of a long one, with the message's position in the conversation."""

    position: int
    utterance: Utterance

    @cached_property
    def stated_words(self) -> frozenset[str]:
        """Its words outside questions: "Where do I live?" is not the source of where the user lives."""
        sentences = _SENTENCE.findall(self.utterance.text)
        told = " ".join(sentence for sentence in sentences if not sentence.endswith(("?", "？")))
        return content(f"{self.utterance.name or ''} {told}")


def is_given(utterance: Utterance) -> bool:
    """Says whether an LLM is given a message. Of old ones it needs only a question that a new one answers."""
    asks = utterance.role == "assistant" and is_question(utterance.text.strip())
    return bool(utterance.text.strip()) and (asks or not utterance.is_context)


def split_conversation(utterances: Sequence[Utterance], size: int) -> list[list[Part]]:
    """Cuts a conversation into pieces of at most about `size` bytes.

    Each is all from one day, so that "yesterday" has one meaning in it.
    """
    found: list[list[Part]] = []
    room = 0
    for position, utterance in enumerate(utterances):
        if utterance.role not in SPOKEN or not is_given(utterance):
            continue
        for text in _split_text(utterance.text, size):
            weight = len(f"{utterance.name or ''}{text}".encode()) + _BYTES_PER_MESSAGE
            if weight > room or found[-1][-1].utterance.at.date() != utterance.at.date():
                found.append([])
                room = size
            found[-1].append(Part(position, replace(utterance, text=text)))
            room -= weight
    return found


def trace_sources(text: str, role: str | None, piece: Sequence[Part]) -> Kept:
    """Finds the messages that a memory came from, by the words that they share, since an LLM does not say."""
    left = set(content(text) - content("user assistant 用户"))
    credited = role if role in SPOKEN else "user"
    own = [part for part in piece if part.utterance.role == credited] or list(piece)
    sources: list[Part] = []
    while len(sources) < _MAX_SOURCES:
        # Assistants restate what they are told, often more fully, so the credited role counts double.
        best = max(
            reversed(piece),
            key=lambda p: len(p.stated_words & left) * (2.1 if p.utterance.role == credited else 1),
        )
        if len(best.stated_words & left) <= bool(sources):
            break
        sources.append(best)
        left -= best.stated_words
    return Kept(text, tuple(sorted({part.position for part in sources or own[-_MAX_SOURCES:]})))
