"""What a later statement does to an earlier one: the judge's verdict, checked where an error would harm."""

from itertools import product

from strategies.extractors.words import content
from strategies.reader import Flag, Reader, Relation, Topic
from strategies.statements import COMMA, conjuncts, sentences_of

# Only a statement on the same topic, or with a word in common, can cast doubt on one of these.
_SAFETY_TOPICS = (Topic.ALLERGY, Topic.ACCESSIBILITY)
# Any other pair with nothing in common is flagged only from this chance of a conflict.
_CONFLICT_OF_STRANGERS = 0.6
_CLEARLY = 0.6
# The tagger has found a request, so it is likely to be about something.
_NAMED_FROM = 0.35
_MOST_PARTS = 12


def relation(reader: Reader, earlier: str, later: str) -> Relation:
    """Judges two statements of one speaker."""
    comparison = reader.compare(earlier, later)
    verdict = comparison.relation
    if verdict is Relation.SAME:
        # A merge keeps only one of the two, so each must say what the other does.
        return verdict if reader.compare(later, earlier).odds[Relation.SAME] >= _CLEARLY else Relation.BOTH
    if verdict is Relation.BOTH:
        # Other sentences may hide a change between the two that have the most words in common.
        pairs = product(*(sentences_of(text)[:_MOST_PARTS] or [text] for text in (earlier, later)))
        older, newer = max(pairs, key=lambda pair: len(content(pair[0]) & content(pair[1])))
        is_hidden = (older, newer) != (earlier, later) and content(older) & content(newer)
        return Relation.UNSURE if is_hidden and reader.compare(older, newer).conflict >= _CLEARLY else verdict
    if verdict not in (Relation.REPLACES, Relation.UNSURE):
        return verdict
    old, new = reader.read(earlier).topic, reader.read(later).topic
    if content(earlier).isdisjoint(content(later)) and (old is None or old != new):
        is_weak = verdict is Relation.UNSURE and comparison.conflict < _CONFLICT_OF_STRANGERS
        if is_weak or old in _SAFETY_TOPICS:
            return Relation.BOTH
    return Relation.UNSURE if verdict is Relation.REPLACES and spared(reader, earlier, later) else verdict


def is_named(reader: Reader, statement: str, request: str) -> bool:
    """Says whether a request to forget is about a statement."""
    odds = reader.compare(statement, request).odds
    # Whatever else it seems to do to a statement with its words, it forgets it.
    is_touched = content(statement) & content(request) and odds[Relation.BOTH] < _CLEARLY
    return bool(is_touched) or odds[Relation.FORGETS] >= _NAMED_FROM


def spared(reader: Reader, earlier: str, later: str) -> list[str]:
    """Returns the facts in a statement that a later one leaves alone: "B" of "I take A and B"."""
    read = reader.read
    parts = conjuncts(earlier)[:_MOST_PARTS]
    if len(parts) > 1:
        facts = [part for part in parts if read(part).factual >= _CLEARLY or read(part).topic]
    else:
        # Commas also stand inside one fact, such as an address, so they part only different topics.
        clauses = conjuncts(earlier, COMMA)[:_MOST_PARTS]
        by_topic = {read(part).topic: part for part in clauses if read(part).topic or part.count(" ") > 2}
        parts, facts = [*by_topic.values()], [part for topic, part in by_topic.items() if topic]
    facts = [part for part in facts if len(parts) > 1 and Flag.LEANS not in read(part).flags]
    found = [part for part in facts if reader.compare(part, later).odds[Relation.BOTH] >= _CLEARLY]
    # If it touches no part alone, it is about the whole.
    return found if len(found) < len(parts) else []
