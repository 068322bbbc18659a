"""Summarization: the sentences that say the most for their length, in short passages."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from strategies.conversation import ECHO, Brief, Extraction, Kept, LineKey, gettext_noop
from strategies.extractors import words
from strategies.extractors.echoes import Known
from strategies.extractors.lines import REASONS, TAKEN, Line, left_out, taken_keys
from strategies.extractors.rules import admitted
from strategies.reader import FACTUAL, Kind
from strategies.sentences import is_question, joined, size

_SHORTEST = 160
_SHARE = 0.3
# A share of a brief exchange would not hold one sentence, so it gets a larger one, up to a fixed size.
_BRIEF_SHARE = 0.6
_BRIEF_SIZE = 240
_PASSAGE = 360
# Choosing within one stretch at a time keeps the work linear, and covers all of a long conversation.
_STRETCH = 8_000
_FEWEST_NEW_WORDS = 2
_LEAST_NEW = 0.35
_SURE = 0.7
# An assistant's long answer earns no more room than one of this length, or it would crowd the user's facts.
_LONGEST_ANSWER = 400
_NAME = re.compile(r"[a-z] (?!I\b)[A-Z]\w")
_REPEATED = gettext_noop("It repeats something said earlier.")
_SAYS_LITTLE = gettext_noop("Other sentences say more, and a summary has limited room.")

# The weights of a line's worth, fitted on LoCoMo. The overhead stops fragments from beating whole statements.
_FACTUAL, _NAMES, _ANSWERS, _INTRODUCES, _SMALL_TALK = 1.2, 0.3, 0.55, 0.6, -0.5
_OVERHEAD = 40


def summarise(brief: Brief) -> Extraction:
    new = [replace(each, text="") if each.is_context else each for each in brief.utterances]
    items = list(admitted(replace(brief, utterances=new)))
    lines = [item for item in items if isinstance(item, Line)]
    taken, known = taken_keys(brief), Known(brief)
    if sum(size(line.text) for line in lines) < _SHORTEST:
        reasons = dict.fromkeys(lines, gettext_noop("The exchange is too short to summarise."))
    else:
        reasons = {line: why for line in lines if (why := _objection(line, taken))}
    said: set[LineKey] = set()
    passages = []
    for stretch in _stretches(lines):
        reasons |= _repeats([line for line in stretch if line not in reasons], said)
        candidates = [line for line in stretch if line not in reasons]
        choice = _Choice(stretch, candidates, known, alone=len(stretch) == len(lines))
        passages += _passages(choice.make())
        reasons |= choice.reasons()
    return Extraction(passages, left_out(items, reasons))


def _objection(line: Line, taken: set[LineKey]) -> str | None:
    """Returns the reason to leave a line out, where that reads none of the assistant's."""
    if line.key in taken:
        return TAKEN
    if is_question(line.text) and not (line.from_user and line.kind in FACTUAL):
        return gettext_noop("It is a question.")
    if line.text.endswith((":", "：")):
        return gettext_noop("It only introduces what follows.")
    return _SAYS_LITTLE if len(line.content) < _FEWEST_NEW_WORDS else None


def _readers_objection(line: Line, known: Known) -> str | None:
    """Does the same by reading the line. Most of an assistant's lines are never chosen, and so never read."""
    if known.is_echoed_by(line):
        return ECHO
    if not line.from_user:
        return REASONS[Kind.CHATTER] if line.kind is Kind.CHATTER else None
    idle = (Kind.CHATTER, Kind.REQUEST, Kind.HYPOTHETICAL)
    return next((REASONS[kind] for kind in idle if line.reading.odds[kind] >= _SURE), None)


def _repeats(lines: list[Line], said: set[LineKey]) -> dict[Line, str]:
    repeats = {}
    for line in lines:
        if line.key in said:
            repeats[line] = _REPEATED
        said.add(line.key)
    return repeats


def _stretches(lines: list[Line]) -> Iterator[list[Line]]:
    """Of about equal size, so that the last is no scrap."""
    total = sum(len(line.text) for line in lines)
    each = total / max(1, math.ceil(total / _STRETCH))
    stretch: list[Line] = []
    filled = 0
    for line in lines:
        stretch.append(line)
        filled += len(line.text)
        if filled >= each:
            yield stretch
            stretch, filled = [], 0
    if stretch:
        yield stretch


class _Choice:
    """Takes the line with the most new words for its length, again and again, while there is room."""

    def __init__(self, stretch: list[Line], candidates: list[Line], known: Known, *, alone: bool) -> None:
        self._known = known
        self._refused: dict[Line, str] = {}
        self._order = {line: at for at, line in enumerate(stretch)}
        self._stretch = stretch
        self._candidates = candidates
        self._worth = _worths(stretch, candidates)
        self._terms = {line: _terms(line) for line in candidates}
        self._covered = {word for name in {line.speaker for line in stretch} for word in words.content(name)}
        self._chosen: list[Line] = []
        self._used = 0
        length = sum(len(line.text) for line in stretch if line.from_user)
        answers: Counter[int] = Counter()
        for line in stretch:
            answers[line.position] += 0 if line.from_user else len(line.text)
        length += sum(min(each, _LONGEST_ANSWER) for each in answers.values())
        brief = min(_BRIEF_SHARE * length + len("User: Assistant: "), _BRIEF_SIZE)
        self._room = max(_SHARE * length, brief if alone else 0)

    def make(self) -> list[Line]:
        queue = [(-self._gain(line), self._order[line]) for line in self._candidates]
        heapq.heapify(queue)
        while queue:
            _, at = heapq.heappop(queue)
            line = self._stretch[at]
            # A gain only ever falls, so a line that still leads once it is brought up to date is the best.
            current = (-self._gain(line), at)
            if queue and current > queue[0]:
                heapq.heappush(queue, current)
            elif self._is_new(line):
                self._take(line)
        return self._chosen

    def reasons(self) -> dict[Line, str]:
        left = set(self._candidates) - set(self._chosen)
        return {line: _SAYS_LITTLE if self._is_new(line) else _REPEATED for line in left} | self._refused

    def _gain(self, line: Line) -> float:
        return self._worth[line] * len(self._terms[line] - self._covered) / (len(line.text) + _OVERHEAD)

    def _is_new(self, line: Line) -> bool:
        new = self._terms[line] - self._covered
        enough = len(new) >= max(_FEWEST_NEW_WORDS, _LEAST_NEW * len(line.content))
        return enough or not new.isdisjoint(words.specifics(line.text))

    def _take(self, line: Line) -> None:
        if self._chosen and self._used + len(line.text) > self._room:
            return
        if reason := _readers_objection(line, self._known):
            self._refused[line] = reason
            return
        added = {line, *self._antecedent(line)}
        trial = sorted({*self._chosen, *added}, key=self._order.__getitem__)
        used = sum(len(passage.text) + 1 for passage in _passages(trial))
        if not self._chosen or used <= self._room:
            self._chosen, self._used = trial, used
            self._covered.update(*(self._terms[each] for each in added))

    def _antecedent(self, line: Line) -> list[Line]:
        """The sentence that says what this one's "it" or "she" is."""
        before = self._stretch[self._order[line] - 1] if self._order[line] else None
        if before in self._worth and before.position == line.position and line.leans:
            return [before]
        return []


def _terms(line: Line) -> frozenset[str]:
    """A denial is no repeat of what it denies."""
    return frozenset(f"not {word}" for word in line.content) if words.is_negated(line.text) else line.content


def _worths(stretch: list[Line], candidates: list[Line]) -> dict[Line, float]:
    answering = {line.position + 1 for line in stretch if is_question(line.text)}
    first_said = {word: line for line in reversed(stretch) for word in line.content}
    return {
        line: math.exp(
            (_FACTUAL * line.reading.factual if line.from_user else 0)
            + _NAMES * bool(_NAME.search(line.text))
            + _ANSWERS * (line.position in answering)
            + _INTRODUCES * sum(first_said[word] is line for word in line.content) / (len(line.content) + 1)
            + (_SMALL_TALK * line.reading.odds[Kind.CHATTER] if line.from_user else 0)
        )
        for line in candidates
    }


def _passages(lines: list[Line]) -> list[Kept]:
    groups: list[list[Line]] = []
    filled = 0
    for line in lines:
        # A sentence that leans on the one before stays with it, within reason.
        if not groups or filled + size(line.text) > _PASSAGE * (1.5 if line.leans else 1):
            groups.append([])
            filled = 0
        groups[-1].append(line)
        filled += size(line.text)
    return [_passage(group) for group in groups]


def _passage(lines: list[Line]) -> Kept:
    turns = groupby(lines, lambda line: line.speaker)
    text = "\n".join(f"{speaker}: {joined(line.text for line in turn)}" for speaker, turn in turns)
    positions = tuple(sorted({line.position for line in lines}))
    return Kept(text, positions, frozenset(line.key for line in lines))
