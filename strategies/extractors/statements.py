"""The three extractors that keep single statements: preferences, facts and a custom prompt's subject."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from strategies.conversation import Brief, Extraction, Kept, Skipped
from strategies.extractors import replies
from strategies.extractors.cues import names_something
from strategies.extractors.echoes import Known
from strategies.extractors.kinds import ECHO, FACTUAL, REASONS, REPEATED, TAKEN, Kind
from strategies.extractors.reading import Line, read, taken_keys
from strategies.extractors.sentences import joined
from strategies.extractors.subject import subject_of

# The reason to skip a line, or None to keep it.
Objection = Callable[[Line], str | None]

_MOST_JOINED = 3
_NOT_THE_USER = "The assistant said it, not the user."
_CONFIRMS = re.compile(
    r"(?:agreed|decided|decision|(?:it|that)['’]s (?:settled|decided))[:,] \S+ \S+ \S|决定[:：]", re.I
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

    return _sift(brief, objection, with_replies=True)


def on_subject(brief: Brief) -> Extraction:
    subject, known = subject_of(brief.prompt or "", brief.embed), Known(brief)

    def objection(line: Line) -> str | None:
        if not line.from_user and not subject.wants_assistant:
            return _NOT_THE_USER
        if known.is_echoed_by(line):
            return ECHO
        if line.kind in (Kind.QUESTION, Kind.REQUEST):
            # "Book me the 9:40 to Lyon" tells of a plan, and an assistant's advice is often a command.
            telling = line.kind is Kind.REQUEST and (_is_specific(line) or not line.from_user)
            if not telling and not (subject.wants_asking and line.from_user):
                return REASONS[line.kind]
        elif line.kind not in FACTUAL and not (line.kind is Kind.REMARK and subject.wanted):
            return REASONS[line.kind]
        return None if subject.covers(line) else "It is not on the prompt's subject."

    return _sift(brief, objection)


@dataclass
class _Sieve:
    taken: set[tuple[str, str]]
    groups: list[list[Line]] = field(default_factory=list)
    seen: set[tuple[str, str]] = field(default_factory=set)

    def offer(self, line: Line, before: Line | None) -> str | None:
        """Keeps the line, with the one before it if it leans on that, or says why not."""
        if line.key in self.taken:
            return TAKEN
        if not (before and line.leans):
            return self._start([line])
        if self.groups and self.groups[-1][-1] is before and len(self.groups[-1]) < _MOST_JOINED:
            if line.key == before.key:
                return REPEATED
            self.groups[-1].append(line)
            return None
        explains = before.kind in FACTUAL or before.kind is Kind.REMARK
        fresh = before.key not in self.seen and before.key not in self.taken and not before.leans
        return self._start([before, line] if explains and fresh else [line])

    def _start(self, group: list[Line]) -> str | None:
        if group[0].key in self.seen:
            return REPEATED
        self.seen.add(group[0].key)
        self.groups.append(group)
        return None


def _sift(brief: Brief, objection: Objection, *, with_replies: bool = False) -> Extraction:
    sieve = _Sieve(taken_keys(brief))
    answered: list[Kept] = []
    left: list[Skipped | tuple[Line, str]] = []
    for line, before in _with_previous(read(brief)):
        if isinstance(line, Skipped):
            left.append(line)
        elif with_replies and before and _is_reply(line, before) and line.key not in sieve.taken:
            text = line.attributed(replies.in_context(line, before))
            answered.append(Kept(text, (before.position, line.position)))
        elif reason := objection(line) or sieve.offer(line, _same_message(line, before)):
            left.append((line, reason))
    kept = [Kept(g[0].attributed(joined(line.text for line in g)), (g[0].position,)) for g in sieve.groups]
    used = {line for group in sieve.groups for line in group}
    skipped = [
        item if isinstance(item, Skipped) else item[0].skipped(item[1])
        for item in left
        if isinstance(item, Skipped) or item[0] not in used
    ]
    unique = {memory.text: memory for memory in kept + answered}
    return Extraction(sorted(unique.values(), key=lambda memory: memory.messages[-1]), skipped)


def _with_previous(items: Iterator[Line | Skipped]) -> Iterator[tuple[Line | Skipped, Line | None]]:
    before = None
    for item in items:
        yield item, before
        before = item if isinstance(item, Line) else None


def _same_message(line: Line, before: Line | None) -> Line | None:
    return before if before and before.position == line.position else None


def _is_specific(line: Line) -> bool:
    return names_something(line.text) or any(map(str.isdigit, line.text))


def _is_reply(line: Line, before: Line) -> bool:
    return line.from_user and line.speaker != before.speaker and replies.answers(line, before)
