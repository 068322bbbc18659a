"""The claims in an English clause, once it is in the first person and has lost its articles."""

import re
from dataclasses import replace

from strategies.statements.english_names import JOBS, JUST, SINCE, Said, Short, is_hedged, named
from strategies.statements.shapes import PREFERS, Claim
from strategies.statements.wording import can_be, is_negation, is_number

_FLEETING = re.compile(
    r"\b(?:today|tonight|yesterday|tomorrow|yet|this|that|it|them|him|her|here|there|you)\b|\?"
)
_SINGLE = (
    "email|phone number|mobile number|home address|address|time zone|timezone|birthday|surname|last name"
)
_OWN = re.compile(
    rf"my (?:new |current )?(favourite \w+(?: \w+){{0,2}}?|preferred \w+(?: \w+)?|{_SINGLE})(?: address)? "
    r"(is|are|has changed to|changed to) (not |no longer )?(.+)"
)
_DESCRIBES = re.compile(
    r"(?:in|on|at|out|too|so|quite|pretty|always|often|usually|getting|being|going|coming|about|from|near|by"
    r"|closed|open|gone|back|down|broken|expensive|cheap|great|good|bad|hard|easy|difficult|rare|popular|busy"
    r"|sold|full|far|old|dead|amazing|awesome|delicious|overrated|missing|available|healthy|un\w+|\w+ly"
    r"|\w{3,}ed|\w{3,}ing \w+|\w+(?:ive|ous|ful|less|able))\b"
)
_TASTE = re.compile(
    r"i (like|hate|do not like|do not love|used to (?:like|love|enjoy)|(?:have )?stopped liking) "
    r"(?:(?:to )?(?:drink|eat|listen)(?:ing)? (?:to )?)?(.+?)(?: (because|it|they|but) (.+))?"
)
_PASTIME = re.compile(r"(?:to )?(play|watch)(?:ing)? (.+)")
_TURNED = re.compile(r"\b(?:not|hate|cannot stand|gone off|sick of)\b")
_RANKING = re.compile(r"i prefer (?!to )(.{1,60}) to (.+)")
_PREFERENCE = re.compile(r"i prefer (?!to )((?:\w+ ){0,2}(\w+))")
_GIVEN_UP = re.compile(rf"i {JUST}(?:stopped|quit|gave up|given up) (\w+?)ing\b(.*)")
_SWITCH = re.compile(rf"(i|we) {JUST}(?:switched|moved|migrated) from (.{{1,40}}?) to ")
_USUALLY_ONE = [
    (re.compile(pattern), topic)
    for pattern, topic in {
        r"i drive (?!to |my |on |in |for |when |at )(.+)": "car",
        r"i report to (.+)": "manager",
        rf"i am ((?:\w+ )?(?:{JOBS}))": "job",
        r"i study at (.+)": "school",
        r"i am (vegan|vegetarian|pescatarian)": "diet",
        r"i (?:am|(?:just )?got) (single|married|divorced|engaged)\b.*": "status",
    }.items()
]
_RELATIVE = re.compile(r"(my \w+) (?:lives in|(?:has )?(?:just )?moved to) (.+)")
_STATES = re.compile(r"is|are|am|have|has|costs?|weighs?|earns?|starts?|wakes?|takes?|runs?|needs?|meets?")
_PAST = re.compile(r"\b(?:did|was|were|had|will|would|could|might)\b")
_LONGEST_VALUE = 6


def _own(said: Said) -> list[Claim]:
    if not (found := _OWN.fullmatch(said.line)):
        return []
    topic, verb, denied, value = found.groups()
    words = value.split()
    is_name = words[0] in said.names
    # "My email is down" and "my favourite cafe is closed" say how a thing is, not which it is.
    if re.fullmatch(_SINGLE, topic):
        if not any(is_number(word) or "@" in word or word in said.names for word in words[:2]):
            return []
    elif not is_name and _DESCRIBES.match(value):
        return []
    firm = verb != "are" and not is_hedged(
        " ".join(w for w in words if not is_number(w) and w not in said.names)
    )
    topic = "email" if topic == "address" and "@" in value else topic.replace("timezone", "time zone")
    if not can_be(topic, value):
        return []
    plain = len(words) <= _LONGEST_VALUE
    return [Claim(topic, value, affirmed=not denied, firm=firm, plain=plain, is_name=is_name)]


def _liking(thing: str) -> str:
    return "likes " + " ".join(word.removesuffix("s") for word in thing.split())


def _tastes(said: Said) -> list[Claim]:
    if found := _RANKING.fullmatch(said.line):
        return [Claim(f"ranks {sorted(found.groups())}", found[1])]
    if not (found := _TASTE.fullmatch(said.line)) or _FLEETING.search(found[2]):
        return []
    verb, thing, joint, rest = found.groups()
    if verb.startswith("used"):
        firm = joint == "but" and bool(_TURNED.search(rest))
    else:
        firm = verb != "do not love" and joint != "but"
    # Apple is not apples, and one may love playing a game and hate watching it.
    claim = Claim(_liking(thing), affirmed=verb == "like", firm=firm, is_name=thing in said.names)
    if pastime := _PASTIME.fullmatch(thing):
        topic = _liking(pastime[2])
        return [replace(claim, topic=f"{topic} {pastime[1]}"), replace(claim, topic=topic, firm=False)]
    listed = thing.split(" and ") if " and " in thing else []
    return [claim, *(replace(claim, topic=_liking(each), plain=False) for each in listed)]


def _stem(line: str) -> str:
    """Loose enough for "smoking" to meet "smoke", which is safe for a topic and would not be for a gist."""
    return " ".join(re.sub(r"([a-z])\1$", r"\1", word.rstrip("es")) for word in line.split())


def _yes_or_no(said: Said) -> list[Claim]:
    """Any statement is at odds with its own denial."""
    if found := _GIVEN_UP.fullmatch(said.line):
        return [Claim(_stem(f"i {found[1]}{SINCE.sub('', found[2])}"), affirmed=False)]
    if found := _SWITCH.match(said.line):
        return [Claim(_stem(f"{found[1]} use {found[2]}"), affirmed=False, firm=False)]
    words = said.line.replace("cannot", "can not").replace("no longer", "not").split()
    denials = sum(map(is_negation, words))
    empty = ("do", "does") if denials else ("do", "does", "always")
    rest = " ".join(word for word in words if not is_negation(word) and word not in empty)
    if denials > 1 or _FLEETING.search(rest):
        return []
    return [Claim(_stem(rest), affirmed=not denials, firm=words[:1] == ["i"] and not _PAST.search(rest))]


def _doubts(said: Said) -> list[Claim]:
    """What usually has one value, though not surely."""
    if found := _RELATIVE.fullmatch(said.line):
        return [Claim(f"{found[1]} lives", found[2], firm=False)]
    if found := _PREFERENCE.fullmatch(said.line):
        kind = Claim(f"kind of {found[2]}", found[1], vague=not said.changed, moved=said.changed)
        return [kind, Claim(PREFERS, found[1], firm=False)]
    for pattern, topic in _USUALLY_ONE:
        if found := pattern.fullmatch(said.line):
            return [Claim(topic, found[1], firm=False)]
    words = said.line.split()
    verb = next((at for at, word in enumerate(words) if _STATES.fullmatch(word)), len(words))
    by_name = words[verb : verb + 1] in (["is"], ["are"])
    values = [word for word in words[verb:] if is_number(word) or (by_name and word in said.names)]
    if not values or any(map(is_negation, words)):
        return []
    frame = [*words[:verb], *(word.removesuffix("s") for word in words[verb:] if word not in values)]
    return [Claim(f"frame {' '.join(frame)}", " ".join(values), firm=False)]


def claims_of(said: Said) -> tuple[list[Claim], Short | None]:
    if found := named(said):
        return [found[0]], found[1]
    return _own(said) or _tastes(said) or [*_yes_or_no(said), *_doubts(said)], None
