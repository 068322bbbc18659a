"""A message as the sentences that its speaker wrote, and the blocks that are set aside from it."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from strategies.blocks import FIRST_PERSON, PASTED, QUOTED, Block, blanked, find_blocks, outermost
from strategies.conversation import Utterance
from strategies.reader import FACTUAL, Flag, Kind, Reader
from strategies.sentences import is_code, sentences, size

_LINE = re.compile(r"[^\n\0]+")
_MARKER = re.compile(r"\s*(?:[-*+•·–]|\d{1,3}[.)]|#{1,6})\s+")
_BULLET = re.compile(r"[-*•] +\S")
_NUMBERING = re.compile(r"\w+ \d+[.:)]?")
_FIELD_LABEL = re.compile(r"[A-Za-z]+(?: [A-Za-z]+){0,2}:|[A-Z][a-z]+(?: [A-Z][a-z]+){0,2}\s*")
_COLON = re.compile(r":(?=\s|[\"“])|：")
_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*+\n\s*+")
_QUOTATION = re.compile(
    r"(?<![A-Za-z\d])\"(?=\S)[^\"\0]{1,3000}+\"|“[^“”\0]{1,3000}+”|„[^„“\0]{1,3000}+“|«[^«»\0]{1,3000}+»"
    r"|「[^「」\0]{1,3000}+」|(?<!\S)['‘](?=\w)(?>[^'‘’\n\0]|(?<=\w)['’](?=\w)){1,500}+['’]"
)
_CLAUSE_BREAK = re.compile(r"[,;，；](?=\s*\w)| (?:and|but) ")
_RULE = re.compile(r"^[^\S\n]*+[-=_*]{3,}+[^\S\n]*+$", re.M)
# "Best,\nTom", "Thanks, Tom" or "- Tom", at the end of a paragraph.
_SIGNATURE = re.compile(
    r"(?:^|\n)(?:[^\W\d][\w ]{1,24}[,，]\s+|(?:--?|[–—~]) ?)[A-ZÀ-Þ][\w.'-]*(?: [A-ZÀ-Þ][\w.'-]*){0,2}"
    r"(?:\n[^\n.!?]{1,50}){0,3}\s*\Z"
)
_SALUTATION = re.compile(
    r"(?:dear|hi|hello|liebe[rs]?|sehr geehrte|hallo|estimad[oa]|querid[oa]|hola|ch[eè]re?|bonjour)\b"
    r"[^\n,.!?:]{0,30}[,:!]",
    re.I,
)
_POSTSCRIPT = re.compile(r"p\.? ?s\b", re.I)
# How people mark that they are back from what they pasted.
_BACK = re.compile(
    r"(?:anyway|anyhow|btw|by the way|as for me|i myself|for context|fyi|unrelated|separately|personally"
    r"|übrigens|jedenfalls|por cierto|en fin|bref|au fait)\b|\^|对了|顺便|话说|ちなみに|ところで",
    re.I,
)
_SHORTEST_SPEECH = 10
# What is left of a sentence without its quotation, if no longer than this, only says who spoke.
_ATTRIBUTION = 45
_LONGEST_SIGNATURE = 250
_LONGEST_OPENING = 200


@dataclass(frozen=True)
class Sentence:
    """A sentence at its place in a message. `text` is as the extractors will read it."""

    start: int
    end: int
    text: str

    def block(self, reason: str) -> Block:
        return Block(self.start, self.end, reason)


def find_sentences(text: str) -> Iterator[Sentence]:
    for line in _LINE.finditer(text):
        marker = _MARKER.match(line[0])
        body, done = line[0][marker.end() :] if marker else line[0], line.start()
        if is_code(body.strip()):
            continue
        for sentence in sentences(body):
            start = text.index(sentence, done)
            done = start + len(sentence)
            if any(map(str.isalnum, sentence)):
                yield Sentence(start, done, " ".join(sentence.split()))


def replaced(text: str, blocks: Sequence[Block], filler: str = "") -> str:
    """Returns the text with `filler` in place of each block, or else a break between what is left."""
    if not blocks:
        return text
    parts, done = [], 0
    for block in outermost(blocks):
        before = text[done : block.start]
        if block.reason and not filler:
            # A colon that is left would make what follows the block read as what it introduced.
            before = before.rstrip().rstrip(":：") + "\n"
        parts += [before, filler]
        done = block.end
    return "".join([*parts, text[done:]]).strip()


def _is_field(label: str, value: str) -> bool:
    """Says whether two texts have the shape of "Delivery address: 2 Kirk St", in which nobody speaks."""
    return bool(_FIELD_LABEL.fullmatch(label)) and not FIRST_PERSON.search(value[:_LONGEST_OPENING])


class Turn:
    """One message. Nothing is read until it is asked for. `taken_out` collects what later words undo."""

    def __init__(self, position: int, utterance: Utterance, reader: Reader) -> None:
        self.position, self.utterance, self.reader = position, utterance, reader
        self.text = utterance.text
        self.taken_out: set[Block] = set()
        # True if the message before it announced it, as in "Here is the mail:".
        self.is_announced = False

    @cached_property
    def blocks(self) -> list[Block]:
        return find_blocks(self.text)

    @cached_property
    def _plain(self) -> str:
        return blanked(self.text, self.blocks)

    @cached_property
    def sentences(self) -> list[Sentence]:
        """The sentences outside its blocks, whoever wrote them."""
        return list(find_sentences(self._plain))

    @cached_property
    def others_words(self) -> list[Block]:
        """Its blocks, the text that it introduces as someone else's, and quoted speech."""
        found = [*self.blocks, *self._pasted()]
        return outermost([*found, *self._quoted_speech(blanked(self.text, found))])

    @cached_property
    def own(self) -> list[Sentence]:
        if self.others_words == self.blocks:
            return self.sentences
        return list(find_sentences(blanked(self.text, self.others_words)))

    @property
    def announces(self) -> bool:
        """Whether it ends by introducing a text that is still to come."""
        last = self.own[-1] if self.text.rstrip().endswith((":", "：")) and self.own else None
        return bool(last and not self.text[last.end :].strip() and self._introduces(last.text))

    def _introduces(self, text: str) -> bool:
        # A word and a number, such as "Note 1.", only count what follows.
        may_introduce = size(text) <= 2 * _LONGEST_OPENING and not _NUMBERING.fullmatch(text)
        return may_introduce and Flag.INTRODUCES in self.reader.read(text).flags

    def _pasted(self) -> Iterator[Block]:
        items: list[Block | Sentence] = [*(block for block in self.blocks if block.opens), *self.sentences]
        done = 0
        if self.is_announced:
            done = self._end_of_paste(0)
            yield Block(0, done, PASTED)
        for item in sorted(items, key=lambda each: each.start):
            if item.start < done:
                continue
            start = item.end if isinstance(item, Block) else self._start_of_paste(item)
            if start is not None:
                done = self._end_of_paste(start)
                pasted = self._plain[start:done].strip("\0 \t\r\n")
                if isinstance(item, Sentence) and _is_field(self._plain[item.start : start], pasted):
                    done = start
                elif pasted:
                    yield Block(start, done, PASTED)

    def _start_of_paste(self, sentence: Sentence) -> int | None:
        colon = _COLON.search(self._plain, sentence.start, sentence.end)
        if not colon and self._first_block_end <= sentence.start:
            # It speaks of the text before it, as in "what do I say to this?".
            return None
        head = " ".join(self._plain[sentence.start : colon.end()].split()) if colon else sentence.text
        second = self._paragraphs[0] if self._paragraphs else 0
        is_opening = sentence.end <= second <= _LONGEST_OPENING
        if self._introduces(head) or self._introduces(sentence.text):
            if colon:
                return colon.end()
            if _QUOTATION.search(sentence.text):
                # What it introduces is within it.
                return None
            if is_opening:
                return second
            # On the same line, what follows is mostly the speaker's own. It takes a request and a capital.
            rest = self._plain[sentence.end : sentence.end + _LONGEST_OPENING].lstrip(" ")
            asks = self.reader.read(sentence.text).kind is Kind.REQUEST and not rest[:1].islower()
            return sentence.end if asks or rest.startswith((*'\r\n"“„«「',)) else None
        # A short paragraph before another needs less to count as an introduction.
        if is_opening:
            may_introduce = Flag.INTRODUCES in self.reader.read(sentence.text).possible_flags
            if may_introduce or _SALUTATION.match(self._plain, second):
                return second
        return None

    @cached_property
    def _first_block_end(self) -> int:
        return min((block.end for block in self.blocks if block.reason), default=len(self.text))

    @cached_property
    def _paragraphs(self) -> list[int]:
        """Where each paragraph but the first starts."""
        return [gap.end() for gap in _PARAGRAPH_BREAK.finditer(self._plain.rstrip())]

    @cached_property
    def _block_at(self) -> dict[int, Block]:
        return {block.start: block for block in self.blocks if block.reason}

    def _end_of_paste(self, start: int) -> int:
        """Returns where the speaker's own voice plainly resumes, or else the end of the message."""
        text = self._plain
        while True:
            while start < len(text) and text[start].isspace():
                start += 1
            block = self._block_at.get(start)
            if not (block and block.opens):
                break
            start = block.end
        if block:
            return block.end
        if quotation := _QUOTATION.match(text, start):
            return quotation.end()
        if (rule := _RULE.match(text, start)) and (closing := _RULE.search(text, rule.end())):
            return closing.end()

        begin, first = start, bisect_left(self._paragraphs, start + 1)
        if _BULLET.match(text, start):
            return next((at for at in self._paragraphs[first:] if not _BULLET.match(text, at)), len(text))
        for number in range(first, len(self._paragraphs)):
            following = self._paragraphs[number]
            # The first paragraph of a mail may be only "Hello, Ada".
            tail = text[max(begin, following - _LONGEST_SIGNATURE) : following]
            is_signed = _SIGNATURE.search(tail) and (number > first or "\n" in tail.strip())
            if (is_signed and not _POSTSCRIPT.match(text, following)) or self._resumes_at(number):
                return following
            begin = following
        return len(text)

    def _resumes_at(self, number: int) -> bool:
        """Says whether a paragraph is the last, and turns from the pasted text to the assistant."""
        if number < len(self._paragraphs) - 1:
            return False
        last = self._plain[self._paragraphs[number] :]
        if _SIGNATURE.search(last[-_LONGEST_SIGNATURE:]):
            return False
        opening = islice(find_sentences(last), 2)
        asks = any(self.reader.read(each.text).kind in (Kind.REQUEST, Kind.DETAIL) for each in opening)
        # Someone who types without capitals pastes text that has them.
        is_typed = last[:1].islower() and not self._plain.islower()
        return bool(asks or is_typed or _BACK.match(last) or _RULE.match(last))

    def _quoted_speech(self, text: str) -> Iterator[Block]:
        """Finds the quotations in which someone speaks. A title or a phrase to use stays in its sentence."""
        whole = len(text.strip())
        for quotation in _QUOTATION.finditer(text):
            start, end = quotation.span()
            said = quotation[0][1:-1].strip()
            capitals = [word[0].isupper() for word in said.split() if len(word) > 3]
            is_title = len(capitals) > 1 and all(capitals)
            if size(said) < _SHORTEST_SPEECH or is_title or end - start == whole:
                continue
            if not FIRST_PERSON.search(said):
                # Many languages leave the pronoun out.
                reading = self.reader.read(said)
                if Flag.FOREIGN not in reading.flags or reading.kind not in FACTUAL:
                    continue
            before = re.split(r"[.!?]\s|[。！？\n\0]", text[max(0, start - 300) : start])[-1]
            is_closed = said.endswith((*".!?。！？",))
            after = "" if is_closed else re.split(r"(?<=[.!?。！？])|[\n\0]", text[end : end + 300])[0]
            around = before + after
            if (
                around.strip()
                and self.reader.read(f"{before}{quotation[0]}{after}".strip()).kind is Kind.PREFERENCE
            ):
                continue
            before = _CLAUSE_BREAK.split(before)[-1]
            if size(before + after) <= _ATTRIBUTION and not FIRST_PERSON.search(after):
                start, end = start - len(before), end + len(after)
            yield Block(start, end, QUOTED)
