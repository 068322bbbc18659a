"""A message as the sentences that its speaker wrote, and the blocks that are set aside from it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from strategies.blocks import HARNESS, PASTED, PRIVATE, RECALLED, Block, blanked, find_blocks, outermost
from strategies.conversation import Utterance
from strategies.reader import Flag, Kind, Reader
from strategies.sentences import is_code, sentences
from strategies.voice import Span, Voice

_LINE = re.compile(r"[^\n\0]+")
_MARKER = re.compile(r"\s*(?:[-*+•·–]|\d{1,3}[.)]|#{1,6})\s+")
_UNBLOCKED = re.compile(r"[^\0\s][^\0]*")
# Words of which a request about memory nearly always has one. They only choose what is read.
CUE_WORD = re.compile(
    r"\b(?:re?mem|rembe|memor|mémo|forg[eo]?t|sav(?:e|ing)|stor(?:e|ing|age)|keep|kept|retain|record"
    r"|log(?:ged)?\b|note[sd]?\b|priva|confiden|secret|between (?:us|you)|off[- ](?:the|rec)|otr\b"
    r"|incognito|delet|eras|wipe"
    r"|disregard|ignore|retract|strike|unlearn|expunge|take \w+ back"
    r"|remov|discard|scrub|purge|persist|un(?:sav|rec|rem|writ|offic)|h[oa](?:ld|ng) on|write (?:\w+ )?down"
    r"|this (?:chat|conv|session)|(?:my|on) (?:file|profile)|never (?:said|heard|told)|didn.?t hear|hush"
    r"|merk|vergiss|vergess|(?:ab|ge)?speicher|lösch|unter uns|vertrau|behalt|notier|gedächtnis|inoffiziell"
    r"|guard|recuerd|olvid|borr|anot|apunt|registr|almacen|entre no|elimin|reti?en|oubli|effac|enregistr|gard"
    r"|conserv|stock|supprim|en off|esque[cç]|dimentic|ricord|vergeet|onthoud"
    r"|запомин|забуд|сохран|unut|kaydet)"
    r"|[记記忘存删刪密覚憶]|私下|留|消[しす去]|オフレコ|ここだけ|内緒|残[さし]|メモ|기억|저장|تحفظ",
    re.I,
)
# A message is tagged if it has such a word, one of these signs, or a sentence that may be a cue.
_LAYOUT = re.compile(r"""\n\s*\S|:\s|[：\0"“„«「（【(\[|>]|\s['‘]\w""")
_MAY_BE_CUE = 0.02
# A wrong request loses facts, so one without such a word needs this much from the sentence model.
_LIKELY_CUE = 0.25
# This much overrules the tagger.
_SURE_CUE = 0.8
_QUOTATION = re.compile(r'"[^"]++"(?!\w)|“[^“”]++”|„[^„“]++“|«[^«»]++»|「[^「」]++」')
# What a client puts between the memories that it recalled and the user's message.
_HANDOVER = re.compile(
    r"^[=#*\[【 ]*(?:query|question|user (?:says|asks|message|input|query|question)"
    r"|now(?:(?: the)? user(?: \w+)?| answer(?: this)?)?"
    r"|current(?: user)?(?: message| query| question| input| request| turn| conversation)?|当前\w{0,4})"
    r" ?[=*\]】:：>]+",
    re.I | re.M,
)
# How someone turns from a paste to their own words.
_ASIDE = re.compile(r"\W*(?:btw|fyi|anyway|thing is|but|me|mine|s?he|they|his|her|their)\b", re.I)
_COLON = re.compile(r":\s|：")
_LONGEST_LEAD_IN = 200
_REASONS = {Voice.OTHER: PASTED, Voice.RECALLED: RECALLED}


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


class Turn:
    """One message. Nothing is read until it is asked for. `taken_out` collects what later words undo."""

    def __init__(self, position: int, utterance: Utterance, reader: Reader) -> None:
        self.position, self.utterance, self.reader = position, utterance, reader
        self.text = utterance.text
        self.taken_out: set[Block] = set()
        self._lead_in = ""

    def follow(self, previous: "Turn") -> None:
        """Has it read after the speaker's last message, if that only announced a text: "Here is the mail"."""
        lead_in = previous.text.strip()
        if len(lead_in) > _LONGEST_LEAD_IN or not previous.sentences:
            return
        *before, last = previous.sentences
        introduces = len(before) <= 1 and Flag.INTRODUCES in self.reader.read(last.text).flags
        if lead_in.endswith((":", "：")) or (introduces and not previous.others_words):
            self._lead_in = lead_in.rstrip(".:：") + ":\n\n"

    @cached_property
    def blocks(self) -> list[Block]:
        """What its layout sets aside, with the label at which recalled memories give way to the user."""
        blocks = find_blocks(self.text)
        plain = blanked(self.text, blocks)
        for label in [*_HANDOVER.finditer(plain, 1)][-1:]:
            marked = [(block.start, block.end) for block in blocks if block.reason == RECALLED]
            for start, end in marked or self._tagged_as_recalled():
                # Any words between the two may be the user's.
                if start < label.start() and not any(map(str.isalnum, plain[end : label.start()])):
                    return outermost([*blocks, Block(start, label.end(), RECALLED)])
        return blocks

    def _tagged_as_recalled(self) -> list[tuple[int, int]]:
        return [
            (span.start, span.end) for span in self.reader.voices(self.text) if span.voice is Voice.RECALLED
        ]

    @cached_property
    def _plain(self) -> str:
        return blanked(self.text, self.blocks)

    @cached_property
    def sentences(self) -> list[Sentence]:
        """The sentences outside its blocks, whoever wrote them."""
        return list(find_sentences(self._plain))

    @cached_property
    def spans(self) -> list[Span]:
        """The parts outside its blocks that are not plainly the speaker's own words.

        The stretches between blocks are tagged apart, or the tagger would take what follows one for more
        of it. It sees only those blocks whose text may run on: a mail's opening, or a program's line.
        """
        closed = [block for block in self.blocks if block.reason not in (PASTED, HARNESS)]
        found = []
        for stretch in _UNBLOCKED.finditer(blanked(self.text, closed)):
            lead_in = "" if stretch.start() else self._lead_in
            plain = self._plain[stretch.start() : stretch.end()].rstrip("\0 \r\n")
            has_sign = lead_in or _LAYOUT.search(plain) or self._may_introduce(plain)
            if not (has_sign or self._may_be_cue(plain, _MAY_BE_CUE)):
                continue
            text, shift = lead_in + stretch[0], stretch.start() - len(lead_in)
            for span in self._tagged(text):
                parts = _UNBLOCKED.finditer(self._plain, max(span.start + shift, 0), max(span.end + shift, 0))
                found += [Span(*part.span(), span.voice) for part in parts if any(map(str.isalnum, part[0]))]
        return found

    def _tagged(self, text: str) -> Iterator[Span]:
        """Yields the tagger's spans in other voices than the speaker's, corrected where it tends to err."""
        spans = self.reader.voices(text)
        for span in spans:
            if span.voice is Voice.OTHER and (quotation := _QUOTATION.match(text, span.start)):
                yield replace(span, end=quotation.end())
            elif span.voice in _REASONS:
                # With no layout and no lead-in, nothing but its style says that a text was pasted. Beside a
                # block, a lead-in is about that.
                is_led_in = len(spans) > 1 and not any(block.reason for block in self.blocks)
                if _LAYOUT.search(text) or (is_led_in and self._may_introduce(text)):
                    yield self._round_colon(text, span)
            elif span.voice is Voice.OWN:
                yield from self._overlooked_requests(text, span)
            elif self._may_be_cue(text[span.start : span.end], _LIKELY_CUE):
                yield span
        if not self.blocks and all(span.voice is Voice.OWN for span in spans):
            # A request such as "Let's role-play." introduces what follows it with a capital.
            for sentence, following in pairwise(find_sentences(text)):
                reading = self.reader.read(sentence.text)
                if "\n" in text[: sentence.start]:
                    return
                if Flag.INTRODUCES in reading.flags and reading.kind is Kind.REQUEST:
                    yield from [Span(following.start, len(text), Voice.OTHER)] * following.text[0].isupper()
                    return

    def _round_colon(self, text: str, span: Span) -> Span:
        """Starts a paste after its lead-in, and runs it on over the statements that follow on its line."""
        colon = _COLON.search(text, 0, span.end)
        if span.voice is not Voice.OTHER or not colon:
            return span
        if not span.start and colon.end() < min(span.end, _LONGEST_LEAD_IN):
            lead_in = [*find_sentences(text[: colon.end()])][-1:]
            if any(Flag.INTRODUCES in self.reader.read(each.text).flags for each in lead_in):
                span = replace(span, start=colon.end())
        if text[span.end - 1] in '"”“»」':
            return span
        end = span.end
        for sentence in find_sentences(text[span.end :].partition("\n")[0]):
            is_statement = self.reader.read(sentence.text).kind in (Kind.FACT, Kind.PREFERENCE)
            if not is_statement or _ASIDE.match(sentence.text):
                break
            end = span.end + sentence.end
        return replace(span, end=end)

    def _overlooked_requests(self, text: str, span: Span) -> Iterator[Span]:
        """Yields the sentences of a span that the sentence model is sure are requests about memory."""
        for sentence in find_sentences(text[span.start : span.end]):
            reading = self.reader.read(sentence.text)
            is_sure = reading.odds[Kind.FORGET] + reading.odds[Kind.PRIVATE] >= _SURE_CUE
            if is_sure and CUE_WORD.search(sentence.text) and Flag.RETRACTS not in reading.flags:
                voice = Voice.BACK if Flag.BARE in reading.flags else Voice.FORGET
                voice = Voice.PRIVATE if reading.kind is Kind.PRIVATE else voice
                yield Span(span.start + sentence.start, span.start + sentence.end, voice)

    def _may_introduce(self, text: str) -> bool:
        return any(
            Flag.INTRODUCES in self.reader.read(each.text).possible_flags for each in find_sentences(text)
        )

    def _may_be_cue(self, text: str, least: float) -> bool:
        odds = (self.reader.read(each.text).odds for each in find_sentences(text))
        return bool(CUE_WORD.search(text)) or any(
            each[Kind.FORGET] + each[Kind.PRIVATE] >= least for each in odds
        )

    @cached_property
    def others_words(self) -> list[Block]:
        """Its blocks, and the text that was pasted, quoted or recalled."""
        tagged = [
            Block(each.start, each.end, _REASONS[each.voice]) for each in self.spans if each.voice in _REASONS
        ]
        return outermost([*self.blocks, *tagged])

    @cached_property
    def requests(self) -> list[Span]:
        """Its requests to forget something."""
        return [span for span in self.spans if span.voice in (Voice.FORGET, Voice.BACK)]

    @cached_property
    def own(self) -> list[Sentence]:
        """The speaker's own sentences, but for those requests."""
        if not self.spans:
            return self.sentences
        requests = [Block(span.start, span.end, PRIVATE) for span in self.requests]
        return list(find_sentences(blanked(self.text, [*self.others_words, *requests])))
