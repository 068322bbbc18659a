"""Turns a conversation into lines, each one a clause with its speaker and its kind."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

from strategies.conversation import SPOKEN, Brief, Embed, Skipped, Utterance, gettext_noop
from strategies.extractors import chinese, english, languages, voices, words
from strategies.extractors.classifier import shipped
from strategies.extractors.kinds import FACTUAL, Clause, Kind
from strategies.extractors.languages import Language, language_of
from strategies.extractors.sentences import leans, pieces, reply_parts, size

# Who said it, and what, whatever the punctuation.
Key = tuple[str, str]

_CLAUSES = {
    Language.ENGLISH: english.clauses,
    Language.CHINESE: chinese.clauses,
    Language.OTHER: languages.clauses,
}
_LONGEST_NAME = 200
_LONGEST_LEAD_IN = 40
_PREFERENCE_FROM = 0.6
_FACT_FROM = 0.42


@dataclass(frozen=True, eq=False)
class Line:
    clause: Clause
    language: Language
    utterance: Utterance
    position: int
    embed: Embed
    classify: Callable[[str], dict[Kind, float]]

    @property
    def text(self) -> str:
        return self.clause.text

    @property
    def from_user(self) -> bool:
        return self.utterance.role == "user"

    @property
    def speaker(self) -> str:
        return _speaker(self.utterance)

    @property
    def leans(self) -> bool:
        return leans(self.text)

    @cached_property
    def content(self) -> frozenset[str]:
        return words.content(self.text)

    @cached_property
    def key(self) -> Key:
        return self.speaker, words.essence(self.text)

    @cached_property
    def odds(self) -> dict[Kind, float]:
        if self.clause.kind:
            return {self.clause.kind: 1.0}
        if not any(map(str.isalpha, self.text)) or len(self.text.split()) < 2:
            return {Kind.SMALL_TALK: 1.0}
        return self.classify(self.text)

    @property
    def factual(self) -> float:
        return sum(share for kind, share in self.odds.items() if kind in FACTUAL)

    @cached_property
    def kind(self) -> Kind:
        if self.odds.get(Kind.PREFERENCE, 0) >= _PREFERENCE_FROM:
            return Kind.PREFERENCE
        factual = self.factual >= _FACT_FROM
        rivals = [kind for kind in self.odds if kind is not Kind.PREFERENCE and (kind in FACTUAL) == factual]
        return max(rivals, key=self.odds.__getitem__)

    def leans_on(self, before: "Line") -> bool:
        return before.position == self.position and self.leans

    def attributed(self, text: str) -> str:
        """Words with no name in front are the user's."""
        return text if self.from_user and not self.utterance.name else f"{self.speaker}: {text}"


def read(brief: Brief) -> Iterator[Line | Skipped]:
    """The users' and the assistant's lines, and everything else as skipped, in the order spoken."""
    parse, classify = cache(_clauses), cache(partial(shipped().odds, embed=brief.embed))
    for position, utterance in enumerate(brief.utterances):
        if utterance.role not in SPOKEN:
            yield from _unheard(utterance)
            continue
        before, message = None, list(pieces(utterance.text))
        borrowed = voices.borrowed(message)
        for at, piece in enumerate(message):
            if piece.code:
                yield Skipped(piece.text, gettext_noop("It is code."))
                continue
            for clause, language in parse(piece.text):
                heard = Clause(clause.text, Kind.BORROWED) if at in borrowed else _following(clause, before)
                before = Line(heard, language, utterance, position, brief.embed, classify)
                yield before


def left_out(items: Iterable[Line | Skipped], reasons: Mapping[Line, str]) -> list[Skipped]:
    return [
        item if isinstance(item, Skipped) else Skipped(item.text, reasons[item])
        for item in items
        if isinstance(item, Skipped) or item in reasons
    ]


def taken_keys(brief: Brief) -> set[Key]:
    """The keys of the lines that earlier strategies kept."""
    keys = set()
    for kept in brief.taken:
        speakers = _speakers(kept.messages, brief.utterances)
        for row in kept.text.splitlines():
            named = [speaker for speaker in speakers if row.startswith(f"{speaker}: ")]
            said = row.removeprefix(f"{named[0]}: ") if named else row
            said = reply[0] if (reply := reply_parts(said)) else said
            texts = [said, *(clause.text for piece in pieces(said) for clause, _ in _clauses(piece.text))]
            keys |= {(speaker, words.essence(text)) for speaker in named or speakers for text in texts}
    return keys


def _clauses(sentence: str) -> list[tuple[Clause, Language]]:
    language = language_of(sentence)
    if sentence.endswith((":", "：")) and size(sentence) <= _LONGEST_LEAD_IN:
        return [(Clause(sentence, Kind.LEAD_IN), language)]
    return [(clause, language) for clause in _CLAUSES[language](sentence) if clause.text.strip()]


def _following(clause: Clause, before: Line | None) -> Clause:
    if before and english.is_bare_liking(clause.text) and before.kind is Kind.FACT:
        return Clause(clause.text, Kind.PREFERENCE)
    return clause


def _unheard(utterance: Utterance) -> Iterator[Skipped]:
    if text := utterance.text.strip():
        if utterance.role == "tool":
            yield Skipped(text, gettext_noop("It is a tool's output."))
        else:
            yield Skipped(text, gettext_noop("It is an instruction to the assistant."))


def _speaker(utterance: Utterance) -> str:
    return " ".join((utterance.name or "")[:_LONGEST_NAME].split()) or utterance.role.capitalize()


def _speakers(positions: Sequence[int], utterances: Sequence[Utterance]) -> list[str]:
    return sorted({_speaker(utterances[at]) for at in positions if at < len(utterances)}) or ["User"]
