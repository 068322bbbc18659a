"""Reduces a conversation to its speakers' own words, before anything is extracted from it.

Only the user's own voice may assert, change or forget a fact. `blocks.py` finds others' words by their
layout, `turns.py` by the tagger, and `private.py` what is off the record. This module adds what a
later sentence undoes: by taking it back, or by asking to have it forgotten.
"""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from strategies import verdicts
from strategies.blocks import PRIVATE, RECALLED, Block, outermost, private_blocks
from strategies.conversation import Skipped, Utterance, gettext_noop
from strategies.extractors.words import content
from strategies.private import MARK, WHOLE_CHAT, Wanted
from strategies.reader import FACTUAL, Flag, Kind, Reader, Relation
from strategies.turns import Sentence, Turn, replaced
from strategies.voice import Span, Voice

FORGOTTEN = gettext_noop("The user asked to have it forgotten.")
TAKEN_BACK = gettext_noop("The user took it back.")
# A result shows these in place of the text. Recalled text may be that of a memory that was deleted since.
_SHOWN_AS = {PRIVATE: "[private]", FORGOTTEN: "[forgotten]", RECALLED: "[recalled]"}

_JOINT = re.compile(r"[,;:] | ?[–—] ?| - |[，、；：]")
_MOST_JOINTS = 3
# "That" reaches back this many sentences at most.
_REACH = 5
# A request to forget is compared with the latest sentences, and the latest that have each of its words.
_LATEST, _MOST_COMPARED = 8, 30

Said = tuple[Turn, Sentence]


@dataclass(frozen=True)
class ToForget:
    """A request in the message at `position`, or else a sentence that a request there points at."""

    text: str
    position: int
    is_request: bool = False


@dataclass(frozen=True)
class OwnWords:
    """A conversation after this step. Both lists of utterances keep the positions.

    `utterances` hold only their speakers' own words. `storable` lack only what is private or to be forgotten.
    """

    utterances: list[Utterance]
    storable: list[Utterance]
    skipped: list[Skipped]
    forget: list[ToForget]
    # The text that was set aside, which no memory may rest on.
    set_aside: list[str]


def own_words(utterances: Sequence[Utterance], reader: Reader) -> OwnWords:
    """Takes the utterances as `without_private` returns them."""
    turns = [Turn(at, each, reader) for at, each in enumerate(utterances)]
    forget = _Undoing(reader).apply(turns)
    own, skipped, set_aside = [], [], []
    for turn in turns:
        is_user = turn.utterance.role == "user"
        blocks = outermost([*(turn.others_words if is_user else private_blocks(turn.text)), *turn.taken_out])
        own.append(replace(turn.utterance, text=replaced(turn.text, blocks)))
        # A sentence that is to be forgotten may lie inside a block that has another reason.
        hides = any(block.reason == FORGOTTEN for block in turn.taken_out)
        for block in blocks:
            if block.reason and (text := turn.text[block.start : block.end].strip()):
                set_aside.append(text)
                reason = FORGOTTEN if hides else block.reason
                if not turn.utterance.is_context:
                    skipped.append(Skipped(_SHOWN_AS.get(reason, text), reason))
    return OwnWords(own, _storable(turns), skipped, forget, set_aside)


def without_forgotten(utterances: Sequence[Utterance], reader: Reader, wanted: Wanted) -> list[Utterance]:
    """Returns the utterances with `MARK` for the `wanted` requests to forget, and for what they are about."""
    turns = [Turn(at, each, reader) for at, each in enumerate(utterances)]
    _Undoing(reader, wanted).apply(turns)
    return _storable(turns)


def _storable(turns: Iterable[Turn]) -> list[Utterance]:
    return [
        replace(
            turn.utterance,
            text=replaced(turn.text, [each for each in turn.taken_out if each.reason == FORGOTTEN], MARK),
        )
        for turn in turns
    ]


class _Undoing:
    """Goes through the users' turns, and adds to `taken_out` what each one takes back or wants forgotten."""

    def __init__(self, reader: Reader, wanted: Wanted | None = None) -> None:
        self.reader, self.wanted = reader, wanted
        self.forget: list[ToForget] = []
        self.turns: defaultdict[str | None, list[Turn]] = defaultdict(list)
        # Each speaker's latest sentences with each word, and under "" their latest of all. It is filled only
        # when a request needs it, up to the turn that `indexed` gives.
        self.by_word: defaultdict[tuple[str | None, str], deque[Said]] = defaultdict(
            lambda: deque(maxlen=_LATEST)
        )
        self.indexed: defaultdict[str | None, int] = defaultdict(int)
        self.answers_to_taken_back: set[int] = set()

    def apply(self, turns: Sequence[Turn]) -> list[ToForget]:
        for turn in turns:
            if turn.utterance.role == "user" and turn.text.strip():
                earlier = self.turns[turn.utterance.name]
                previous = earlier[-1] if earlier else None
                if self.wanted is None or self.wanted(turn.text):
                    if previous:
                        turn.follow(previous)
                    if self.wanted is None or turn.requests:
                        self._read(turn, previous)
                earlier.append(turn)
        # The reply to what was undone echoes it.
        reasons: set[str] = set()
        for turn in turns:
            if turn.utterance.role == "user":
                reasons = {block.reason for block in turn.taken_out} if turn.text.strip() else reasons
            elif turn.utterance.role not in ("system", "developer") and turn.text.strip():
                if FORGOTTEN in reasons:
                    turn.taken_out.add(Block(0, len(turn.text), FORGOTTEN))
                elif turn.position in self.answers_to_taken_back:
                    turn.taken_out.add(Block(0, len(turn.text), TAKEN_BACK))
        return self.forget

    def _read(self, turn: Turn, previous: Turn | None) -> None:
        for number, sentence in enumerate(turn.own):
            if Flag.RETRACTS in self.reader.read(sentence.text).flags:
                self._take_back(turn, number, previous)
        for request in turn.requests:
            self._forget(turn, request, previous)

    def _forget(self, turn: Turn, request: Span, previous: Turn | None) -> None:
        turn.taken_out.add(Block(request.start, request.end, FORGOTTEN))
        text = " ".join(turn.text[request.start : request.end].split())
        number = bisect_left(turn.own, request.start, key=lambda sentence: sentence.start)
        if request.voice is Voice.BACK:
            targets = self._pointed_at(turn, number, previous, hides_paste=True)
            for earlier in self.turns[turn.utterance.name] if WHOLE_CHAT.search(text) else ():
                earlier.taken_out.add(Block(0, len(earlier.text), FORGOTTEN))
                targets += [(earlier, each) for each in earlier.sentences if earlier.utterance.is_context]
            for owner, target in dict.fromkeys(targets):
                owner.taken_out.add(target.block(FORGOTTEN))
                self._pass_on(turn, target.text)
            return
        self._pass_on(turn, text, is_request=True)
        for owner, target in self._named_by(turn, number, text):
            # Of "I am a vet and earn 60k", the part that the request does not name stays.
            start = target.start
            for part in verdicts.spared(self.reader, target.text, text):
                if (at := owner.text.find(part, start, target.end)) >= 0:
                    owner.taken_out.update([Block(start, at, FORGOTTEN)] * (at > start))
                    start = at + len(part)
            owner.taken_out.update([Block(start, target.end, FORGOTTEN)] * (start < target.end))
            following = (
                owner.sentences[owner.sentences.index(target) + 1 :] if target in owner.sentences else []
            )
            leaning = takewhile(lambda each: Flag.LEANS in self.reader.read(each.text).flags, following)
            owner.taken_out.update(each.block(FORGOTTEN) for each in islice(leaning, _REACH))

    def _pass_on(self, turn: Turn, text: str, *, is_request: bool = False) -> None:
        if not turn.utterance.is_context:
            self.forget.append(ToForget(text, turn.position, is_request))

    def _pointed_at(
        self, turn: Turn, number: int, previous: Turn | None, *, hides_paste: bool = False
    ) -> list[Said]:
        """Returns what "that" means: the sentences before it that say something, or the last message's."""
        for owner, end in ((turn, number), (previous, len(previous.own) if previous else 0)):
            if owner is None:
                break
            pasted = [block for block in owner.others_words if block.reason not in ("", PRIVATE, RECALLED)]
            if hides_paste:
                owner.taken_out.update(replace(block, reason=FORGOTTEN) for block in pasted)
            before = owner.own[max(0, end - _REACH) : end]
            found = [(owner, each) for each in before if self.reader.read(each.text).kind is not Kind.CHATTER]
            if found or pasted:
                return found
        return []

    def _named_by(self, turn: Turn, number: int, request: str) -> list[Said]:
        """Returns the speaker's earlier sentences that a request to forget is about."""
        name = turn.utterance.name
        for earlier in self.turns[name][self.indexed[name] :]:
            for sentence in earlier.sentences:
                for word in ("", *content(sentence.text)):
                    self.by_word[name, word].append((earlier, sentence))
        self.indexed[name] = len(self.turns[name])
        candidates = [(turn, each) for each in turn.own[max(0, number - _LATEST) : number]]
        for word in (*sorted(content(request)), ""):
            candidates += self.by_word.get((name, word), ())
        return [
            (owner, sentence)
            for owner, sentence in list(dict.fromkeys(candidates))[:_MOST_COMPARED]
            if verdicts.is_named(self.reader, sentence.text, request)
        ]

    def _take_back(self, turn: Turn, number: int, previous: Turn | None) -> None:
        sentence = turn.own[number]
        reading = self.reader.read(sentence.text)
        is_bare = Flag.BARE in reading.flags
        if not is_bare and Flag.LEANS in reading.flags and reading.topic is None:
            # "Sorry, I meant Thursday" says nothing without what it corrects, so the two are kept together.
            return
        targets = self._pointed_at(turn, number, previous)
        corrections = turn.own[number + 1 : number + 2] if is_bare else [sentence]
        contradicted = [
            (owner, target)
            for owner, target in targets
            for correction in corrections
            if self.reader.compare(target.text, correction.text).relation
            in (Relation.REPLACES, Relation.UNSURE)
        ]
        if contradicted:
            targets = contradicted
        elif targets and targets[-1][0] is turn:
            targets = targets[-1:]
        elif not is_bare:
            # It may correct the assistant, and leave the user's previous message standing.
            targets = []
        for owner, target in targets:
            owner.taken_out.add(target.block(TAKEN_BACK))
            self.answers_to_taken_back.update(range(owner.position, turn.position))
            if owner.utterance.is_context and self.reader.read(target.text).kind in FACTUAL:
                self._pass_on(turn, target.text)
        if is_bare:
            turn.taken_out.add(sentence.block(TAKEN_BACK))
        elif targets:
            self._drop_cue(turn, sentence)

    def _drop_cue(self, turn: Turn, sentence: Sentence) -> None:
        """Takes "No wait, that's wrong," from the front of a correction, so that the rest stands alone."""
        joints = list(_JOINT.finditer(turn.text, sentence.start, sentence.end))[:_MOST_JOINTS]
        for joint in reversed(joints):
            head = self.reader.read(turn.text[sentence.start : joint.start()])
            tail = self.reader.read(turn.text[joint.end() : sentence.end])
            if head.kind not in FACTUAL and tail.kind in FACTUAL and Flag.LEANS not in tail.flags:
                turn.taken_out.add(Block(sentence.start, joint.end()))
                return
