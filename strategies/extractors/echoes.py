"""Spots an assistant saying back what the user, or a memory recalled for it, has already said."""

import re
from functools import cached_property

from strategies.conversation import Brief
from strategies.extractors import words
from strategies.extractors.cues import spelled_out
from strategies.extractors.reading import Line
from strategies.extractors.sentences import pieces

_RECALLS = re.compile(
    r"\byou(?: have| had)?(?: \w+ly| once| earlier)? (?:told me|mentioned|said|shared|noted)\b"
    r"|\bi (?:remember|recall|know|see|understand|have noted)(?: that)? your?\b|\bi will (?:remember|note"
    r"|keep .{1,30} in mind)|\b(?:since|as|because|given|given that|knowing|considering) you(?: are| have"
    r"| live| work| \w+ed| like| love| prefer|r)\b|\b(?:my|our) (?:notes|records|memory|(?:last|previous"
    r"|earlier) (?:chat|conversation))|\bif i (?:remember|recall)|\bbased on (?:your|what)"
    r"|^(?:\w+[,:] )?(?:noted|got it|you (?:live|work|prefer|like|love|hate|dislike|are an?|are allergic))\b"
    r"|^your (?:name|favou?rite|birthday)\b|[你您](?:之前|以前|上次|曾经?)?(?:说过|提到|提过|告诉)|我记得"
    r"|记[住下]了|我会记住|(?:既然|因为|考虑到|根据)[你您]|^[你您](?:住在|不?喜欢|对.{1,8}过敏)"
)
_SHARE = 0.6
# An assistant wraps its echo in these.
_WRAPPING = "noted remember mind understand enjoy prefer love future forward account"
# A word that is in more known sentences than this singles none of them out.
_MOST_SENTENCES = 20


class Known:
    """What earlier strategies kept, and what the system prompt put before the assistant."""

    def __init__(self, brief: Brief) -> None:
        self._brief = brief

    def is_echoed_by(self, line: Line) -> bool:
        if line.from_user:
            return False
        if _RECALLS.search(spelled_out(line.text)):
            return True
        said = line.content - words.content(_WRAPPING)
        near = {sentence for word in said for sentence in self._sentences.get(word, ())}
        repeated = {word for known in near if 3 * len(known & said) >= len(known) for word in known & said}
        return bool(said) and len(repeated) >= _SHARE * len(said)

    @cached_property
    def _sentences(self) -> dict[str, list[frozenset[str]]]:
        """The known sentences that each word is in."""
        texts = [kept.text for kept in self._brief.taken]
        texts += [said.text for said in self._brief.utterances if said.role in ("system", "developer")]
        index: dict[str, list[frozenset[str]]] = {}
        for sentence in (
            words.content(piece.text) for text in texts for piece in pieces(text) if not piece.code
        ):
            for word in sentence:
                if len(index.setdefault(word, [])) < _MOST_SENTENCES:
                    index[word].append(sentence)
        return index
