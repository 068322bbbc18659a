"""Whether two statements can both be true now. Where the rules are unsure, they say so."""

from collections.abc import Sequence

from strategies.conversation import Embed
from strategies.statements import places, wording
from strategies.statements.parting import statements
from strategies.statements.places import Size
from strategies.statements.shapes import HOME, PREFERS, Claim, Relation, Statement

# From this cosine on, two things may be alternatives, as tea and coffee are.
_ALTERNATIVES = 0.45
_PEOPLE = ("a person's first name", "a woman's name", "a man's name", "a person's full name")
_FIRMS = ("a company", "a brand", "a bank", "a tech company", "an organisation", "a corporation")
# Names that could be either count as people's, since a doubt loses nothing.
_FIRM_MARGIN = 0.03
_OPENERS = {"i", "my", "we", "our", "user", "the", "a", "an"}
_EMPTY_CHARACTERS = set("我用户的了是在很非常都也喜欢爱好吃喝居住于有着")


def _narrows(one: str, other: str) -> bool:
    """Ada, and Ada Lovelace."""
    if wording.HAN.search(one + other):
        return one in other or other in one
    first, second = set(one.split()), set(other.split())
    return first <= second or second <= first


def _homes(old: Claim, new: Claim, embed: Embed) -> Relation:
    if not all(places.is_place(claim.value, embed) for claim in (old, new)):
        return Relation.DOUBTFUL
    sizes = {places.size_of(claim.value) or Size.TOWN for claim in (old, new)}
    if len(sizes) == 1 or (new.moved and not sizes & {Size.DISTRICT, Size.CONTINENT}):
        return Relation.REPLACES
    return Relation.DOUBTFUL


def _names_a_person(claim: Claim, embed: Embed) -> bool:
    if not claim.may_be_person:
        return False
    vector = embed(claim.value)
    person, firm = (max(float(vector @ embed(kind)) for kind in kinds) for kinds in (_PEOPLE, _FIRMS))
    return firm - person < _FIRM_MARGIN


def _between(old: Claim, new: Claim, embed: Embed) -> Relation:
    if old.affirmed != new.affirmed:
        at_odds = old.value == new.value
    else:
        at_odds = old.affirmed and not _narrows(old.value, new.value)
    if not at_odds:
        return Relation.UNRELATED
    if old.topic == PREFERS and float(embed(old.value) @ embed(new.value)) < _ALTERNATIVES:
        return Relation.UNRELATED
    # A favourite team that was Arsenal and is "top of the league" may well be the same team.
    if old.is_name != new.is_name:
        return Relation.DOUBTFUL
    if not (old.firm and new.firm and old.plain) or new.vague or (old.vague and not new.moved):
        return Relation.DOUBTFUL
    if old.value != new.value and _names_a_person(old, embed) != _names_a_person(new, embed):
        return Relation.DOUBTFUL
    return _homes(old, new, embed) if old.topic == HOME and old.value != new.value else Relation.REPLACES


def relation(old: Statement, new: Statement, embed: Embed) -> Relation:
    """What `new`, which was said later, does to `old`."""
    if old.reading.who != new.reading.who:
        return Relation.UNRELATED
    found = {
        _between(earlier, later, embed)
        for earlier in old.reading.claims
        for later in new.reading.claims
        if earlier.topic == later.topic
    }
    return next(
        (kind for kind in (Relation.REPLACES, Relation.DOUBTFUL) if kind in found), Relation.UNRELATED
    )


def _values(parts: Sequence[Statement]) -> dict[str, Claim]:
    return {claim.topic: claim for part in parts for claim in part.reading.claims}


def may_merge(one: str, other: str) -> bool:
    """False if they differ in a negation, a number or a name, whatever an LLM makes of them."""
    first, second = wording.tokens(one), wording.tokens(other)
    for telling in (wording.is_number, wording.is_negation):
        found = [[word for word in words if telling(word)] for words in (first, second)]
        if len(found[0]) != len(found[1]) or (telling is wording.is_number and found[0] != found[1]):
            return False
    differing = set(first) ^ set(second)
    if differing & (wording.capitalised(f"{one} {other}") - _OPENERS):
        return False
    # Chinese has no capitals, so any character that carries meaning may be part of a name.
    if any(wording.HAN.match(word) for word in differing - _EMPTY_CHARACTERS):
        return False
    ours, theirs = _values(statements(one)), _values(statements(other))
    return all(
        (claim.value, claim.affirmed) == (theirs[topic].value, theirs[topic].affirmed)
        for topic, claim in ours.items()
        if topic in theirs
    )
