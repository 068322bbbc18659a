"""Spots an assistant saying back what the user, or a memory recalled for it, has already said."""

import re
from collections.abc import Iterable

from strategies.conversation import Brief
from strategies.extractors import words
from strategies.extractors.cues import spelled_out
from strategies.extractors.reading import Line

_RECALLS = re.compile(
    r"\byou(?: have| had)?(?: \w+ly| once| earlier)? (?:told me|mentioned|said|shared|noted)\b"
    r"|\bi (?:remember|recall|know|see|understand|have noted)(?: that)? your?\b|\bi will (?:remember|note|keep .{1,30} in mind)"
    r"|\b(?:since|as|because|given|given that|knowing|considering) you(?: are| have| live| work| \w+ed| like| love| prefer|r)\b"
    r"|\b(?:my|our) (?:notes|records|memory|(?:last|previous|earlier) (?:chat|conversation))|\bif i (?:remember|recall)"
    r"|\bbased on (?:your|what)|^(?:\w+[,:] )?(?:noted|got it|you (?:live|work|prefer|like|love|hate|dislike|are an?|are allergic))\b"
    r"|^your (?:name|favou?rite|birthday)\b"
    r"|[你您](?:之前|以前|上次|曾经?)?(?:说过|提到|提过|告诉)|我记得|记[住下]了|我会记住|(?:既然|因为|考虑到|根据)[你您]|^[你您](?:住在|不?喜欢|对.{1,8}过敏)"
)
_SHARE = 0.6


class Known:
    """What earlier strategies kept, and what the system prompt put before the assistant."""

    def __init__(self, brief: Brief) -> None:
        recalled = (said.text for said in brief.utterances if said.role in ("system", "developer"))
        self._words = _content(kept.text for kept in brief.taken) | _content(recalled)

    def is_echoed_by(self, line: Line) -> bool:
        if line.from_user:
            return False
        repeats = bool(line.content) and len(line.content & self._words) >= _SHARE * len(line.content)
        return repeats or bool(_RECALLS.search(spelled_out(line.text)))


def _content(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in words.content(text)}
