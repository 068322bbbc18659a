"""The extractors that keep single statements: preferences, facts, a custom prompt's subject, and leftovers.

Each is an objection to a line. `_sift` keeps the lines that meet none, and makes each stand alone: a fragment
is joined to what it refers to, and a short answer to its question.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from strategies.conversation import ECHO, Brief, Extraction, Kept, LineKey, gettext_noop
from strategies.extractors import words
from strategies.extractors.echoes import Known
from strategies.extractors.lines import REASONS, TAKEN, Line, left_out, taken_keys
from strategies.extractors.rules import admitted
from strategies.extractors.subject import subject_of
from strategies.reader import FACTUAL, AssistantKind, Flag, Kind
from strategies.sentences import LONGEST, in_reply, is_question, joined, size

# The reason to skip a line, or None to keep it.
Objection = Callable[[Line], str | None]

_NOT_THE_USER = gettext_noop("The assistant said it, not the user.")
_MOST_JOINED = 4
# An assistant reports what it did at the start or the end of a message. The rest of a long one is not read.
_SHORT_MESSAGE_LINES, _OPENING_LINES = 8, 2
_LONGEST_ANSWER = 100
# A fact of so few words cannot stand alone after a question.
_BARE_VALUE = 2
_LONGEST_QUESTION = 300
# A sentence of this size that is surely a fact stands alone, even after a question.
_WHOLE_SENTENCE, _SURE = 14, 0.9
# A leftover is worth keeping with this many words that carry meaning, or with a few if it may be a fact
# or has a name or a number.
_RICH, _FEW, _MAY_BE_FACTUAL = 8, 2, 0.15


def preferences(brief: Brief) -> Extraction:
    conversation = _Conversation(brief)

    def objection(line: Line) -> str | None:
        if not line.from_user:
            return _NOT_THE_USER
        return None if line.kind is Kind.PREFERENCE else REASONS[line.kind]

    return _sift(conversation, objection)


def facts(brief: Brief, *, actions: bool = True) -> Extraction:
    """What the user states or answers, and with `actions` what the assistant says that it did."""
    conversation = _Conversation(brief)

    def objection(line: Line) -> str | None:
        if not line.from_user:
            return None if actions and conversation.reports_action(line) else _NOT_THE_USER
        return None if line.kind in FACTUAL or conversation.question_of(line) else REASONS[line.kind]

    return _sift(conversation, objection)


def on_subject(brief: Brief) -> Extraction:
    subject, known = subject_of(brief.prompt or "", brief.embed), Known(brief)

    def objection(line: Line) -> str | None:
        if not line.from_user:
            if not subject.wants_assistant or is_question(line.text):
                return _NOT_THE_USER
            if known.is_echoed_by(line):
                return ECHO
        if line.kind is Kind.REQUEST:
            # "Book me the 9:40 to Lyon" tells of a plan, and an assistant's advice is often a command.
            tells = not is_question(line.text) and (words.specifics(line.text) or not line.from_user)
            if not tells and not subject.wants_asking:
                return REASONS[line.kind]
        elif line.kind not in FACTUAL and not (line.kind is Kind.REMARK and subject.wanted):
            return REASONS[line.kind]
        return None if subject.covers(line) else gettext_noop("It is not on the prompt's subject.")

    return _sift(_Conversation(brief), objection)


def notes(brief: Brief) -> Extraction:
    """For a text that was handed over alone to be remembered, where even a general remark is meant."""

    def objection(line: Line) -> str | None:
        return None if line.kind is Kind.REMARK or line.kind in FACTUAL else REASONS[line.kind]

    return _sift(_Conversation(brief), objection)


def of_assistant(brief: Brief) -> Extraction:
    """What the assistant states, for a memory that is the agent's own."""

    def objection(line: Line) -> str | None:
        if line.from_user:
            return gettext_noop("The user said it, not the assistant.")
        return None if line.kind in FACTUAL else REASONS[line.kind]

    return _sift(_Conversation(brief), objection)


def leftovers(brief: Brief) -> list[Kept]:
    """What no strategy kept of each user's message, where that says enough to be worth finding."""
    conversation = _Conversation(brief)
    found: dict[str, Kept] = {}
    for message in conversation.messages.values():
        left = [line for line in message if line.from_user and line.key not in conversation.taken]
        left = [line for line in left if line.kind in (Kind.REQUEST, Kind.REMARK) or _may_be_factual(line)]
        ends = dict(zip(left, accumulate(len(line.text) for line in left), strict=True))
        # A long message gives several, of about a sentence's greatest length each.
        for _, part in groupby(left, {line: end // LONGEST for line, end in ends.items()}.get):
            lines = list(part)
            terms = frozenset().union(*(line.content for line in lines))
            is_specific = len(terms) > _FEW and any(map(_names_something, lines))
            if len(terms) >= _RICH or is_specific or any(map(_may_be_factual, lines)):
                kept = _Statement(lines, {lines[0].position}).kept()
                found.setdefault(kept.text, kept)
    return list(found.values())


def _names_something(line: Line) -> bool:
    """Capitals say less in other languages: German gives one to every noun."""
    return Flag.FOREIGN not in line.reading.flags and bool(words.specifics(line.text))


def _may_be_factual(line: Line) -> bool:
    is_meant = line.kind not in (Kind.FORGET, Kind.PRIVATE)
    return is_meant and line.reading.factual >= _MAY_BE_FACTUAL and len(line.content) >= _FEW


class _Conversation:
    """The lines of a brief, and what each one's neighbours say about it."""

    def __init__(self, brief: Brief) -> None:
        self.items = list(admitted(brief))
        self.taken = taken_keys(brief)
        self.lines = [item for item in self.items if isinstance(item, Line)]
        self.messages: defaultdict[int, list[Line]] = defaultdict(list)
        self._places: dict[Line, int] = {}
        for line in self.lines:
            self._places[line] = len(self.messages[line.position])
            self.messages[line.position].append(line)
        spoken = [at for at, said in enumerate(brief.utterances) if said.role in ("user", "assistant")]
        self._message_before = dict(zip(spoken[1:], spoken, strict=False))

    def _earlier_message(self, line: Line) -> Sequence[Line]:
        return self.messages.get(self._message_before.get(line.position, -1), ())

    def reports_action(self, line: Line) -> bool:
        place, count = self._places[line], len(self.messages[line.position])
        at_an_edge = count <= _SHORT_MESSAGE_LINES or place < _OPENING_LINES or place == count - 1
        is_action = at_an_edge and line.content and line.reading.assistant_kind is AssistantKind.ACTION
        return bool(is_action) and line.kind in FACTUAL

    def question_of(self, line: Line) -> Line | None:
        """Returns the question or proposal that a line answers, if the line means little without it."""
        place, earlier = self._places[line], self._earlier_message(line)
        opens = place == 0 or (place == 1 and self.messages[line.position][0].kind is Kind.CHATTER)
        if not (line.from_user and opens and earlier) or earlier[0].speaker == line.speaker:
            return None
        is_whole = line.reading.factual >= _SURE and size(line.text) >= _WHOLE_SENTENCE and not line.leans
        if (
            size(line.text) > _LONGEST_ANSWER
            or is_question(line.text)
            or not any(map(str.isalnum, line.text))
        ):
            return None
        questions = [each for each in earlier[-3:] if is_question(each.text)]
        if questions and line.kind in FACTUAL and not is_whole and len(line.text.split()) <= _BARE_VALUE:
            return questions[-1] if len(questions[-1].text) <= _LONGEST_QUESTION else None
        if not questions and not is_whole and len(earlier) <= _SHORT_MESSAGE_LINES:
            questions = [earlier[-1]]
        for question in reversed(questions):
            if len(question.text) <= _LONGEST_QUESTION and line.reader.answers(question.text, line.text):
                return question
        return None

    def antecedent(self, line: Line) -> Line | None:
        """Returns the speaker's line that a fragment refers to: in its message, or in their last one."""
        place = self._places[line]
        if not line.from_user:
            before = self.messages[line.position][place - 1] if place else None
            both_report = before and self.reports_action(before) and self.reports_action(line)
            return before if both_report else None
        if not line.leans:
            return None
        own = self.messages[line.position][max(0, place - 2) : place]
        told = [each for each in own if each.kind is not Kind.CHATTER]
        earlier = self._earlier_message(line)
        if not told and earlier:
            if earlier[0].speaker != line.speaker:
                earlier = self._earlier_message(earlier[0])
            told = [each for each in earlier[-3:] if each.speaker == line.speaker and each.kind in FACTUAL]
        return told[-1] if told and told[-1].key != line.key else None


@dataclass
class _Statement:
    """A line with those that lean on it, every message in which it was said, and any question it answers."""

    lines: list[Line]
    messages: set[int]
    question: Line | None = None

    def kept(self) -> Kept:
        text = joined(line.text for line in self.lines)
        if self.question:
            text = in_reply(text, self.question.text)
        positions = self.messages | {line.position for line in (*self.lines, self.question) if line}
        keys = frozenset(line.key for line in self.lines)
        return Kept(self.lines[0].attributed(text), tuple(sorted(positions)), keys)


def _sift(conversation: _Conversation, objection: Objection) -> Extraction:
    statements: dict[tuple[LineKey | None, ...], _Statement] = {}
    statement_of: dict[Line, _Statement] = {}
    reasons: dict[Line, str] = {}
    for line in conversation.lines:
        if reason := TAKEN if line.key in conversation.taken else objection(line):
            reasons[line] = reason
            continue
        before = conversation.antecedent(line)
        question = None if before else conversation.question_of(line)
        statement = statement_of.get(before) if before else None
        if statement and len(statement.lines) < _MOST_JOINED:
            if all(each.key != line.key for each in statement.lines):
                statement.lines.append(line)
        else:
            # "His name is Max" is of no use alone, so it is worth repeating what another strategy kept.
            lines = [before, line] if before and not statement else [line]
            key = (question.key if question else None, *(each.key for each in lines))
            statement = statements.setdefault(key, _Statement(lines, set(), question))
            for each in lines:
                reasons.pop(each, None)
        statement.messages.add(line.position)
        statement_of[line] = statement
    kept = sorted((each.kept() for each in statements.values()), key=lambda memory: memory.messages[-1])
    return Extraction(kept, left_out(conversation.items, reasons))
