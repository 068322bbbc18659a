"""Takes out of a conversation what its user asked not to have remembered.

`MARK` stands where the words were. A message that ends in `OPEN` makes its speaker's next message private
too, and one that ends in `OPEN_ALL` all that follow. They read as <private> blocks, so a conversation can
pass through here again and come out the same.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from strategies.blocks import PRIVATE, Block, blanked, find_blocks, private_blocks
from strategies.conversation import Utterance
from strategies.reader import FACTUAL, Flag, Kind, Reader
from strategies.turns import CUE_WORD, Turn, find_sentences, replaced
from strategies.voice import Span, Voice

OPEN = "<private>"
OPEN_ALL = OPEN * 2
MARK = "<private></private>"
# How far a request reaches that names no subject.
WHOLE_CHAT = re.compile(
    r"\b(?:this|our|the)(?: whole| entire)? (?:chat|convo|conversation|session|thread)\b"
    r"|esta (?:conversación|charla)|diese[ms]? (?:gespräch|chat|unterhaltung)"
    r"|cette (?:conversation|discussion)|[这本整][次段个]?(?:对话|聊天)|この(?:会話|チャット)",
    re.I,
)

# Says whether a message is to be read.
Wanted = Callable[[str], bool]

_MOST_CHARACTERS = 12_000
# The tagger does not see all of a longer message at once, so there a request covers all the rest.
_SEEN_AT_ONCE = 800


def likely_cues(utterances: Sequence[Utterance]) -> Wanted:
    """Chooses the few messages to read when there is no time for all. The newest come first."""
    found: set[str] = set()
    room = _MOST_CHARACTERS
    for utterance in reversed(utterances):
        if utterance.role == "user" and CUE_WORD.search(utterance.text):
            plain = blanked(utterance.text, find_blocks(utterance.text)).replace("\0", "")
            if len(plain) <= room and CUE_WORD.search(plain):
                found.add(utterance.text)
                room -= len(plain)
    return found.__contains__


def without_private(
    utterances: Sequence[Utterance], reader: Reader, wanted: Wanted | None = None
) -> list[Utterance]:
    """Returns the utterances with `MARK` for what is private, and for the replies to it, which echo it."""
    found = []
    # Each speaker's last message, as it was left.
    last: dict[str | None, str] = {}
    is_reply = False
    for position, utterance in enumerate(utterances):
        text = utterance.text
        if utterance.role == "user" and text.strip():
            before = last.get(utterance.name, "")
            if before.endswith(OPEN):
                text = MARK + OPEN_ALL * before.endswith(OPEN_ALL)
            else:
                text = _users_text(Turn(position, utterance, reader), wanted, is_first=not before)
            last[utterance.name] = text
            is_reply = MARK in text
        elif is_reply and utterance.role not in ("system", "developer") and text.strip():
            text = MARK
        else:
            text = replaced(text, private_blocks(text), MARK)
        found.append(utterance if text == utterance.text else replace(utterance, text=text))
    return found


def _users_text(turn: Turn, wanted: Wanted | None, *, is_first: bool) -> str:
    text = turn.text
    blocks = private_blocks(text)
    if blocks and (ending := text[blocks[-1].start :].strip().lower()) in (OPEN, OPEN_ALL):
        return replaced(text[: blocks[-1].start], blocks[:-1], MARK) + ending
    for span in turn.spans if wanted is None or wanted(text) else ():
        is_for_all = bool(WHOLE_CHAT.search(text, span.start, span.end))
        if span.voice not in (Voice.PRIVATE, Voice.AHEAD, *[Voice.BACK] * (is_for_all and is_first)):
            continue
        said = {
            each.text: turn.reader.read(each.text) for each in find_sentences(text[span.start : span.end])
        }
        bare = [each for each in said if said[each].kind is Kind.CHATTER or Flag.BARE in said[each].flags]
        # "The conversation" may also be a part of what is told.
        if span.voice is Voice.PRIVATE and len(bare) < len(said) and not any(map(WHOLE_CHAT.search, bare)):
            blocks.append(Block(_start_of_private(turn, span), _end_of_private(turn, span), PRIVATE))
        elif is_for_all:
            return MARK + OPEN_ALL
        elif _says_something(turn, span.end, len(text)):
            blocks.append(Block(span.start, len(text), PRIVATE))
        elif span.voice is Voice.PRIVATE and _says_something(turn, 0, span.start):
            return MARK
        else:
            return replaced(text[: span.start], [b for b in blocks if b.end <= span.start], MARK) + OPEN
        if blocks[-1].end == len(text):
            break
    return replaced(text, blocks, MARK)


def _start_of_private(turn: Turn, span: Span) -> int:
    """A request that leads into its subject, as "Don't save this: …" does, covers nothing before it."""
    for sentence in find_sentences(blanked(turn.text[: span.end], [Block(0, span.start, PRIVATE)])):
        cue, colon, subject = sentence.text.partition(": ")
        if CUE_WORD.search(cue) or turn.reader.read(sentence.text).kind is Kind.PRIVATE:
            return sentence.start if colon and turn.reader.read(subject).kind in FACTUAL else span.start
    return span.start


def _end_of_private(turn: Turn, span: Span) -> int:
    """A request also covers a paste that follows it, and the sentences that lean on what it covers."""
    if len(turn.text) > _SEEN_AT_ONCE:
        return len(turn.text)
    for sentence in find_sentences(blanked(turn.text, [Block(0, span.end, PRIVATE), *turn.others_words])):
        if Flag.LEANS not in turn.reader.read(sentence.text).flags:
            return len(turn.text[: sentence.start].rstrip())
    return len(turn.text)


def _says_something(turn: Turn, start: int, end: int) -> bool:
    """Says whether a part of a message has more than small talk."""
    has_block = any(block.reason and start <= block.start < end for block in turn.blocks)
    said = find_sentences(turn.text[start:end])
    return has_block or any(turn.reader.read(each.text).kind is not Kind.CHATTER for each in said)
