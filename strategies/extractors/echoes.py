"""Spots an assistant saying back what the user, or a memory recalled for it, has already said."""

from functools import cached_property

from strategies.conversation import Brief
from strategies.extractors import words
from strategies.extractors.lines import Line
from strategies.reader import AssistantKind
from strategies.sentences import pieces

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
        if line.reading.assistant_kind is AssistantKind.RECALL:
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
