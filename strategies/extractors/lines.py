"""Turns a conversation into lines: sentences or clauses, each with its speaker and its reading."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from strategies.conversation import SPOKEN, Brief, Embed, LineKey, Skipped, Utterance, gettext_noop
from strategies.explicit import split_request
from strategies.extractors import words
from strategies.reader import FACTUAL, Flag, Kind, Reader, Reading
from strategies.sentences import is_question, pieces

_NO_PREFERENCE = gettext_noop("It states no preference.")
_ABOUT_MEMORY = gettext_noop("It says what is not to be remembered.")
# Why a line of each kind is left out, where it is.
REASONS = {
    Kind.FACT: _NO_PREFERENCE,
    Kind.DETAIL: _NO_PREFERENCE,
    Kind.REQUEST: gettext_noop("It is a question or a one-off request."),
    Kind.HYPOTHETICAL: gettext_noop("It is hypothetical."),
    Kind.CHATTER: gettext_noop("It is small talk."),
    Kind.REMARK: gettext_noop("It is a general remark, not about the speaker or their affairs."),
    Kind.FORGET: _ABOUT_MEMORY,
    Kind.PRIVATE: _ABOUT_MEMORY,
}
TAKEN = gettext_noop("Another strategy kept it.")

_LONGEST_NAME = 200
# Where a statement and a question may meet in one sentence. The reader says whether they do.
_JOINT = re.compile(
    r"(?:[,;:] | ?[–—] ?| -+ |\.{2,3} ?|[，；、])(?:(?:so|and|but|since|because) )?"
    r"| (?:so|since|because) | (?=(?:can|could) (?:you|u) )",
    re.I,
)
_OPENING_REASON = re.compile(r"^(?:since|because) ", re.I)
_MOST_JOINTS = 3
# A sentence is parted only if each side is clearly what it is.
_CLEAR = 0.8


@dataclass(frozen=True, eq=False)
class Line:
    """A sentence or a clause of the message at `position`. It is read only when its meaning is asked for."""

    text: str
    utterance: Utterance
    position: int
    reader: Reader
    embed: Embed

    @property
    def from_user(self) -> bool:
        return self.utterance.role == "user"

    @cached_property
    def speaker(self) -> str:
        return (
            " ".join((self.utterance.name or "")[:_LONGEST_NAME].split()) or self.utterance.role.capitalize()
        )

    @cached_property
    def content(self) -> frozenset[str]:
        return words.content(self.text)

    @cached_property
    def key(self) -> LineKey:
        return self.speaker, words.essence(self.text)

    @cached_property
    def reading(self) -> Reading:
        return self.reader.read(self.text)

    @property
    def kind(self) -> Kind:
        return self.reading.kind if any(map(str.isalnum, self.text)) else Kind.CHATTER

    @property
    def leans(self) -> bool:
        """Whether it needs the sentence before it to be understood."""
        return Flag.LEANS in self.reading.flags

    def attributed(self, text: str) -> str:
        """Words with no name in front are the user's."""
        return text if self.from_user and not self.utterance.name else f"{self.speaker}: {text}"


def read(brief: Brief) -> list[Line | Skipped]:
    """The users' and the assistant's lines, and everything else as skipped, in the order spoken."""
    if not brief.lines:
        brief.lines.extend(_parse(brief))
    return brief.lines


def _parse(brief: Brief) -> Iterator[Line | Skipped]:
    for position, utterance in enumerate(brief.utterances):
        if utterance.role in SPOKEN:
            for piece in pieces(utterance.text):
                if piece.code:
                    yield Skipped(piece.text, gettext_noop("It is code."))
                    continue
                texts = _clauses(piece.text, brief.reader) if utterance.role == "user" else [piece.text]
                yield from (Line(text, utterance, position, brief.reader, brief.embed) for text in texts)
        elif utterance.role == "tool" and utterance.text.strip():
            yield Skipped(utterance.text.strip(), gettext_noop("It is a tool's output."))
        elif utterance.text.strip():
            yield Skipped(utterance.text.strip(), gettext_noop("It is an instruction to the assistant."))


def _clauses(sentence: str, reader: Reader) -> list[str]:
    """Parts a statement from the question beside it, or from the "remember that" before it."""
    before, asked_for = split_request(sentence) or ("", "")
    is_alone = asked_for and (not before or reader.read(before).kind not in FACTUAL)
    if is_alone and reader.read(asked_for).kind in FACTUAL:
        sentence = asked_for
    whole = reader.read(sentence)
    if whole.odds[Kind.DETAIL] + whole.odds[Kind.REQUEST] < 1 - _CLEAR and not is_question(sentence):
        return [sentence]
    for joint in reversed(list(_JOINT.finditer(sentence))[-_MOST_JOINTS:]):
        head, tail = sentence[: joint.start()].strip(), sentence[joint.end() :].strip()
        if not (words.content(head) and tail):
            continue
        if _only_asks(reader.read(tail)) and _can_be_parted(reader.read(head), whole):
            return [_OPENING_REASON.sub("", head), tail]
        tail = tail.rstrip("?？") or tail
        if _only_asks(reader.read(head)) and _can_be_parted(reader.read(tail), whole):
            return [head, tail]
    return [sentence]


def _only_asks(reading: Reading) -> bool:
    return reading.odds[Kind.REQUEST] + reading.odds[Kind.CHATTER] >= _CLEAR


def _can_be_parted(part: Reading, whole: Reading) -> bool:
    """A plain fact, such as "my limit is £40", may need its question, so it stays in one that is kept."""
    stands_alone = part.kind is Kind.PREFERENCE or part.topic is not None or whole.kind not in FACTUAL
    return stands_alone and part.odds[Kind.FACT] + part.odds[Kind.PREFERENCE] >= _CLEAR


def left_out(items: Iterable[Line | Skipped], reasons: Mapping[Line, str]) -> list[Skipped]:
    return [
        item if isinstance(item, Skipped) else Skipped(item.text, reasons[item])
        for item in items
        if isinstance(item, Skipped) or item in reasons
    ]


def taken_keys(brief: Brief) -> set[LineKey]:
    """The keys of the lines that earlier strategies kept."""
    return {key for kept in brief.taken for key in kept.lines}
