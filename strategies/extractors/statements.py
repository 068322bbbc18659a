"""The extractors that keep single statements: preferences, facts, a custom prompt's subject, and notes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from strategies.conversation import Brief, Extraction, Kept, gettext_noop
from strategies.extractors import replies, words
from strategies.extractors.echoes import Known
from strategies.extractors.kinds import ECHO, FACTUAL, REASONS, TAKEN, Kind
from strategies.extractors.reading import Key, Line, left_out, taken_keys
from strategies.extractors.rules import admitted
from strategies.extractors.sentences import in_reply, joined
from strategies.extractors.subject import subject_of

# The reason to skip a line, or None to keep it.
Objection = Callable[[Line], str | None]

_MOST_JOINED = 6
_TELLS_MORE = re.compile(r"(?:it|they|he|she)\b(?!.*\byour?\b)", re.I)
_OF_SOMEONE = re.compile(r"(?:he|his|she|her)\b|[他她]", re.I)
_NOT_THE_USER = gettext_noop("The assistant said it, not the user.")
_CONFIRMS = re.compile(
    r"(?:agreed|decided|decision|(?:it|that)['’]s (?:settled|decided))[:,] \S+ \S+ \S|决定[:：]", re.I
)
# A note about someone that leaves them out, such as "Loves pizza", reads like a command or a question.
_HEADLESS = re.compile(
    r"(?:(?:is|was) (?:an?|not|from|\w+(?:ed|ing|ic))|has (?:an?|no|two|three|\d+)"
    r"|(?!does|lets|thanks|always|perhaps|whats|yes)[a-z]{2,}[^\Wisu]s) [^?]+$",
    re.I,
)


def preferences(brief: Brief) -> Extraction:
    def objection(line: Line) -> str | None:
        if not line.from_user:
            return _NOT_THE_USER
        return None if line.kind is Kind.PREFERENCE else REASONS[line.kind]

    return _sift(brief, objection)


def facts(brief: Brief) -> Extraction:
    known = Known(brief)

    def objection(line: Line) -> str | None:
        if line.from_user:
            return None if line.kind in FACTUAL else REASONS[line.kind]
        decision = _CONFIRMS.match(line.text) and line.clause.kind is not Kind.QUESTION
        return None if decision and not known.is_echoed_by(line) else _NOT_THE_USER

    return _sift(brief, objection, in_context=True)


def on_subject(brief: Brief) -> Extraction:
    subject, known = subject_of(brief.prompt or "", brief.embed), Known(brief)

    def objection(line: Line) -> str | None:
        if not line.from_user and not subject.wants_assistant:
            return _NOT_THE_USER
        if known.is_echoed_by(line):
            return ECHO
        if line.kind in (Kind.QUESTION, Kind.REQUEST):
            # "Book me the 9:40 to Lyon" tells of a plan, and an assistant's advice is often a command.
            telling = line.kind is Kind.REQUEST and (words.specifics(line.text) or not line.from_user)
            if not telling and not (subject.wants_asking and line.from_user):
                return REASONS[line.kind]
        elif line.kind not in FACTUAL and not (line.kind is Kind.REMARK and subject.wanted):
            return REASONS[line.kind]
        return None if subject.covers(line) else gettext_noop("It is not on the prompt's subject.")

    return _sift(brief, objection)


def notes(brief: Brief) -> Extraction:
    """For a text that was handed over alone to be remembered, where even a general remark is meant."""

    def objection(line: Line) -> str | None:
        headless = line.kind in (Kind.REQUEST, Kind.QUESTION) and _HEADLESS.match(line.text)
        return None if line.kind is Kind.REMARK or line.kind in FACTUAL or headless else REASONS[line.kind]

    return _sift(brief, objection)


def of_assistant(brief: Brief) -> Extraction:
    """What the assistant states, for a memory that is the agent's own."""

    def objection(line: Line) -> str | None:
        if line.from_user:
            return gettext_noop("The user said it, not the assistant.")
        return None if line.kind in FACTUAL else REASONS[line.kind]

    return _sift(brief, objection)


@dataclass
class _Statement:
    """A line, with those that lean on it, and every message in which it was said."""

    lines: list[Line]
    messages: set[int]

    def kept(self) -> Kept:
        text = self.lines[0].attributed(joined(line.text for line in self.lines))
        return Kept(text, tuple(sorted(self.messages)))


@dataclass
class _Statements:
    taken: set[Key]
    by_key: dict[Key, _Statement] = field(default_factory=dict)
    last: _Statement | None = None

    def add(self, line: Line, before: Line | None) -> list[Line]:
        """Returns the lines that this keeps: one that leans on the line before brings that in too."""
        if not before or not line.leans_on(before) or line.key == before.key:
            return self._start([line])
        if self.last and self._is_open_at(before):
            self.last.lines.append(line)
            return [line]
        explains = (before.kind in FACTUAL or before.kind is Kind.REMARK) and not before.leans
        # "His name is Max" is of no use alone, so it is worth repeating what another strategy kept.
        free = before.key not in self.taken or _OF_SOMEONE.match(line.text)
        fresh = before.key not in self.by_key and free
        return self._start([before, line] if explains and fresh else [line])

    def goes_on(self, line: Line, before: Line | None) -> bool:
        """Whether it tells more of what the last statement, just before it, was about."""
        if not (before and self._is_open_at(before) and line.leans_on(before)):
            return False
        weak = not line.clause.kind and line.kind in (Kind.SMALL_TALK, Kind.REMARK)
        return weak and bool(line.content) and bool(_TELLS_MORE.match(line.text))

    def _is_open_at(self, line: Line) -> bool:
        return self.last is not None and self.last.lines[-1] is line and len(self.last.lines) < _MOST_JOINED

    def _start(self, lines: list[Line]) -> list[Line]:
        self.last = self.by_key.setdefault(lines[0].key, _Statement(lines, set()))
        self.last.messages.add(lines[0].position)
        return lines


def _is_answer(line: Line, before: Line | None, asked: Line, so_far: list[Line] | None) -> bool:
    """An answer opens its message, pleasantries aside, and may run on into what says nothing alone."""
    if so_far:
        in_place = so_far[-1] is before and len(so_far) < _MOST_JOINED and line.kind not in FACTUAL
    else:
        in_place = not before or before.position != line.position or before.kind is Kind.SMALL_TALK
    return in_place and replies.answers(line, asked)


def _sift(brief: Brief, objection: Objection, *, in_context: bool = False) -> Extraction:
    """`in_context` also keeps what says little alone: a bare answer, or "It is broken" after a fact."""
    items = list(admitted(brief))
    statements = _Statements(taken_keys(brief))
    answers: dict[Line, list[Line]] = {}
    reasons: dict[Line, str] = {}
    asked: Line | None = None
    for previous, line in pairwise([None, *items]):
        if not isinstance(line, Line):
            continue
        before = previous if isinstance(previous, Line) else None
        if line.key in statements.taken:
            reasons[line] = TAKEN
        elif asked and _is_answer(line, before, asked, answers.get(asked)):
            answers.setdefault(asked, []).append(line)
        elif (reason := objection(line)) and not (in_context and statements.goes_on(line, before)):
            reasons[line] = reason
        else:
            for used in statements.add(line, before):
                reasons.pop(used, None)
        if in_context and line in reasons and replies.asks(line):
            asked = line
    kept = [statement.kept() for statement in statements.by_key.values()]
    for question, lines in answers.items():
        text = lines[0].attributed(in_reply(joined(line.text for line in lines), question.text))
        kept.append(Kept(text, (question.position, lines[0].position)))
    return Extraction(sorted(kept, key=lambda memory: memory.messages[-1]), left_out(items, reasons))
