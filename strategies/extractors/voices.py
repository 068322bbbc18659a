"""Finds the sentences of a message whose "I" is not the speaker, or is not meant."""

import re
from collections.abc import Sequence

from strategies.extractors.sentences import Piece

_HANDS_OVER = re.compile(
    r"(?:^|\b(?:please|you|help me) )(?:translate|proofread|re-?write|rephrase|reword|paraphrase|polish"
    r"|summari[sz]e|(?:reply|respond) to (?:this|the following))\b[^:]{0,80}?(?::(?!\d)|\bthe following\b"
    r"|\bbelow\b)|(?<!\bi )\b(?:wrote|writes|sent me(?: this)?(?: \w+)?):$"
    r"|\blet(?:['’]?s| us) (?:do a )?(?:role-? ?play|pretend)\b"
    r"|(?:^|帮我|请|把.{1,12})(?:翻译|润色|改写|校对).{0,12}[:：]|(?:我们|咱们|来)玩?个?角色扮演",
    re.I,
)
# "Rewrite my drafts like this from now on: …" goes on in the speaker's own voice.
_STANDING = re.compile(r"\b(?:always|never|whenever|from now on)\b|以后|每次", re.I)
_FIRST_PERSON = re.compile(r"\b(?:i|my|we|our)\b|我", re.I)
_RETRACTS = re.compile(r"(?:(?:\w+,? )?(?:just|only) (?:kidding|joking)|jk|(?:我是?)?开玩笑的?啦?)\W*", re.I)


def borrowed(message: Sequence[Piece]) -> set[int]:
    """The places of those that follow "Translate this:" and the like, or come before "Just kidding"."""
    found, handed_over = set(), False
    for at, piece in enumerate(message):
        if piece.code:
            continue
        if at and _RETRACTS.fullmatch(piece.text):
            found.add(at - 1)
        start = 0
        if not handed_over and (cue := _HANDS_OVER.search(piece.text)):
            handed_over, start = not _STANDING.search(piece.text, 0, cue.end()), cue.end()
        if handed_over and _FIRST_PERSON.search(piece.text, start):
            found.add(at)
    return found
