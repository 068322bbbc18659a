"""Takes out of a conversation what its user asked not to have remembered.

`MARK` stands where the words were. A message that ends in `OPEN` makes its speaker's next message private
too. Both read as <private> blocks, so a conversation can pass through here again and come out the same.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from strategies.blocks import PRIVATE, Block, blanked, find_blocks, private_blocks
from strategies.conversation import Utterance
from strategies.reader import Flag, Kind, Reader
from strategies.turns import Turn, find_sentences, replaced

OPEN = "<private>"
MARK = "<private></private>"

# Says whether a sentence is to be read.
Wanted = Callable[[str], bool]

# Words of which a request about memory nearly always has one. They only choose what is read first.
_CUE_WORD = re.compile(
    r"\b(?:re?mem|rembe|memor|mémo|forg[eo]?t|sav(?:e|ing)|stor(?:e|ing|age)|keep|kept|retain|record"
    r"|log(?:ged)?\b|note[sd]?\b|priva|confiden|secret|between (?:us|you)|off[- ](?:the|rec)|otr\b"
    r"|incognito|delet|eras|wipe"
    r"|remov|discard|scrub|purge|persist|un(?:sav|rec|rem|writ|offic)|h[oa](?:ld|ng) on|write (?:\w+ )?down"
    r"|this (?:chat|conv|session)|(?:my|on) (?:file|profile)|never (?:said|heard|told)|didn.?t hear|hush"
    r"|merk|vergiss|vergess|(?:ab|ge)?speicher|lösch|unter uns|vertrau|behalt|notier|gedächtnis|inoffiziell"
    r"|guard|recuerd|olvid|borr|anot|apunt|registr|almacen|entre no|elimin|reti?en|oubli|effac|enregistr|gard"
    r"|conserv|stock|supprim|en off|esque[cç]|dimentic|ricord|vergeet|onthoud"
    r"|запомин|забуд|сохран|unut|kaydet)"
    r"|[记記忘存删刪密覚憶]|私下|留|消[しす去]|オフレコ|ここだけ|内緒|残[さし]|メモ|기억|저장|تحفظ",
    re.I,
)
_MOST_CUES = 300
# A cue still stands alone after this many sentences of small talk, and ends its message before a "thanks".
_GREETINGS, _AFTERWORD = 3, 15


def likely_cues(utterances: Sequence[Utterance]) -> Wanted:
    """Chooses the few sentences to read when there is no time for all. The newest come first."""
    found: set[str] = set()
    for utterance in reversed(utterances):
        if utterance.role == "user" and _CUE_WORD.search(utterance.text):
            for sentence in reversed(
                list(find_sentences(blanked(utterance.text, find_blocks(utterance.text))))
            ):
                if len(found) < _MOST_CUES and _CUE_WORD.search(sentence.text):
                    found.add(sentence.text)
    return found.__contains__


def without_private(
    utterances: Sequence[Utterance], reader: Reader, wanted: Wanted | None = None
) -> list[Utterance]:
    """Returns the utterances with `MARK` for what is private, and for the replies to it, which echo it."""
    found = []
    announced: set[str | None] = set()
    is_reply = False
    for position, utterance in enumerate(utterances):
        text = utterance.text
        if utterance.role == "user" and text.strip():
            text = (
                MARK
                if utterance.name in announced
                else _users_text(Turn(position, utterance, reader), wanted)
            )
            announced.discard(utterance.name)
            if text.endswith(OPEN):
                announced.add(utterance.name)
            is_reply = MARK in text
        elif is_reply and utterance.role not in ("system", "developer") and text.strip():
            text = MARK
        else:
            text = replaced(text, private_blocks(text), MARK)
        found.append(utterance if text == utterance.text else replace(utterance, text=text))
    return found


def _users_text(turn: Turn, wanted: Wanted | None) -> str:
    text, reader = turn.text, turn.reader
    blocks = private_blocks(text)
    if blocks and text[blocks[-1].start :].strip().lower() == OPEN:
        return replaced(text[: blocks[-1].start], blocks[:-1], MARK) + OPEN
    sentences = turn.sentences if wanted is None or _CUE_WORD.search(text) else []
    for number, sentence in enumerate(sentences):
        if (wanted and not wanted(sentence.text)) or reader.read(sentence.text).kind is not Kind.PRIVATE:
            continue
        is_bare = Flag.BARE in reader.read(sentence.text).flags
        rest = sentences[number + 1 :]
        ends = not any(block.reason for block in turn.blocks if block.start >= sentence.end) and (
            not rest
            or (len(rest) == 1 and len(rest[0].text) < _AFTERWORD and _is_chatter(reader, rest[0].text))
        )
        if not (is_bare and ends):
            return replaced(text, [*blocks, Block(sentence.start, len(text), PRIVATE)], MARK)
        before = sentences[:number]
        is_alone = not any(block.reason for block in turn.blocks) and (
            len(before) <= _GREETINGS and all(_is_chatter(reader, each.text) for each in before)
        )
        if is_alone:
            return OPEN
        if sentence.text.endswith((":", "：")):
            return replaced(text[: sentence.start], blocks, MARK) + OPEN
        return MARK
    return replaced(text, blocks, MARK)


def _is_chatter(reader: Reader, text: str) -> bool:
    return reader.read(text).kind is Kind.CHATTER
